#define BLOCK_KB 256
#define DEPTH 512
#define ROWS 4
#define VECTORS 3
#define WIDTH 8

// GEMM for CPUs, in one launch. A work-item packs a block of b into its scratch, multiplies its rows of a by
// it, and moves on along k and then along n. Only a transposed a is packed, STRIPS strips at a time.
// The matrix product under the CPU solvers. A tile of ROWS × VECTORS vectors of sums stays in registers.
// Each step broadcasts ROWS floats of the left matrix, read where they lie, against one row of a packed
// panel of the right matrix. A block is a run of panels that stays in the L2 cache while strips of ROWS
// rows pass over it.
// Explicit vectors of WIDTH floats, which a CPU's compiler keeps in its SIMD registers.
// What most kernels use.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define GROUP_OF(items) __attribute__((reqd_work_group_size(items, 1, 1)))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

// Takes the fastest coordinate, of the given extent, off a flat index.
INLINE int peel(long *index, int extent) {
  const int coordinate = *index % extent;
  *index /= extent;
  return coordinate;
}

// A specialised variant defines SHAPE, its problem's sizes, and may define ONLY, the kernel that it needs.
#ifdef SHAPE
#define SPECIALIZE(type, shape) shape = (type){SHAPE}
#else
#define SPECIALIZE(type, shape)
#endif
#ifdef ONLY
#define NEEDED(number) (ONLY == (number))
#else
#define NEEDED(number) 1
#endif


#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(float, WIDTH) floats;
typedef JOIN(int, WIDTH) ints;
typedef JOIN(uint, WIDTH) uints;
#define as_uints JOIN(as_uint, WIDTH)
#define ROLLED _Pragma("nounroll")

// A function of its own has all the registers to itself. PoCL also compiles a kernel's body three times,
// and such a function only once. It must not ask for the work-item's ids, or PoCL inlines it after all.
// Without a stated width, LLVM splits AVX-512 vectors in two in a function whose calls pass none.
#if defined(__clang__) && defined(__x86_64__)
#define APART static __attribute__((noinline, min_vector_width(32 * WIDTH)))
#else
#define APART static __attribute__((noinline))
#endif

// PoCL's vstore16 stores in four pieces, so unaligned vectors have a type of their own.
typedef floats unaligned __attribute__((aligned(4)));
#define load_vector(from) (*(global const unaligned *)(from))
#define store_vector(to, value) (*(global unaligned *)(to) = (value))

#if WIDTH == 16
#define LANES (ints)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#elif WIDTH == 8
#define LANES (ints)(0, 1, 2, 3, 4, 5, 6, 7)
#else
#define LANES (ints)(0, 1, 2, 3)
#endif

// PoCL's prefetch() does nothing. The address may lie outside a buffer, since nothing is read.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address))
#else
#define PREFETCH(address)
#endif

// Copies fewer than WIDTH floats, in pieces of 8, 4, 2 and 1.
#define COPY_SOME(to, from, count)                                                 \
  do {                                                                             \
    if (WIDTH > 8 && count & 8) vstore8(vload8(0, from), 0, to);                   \
    if (WIDTH > 4 && count & 4) vstore4(vload4(0, from + (count & 8)), 0, to + (count & 8)); \
    if (count & 2) vstore2(vload2(0, from + (count & 12)), 0, to + (count & 12));  \
    if (count & 1) (to)[count - 1] = (from)[count - 1];                            \
  } while (0)

// Loads the first `count` lanes, and zeros the rest.
INLINE floats load_some(global const float *from, int count) {
  if (count >= WIDTH) return load_vector(from);
  floats value = 0;
  COPY_SOME((float *)&value, from, count);
  return value;
}

INLINE void store_some(global float *to, floats value, int count) {
  if (count >= WIDTH) store_vector(to, value);
  else COPY_SOME(to, (float *)&value, count);
}

// Transposes a square: each pass moves one bit of the lane's number into the vector's.
INLINE void transpose(floats square[WIDTH]) {
  UNROLL for (int pass = 1; pass < WIDTH; pass *= 2) {
    floats old[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) old[i] = square[i];
    UNROLL for (int i = 0; i < WIDTH / 2; i++) {
      square[i] = (floats)(old[2 * i].even, old[2 * i + 1].even);
      square[i + WIDTH / 2] = (floats)(old[2 * i].odd, old[2 * i + 1].odd);
    }
  }
}

