// The matrix product under the CPU solvers. A tile of ROWS × VECTORS vectors of sums stays in registers.
// Each step broadcasts ROWS floats of the left matrix, read where they lie, against one row of a packed
// panel of the right matrix. A block is a run of panels that stays in the L2 cache while strips of ROWS
// rows pass over it.
#include "cpu_vector.h"

// How the work is divided, as `cpu_blocks.py` plans it. Work-item (i, j) owns part i of the columns of all
// matrices and part j of their rows, and has scratch of its own, so nothing is shared or synchronised.
typedef struct {
  int depth;    // steps of the sum in a block
  int vectors;  // vectors of columns in a block
  int scratch;  // vectors of scratch for each work-item
} Blocks;

typedef struct {
  global const float *at;
  int row, step;  // the distance between neighbouring rows, and between steps of the sum
} Left;

// Sums become activate(alpha·sum + beta·old + bias). Columns lie in runs of `span`, `jump` floats apart.
typedef struct {
  global float *at;
  global const float *bias;  // one for each row, if `biased`
  int columns, span, jump;
  float alpha, beta;
  int biased, relu;
} Output;

INLINE global floats *own_scratch(global floats *scratch, Blocks blocks) {
  return scratch + (get_global_id(1) * get_global_size(0) + get_global_id(0)) * blocks.scratch;
}

// This work-item's first row (side 0), or the end of its rows (side 1).
INLINE int own_rows(int rows, int side) {
  return min((long)rows, (long)ROWS * part_start(CEIL_DIV((long)rows, ROWS), get_global_size(1), get_global_id(1) + side));
}

// Returns the width of the next block, so that the vectors that are left fall into blocks of like width.
INLINE int next_block(int left, Blocks blocks) {
  const int even = CEIL_DIV(left, CEIL_DIV(left, blocks.vectors));
  return min(left, CEIL_DIV(even, VECTORS) * VECTORS);
}

// Where a vector of columns starts in a block. Its steps lie VECTORS apart.
INLINE int slot(int vector, int depth) { return vector / VECTORS * depth * VECTORS + vector % VECTORS; }

// `vectors` is a constant. Rows past `rows` repeat the last one.
INLINE void multiply_tile(floats sum[ROWS][VECTORS], int vectors, Left a, int rows, global const floats *panel,
                          int depth) {
  global const float *row[ROWS];
  UNROLL for (int i = 0; i < ROWS; i++) {
    row[i] = a.at + (long)min(i, rows - 1) * a.row;
    UNROLL for (int j = 0; j < vectors; j++) sum[i][j] = 0;
  }
  long at = 0;
  global const floats *const end = panel + (long)depth * VECTORS;
  ROLLED do {
    UNROLL for (int i = 0; i < ROWS; i++)
      UNROLL for (int j = 0; j < vectors; j++) sum[i][j] += row[i][at] * panel[j];
    at += a.step, panel += VECTORS;
  } while (panel != end);
}

INLINE floats finish(floats sum, floats old, Output out, int row) {
  return activate_vector(out.alpha * sum + (out.beta * old + (out.biased ? out.bias[row] : 0)), out.relu);
}

// Stores a whole tile whose columns lie in one run.
INLINE void store_tile(floats sum[ROWS][VECTORS], Output out, global float *to, int row) {
  if (out.beta != 0) {
    UNROLL for (int i = 0; i < ROWS; i++)
      UNROLL for (int j = 0; j < VECTORS; j++) {
        global float *at = to + (long)i * out.span + j * WIDTH;
        store_vector(at, finish(sum[i][j], load_vector(at), out, row + i));
      }
  } else {
    UNROLL for (int i = 0; i < ROWS; i++)
      UNROLL for (int j = 0; j < VECTORS; j++)
        store_vector(to + (long)i * out.span + j * WIDTH, finish(sum[i][j], 0, out, row + i));
  }
}

// Stores `rows` vectors that start at `column`, run by run. One more vector must be readable.
INLINE void store_edge(const floats *sum, Output out, int row, int rows, int column) {
  const int lanes = min(WIDTH, out.columns - column);
  int run = column / out.span, offset = column % out.span;
  for (int lane = 0, count; lane < lanes; lane += count, run++, offset = 0) {
    count = min(lanes - lane, out.span - offset);
    global float *to = out.at + (long)run * out.jump + (long)row * out.span + offset;
    ROLLED for (int i = 0; i < rows; i++, to += out.span) {
      const floats part = load_vector((const float *)(sum + i) + lane);
      store_some(to, finish(part, out.beta != 0 ? load_some(to, count) : 0, out, row + i), count);
    }
  }
}

// Multiplies rows `row` to `end` by a packed block whose first column is `column`. `a` starts at `row`.
INLINE void multiply_block(Left a, int row, int end, global const floats *block, int depth, int vectors,
                           Output out, int column) {
  const int first_run = column / out.span, first_offset = column % out.span;
  for (; row < end; row += ROWS, a.at += (long)ROWS * a.row) {
    const int rows = min(ROWS, end - row);
    int run = first_run, offset = first_offset;
    for (int vector = 0, count; vector < vectors; vector += count) {
      floats sum[ROWS][VECTORS], spilled[VECTORS][ROWS + 1];
      global const floats *panel = block + slot(vector, depth);
      global float *to = out.at + (long)run * out.jump + (long)row * out.span + offset;
      count = vectors - vector >= VECTORS ? VECTORS : 1;
      const bool whole = rows == ROWS && out.span - offset >= VECTORS * WIDTH;
      for (offset += count * WIDTH; offset >= out.span; offset -= out.span) run++;
      if (count == VECTORS) {
        UNROLL for (int i = 0; i < ROWS; i++)
          UNROLL for (int j = 0; j < VECTORS * WIDTH; j += 16) PREFETCH(to + (long)i * out.span + j + 15);
        multiply_tile(sum, VECTORS, a, rows, panel, depth);
        if (whole) {
          store_tile(sum, out, to, row);
          continue;
        }
        UNROLL for (int i = 0; i < ROWS; i++)
          UNROLL for (int j = 0; j < VECTORS; j++) spilled[j][i] = sum[i][j];
      } else {
        multiply_tile(sum, 1, a, rows, panel, depth);
        UNROLL for (int i = 0; i < ROWS; i++) spilled[0][i] = sum[i][0];
      }
      ROLLED for (int j = 0; j < count; j++) store_edge(spilled[j], out, row, rows, column + (vector + j) * WIDTH);
    }
  }
}
