// A float32 product on wgmma. Each value is split into three bfloat16 parts that add up to it, and the six largest
// of the parts' nine products are made. The tensor cores truncate their sums, so they add only one stage of 32
// steps, the small products first, and ordinary additions do the rest. With PARTS 1, values are rounded to TF32.
//
// The operand with more lines is held: each warp gathers 16 of its lines into a ring of its own, and splits them
// in registers. `split_operand` has split the other beforehand, and the copy engine brings it a stage at a time.
#define TYPE FLOAT32
#define BAND 8
#define MAY_TURN
#define DRAIN_BLOCKS 1
#define DRAIN_COLUMNS TILE_N
#include "gathering.h"
#include "product_output.h"

#define WARPS (TILE_M / 16)
#define SUMS (TILE_N / 2)
#define STEPS 32
#define CHUNKS (PARTS == 1 ? 8 : 12)  // of a line in a stage. The same chunk of all TILE_N lines is contiguous
#define SPLIT_BYTES (16 * CHUNKS * TILE_N)
#define STAGE_BYTES (SPLIT_BYTES + WARPS * STAGING_BYTES)
#define BUFFER_BYTES (STAGES * STAGE_BYTES)
#define AHEAD (STAGES - LAG)  // the stages in flight
#define SPLIT_ITEMS 256
#include "ring.h"

// Takes the leading part off two values. An infinity stays in what is left, so it ends in the last part. That
// meets only the other operand's first part, which is zero only if its value is.
INLINE uint take_part(float *two) {
  const uint pair = pack_finite(two[0], two[1]);
  two[0] -= as_float(pair << 16), two[1] -= as_float(pair & 0xffff0000);
  return pair;
}

// The split operand's `lines` fill whole tiles. Neighbouring work-items take `abreast` lines, and then the same
// channels of a filter's `taps`, which lie side by side.
typedef struct { int items, lines, stages, abreast, taps; } Splitting;

INLINE void gather_eight(float *values, global const float *from, Gathered g, Spot line, uint step) {
  const Spot first = plus(line, spot_of(g.steps, step));
  if (!is_run(g.steps, step, 8)) {
    UNROLL for (int i = 0; i < 8; i++) {
      const Spot s = plus(line, spot_of(g.steps, step + i));
      values[i] = is_inside(g, s) ? from[s.at] : 0;
    }
  } else if (is_inside(g, first) && g.vectors && !g.across) {
    read_floats(values, from + first.at), read_floats(values + 4, from + first.at + 4);
  } else {
    UNROLL for (int i = 0; i < 8; i++) values[i] = is_inside(g, first) ? from[first.at + i * g.steps.strides[0]] : 0;
  }
}

// A work-item owns eight steps of a line.
kernel GROUP_OF(SPLIT_ITEMS) void split_operand(global const float *restrict from, global uint4 *restrict to, Gathered g,
                                                Splitting s) {
  const uint item = get_global_id(0), eights = 4 * s.stages, turn = item / s.abreast % eights;
  if (item >= s.items) return;
  const uint eight = turn % s.taps * (eights / s.taps) + turn / s.taps;
  const uint line = item / s.abreast / eights * s.abreast + item % s.abreast;  // of all batches
  float values[8], leads[8];
  gather_eight(values, from, g, spot_of_line(g, line / s.lines, line % s.lines), 8 * eight);
  to += (line / TILE_N * s.stages + eight / 4) * (CHUNKS * TILE_N) + line % TILE_N;
  uint words[4];
  if (PARTS == 1) {
    // A lane holds two neighbouring steps where the tensor cores expect them four apart.
    UNROLL for (int odd = 0; odd < 2; odd++) {
      UNROLL for (int i = 0; i < 4; i++) words[i] = round_to_tf32(as_uint(values[2 * i + odd]));
      write_chunk(to + (eight % 4 * 2 + odd) * TILE_N, words);
    }
    return;
  }
  // An infinity leads with ±1 here, since the largest finite value times a held small part could overflow to −∞.
  UNROLL for (int i = 0; i < 8; i++) leads[i] = isinf(values[i]) ? (values[i] < 0 ? -1 : 1) : values[i];
  UNROLL for (int part = 0; part < 3; part++) {
    UNROLL for (int i = 0; i < 8; i++) leads[i] = part == 2 && isinf(values[i]) ? values[i] : leads[i];
    UNROLL for (int i = 0; i < 4; i++) words[i] = part < 2 ? take_part(leads + 2 * i) : pack(leads[2 * i], leads[2 * i + 1]);
    write_chunk(to + (4 * part + eight % 4) * TILE_N, words);
  }
}

typedef struct {
  global const float *held;
  Gathered g;
  global const uint4 *split;
  int split_stride;  // the tiles from one batch to the next
} Operands;

