// GEMM for CPUs, in one launch. A work-item packs a block of b into its scratch, multiplies its rows of a by
// it, and moves on along k and then along n. Only a transposed a is packed, STRIPS strips at a time.
#include "cpu_core.h"
#include "placement.h"

APART void pack_transposed(global floats *block, global const real *from, int ldb, int depth, int vectors,
                            int columns) {
  for (int vector = 0; vector < vectors; vector++, from += (long)WIDTH * ldb) {
    global floats *to = block + slot(vector, depth);
    const int last = min(WIDTH, columns - vector * WIDTH) - 1;
    int step = 0;
    for (; step + WIDTH <= depth; step += WIDTH) {
      floats square[WIDTH];
      UNROLL for (int i = 0; i < WIDTH; i++) square[i] = load_vector(from + (long)min(i, last) * ldb + step);
      transpose(square);
      UNROLL for (int i = 0; i < WIDTH; i++) to[(step + i) * VECTORS] = square[i];
    }
    ROLLED for (; step < depth; step++)
      ROLLED for (int i = 0; i < WIDTH; i++) ((global real *)(to + step * VECTORS))[i] = from[(long)min(i, last) * ldb + step];
  }
}

#define STRIPS 16  // as in gemm_cpu.py

APART Left pack_strips(global real *to, global const real *from, int lda, int depth, int rows) {
  // An odd number of vectors between steps spreads them over the cache's sets.
  const int pitch = (STRIPS * ROWS / WIDTH | 1) * WIDTH;
  for (int step = 0; step < depth; step++, from += lda)
    ROLLED for (int row = 0; row < rows; row += WIDTH) {
      PREFETCH(from + 8L * lda + row);
      store_vector(to + step * pitch + row, load_some(from + row, rows - row));
    }
  return (Left){to, 1, pitch};
}

kernel GROUP_OF(1) void gemm_cpu(global const real *a, global const real *b, global real *c, int batches, int m,
                                 int n, int k, int trans_a, int trans_b, Placement a_at, Placement b_at,
                                 Placement c_at, real alpha, real beta, global floats *scratch,
                                 Blocks blocks EXTRA_PARAMETERS) {
  const Extras extras = EXTRAS;
  const int across = (n - 1) / WIDTH + 1;
  const Share own = own_share(batches * across, m, scratch, blocks);
  global floats *block = own.scratch;
  global real *strips = (global real *)(block + blocks.depth * blocks.vectors);
  for (int at = own.first_vector, vectors; at < own.end_vector; at += vectors) {
    const int batch = at / across, column = at % across * WIDTH;
    vectors = next_block(min(own.end_vector - at, across - at % across), blocks);
    for (long step = 0; step < k; step += blocks.depth) {
      const int depth = min((long)blocks.depth, k - step);
      if (trans_b) pack_transposed(block, b + row_at(b_at, batch, column) + step, b_at.pitch, depth, vectors, n - column);
      else pack_rows(block, b + row_at(b_at, batch, step) + column, b_at.pitch, depth, vectors, n - column);
      const Output out = {c + row_at(c_at, batch, 0), c, n, c_at.pitch, 0, alpha, step ? 1 : beta, false, false,
                          HAS_EPILOGUE && step + depth == k ? &extras : 0, c};
      for (int row = own.first_row, rows; row < own.end_row; row += rows) {
        rows = trans_a ? min(STRIPS * ROWS, own.end_row - row) : own.end_row - row;
        Left left;
        if (trans_a) left = pack_strips(strips, a + row_at(a_at, batch, step) + row, a_at.pitch, depth, rows);
        else left = (Left){a + row_at(a_at, batch, row) + step, a_at.pitch, 1};
        multiply_block(left, row, row + rows, block, depth, vectors, out, column);
      }
    }
  }
}
