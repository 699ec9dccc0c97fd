// A float32 product on wgmma. Each value is split into three bfloat16 parts that add up to it, and the six largest
// of the parts' nine products are made. The tensor cores truncate their sums, so they add only one stage of 32
// steps, the small products first, and ordinary additions do the rest. With PARTS 1, values are rounded to TF32.
//
// The operand with more lines is held: each warp gathers 16 of its lines into a ring of its own, and splits them
// in registers. `split_operand` has split the other beforehand, and the copy engine brings it a stage at a time.
#define TYPE FLOAT32
#define BAND 8
#define MAY_TURN
#include "parts_output.h"
#include "parts_splitting.h"

#define WARPS (TILE_M / 16)
#define STEPS 32
#define SPLIT_BYTES (16 * CHUNKS * TILE_N)
#define STAGE_BYTES (SPLIT_BYTES + WARPS * STAGING_BYTES)
#define BUFFER_BYTES (STAGES * STAGE_BYTES)
#include "ring.h"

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
  int running, at, inside;  // for so many more stages, a lane's copies differ from the one at `at` only by strides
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

// A block's row is a line, or with `across` two steps. Lanes go along it, `count` floats each.
INLINE uint row_of_lane(int count) { return get_local_id(0) % 32 / (32 / count); }
INLINE uint column_of_lane(int count) { return get_local_id(0) % (32 / count) * count; }

INLINE uint place_of_copy(uint block, int i, int count) {
  return staged(block, row_of_lane(count) + i * count % 4, column_of_lane(count)) + i * count / 4 * 512;
}

// Each lane knows the spot of one line and of one step, and asks the others for those of its copies.
INLINE void copy_block(Cursor *c, uint block, global const float *from, Gathered g, int count) {
  const uint apart = g.across ? 2 * count : count;
  if (!c->running) {
    const uint step = STEPS * c->stage, steps_run = run_from(g.steps, step) / STEPS;
    const Spot own = spot_of(g.steps, step + get_local_id(0) % 32), outer = g.across ? own : c->line;
    const Spot inner = spot_from(g.across ? c->line : own, column_of_lane(count));
    uint source = g.across ? 2 * row_of_lane(count) + column_of_lane(count) / 16 : row_of_lane(count);
    pin_pair(&source);  // or each copy's would be kept in a register
    if (g.across ? !steps_run : !c->lines_run) {
      UNROLL for (int i = 0; i < 16 / count; i++, source += apart) {
        const Spot s = plus(inner, spot_from(outer, source));
        copy_some(place_of_copy(block, i, count), from + s.at, is_inside(g, s), count);
      }
      return;
    }
    const Spot s = plus(inner, spot_from(outer, source));
    c->running = max(steps_run, 1u), c->at = s.at, c->inside = is_inside(g, s);
  }
  const int stride = apart * (g.across ? g.steps.strides[0] : g.lines.strides[0]);
  UNROLL for (int i = 0; i < 16 / count; i++)
    copy_some(place_of_copy(block, i, count), from + c->at + (long)i * stride, c->inside, count);
  c->running--, c->at += (uint)STEPS * g.steps.strides[0];
}

INLINE void fetch(Cursor *c, Operands x, Product p, uint warp) {
  if (c->stage == c->last && c->task < count_tasks(p)) {
    const Tile t = locate(p, c->task);
    const uint first = (p.turned ? t.column : t.row) + 16 * warp;
    c->task += get_num_groups(0), c->stage = t.first, c->last = t.last, c->running = 0;
    c->line = spot_of_line(x.g, t.batch, first + get_local_id(0) % 16), c->lines_run = run_from(x.g.lines, first) >= 16;
    c->split_at = (t.batch * x.split_stride + (uint)(p.turned ? t.row : t.column) / TILE_N) * p.stages;
  }
  if (c->stage < c->last) {
    if (x.g.vectors) copy_block(c, own_block(c->ring, warp), x.held, x.g, 4);
    else copy_block(c, own_block(c->ring, warp), x.held, x.g, 1);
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
INLINE void start_in_parts(float *sums, uint held[3][8], float values[8][2], Ring r) {
#define MULTIPLY(own, other, at) wgmma_part(sums, held[own] + at, describe(r, 4 * other + at / 2), at || own < 2)
  UNROLL for (int at = 0; at < 8; at += 4) {
    UNROLL for (int i = at; i < at + 4; i++) {
      held[0][i] = take_part(values[i]), held[1][i] = take_part(values[i]), held[2][i] = pack(values[i][0], values[i][1]);
      UNROLL for (int part = 0; part < 3; part++) pin_pair(held[part] + i);
    }
    if (at == 0) await_phase(full(r, r.slot), r.parity);
    begin_multiplies();
    MULTIPLY(2, 0, at), MULTIPLY(0, 2, at), MULTIPLY(1, 1, at), MULTIPLY(1, 0, at), MULTIPLY(0, 1, at);
    if (at) MULTIPLY(0, 0, 0), MULTIPLY(0, 0, 4);
    commit_multiplies();
  }
}

kernel GROUP_OF(32 * WARPS) void product(global const float *held, Gathered g, global const uint4 *split, int split_stride,
                                         Product p, OUTPUT_PARAMETERS) {
  SHARED_MEMORY(memory, 128 + BUFFER_BYTES + 16 * STAGES);
  const Output o = OUTPUT;
  const Operands x = {held, g, split, split_stride};
  const uint warp = shared_by_warp(get_local_id(0) / 32);
  Ring ring = {shared_by_warp((memory + 127) / 128 * 128), 0, 0};
  if (get_local_id(0) == 0) open_ring(ring, WARPS);
  barrier(CLK_LOCAL_MEM_FENCE);
  Cursor cursor = {ring, get_group_id(0)};
#pragma unroll 1
  for (int i = 0; i < STAGES - 1; i++) fetch(&cursor, x, p, warp);
  for (uint task = get_group_id(0); task < count_tasks(p); task += get_num_groups(0)) {
    if (has_addend(o) && task < p.whole) warm_addend(o, p, locate(p, task));
    float sums[SUMS];
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0, pin(sums + i);
#pragma unroll 1
    for (int stages = stages_of(p, task); stages > 0; stages--, advance(&ring)) {
      float values[8][2], own[SUMS];
      uint parts[3][8];
      AWAIT_COPIES(STAGES - 2);
      sync_warp();
      read_block(values, own_block(ring, warp), g.across);
      if (PARTS == 1) start_in_tf32(sums, parts, values, ring);
      else start_in_parts(own, parts, values, ring);
      fetch(&cursor, x, p, warp);
      AWAIT_MULTIPLIES(0);
      if (leads()) arrive(empty(ring, ring.slot));
      UNROLL for (int i = 0; i < (PARTS == 1 ? 16 : 24); i++) pin_pair(parts[i / 8] + i % 8);
      UNROLL for (int i = 0; i < SUMS; i++) {
        pin((PARTS == 1 ? sums : own) + i);
        if (PARTS > 1) sums[i] += own[i];
      }
    }
    write_tile(o, p, locate(p, task), sums, warp);
  }
}