// ReLU that keeps NaN.
INLINE floats activate_vector(floats value, int relu) {
  const floats floor = relu ? 0 : -INFINITY;
  return value < floor ? floor : value;
}

// Where part `index` of `parts` equal parts of `total` begins.
INLINE int part_start(int total, int parts, int index) { return (long)total * index / parts; }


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

// `vectors` is a constant. Rows past `rows` repeat the last one.
INLINE void multiply(floats sum[ROWS][VECTORS], int vectors, const Left *a, int rows, global const floats *panel,
                     int depth) {
  global const float *row[ROWS];
  UNROLL for (int i = 0; i < ROWS; i++) {
    row[i] = a->at + (long)min(i, rows - 1) * a->row;
    UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] = 0;
  }
  global const floats *const end = panel + (long)depth * VECTORS;
  long at = 0;
  ROLLED do {
    UNROLL for (int i = 0; i < ROWS; i++)
      UNROLL for (int j = 0; j < VECTORS; j++)
        if (j < vectors) sum[i][j] += row[i][at] * panel[j];
    at += a->step, panel += VECTORS;
  } while (panel != end);
}

// Turns sums into outputs, given the bias and the old outputs.
INLINE floats finish(floats sum, float bias, floats old, Output out) {
  return activate_vector(out.alpha * sum + (out.beta * old + bias), out.relu);
}

// A whole tile whose columns lie in one run goes from the registers to its place.
APART void whole_tile(const Left *a, global const floats *panel, int depth, const Output *output, global float *to,
                      int row) {
  UNROLL for (int i = 0; i < ROWS; i++)
    UNROLL for (int j = 0; j < VECTORS * WIDTH; j += 16) PREFETCH(to + (long)i * output->span + j + 15);
  floats sum[ROWS][VECTORS];
  multiply(sum, VECTORS, a, ROWS, panel, depth);
  const Output out = *output;
  UNROLL for (int i = 0; i < ROWS; i++, to += out.span) {
    const float bias = out.biased ? out.bias[row + i] : 0;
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
    global float *to = out.at + (long)run * out.jump + (long)row * out.span + offset;
    ROLLED for (int i = 0; i < rows; i++, to += out.span) {
      const floats part = *(const unaligned *)((const float *)(sum + i) + lane);
      const floats old = out.beta != 0 ? load_some(to, count) : 0;
      store_some(to, finish(part, out.biased ? out.bias[row + i] : 0, old, out), count);
    }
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
      if (rows == ROWS && count == VECTORS && out.span - offset >= VECTORS * WIDTH) {
        whole_tile(&a, panel, depth, &out, out.at + run * out.jump + (long)row * out.span + offset, row);
      } else {
        floats spilled[VECTORS][ROWS + 1];
        edge_tile(spilled, count, &a, rows, panel, depth);
        ROLLED for (int j = 0; j < count; j++) store_edge(spilled[j], &out, row, rows, column + (vector + j) * WIDTH);
      }
      ROLLED for (offset += count * WIDTH; offset >= out.span; offset -= out.span) run++;
    }
  }
}

// The copies around a float32 NCHW kernel that let it serve other types and layouts. See widening.py.
// Loads and stores of every storage type, on devices with or without half arithmetic.


#define FLOAT32 0
#define FLOAT16 1
#define BFLOAT16 2

INLINE float load(global const void *from, long at, int type) {
  if (type == FLOAT32) return ((global const float *)from)[at];
  if (type == FLOAT16) return vload_half(at, (global const half *)from);
  return as_float((uint)((global const ushort *)from)[at] << 16);
}

// Rounds to the nearest value, ties to even.
INLINE void store(global void *to, long at, int type, float value) {
  const uint bits = as_uint(value);
  if (type == FLOAT32) ((global float *)to)[at] = value;
  else if (type == FLOAT16) vstore_half_rte(value, at, (global half *)to);
  else ((global ushort *)to)[at] = isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}


