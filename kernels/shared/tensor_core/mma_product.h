// A product on mma.sync. A work-group owns a tile, and cp.async keeps STAGES - 1 stages of DEPTH bytes a line
// in flight. A warp owns WARP_M × WARP_N outputs, and with SLICES several warps share them and split each stage.
#define BAND 8
#define DRAIN_BLOCKS (WARP_M / 16)
#define DRAIN_COLUMNS WARP_N
#include "product_drain.h"
#include "product_repack.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define TEAM (TILE_M / WARP_M * (TILE_N / WARP_N))  // the warps of one slice
#define ITEMS (32 * TEAM * SLICES)
#define SUMS (WARP_M * WARP_N / 32)
#define STEPS (DEPTH / SIZE)
// A stage's rows have one spare chunk, so that any eight lie in different banks.
#define OPERAND_BYTES(lines) ((lines) * DEPTH + LARGER(16 * (lines), 8 * DEPTH))
#define STAGE_BYTES (OPERAND_BYTES(TILE_M) + OPERAND_BYTES(TILE_N))
#define SLICE_BYTES ((SLICES - 1) * TILE_M * TILE_N * 4)
#define MOST_CHUNKS CEIL_DIV(LARGER(TILE_M, TILE_N) * DEPTH / 16, ITEMS)

// A work-item's share of one operand's copies: one chunk of every few rows of a stage.
typedef struct {
  global const uchar *from;
  int kind, width, height;  // a stage has `height` rows of `width` chunks
  uint row, chunk, pitch;
  int room;  // how many lines the operand has from this work-item's first
  uint at[MOST_CHUNKS];
  int y[MOST_CHUNKS], x[MOST_CHUNKS];
} Loader;

INLINE int row_bytes(int kind, int lines) { return (IS_ACROSS(kind) ? SIZE * lines : DEPTH) + 16; }

INLINE void aim(Loader *l, int kind, int lines, global const void *from, Operand operand, Window v, uint batch,
                uint first, uint extent) {
  l->from = from, l->kind = kind, l->pitch = operand.pitch;
  l->width = IS_ACROSS(kind) ? lines / PER_CHUNK : DEPTH / 16, l->height = IS_ACROSS(kind) ? STEPS : lines;
  l->row = get_local_id(0) / l->width, l->chunk = get_local_id(0) % l->width;
  const uint line = first + (IS_ACROSS(kind) ? l->chunk * PER_CHUNK : l->row);
  const uint start = operand.offset + batch * operand.batch_stride;
  l->room = extent - line;
  l->at[0] = start + (IS_ACROSS(kind) ? line + l->row * l->pitch : line * l->pitch + l->chunk * PER_CHUNK);
  if (kind == PATCHES) {
    const Tap tap = tap_of(v, line);
    l->at[0] = tap.channel, l->y[0] = tap.down, l->x[0] = tap.right;
  }
  if (kind != WINDOWS) return;
  UNROLL for (int i = 0; i < MOST_CHUNKS; i++) {
    const int below = i * (ITEMS / l->width);
    const Corner c = corner_of(v, line + below);
    l->at[i] = start + (uint)c.image * v.image_stride + ((uint)c.y * v.w + c.x) * l->pitch;
    l->y[i] = below < l->room ? c.y : v.h, l->x[i] = c.x;
  }
}

// Exact while value · divisor < 2³¹. The division is the same in every stage, so it is made once.
INLINE uint divide(uint value, uint divisor) { return (ulong)value * (0x80000000u / divisor + 1) >> 31; }

INLINE void fetch(const Loader *l, Product p, Window v, uint stage, uint to) {
  const uint step = stage * STEPS + (IS_ACROSS(l->kind) ? l->row : l->chunk * PER_CHUNK);
  const int left = p.length - step;
  uint offset = stage * STEPS * (IS_ACROSS(l->kind) ? l->pitch : 1);
  int down = 0, right = 0;
  if (l->kind == WINDOWS) {
    const uint tap = divide(step / PER_CHUNK, v.channels / PER_CHUNK), tap_row = divide(tap, v.s);
    down = tap_row * v.dilation_h, right = (tap - tap_row * v.s) * v.dilation_w;
    offset = ((uint)down * v.w + right) * l->pitch + step - tap * v.channels;
  }
  UNROLL for (int i = 0; i < MOST_CHUNKS; i++) {
    const int below = i * (ITEMS / l->width);
    if (below >= l->height || (ITEMS / l->width > l->height && l->row >= l->height)) continue;
    int valid = IS_ACROSS(l->kind)   ? below < left && l->room > 0
                : l->kind == WINDOWS ? left > 0 && (uint)l->y[i] + down < v.h && (uint)l->x[i] + right < v.w
                                     : left > 0 && below < l->room;
    uint at = offset + (l->kind == WINDOWS ? l->at[i] : l->at[0] + below * l->pitch);
    if (l->kind == PATCHES) {
      const Corner c = corner_of(v, step + below);
      const uint y = c.y + l->y[0], x = c.x + l->x[0];
      valid = valid && y < v.h && x < v.w, at = (uint)c.image * v.image_stride + (y * v.w + x) * l->pitch + l->at[0];
    }
    copy_chunk(to + ((l->row + below) * (l->width + 1) + l->chunk) * 16, l->from + (size_t)at * SIZE, valid);
  }
}

