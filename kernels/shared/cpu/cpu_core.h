// The matrix product under the CPU solvers. A tile of ROWS × VECTORS vectors of sums stays in registers.
// Each step broadcasts ROWS floats of the left matrix, read where they lie, against one row of a packed
// panel of the right matrix. A block is a run of panels that stays in the L2 cache while strips of ROWS
// rows pass over it.
#include "cpu_epilogue.h"

#define LINE (64 / (int)sizeof(real))  // the numbers in a cache line

// How the work is divided, as `cpu_blocks.py` plans it. Work-item (i, j) owns part i of the columns of all
// matrices and part j of their rows, and has scratch of its own, so nothing is shared or synchronised.
typedef struct {
  int depth;    // steps of the sum in a block
  int vectors;  // vectors of columns in a block
  int scratch;  // vectors of scratch for each work-item
} Blocks;

typedef struct {
  global const real *at;
  int row, step;  // the distance between neighbouring rows, and between steps of the sum
} Left;

// Sums become activate(alpha·sum + beta·old + bias). Columns lie in runs of `span`, `jump` floats apart.
typedef struct {
  global real *at;
  global const real *bias;  // one for each row, if `biased`
  int columns, span, jump;
  real alpha, beta;
  int biased, relu;
  const Extras *extras;  // set for the last block of a sum with an epilogue
  global real *whole;   // the output that `at` points into
} Output;

typedef struct {
  int first_vector, end_vector, first_row, end_row;
  global floats *scratch;
} Share;

INLINE Share own_share(int vectors, int rows, global floats *scratch, Blocks blocks) {
  const int i = get_global_id(0), j = get_global_id(1), across = get_global_size(0), down = get_global_size(1);
  const int strips = (rows - 1) / ROWS + 1;
  return (Share){part_start(vectors, across, i), part_start(vectors, across, i + 1), ROWS * part_start(strips, down, j),
                 j + 1 == down ? rows : ROWS * part_start(strips, down, j + 1),
                 scratch + (long)(j * across + i) * blocks.scratch};
}

// Returns the width of the next block, so that the vectors that are left fall into blocks of like width.
INLINE int next_block(int left, Blocks blocks) {
  const int even = CEIL_DIV(left, CEIL_DIV(left, blocks.vectors));
  return min(left, CEIL_DIV(even, VECTORS) * VECTORS);
}

// Where a vector of columns starts in a block. Its steps lie VECTORS apart.
INLINE int slot(int vector, int depth) { return vector / VECTORS * depth * VECTORS + vector % VECTORS; }

// Packs a block of a matrix. `from` is the block's first element, and `columns` are left in its row.
APART void pack_rows(global floats *block, global const real *from, int ldb, int depth, int vectors, int columns) {
  const int whole = min(vectors, columns / WIDTH) / VECTORS * VECTORS;
  for (int step = 0; step < depth; step++, from += ldb, block += VECTORS) {
    ROLLED for (int vector = 0; vector < whole; vector += VECTORS)
      UNROLL for (int j = 0; j < VECTORS; j++) {
        PREFETCH(from + 4L * ldb + (vector + j) * WIDTH);
        block[vector * depth + j] = load_vector(from + (vector + j) * WIDTH);
      }
    ROLLED for (int vector = whole; vector < vectors; vector++)
      block[slot(vector, depth)] = load_some(from + vector * WIDTH, columns - vector * WIDTH);
  }
}

// `vectors` is a constant. Rows past `rows` repeat the last one.
INLINE void multiply(floats sum[ROWS][VECTORS], int vectors, const Left *a, int rows, global const floats *panel,
                     int depth) {
  FREE_REGISTERS();
  global const real *row[ROWS];
  UNROLL for (int i = 0; i < ROWS; i++) {
    row[i] = a->at + (long)min(i, rows - 1) * a->row;
    UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = 0;
  }
  global const floats *const end = panel + (long)depth * VECTORS;
  long at = 0;
  ROLLED for (;;) {  // Rusticl aborts on a pragma before `do`
    UNROLL for (int i = 0; i < ROWS; i++)
      UNROLL for (int j = 0; j < VECTORS; j++)
        if (j < vectors) sum[i][j] += row[i][at] * panel[j];
    at += a->step, panel += VECTORS;
    if (panel == end) break;
  }
}

// Turns sums into outputs, given the bias and the old outputs.
INLINE floats finish(floats sum, real bias, floats old, Output out) {
  return activate_vector(out.alpha * sum + (out.beta * old + bias), out.relu);
}