// The next stage that a warp will ask for. It runs ahead into the next tile.
typedef struct {
  Ring ring;
  uint task, split_at;
  int stage, last, lines_run;
  Spot line;
} Cursor;

INLINE uint own_block(Ring r, uint warp) { return r.memory + r.slot * STAGE_BYTES + SPLIT_BYTES + warp * STAGING_BYTES; }

INLINE Spot spot_from(Spot s, uint lane) {
  const Spot found = {as_uint(from_lane(as_float(s.at), lane)), as_uint(from_lane(as_float(s.place), lane))};
  return found;
}

INLINE void copy_some(uint to, global const float *from, int valid, int count) {
  if (count == 4) copy_chunk(to, (global const uchar *)from, valid);
  else copy_float(to, from, valid);
}

// A block's row is a line, or with `across` two steps. Lanes go along it, `count` floats each, and each lane
// knows the spot of one line and of one step.
INLINE void copy_block(uint to, global const float *from, Gathered g, Spot line, Spot step, int run, int count) {
  const uint lane = get_local_id(0) % 32, row = lane / (32 / count), column = lane % (32 / count) * count;
  const uint first = g.across ? 2 * row + column / 16 : row, apart = g.across ? 2 * count : count;
  const Spot outer = g.across ? step : line, inner = g.across ? line : step;
  const Spot own = count == 1 ? inner : spot_from(inner, column);
  if (run) {
    const Spot s = plus(own, spot_from(outer, first));
    const int stride = apart * (g.across ? g.steps.strides[0] : g.lines.strides[0]), inside = is_inside(g, s);
    UNROLL for (int i = 0; i < 16 / count; i++)
      copy_some(staged(to, row + i * count % 4, column) + i * count / 4 * 512, from + s.at + (long)i * stride, inside, count);
  } else {
    uint source = first;
    pin_pair(&source);  // or each copy's lane would be kept in a register
    UNROLL for (int i = 0; i < 16 / count; i++, source += apart) {
      const Spot s = plus(own, spot_from(outer, source));
      copy_some(staged(to, row + i * count % 4, column) + i * count / 4 * 512, from + s.at, is_inside(g, s), count);
    }
  }
}

INLINE void fetch(Cursor *c, Operands x, Product p, uint warp) {
  const uint lane = get_local_id(0) % 32;
  if (c->stage == c->last && c->task < count_tasks(p)) {
    const Tile t = locate(p, c->task);
    const uint first = (p.turned ? t.column : t.row) + 16 * warp;
    c->task += get_num_groups(0), c->stage = t.first, c->last = t.last;
    c->line = spot_of_line(x.g, t.batch, first + lane % 16), c->lines_run = is_run(x.g.lines, first, 16);
    c->split_at = (t.batch * x.split_stride + (uint)(p.turned ? t.row : t.column) / TILE_N) * p.stages;
  }
  if (c->stage < c->last) {
    const Spot step = spot_of(x.g.steps, STEPS * c->stage + lane);
    const int run = x.g.across ? is_run(x.g.steps, STEPS * c->stage, STEPS) : c->lines_run;
    if (x.g.vectors) copy_block(own_block(c->ring, warp), x.held, x.g, c->line, step, run, 4);
    else copy_block(own_block(c->ring, warp), x.held, x.g, c->line, step, run, 1);
    if (warp == 0) {
      const uint landed = full(c->ring, c->ring.slot);
      await_phase(empty(c->ring, c->ring.slot), c->ring.parity ^ 1);
      if (leads()) {
        arrive_expecting(landed, SPLIT_BYTES);
        load_bytes(c->ring.memory + c->ring.slot * STAGE_BYTES, x.split + (c->split_at + c->stage) * (SPLIT_BYTES / 16),
                   SPLIT_BYTES, landed);
      }
      sync_warp();
    }
    c->stage++, advance(&c->ring);
  }
  commit_copies();
}

// Reads a lane's two neighbouring steps of each eight, in its two lines.
INLINE void read_block(float values[8][2], uint block, int across) {
  const uint line = get_local_id(0) % 32 / 4, pair = get_local_id(0) % 4;
  if (across) {
    UNROLL for (int i = 0; i < 16; i++)
      read_one(values[i / 2] + i % 2, staged(block, pair, i % 2 * 16 + i / 2 % 2 * 8 + line) + i / 4 * 512);
  } else {
    UNROLL for (int i = 0; i < 8; i++) read_two(values[i], staged(block, line, i / 2 * 8 + 2 * pair) + i % 2 * 1024);
  }
}

// Describes two chunks of each line to wgmma, with no swizzle.
INLINE ulong describe(Ring r, int chunk) {
  return (128ul / 16 << 32) | ((r.memory & 0x3ffff) / 16 + r.slot * (STAGE_BYTES / 16) + chunk * TILE_N + (TILE_N << 16));
}