// Loads 16 lines by 32 bytes from a line and a depth in a stage. The two operands order their quarters differently.
INLINE void load_fragment(uint *to, int kind, int lines, int is_right, uint stage, uint line, uint depth) {
  const uint lane = get_local_id(0) % 32, odd = lane / 8 % 2, late = lane / 16;
  line += 8 * (is_right ? late : odd), depth += 16 * (is_right ? odd : late);
  const uint row = (IS_ACROSS(kind) ? depth / SIZE : line) + lane % 8;
  load_matrices(to, stage + row * row_bytes(kind, lines) + (IS_ACROSS(kind) ? line * SIZE : depth), IS_ACROSS(kind));
  if (TYPE == FLOAT32) {
    UNROLL for (int i = 0; i < 4; i++) to[i] = round_to_tf32(to[i]);
  }
}

INLINE void multiply_stage(float *sums, int left_kind, int right_kind, uint stage, uint row, uint column, uint slice) {
  UNROLL for (int turn = 0; turn < DEPTH / 32 / SLICES; turn++) {
    const uint depth = 32 * (turn * SLICES + slice);
    uint left[WARP_M / 4], right[WARP_N / 4];
    UNROLL for (int i = 0; i < WARP_M / 16; i++)
      load_fragment(left + 4 * i, left_kind, TILE_M, 0, stage, row + 16 * i, depth);
    UNROLL for (int j = 0; j < WARP_N / 16; j++)
      load_fragment(right + 4 * j, right_kind, TILE_N, 1, stage + OPERAND_BYTES(TILE_M), column + 16 * j, depth);
    UNROLL for (int i = 0; i < WARP_M / 16; i++) {
      UNROLL for (int j = 0; j < WARP_N / 8; j++) mma(sums + i * WARP_N / 2 + 4 * j, left + 4 * i, right + 2 * j);
    }
  }
}

// Leaves the total with the first slice.
INLINE void add_slices(float *sums, uint memory, uint slice) {
  const uint mine = memory + get_local_id(0) % (32 * TEAM) * 16;
  UNROLL for (int i = 0; i < SUMS; i += 2)
    write_two_if(slice > 0, mine + ((slice - 1) * SUMS + i / 4 * 4) * TEAM * 128 + i % 4 * 4, sums + i);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int other = 0; other < SLICES - 1 && slice == 0; other++) {
    UNROLL for (int i = 0; i < SUMS; i += 4) {
      float more[4];
      read_four(more, mine + (other * SUMS + i) * TEAM * 128);
      UNROLL for (int j = 0; j < 4; j++) sums[i + j] += more[j];
    }
  }
}

INLINE void multiply(uint memory, int left_kind, global const void *left_from, Operand left_operand, int right_kind,
                     global const void *right_from, Operand right_operand, Product p, Window v, Output o) {
  const Tile t = locate(p, get_group_id(0));
  Loader left, right;
  aim(&left, left_kind, TILE_M, left_from, left_operand, v, t.batch, t.row, p.rows);
  aim(&right, right_kind, TILE_N, right_from, right_operand, v, t.batch, t.column, p.columns);
  const uint warp = get_local_id(0) / 32, slice = SLICES > 1 ? warp / TEAM : 0;
  const uint row = warp % TEAM / (TILE_N / WARP_N) * WARP_M, column = warp % (TILE_N / WARP_N) * WARP_N;

  float sums[SUMS];
  UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0;
  uint filled = 0;
#pragma unroll 1
  for (int stage = t.first; stage < t.last + STAGES - 1; stage++) {
    // The barrier also tells that all are done with the stage that is about to be overwritten.
    AWAIT_COPIES(STAGES - 2);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (stage < t.last) {
      fetch(&left, p, v, stage, memory + filled);
      fetch(&right, p, v, stage, memory + filled + OPERAND_BYTES(TILE_M));
    }
    commit_copies();
    filled = filled == (STAGES - 1) * STAGE_BYTES ? 0 : filled + STAGE_BYTES;
    if (stage >= t.first + STAGES - 1) multiply_stage(sums, left_kind, right_kind, memory + filled, row, column, slice);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (SLICES > 1) add_slices(sums, memory, slice);
  if (slice == 0) drain(o, p, t, sums, memory + SLICE_BYTES + warp * STAGING_BYTES, t.row + row, t.column + column, 16);
}

#define PRODUCT(name, left_kind, right_kind)                                                                  \
  kernel GROUP_OF(ITEMS) void name(global const void *left, Operand left_operand, global const void *right,   \
                                   Operand right_operand, Window v, Product p, OUTPUT_PARAMETERS) {           \
    SHARED_MEMORY(memory, LARGER(STAGES * STAGE_BYTES, SLICE_BYTES + TEAM * STAGING_BYTES));                  \
    const Output o = OUTPUT;                                                                                  \
    multiply(memory, left_kind, left, left_operand, right_kind, right, right_operand, p, v, o);               \
  }
