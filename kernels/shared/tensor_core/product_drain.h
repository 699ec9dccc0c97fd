// Writing a warp's sums through shared memory, so that a row's stores are contiguous.
#include "product_output.h"

// Each lane takes four neighbouring columns of every fourth row of the staged block.
INLINE void drain_fours(Output o, Product p, Tile t, uint staging, uint top, uint left) {
  const uint lane = get_local_id(0) % 32, row = lane / 8, column = lane % 8 * 4;
  if (left + column >= p.columns) return;
  float values[16];
  UNROLL for (int i = 0; i < 16; i += 4) read_four(values + i, staged(staging, row, column) + 128 * i);
  if (t.piece < 0 && !o.layout.raw) finish(o, p, t.batch, top + row, left + column, values, 4, 16);
  else {
    UNROLL for (int i = 0; i < 16; i += 4)
      if (top + row + i < p.rows) write_floats(partial_at(o, p, t, top + row + i, left + column), values + i);
  }
}

// Each lane takes one column. More rows at once would cost the registers that a second work-group needs.
INLINE void drain_singles(Output o, Product p, Tile t, uint staging, uint top, uint left) {
  const uint column = get_local_id(0) % 32;
  if (left + column >= p.columns) return;
#pragma unroll 1
  for (int row = 0; row < 16; row += 4) {
    float values[4];
    UNROLL for (int i = 0; i < 4; i++) read_one(values + i, staged(staging, i, column) + 128 * row);
    finish(o, p, t.batch, top + row, left + column, values, 1, 4);
  }
}

// Writes a warp's sums: DRAIN_BLOCKS blocks of 16 rows, `row_step` apart, each of DRAIN_COLUMNS columns, in
// the tensor cores' order.
INLINE void drain(Output o, Product p, Tile t, const float *sums, uint staging, uint top, uint left, int row_step) {
  const uint lane = get_local_id(0) % 32, across = DRAIN_COLUMNS / 32;
#pragma unroll 1
  for (uint block = 0; block < DRAIN_BLOCKS * across; block++) {
    const uint row = top + block / across * row_step, column = left + block % across * 32;
    if (row >= p.rows || column >= p.columns) continue;
    sync_warp();
    // If a branch picks the block, the driver's compiler moves all the sums to memory. If this loop is
    // unrolled, they spill.
    UNROLL for (int i = 0; i < DRAIN_BLOCKS * DRAIN_COLUMNS / 4; i++)
      write_two_if(i / 8 == block, staged(staging, lane / 4 + i % 2 * 8, i % 8 / 2 * 8 + lane % 4 * 2), sums + 2 * i);
    sync_warp();
    if (o.layout.vectors || t.piece >= 0 || o.layout.raw) drain_fours(o, p, t, staging, row, column);
    else drain_singles(o, p, t, staging, row, column);
  }
}
