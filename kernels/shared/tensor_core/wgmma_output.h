// Writing a warp's sums through the copy engine. They go in boxes of 16 rows by 64 columns, through SLOTS of staging.
// A lane has sums for 16 pairs of neighbouring columns in a box. `top` is the warp's first row within the tile.
#include "each.h"
#include "product_output.h"
#include "ptx_hopper.h"

#define BOXES CEIL_DIV(SUMS, 32)

// Else the compiler works out every address that follows from it before the first tile, and runs out of registers.
INLINE uint lane_now(void) {
  uint lane = get_local_id(0) % 32;
  pin_pair(&lane);
  return lane;
}

INLINE uint box_row(Tile t, uint top, int box) { return t.row + top + 64 * (64 * box / TILE_N); }
INLINE uint box_column(Tile t, int box) { return t.column + 64 * box % TILE_N; }
INLINE uint chunk_in(uint slot, uint row, uint chunk) { return slot + row * 128 + (chunk ^ row % 8) * 16; }

// Starts copying the addend of so many boxes as there are slots, each to where its results will go.
INLINE void ask_for_addend(Output o, Product p, Tile t, uint staging, uint top, int first) {
  const uint lane = lane_now(), start = o.layout.offset + t.batch * o.layout.batch_stride;
  if (leads()) AWAIT_STORES(0);
  sync_warp();
  EACH(slot, SLOTS) if (first + slot < BOXES) EACH(i, 4) {
    const uint row = box_row(t, top, first + slot) + 4 * i + lane / 8, column = box_column(t, first + slot) + lane % 8 * 8;
    const int inside = row < p.rows && column < p.columns;
    const uint at = inside ? start + row * o.layout.row_stride + column : start;
    copy_chunk(chunk_in(staging + slot * STAGING_BYTES, 4 * i + lane / 8, lane % 8), addend_of(o) + 2ul * at, inside);
  }
  commit_copies();
}

// The inputs that have a value for each channel. For a box, a lane holds one pair of columns, or one row twice.
#define CHANNELS_OF(e, whole) uint extra##e[BOXES];
typedef struct {
  uint bias[BOXES];
  EACH_EXTRA(CHANNELS_OF)
} Channels;

INLINE void read_channel(uint *held, global const void *from, Layout l, Product p, Tile t, uint top) {
  const uint lane = lane_now(), first = t.batch * l.bias_stride;
  if (l.channels_by_row)
    EACH(box, BOXES) held[box] = ((global const ushort *)from)[first + min(box_row(t, top, box) + lane % 16, p.rows - 1u)] * 0x10001u;
  else
    EACH(box, BOXES) held[box] = ((global const uint *)from)[(first + min(box_column(t, box) + 2 * lane, p.columns - 2u)) / 2];
}

#define READ_CHANNEL(e, whole) if (!whole) read_channel(channels->extra##e, o.extras.extra##e, o.layout, p, t, top);
INLINE int has_bias(Layout l) { return l.bias_by_row || l.bias_by_column; }

INLINE void read_channels(Channels *channels, Output o, Product p, Tile t, uint top) {
  if (has_bias(o.layout)) read_channel(channels->bias, o.bias, o.layout, p, t, top);
  EACH_EXTRA(READ_CHANNEL)
}

// These two give the four pairs of a quarter of a box: two rows in its left half, then in its right.
INLINE void share_channels(uint *pairs, uint held, int by_row, int quarter, uint lane) {
  const uint first = by_row ? lane / 4 : 8 * quarter + lane % 4;
  pairs[0] = as_uint(from_lane(as_float(held), first));
  pairs[3] = as_uint(from_lane(as_float(held), first + (by_row ? 8 : 4)));
  pairs[1] = by_row ? pairs[3] : pairs[0], pairs[2] = by_row ? pairs[0] : pairs[3];
}

INLINE void read_pairs(uint *pairs, global const uint *from, Layout l, Product p, uint batch, uint row, uint column) {
  const uint lane = lane_now();
  EACH(i, 4) {
    const uint start = batch * l.batch_stride + min(row + i % 2 * 8 + lane / 4, p.rows - 1u) * l.row_stride;
    pairs[i] = from[(start + min(column + i / 2 * 8, p.columns - 8u)) / 2 + lane % 4];
  }
}

#define OWN_ROW(quarter) chunk_in(from, lane % 16, 2 * quarter + lane / 16)
#define READ_PAIRS(e, whole)                                                                              \
  uint pairs##e[4];                                                                                       \
  if (!whole) share_channels(pairs##e, channels->extra##e[box], o.layout.channels_by_row, quarter, lane); \
  else if (e == ADDEND_EXTRA) load_matrices(pairs##e, OWN_ROW(quarter), 0);                               \
  else read_pairs(pairs##e, (global const uint *)o.extras.extra##e, o.layout, p, t.batch, row, column + 16 * quarter);
#define EXTRA_OF_SUM(e, whole) , unpack(pairs##e[i / 2], i % 2)

// As `finish` does, but with no alpha, and with no beta beside an epilogue's addend.
INLINE void hand_over(Output o, global const void *map, Product p, Tile t, float *sums, const Channels *channels,
                      uint staging, uint *slot, uint top) {
  const uint least = o.layout.relu ? 0 : pack(-INFINITY, -INFINITY);
  EACH(box, SUMS / 32) {
    if (has_addend(o) && box % SLOTS == 0) {
      if (box > 0) ask_for_addend(o, p, t, staging, top, box);
      AWAIT_COPIES(0);
    }
    const uint row = box_row(t, top, box), column = box_column(t, box);
    if (row >= p.rows || column >= p.columns) continue;
    const uint lane = lane_now(), from = staging + (has_addend(o) ? box : ++*slot) % SLOTS * STAGING_BYTES;
    float *own = sums + 32 * box;
    uint pairs[4];
    if (has_bias(o.layout)) EACH(quarter, 4) {
      share_channels(pairs, channels->bias[box], o.layout.channels_by_row, quarter, lane);
      EACH(i, 8) own[8 * quarter + i] += unpack(pairs[i / 2], i % 2);
    }
    if (!has_addend(o) && leads()) AWAIT_STORES(SLOTS - 1);
    sync_warp();
    if (ADDEND_EXTRA < 0 && o.beta != 0) EACH(quarter, 4) {
      load_matrices(pairs, OWN_ROW(quarter), 0);
      EACH(i, 8) own[8 * quarter + i] += o.beta * unpack(pairs[i / 2], i % 2);
    }
    EACH(quarter, 4) {
      EACH_EXTRA(READ_PAIRS)
      float eight[8];
      EACH(i, 8) eight[i] = epilogue(own[8 * quarter + i] EACH_EXTRA(EXTRA_OF_SUM));
      EACH(i, 4) pairs[i] = larger(pack(eight[2 * i], eight[2 * i + 1]), least);
      store_matrices(OWN_ROW(quarter), pairs);
    }
    publish();
    sync_warp();
    if (leads()) store_box(map, column, row, t.batch, from);
  }
}