// Changes the type of a batch of matrices and transposes them. With one column, it changes only the type.
kernel void convert(global const void *from, int from_type, global void *to, int to_type, int count, int rows,
                    int columns) {
  const uint at = get_global_id(0);
  if (at >= count) return;
  uint source = at;
  if (columns > 1) source = (at / rows / columns * rows + at % rows) * columns + at / rows % columns;
  store(to, at, to_type, load(from, source, from_type));
}


// `from` is the block's first element, and `columns` are left in its row.
APART void pack_block(global floats *block, global const float *from, int n, int depth, int vectors, int columns) {
  const int whole = min(vectors, columns / WIDTH) / VECTORS * VECTORS;
  for (int step = 0; step < depth; step++, from += n, block += VECTORS) {
    ROLLED for (int vector = 0; vector < whole; vector += VECTORS)
      UNROLL for (int j = 0; j < VECTORS; j++) {
        PREFETCH(from + 4L * n + (vector + j) * WIDTH);
        block[vector * depth + j] = load_vector(from + (vector + j) * WIDTH);
      }
    ROLLED for (int vector = whole; vector < vectors; vector++)
      block[slot(vector, depth)] = load_some(from + vector * WIDTH, columns - vector * WIDTH);
  }
}

APART void pack_transposed(global floats *block, global const float *from, int k, int depth, int vectors,
                            int columns) {
  for (int vector = 0; vector < vectors; vector++, from += (long)WIDTH * k) {
    global floats *to = block + slot(vector, depth);
    const int last = min(WIDTH, columns - vector * WIDTH) - 1;
    int step = 0;
    for (; step + WIDTH <= depth; step += WIDTH) {
      floats square[WIDTH];
      UNROLL for (int i = 0; i < WIDTH; i++) square[i] = load_vector(from + (long)min(i, last) * k + step);
      transpose(square);
      UNROLL for (int i = 0; i < WIDTH; i++) to[(step + i) * VECTORS] = square[i];
    }
    ROLLED for (; step < depth; step++)
      ROLLED for (int i = 0; i < WIDTH; i++) ((global float *)(to + step * VECTORS))[i] = from[(long)min(i, last) * k + step];
  }
}

#define STRIPS 16  // as in solver.py

APART Left pack_strips(global float *to, global const float *from, int m, int depth, int rows) {
  // An odd number of vectors between steps spreads them over the cache's sets.
  const int pitch = (STRIPS * ROWS / WIDTH | 1) * WIDTH;
  for (int step = 0; step < depth; step++, from += m)
    ROLLED for (int row = 0; row < rows; row += WIDTH) {
      PREFETCH(from + 8L * m + row);
      store_vector(to + step * pitch + row, load_some(from + row, rows - row));
    }
  return (Left){to, 1, pitch};
}

kernel GROUP_OF(1) void gemm_cpu(global const float *a, global const float *b, global float *c, int batches, int m,
                                 int n, int k, int trans_a, int trans_b, float alpha, float beta,
                                 global floats *scratch, Blocks blocks) {
  const int across = (n - 1) / WIDTH + 1;
  const Share own = own_share(batches * across, m, scratch, blocks);
  global floats *block = own.scratch;
  global float *strips = (global float *)(block + blocks.depth * blocks.vectors);
  for (int at = own.first_vector, vectors; at < own.end_vector; at += vectors) {
    const long batch = at / across;
    const int column = at % across * WIDTH;
    vectors = next_block(min(own.end_vector - at, across - at % across), blocks);
    for (long step = 0; step < k; step += blocks.depth) {
      const int depth = min((long)blocks.depth, k - step);
      if (trans_b) pack_transposed(block, b + (batch * n + column) * k + step, k, depth, vectors, n - column);
      else pack_block(block, b + (batch * k + step) * n + column, n, depth, vectors, n - column);
      const Output out = {c + batch * m * n, c, n, n, 0, alpha, step ? 1 : beta, false, false};
      for (int row = own.first_row, rows; row < own.end_row; row += rows) {
        rows = trans_a ? min(STRIPS * ROWS, own.end_row - row) : own.end_row - row;
        Left left = {a + (batch * m + row) * k + step, k, 1};
        if (trans_a) left = pack_strips(strips, a + (batch * k + step) * m + row, m, depth, rows);
        multiply_block(left, row, row + rows, block, depth, vectors, out, column);
      }
    }
  }
}