// A whole tile whose columns lie in one run goes from the registers to its place.
APART void whole_tile(const Left *a, global const floats *panel, int depth, const Output *output, global real *to,
                      int row) {
  UNROLL for (int i = 0; i < ROWS; i++)
    UNROLL for (int j = 0; j < VECTORS * WIDTH; j += LINE) PREFETCH(to + (long)i * output->span + j + LINE - 1);
  floats sum[ROWS][VECTORS];
  multiply(sum, VECTORS, a, ROWS, panel, depth);
  // Where this is inlined, scalars that were read ahead would take the sums' registers.
  const Output out = *(const volatile Output *)output;
  UNROLL for (int i = 0; i < ROWS; i++, to += out.span) {
    const real bias = out.biased ? out.bias[row + i] : 0;
    floats old[VECTORS] = {0};
    if (out.beta != 0) {
      UNROLL for (int j = 0; j < VECTORS; j++) old[j] = load_vector(to + j * WIDTH);
    }
    UNROLL for (int j = 0; j < VECTORS; j++) store_vector(to + j * WIDTH, finish(sum[i][j], bias, old[j], out));
  }
}

// Any other tile, of VECTORS vectors or one, goes through memory.
APART void edge_tile(floats spilled[VECTORS][ROWS + 1], int vectors, const Left *a, int rows,
                     global const floats *panel, int depth) {
  floats sum[ROWS][VECTORS];
  if (vectors == VECTORS) multiply(sum, VECTORS, a, rows, panel, depth);
  else multiply(sum, 1, a, rows, panel, depth);
  UNROLL for (int i = 0; i < ROWS; i++)
    UNROLL for (int j = 0; j < VECTORS; j++) spilled[j][i] = sum[i][j];
}

// Stores `rows` vectors that start at `column`, run by run. One more vector must be readable.
APART void store_edge(const floats *sum, const Output *output, int row, int rows, int column) {
  const Output out = *output;
  const int lanes = min(WIDTH, out.columns - column);
  int run = column / out.span, offset = column % out.span;
  for (int lane = 0, count; lane < lanes; lane += count, run++, offset = 0) {
    count = min(lanes - lane, out.span - offset);
    global real *to = out.at + (long)run * out.jump + (long)row * out.span + offset;
    ROLLED for (int i = 0; i < rows; i++, to += out.span) {
      const floats part = *(const unaligned *)((const real *)(sum + i) + lane);
      const floats old = out.beta != 0 ? load_some(to, count) : 0;
      store_some(to, finish(part, out.biased ? out.bias[row + i] : 0, old, out), count);
    }
  }
}

INLINE void finish_strip(const Output *out, int row, int rows, int column, int end) {
  for (int count; column < end; column += count) {
    const long at = out->at - out->whole + (long)(column / out->span) * out->jump + column % out->span;
    count = min(end - column, out->span - column % out->span);
    // Whole rows are one run, unless that would mix up their channels.
    bool mixed = HAS_CHANNEL_EXTRAS && (count > 1 || out->extras->channels == 1);
    const bool joined = count == out->span && !mixed;
    ROLLED for (int i = row; i < row + (joined ? 1 : rows); i++)
      finish_run(out->extras, out->whole, at + (long)i * out->span, joined ? rows * count : count);
  }
}

// Multiplies rows `row` to `end` by a packed block whose first column is `column`. `a` starts at `row`.
APART void multiply_block(Left a, int row, int end, global const floats *block, int depth, int vectors, Output out,
                          int column) {
  const int first_run = column / out.span, first_offset = column % out.span;
  for (int rows; row < end; row += rows, a.at += (long)ROWS * a.row) {
    rows = min(ROWS, end - row);
    long run = first_run, offset = first_offset;
    for (int vector = 0, count; vector < vectors; vector += count) {
      global const floats *panel = block + slot(vector, depth);
      count = vectors - vector >= VECTORS ? VECTORS : 1;
      const int room = min((int)(out.span - offset), out.columns - column - vector * WIDTH);
      if (rows == ROWS && count == VECTORS && room >= VECTORS * WIDTH) {
        whole_tile(&a, panel, depth, &out, out.at + run * out.jump + (long)row * out.span + offset, row);
      } else {
        floats spilled[VECTORS][ROWS + 1];
        edge_tile(spilled, count, &a, rows, panel, depth);
        ROLLED for (int j = 0; j < count; j++) store_edge(spilled[j], &out, row, rows, column + (vector + j) * WIDTH);
      }
      ROLLED for (offset += count * WIDTH; offset >= out.span; offset -= out.span) run++;
    }
    if (HAS_EPILOGUE && out.extras) finish_strip(&out, row, rows, column, min(column + vectors * WIDTH, out.columns));
  }
}