INLINE void start_in_tf32(float *sums, uint held[3][8], float values[8][2], Ring r) {
  UNROLL for (int i = 0; i < 16; i++) held[i / 8][i % 8] = round_to_tf32(as_uint(values[i / 4 * 2 + i % 2][i / 2 % 2]));
  UNROLL for (int i = 0; i < 16; i++) pin_pair(held[i / 8] + i % 8);
  await_phase(full(r, r.slot), r.parity);
  begin_multiplies();
  UNROLL for (int i = 0; i < 4; i++) wgmma_part(sums, held[i / 2] + i % 2 * 4, describe(r, 2 * i), 1);
  commit_multiplies();
}

// The second 16 steps are split while the first are multiplied. A held infinity enters the sums before the
// largest finite values that lead it.
INLINE void start_in_parts(float *sums, uint held[3][8], float values[8][2], Ring r, uint turn, uint next, uint parity, Cursor *c, Operands x, Product p, uint warp) {
#define MULTIPLY(own, other, at) wgmma_part(sums, held[own] + at, describe(r, 4 * other + at / 2), at || own < 2)
  UNROLL for (int at = 0; at < 8; at += 4) {
    UNROLL for (int i = at; i < at + 4; i++) {
      held[0][i] = take_part(values[i]), held[1][i] = take_part(values[i]), held[2][i] = pack(values[i][0], values[i][1]);
      UNROLL for (int part = 0; part < 3; part++) pin_pair(held[part] + i);
    }
    if (at == 0) await_phase(full(r, r.slot), r.parity);
    if (at == 0 && TURNS) await_phase(turn, parity);
    begin_multiplies();
    MULTIPLY(2, 0, at), MULTIPLY(0, 2, at), MULTIPLY(1, 1, at), MULTIPLY(1, 0, at), MULTIPLY(0, 1, at);
    if (at && TURNS && leads()) arrive(next);
    if (at) MULTIPLY(0, 0, 0), MULTIPLY(0, 0, 4);
    commit_multiplies();
    if (EARLY && at == 0) fetch(c, x, p, warp);
  }
}

kernel GROUP_OF(32 * WARPS) void product(global const float *held, Gathered g, global const uint4 *split, int split_stride,
                                         Product p, OUTPUT_PARAMETERS) {
  SHARED_MEMORY(memory, 128 + BUFFER_BYTES + 16 * STAGES + 32);
  const Output o = OUTPUT;
  const Operands x = {held, g, split, split_stride};
  const uint warp = shared_by_warp(get_local_id(0) / 32);
  Ring ring = {shared_by_warp((memory + 127) / 128 * 128), 0, 0};
  const uint turns = full(ring, STAGES);
  uint parity = warp < 4;
  if (get_local_id(0) == 0) {
    UNROLL for (int i = 0; i < TURNS * WARPS / 4; i++) init_barrier(turns + 8 * i, 4);
    open_ring(ring, WARPS);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  Cursor cursor = {ring, get_group_id(0)};
#pragma unroll 1
  for (int i = 0; i < AHEAD; i++) fetch(&cursor, x, p, warp);
  for (uint task = get_group_id(0); task < count_tasks(p); task += get_num_groups(0)) {
    float sums[SUMS];
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0, pin(sums + i);
    uint block = 0;
#pragma unroll 1
    for (int stages = stages_of(p, task); stages > 0; stages--, advance(&ring), parity ^= 1) {
      float values[8][2], own[SUMS];
      uint parts[3][8];
      AWAIT_COPIES(AHEAD - 1);
      sync_warp();
      read_block(values, block = own_block(ring, warp), g.across);
      if (PARTS == 1) start_in_tf32(sums, parts, values, ring);
      else start_in_parts(own, parts, values, ring, turns + warp / 4 * 8, turns + (warp / 4 + 1) % (WARPS / 4) * 8, parity, &cursor, x, p, warp);
      if (!EARLY || PARTS == 1) fetch(&cursor, x, p, warp);
      AWAIT_MULTIPLIES(0);
      if (leads()) arrive(empty(ring, ring.slot));
      UNROLL for (int i = 0; i < (PARTS == 1 ? 16 : 24); i++) pin_pair(parts[i / 8] + i % 8);
      UNROLL for (int i = 0; i < SUMS; i++) {
        pin((PARTS == 1 ? sums : own) + i);
        if (PARTS > 1) sums[i] += own[i];
      }
    }
    // The block that was read last is not asked for again before the next stage, so it serves as staging.
    const Tile t = locate(p, task);
    drain(o, p, t, sums, block, t.row + (p.turned ? 0 : 16 * warp), t.column + (p.turned ? 16 * warp : 0), 0);
  }
}
