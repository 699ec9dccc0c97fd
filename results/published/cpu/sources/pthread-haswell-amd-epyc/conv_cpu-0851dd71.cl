#define BLOCK_KB 128
#define DEPTH 256
#define ROWS 4
#define VECTORS 2
#define WIDTH 8

// Convolution for CPUs as an implicit GEMM, in one launch. The filters are the left matrix as they lie. The
// pixels of all images are the columns, and a work-item gathers their patches block by block into its scratch.
// The sizes of a convolution, as `Conv.shape` passes them.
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


typedef struct {
  int n, c, h, w, k, r, s, out_h, out_w;
  int stride_h, stride_w, dilation_h, dilation_w, pad_top, pad_left;
  int groups, bias, relu, residual;
} ConvShape;

// The flat index of an element of a tensor whose channels come first, or last with `nhwc`.
INLINE long place(long outer, int channel, int row, int column, int channels, int rows, int columns, int nhwc) {
  return nhwc ? ((outer * rows + row) * columns + column) * channels + channel
              : ((outer * channels + channel) * rows + row) * columns + column;
}

// ReLU that keeps NaN, which fmax would not.
INLINE float activate(float value, int relu) { return relu && value < 0 ? 0 : value; }

// The matrix product under the CPU solvers. A tile of ROWS × VECTORS vectors of sums stays in registers.
// Each step broadcasts ROWS floats of the left matrix, read where they lie, against one row of a packed
// panel of the right matrix. A block is a run of panels that stays in the L2 cache while strips of ROWS
// rows pass over it.
// Explicit vectors of WIDTH floats, which a CPU's compiler keeps in its SIMD registers.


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


// Packs the patches of the WIDTH pixels from `pixel` on, over `channels` channels from `channel` on.
// Pixels whose inputs lie evenly spaced form a run, which takes one masked load for each tap and channel.
APART void pack_patches(global floats *to, global const float *x, ConvShape p, int pixel, int channel, int channels) {
  const int plane = p.h * p.w, taps = p.r * p.s, size = p.n * p.c * plane;
  const int lanes = min(WIDTH, p.n * p.out_h * p.out_w - pixel);
  const bool rows_join = (long)p.stride_h * p.w == (long)p.stride_w * p.out_w;
  int out_x = pixel % p.out_w, out_y = pixel / p.out_w % p.out_h, image = pixel / p.out_w / p.out_h;
  for (int lane = 0; lane < lanes;) {
    const int first = lane;
    // Where lane 0 would read, if the run reached back to it.
    const long origin = (long)(image * p.c + channel) * plane + (long)(out_y * p.stride_h - p.pad_top) * p.w +
                        (long)(out_x - lane) * p.stride_w - p.pad_left;
    uints rows = 0, columns = 0;
    do {
      const int count = min(lanes - lane, p.out_w - out_x);
      rows = LANES >= lane ? (uints)(out_y * p.stride_h - p.pad_top) : rows;
      columns = LANES >= lane ? as_uints(LANES + (out_x - lane)) * p.stride_w - p.pad_left : columns;
      lane += count, out_x = 0, out_y++;
    } while (rows_join && lane < lanes && out_y < p.out_h);
    if (out_y == p.out_h) out_y = 0, image++;

    const ints in_run = LANES >= first && LANES < lane;
    for (int r = 0; r < p.r; r++)
      for (int s = 0; s < p.s; s++) {
        const int down = r * p.dilation_h, right = s * p.dilation_w;
        const ints inside = in_run && rows + down < (uint)p.h && columns + right < (uint)p.w;
        global floats *cell = to + (r * p.s + s) * VECTORS;
        long at = origin + (long)down * p.w + right;
        ROLLED for (int c = 0; c < channels; c++, at += plane, cell += taps * VECTORS) {
          floats value = 0;
          if (p.stride_w == 1 && at >= 0 && at <= size - WIDTH) {
            value = load_vector(x + at);
          } else if (p.stride_w == 2 && at >= 0 && at <= size - 2 * WIDTH) {
            value = (floats)(load_vector(x + at).even, load_vector(x + at + WIDTH).even);
          } else {
            ROLLED for (int i = first; i < lane; i++)
              value = LANES == i ? (floats)x[clamp(at + (long)i * p.stride_w, 0L, size - 1L)] : value;
          }
          PREFETCH(x + at + 2 * WIDTH * p.stride_w);
          *cell = inside ? value : first ? *cell : 0;
        }
      }
  }
}

kernel GROUP_OF(1) void conv_cpu(global const float *x, global const float *w, global const float *bias,
                                 global float *y, ConvShape p, global floats *scratch, Blocks blocks) {
  const int filters = p.k / p.groups, channels = p.c / p.groups, taps = p.r * p.s, plane = p.out_h * p.out_w;
  const int across = (p.n * plane - 1) / WIDTH + 1;
  const Share own = own_share(p.groups * across, filters, scratch, blocks);
  global floats *block = own.scratch;
  for (int at = own.first_vector, vectors; at < own.end_vector; at += vectors) {
    const int group = at / across, pixel = at % across * WIDTH;
    vectors = next_block(min(own.end_vector - at, across - at % across), blocks);
    for (int channel = 0, count; channel < channels; channel += count) {
      count = min(blocks.depth / taps, channels - channel);
      const int depth = count * taps, last = channel + count == channels;
      for (int vector = 0; vector < vectors; vector++)
        pack_patches(block + slot(vector, depth), x, p, pixel + vector * WIDTH, group * channels + channel, count);
      const Left left = {w + ((group * filters + own.first_row) * channels + channel) * taps, channels * taps, 1};
      const Output out = {y + group * filters * plane, bias + group * filters, p.n * plane, plane, p.k * plane,
                          1, channel > 0 || p.residual, p.bias && last, p.relu && last};
      multiply_block(left, own.first_row, own.end_row, block, depth, vectors, out, pixel);
    }
  }
}
