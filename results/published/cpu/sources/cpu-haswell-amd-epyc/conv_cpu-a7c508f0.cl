#define BLOCK_KB 128
#define DEPTH 512
#define ROWS 4
#define VECTORS 3
#define WIDTH 8

// Convolution for CPUs as an implicit GEMM, in one launch. The filters are the left matrix as they lie. The
// pixels of all images are the columns, and a work-item gathers their patches block by block into its scratch.
// A few last pixels would waste most of a vector, so their lanes run along the sum instead.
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
// An epilogue on a CPU, in vectors.
// Explicit vectors of WIDTH floats, which a CPU's compiler keeps in its SIMD registers.

// The type that the GEMM cores compute in: float, unless the kernel first defines DOUBLE.
#ifdef DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#define REAL double
typedef double4 real4;
#else
#define REAL float
typedef float4 real4;
#endif
typedef REAL real;


#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(REAL, WIDTH) floats;
typedef JOIN(int, WIDTH) ints;
typedef JOIN(uint, WIDTH) uints;
#define as_uints JOIN(as_uint, WIDTH)
#define ROLLED _Pragma("nounroll")

// A function of its own has all the registers to itself. PoCL also compiles a kernel's body three times,
// and such a function only once. It must not ask for the work-item's ids, or PoCL inlines it after all.
// Without a stated width, LLVM splits AVX-512 vectors in two in a function whose calls pass none.
#if defined(__clang__) && defined(__x86_64__)
#define APART static __attribute__((noinline, min_vector_width(8 * sizeof(real) * WIDTH)))
#else
#define APART static __attribute__((noinline))
#endif

// PoCL 7 inlines such a function all the same. LLVM then keeps the caller's values in AVX2's 16 registers, and spills
// sums in the inner loop. Claiming all the registers just before the loop sends those values to the stack.
#if defined(__clang__) && defined(__AVX2__) && !defined(__AVX512F__)
#define FREE_REGISTERS()                                                                            \
  __asm__ volatile("" ::: "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")
#else
#define FREE_REGISTERS()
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

// AVX-512 can mask the other lanes, which then cannot fault. Whole vectors are quicker without.
#if defined(__clang__) && defined(__AVX512F__) && WIDTH == 16 && !defined(DOUBLE)
#define LOAD_SOME(value, from, count) \
  value = __builtin_ia32_loadups512_mask((const void *)(size_t)from, value, (1 << count) - 1)
#define STORE_SOME(to, value, count) __builtin_ia32_storeups512_mask((void *)(size_t)to, value, (1 << count) - 1)
#else
#define LOAD_SOME(value, from, count) COPY_SOME((real *)&value, from, count)
#define STORE_SOME(to, value, count) COPY_SOME(to, (real *)&value, count)
#endif

// Loads the first `count` lanes, and zeros the rest.
INLINE floats load_some(global const real *from, int count) {
  if (count >= WIDTH) return load_vector(from);
  floats value = 0;
  LOAD_SOME(value, from, count);
  return value;
}

INLINE void store_some(global real *to, floats value, int count) {
  if (count >= WIDTH) store_vector(to, value);
  else STORE_SOME(to, value, count);
}

// The even or odd lanes of two vectors within each four, and their even or odd fours. Each is one instruction, as
// long as it names single lanes: for `.even`, LLVM shuffles halves of vectors at twice the cost.
#define PAIRS(x, y, i, j) x.s##i, x.s##j, y.s##i, y.s##j
#define FOUR(x, i, j, k, l) x.s##i, x.s##j, x.s##k, x.s##l
#if WIDTH == 16
#define EVEN_LANES(x, y) PAIRS(x, y, 0, 2), PAIRS(x, y, 4, 6), PAIRS(x, y, 8, a), PAIRS(x, y, c, e)
#define ODD_LANES(x, y) PAIRS(x, y, 1, 3), PAIRS(x, y, 5, 7), PAIRS(x, y, 9, b), PAIRS(x, y, d, f)
#define EVEN_FOURS(x) FOUR(x, 0, 1, 2, 3), FOUR(x, 8, 9, a, b)
#define ODD_FOURS(x) FOUR(x, 4, 5, 6, 7), FOUR(x, c, d, e, f)
#elif WIDTH == 8
#define EVEN_LANES(x, y) PAIRS(x, y, 0, 2), PAIRS(x, y, 4, 6)
#define ODD_LANES(x, y) PAIRS(x, y, 1, 3), PAIRS(x, y, 5, 7)
#define EVEN_FOURS(x) FOUR(x, 0, 1, 2, 3)
#define ODD_FOURS(x) FOUR(x, 4, 5, 6, 7)
#else
#define EVEN_LANES(x, y) x.even, y.even
#define ODD_LANES(x, y) x.odd, y.odd
#endif

// Transposes a square: each pass moves one bit of the lane's number into the vector's.
INLINE void transpose(floats square[WIDTH]) {
  UNROLL for (int pass = 1; pass < WIDTH; pass *= 2) {
    floats old[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) old[i] = square[i];
    UNROLL for (int i = 0; i < WIDTH / 2; i++) {
      const floats x = old[2 * i], y = old[2 * i + 1];
      if (pass < 4) square[i] = (floats)(EVEN_LANES(x, y)), square[i + WIDTH / 2] = (floats)(ODD_LANES(x, y));
#if WIDTH > 4
      else square[i] = (floats)(EVEN_FOURS(x), EVEN_FOURS(y)), square[i + WIDTH / 2] = (floats)(ODD_FOURS(x), ODD_FOURS(y));
#endif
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

#define VECTOR_LANES WIDTH
// A problem's epilogue, which turns a finished sum into its output. Without one, all of this compiles to nothing.
//
// The problem defines EPILOGUE and EACH_EXTRA, and a variant is built again for each such definition. An extra
// input is F(its number, whether it has the output's shape); otherwise it has one value for each channel.
// A kernel ends its parameters with EXTRA_PARAMETERS, which `epilogue_arguments` passes, and gathers them as EXTRAS.
// Loads and stores of every storage type, on devices with or without half arithmetic.


#define FLOAT32 0
#define FLOAT16 1
#define BFLOAT16 2

INLINE float load(global const void *from, long at, int type) {
  if (type == FLOAT32) return ((global const float *)from)[at];
  if (type == FLOAT16) return vload_half(at, (global const half *)from);
  return as_float((uint)((global const ushort *)from)[at] << 16);
}

INLINE ushort bfloat16_bits(float value) {
  const uint bits = as_uint(value);
  return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Rounds to the nearest value, ties to even.
INLINE void store(global void *to, long at, int type, float value) {
  if (type == FLOAT32) ((global float *)to)[at] = value;
  else if (type == FLOAT16) vstore_half_rte(value, at, (global half *)to);
  else ((global ushort *)to)[at] = bfloat16_bits(value);
}


#define EXTRA_PARAMETER(e, whole) , global const void *restrict extra##e
#define EXTRA_MEMBER(e, whole) global const void *extra##e;
#define EXTRA_NAME(e, whole) extra##e,

#ifdef EPILOGUE
#ifndef INCLUDED_815fa454
#define INCLUDED_815fa454
// What the text of an expression uses. It computes on scalars, or on vectors if VECTOR_LANES is defined before this.
// A boolean is an int as OpenCL's comparisons give it, and every integer is a long or a ulong.


#define JOINED_NOW(a, b) a##b
#define JOINED(a, b) JOINED_NOW(a, b)
#ifdef VECTOR_LANES
#define V(name) JOINED(name, VECTOR_LANES)
#else
#define V(name) name
#endif
#define TO(type) V(convert_##type)
#define TO_SATURATED(type) JOINED(TO(type), _sat)
#define AS(type) V(as_##type)
#if defined(__clang__) && defined(__x86_64__) && !defined(__AVX512F__)
// PoCL 3.0 aborts in its own conversion from longs, under this name, if the CPU has AVX-512 and its target does not.
#define _cl_convert_float8(x) __builtin_convertvector(x, float8)
#endif

// A signed overflow would be undefined.
#define WRAPPING(type, a, sign, b) V(as_##type)(AS(ulong)(a) sign AS(ulong)(b))
#define LEAST_SIGN_long (-1L)
#define LEAST_SIGN_ulong 0UL

// Dividing by 0, or the least long by -1, could trap.
#define INTEGER_FUNCTIONS(type, IS_MINUS_ONE)                                             \
  INLINE V(type) quotient_##type(V(type) a, V(type) b) {                                  \
    const V(type) whole = a / ((b == 0 || IS_MINUS_ONE) ? (V(type))1 : b);                \
    return b == 0 ? (V(type))0 : IS_MINUS_ONE ? WRAPPING(type, b, *, a) : whole;          \
  }                                                                                       \
  INLINE V(type) remainder_##type(V(type) a, V(type) b) {                                 \
    return a % ((b == 0 || IS_MINUS_ONE) ? (V(type))1 : b);                               \
  }                                                                                       \
  INLINE V(type) power_##type(V(type) a, V(type) b) {                                     \
    V(type) result = (b < 0 && abs(a) != 1) ? (V(type))0 : (V(type))1;                    \
    for (int bit = 0; bit < 64; bit++, a = WRAPPING(type, a, *, a))                       \
      result = (b >> bit & 1) != 0 ? WRAPPING(type, result, *, a) : result;               \
    return result;                                                                        \
  }
INTEGER_FUNCTIONS(long, b == -1)
INTEGER_FUNCTIONS(ulong, (b & 0) != 0)

// Each float type to and from the bits that store it. They round to the nearest value, ties to even.
INLINE V(float) decode_float32(V(uint) bits) { return AS(float)(bits); }
INLINE V(uint) encode_float32(V(float) x) { return AS(uint)(x); }
INLINE V(float) decode_float16(V(ushort) bits) { return V(vload_half)(0, (const half *)&bits); }
INLINE V(ushort) encode_float16(V(float) x) {
  V(ushort) bits;
  JOINED(V(vstore_half), _rte)(x, 0, (half *)&bits);
  return bits;
}
INLINE V(float) decode_bfloat16(V(ushort) bits) { return AS(float)(TO(uint)(bits) << 16); }
INLINE V(ushort) encode_bfloat16(V(float) x) {
  const V(uint) bits = AS(uint)(x);
  return TO(ushort)(x != x ? (V(uint))0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#ifndef VECTOR_LANES
#define EXP exp
#define SIN sin
#define COS cos
#define TAN tan
#else
// On PoCL 3.1 one huge lane spoils the others in these.
#define LANE_BY_LANE(name, scalar)                               \
  INLINE V(float) name(V(float) x) {                             \
    float lanes[VECTOR_LANES];                                   \
    V(vstore)(x, 0, lanes);                                      \
    for (int i = 0; i < VECTOR_LANES; i++)                       \
      lanes[i] = scalar(lanes[i]);                               \
    return V(vload)(0, lanes);                                   \
  }
LANE_BY_LANE(SIN, sin)
LANE_BY_LANE(COS, cos)
LANE_BY_LANE(TAN, tan)

// A CPU driver's own functions may go lane by lane. This fit keeps to OpenCL's limit of error.
INLINE V(float) EXP(V(float) x) {
  x = x < -104.0f ? -104.0f : x > 89.0f ? 89.0f : x;
  const V(float) shifted = x * M_LOG2E_F + 0x1.8p23f, n = shifted - 0x1.8p23f;  // n is whole
  const V(float) r = x - n * 0.693359375f + n * 2.12194440e-4f;                 // ln 2 in two parts
  const V(float) rest = 0.5f + r * (0.16666576f + r * (0.041666463f + r * (0.008363192f + r * 0.0013933665f)));
#if defined(__clang__) && defined(__AVX512F__) && VECTOR_LANES == 16
  return __builtin_ia32_scalefps512_mask(1 + (r + r * r * rest), n, x, -1, 4);  // all lanes, usual rounding
#else
  // 2^n in two factors, either of which is a normal float
  const V(uint) exponents = AS(uint)(shifted) - (0x4b400000u - 254), first = exponents >> 1;
  return (1 + (r + r * r * rest)) * AS(float)(first << 23) * AS(float)((exponents - first) << 23);
#endif
}
#endif

// Rational fits, which are cheaper than a GPU driver's functions too. Past `limit` their size only grows.
#ifdef __NV_CL_C_VERSION
#define RATIO native_divide
INLINE float TWO_TO_THE(float power) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}
#else
#define RATIO(p, q) ((p) / (q))
#define TWO_TO_THE(power) EXP((power) * M_LN2_F)
#endif
#define SQUARE_UP_TO(x, limit) ((x) * (x) < (limit) * (limit) ? (x) * (x) : (limit) * (limit))
INLINE V(float) at_most_one(V(float) x) { return fabs(x) > 1 ? AS(float)((AS(uint)(x) & 0x80000000u) | 0x3f800000u) : x; }

INLINE V(float) ERF(V(float) x) {
  const V(float) s = SQUARE_UP_TO(x, 3.92f);
  const V(float) p = 1.1283791f + s * (0.19040674f + s * (0.052748762f + s * (0.0037656298f + s * (2.848832e-4f + s * 2.0500875e-6f))));
  const V(float) q = 1 + s * (0.5020763f + s * (0.114109226f + s * (0.014969242f + s * (0.0011625389f + s * 3.809174e-5f))));
  return at_most_one(RATIO(x * p, q));
}

// Half the work of ERF, since GELU needs no digits below 1e-6. The fit is of the tail's logarithm, and only falls.
INLINE V(float) ONE_PLUS_ERF(V(float) x) {
  const V(float) a = fabs(x);
  const V(float) tail = TWO_TO_THE(a * (-1.627889f + a * (-0.91850942f + a * (-0.14866543f + a * (0.029589858f - a * 0.0029441023f)))));
  return x < 0 ? tail : 2 - tail;
}

INLINE V(float) TANH(V(float) x) {
  const V(float) s = SQUARE_UP_TO(x, 9.0f);
  const V(float) p = 1 + s * (0.13381028f + s * (0.003495591f + s * (2.0609126e-5f + s * 1.33547156e-8f)));
  const V(float) q = 1 + s * (0.46714345f + s * (0.025876993f + s * (3.2856394e-4f + s * 7.7765816e-7f)));
  return at_most_one(RATIO(x * p, q));
}
#endif

#define HAS_EPILOGUE 1
#define EXTRA_PARAMETERS EACH_EXTRA(EXTRA_PARAMETER), int extra_plane, int extra_channels
#define EXTRAS {EACH_EXTRA(EXTRA_NAME) extra_plane, extra_channels}
#define EXTRA_VALUE(number, whole) , V(float) e##number
INLINE V(float) epilogue(V(float) sum EACH_EXTRA(EXTRA_VALUE)) { EPILOGUE }
#else
#define HAS_EPILOGUE 0
#define EACH_EXTRA(F)
#define EXTRA_PARAMETERS
#define EXTRAS {1, 1}
#define epilogue(sum) (sum)
#endif

// Neighbouring channels are `plane` outputs apart.
typedef struct {
  EACH_EXTRA(EXTRA_MEMBER)
  uint plane, channels;
} Extras;

#define CHANNEL_AT(extras, at) ((at) / (extras).plane % (extras).channels)

#ifndef VECTOR_LANES
// `at` is the output's flat index, and `type` is that of the extra inputs.
#define EXTRA_ELEMENT(e, whole) , load(extras.extra##e, whole ? at : channel, type)
INLINE float finished_in(Extras extras, float sum, long at, uint channel, int type) {
  return epilogue(sum EACH_EXTRA(EXTRA_ELEMENT));
}

INLINE float finished(Extras extras, float sum, uint at) {
  return finished_in(extras, sum, at, CHANNEL_AT(extras, at), FLOAT32);
}

// Four neighbouring outputs, of which those past `last` mean nothing.
INLINE float4 finished_four(Extras extras, float4 sums, uint at, uint last) {
  sums.x = finished(extras, sums.x, min(at, last)), sums.y = finished(extras, sums.y, min(at + 1, last));
  sums.z = finished(extras, sums.z, min(at + 2, last)), sums.w = finished(extras, sums.w, min(at + 3, last));
  return sums;
}
#endif


#define OR_IS_PER_CHANNEL(e, whole) | !whole
#define HAS_CHANNEL_EXTRAS (0 EACH_EXTRA(OR_IS_PER_CHANNEL))

INLINE floats extra_vector(global const real *from, int along, int count) {
  if (along) return load_some(from, count);
  return *from;
}
#define EXTRA_VECTOR(e, whole) \
  , extra_vector((global const float *)extras->extra##e + (whole ? at : channel), whole | (extras->plane == 1), count)

// Finishes the sums for `count` neighbours from y[at] on. They share a channel, or with a plane of 1 each has the next.
INLINE floats finished_vector(const Extras *extras, floats sums, long at, int channel, int count) {
  return epilogue(sums EACH_EXTRA(EXTRA_VECTOR));
}

// The same as a pass over outputs that were just written, and so are in the nearest cache.
#ifdef EPILOGUE
APART void finish_run(const Extras *extras, global float *y, long at, int count) {
  const int channel = CHANNEL_AT(*extras, (uint)at), along = extras->plane == 1;
  ROLLED for (int i = 0; i < count; i += WIDTH) {
    const floats sums = load_some(y + at + i, count - i);
    store_some(y + at + i, finished_vector(extras, sums, at + i, channel + along * i, count - i), count - i);
  }
}
#else
#define finish_run(extras, y, at, count)
#endif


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

// Gathering a convolution's input for the CPU core. The vectors that it writes lie VECTORS apart.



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

// The copies around a forward convolution that make it a data gradient. data_gradients.py explains the phases.
// They move bits, so each has a kernel for each size of element.


#define COPY_ITEMS 128
#define COPY_TURNS 8  // a work-item has so many loads in flight

typedef struct { int first, size, taps, last_tap, skipped; } Phase;
typedef struct { Phase top, bottom, left, right; } Quad;

INLINE uint take(uint *index, uint extent) {
  const uint coordinate = *index % extent;
  *index /= extent;
  return coordinate;
}

// A work-item owns one tap of `run` filters and COPY_TURNS channels. So many filters and channels are `abreast`.
typedef struct {
  int items, groups, filters, channels, r, s, nhwc, step_h, step_w, filters_abreast, channels_abreast, run;
} Flip;

// What a work-item copies: rows of up to COPY_TURNS elements. `corner` names the phase's buffer.
typedef struct { uint corner, rows, turns, from, from_row, from_turn, to, to_row, to_turn; } Copy;

INLINE int has_tap(Phase phase, uint tap, uint step) { return phase.taps && tap % step == phase.last_tap % step; }

INLINE Copy flip_copy(Flip f, Quad q) {
  Copy copy = {0};
  uint id = get_global_id(0);
  if (id >= f.items) return copy;
  const uint taps = f.r * f.s, filter_span = f.filters_abreast * f.run, channel_span = f.channels_abreast * COPY_TURNS;
  const uint early = take(&id, f.nhwc ? 1 : taps);
  uint k = take(&id, f.filters_abreast), c = take(&id, f.channels_abreast);
  k += take(&id, CEIL_DIV(f.filters, filter_span)) * filter_span;
  c += take(&id, CEIL_DIV(f.channels, channel_span)) * channel_span;
  const uint group = take(&id, f.groups), tap = early + id, r = tap / f.s, s = tap % f.s;
  const int lower = !has_tap(q.top, r, f.step_h), later = !has_tap(q.left, s, f.step_w);
  if ((lower && !has_tap(q.bottom, r, f.step_h)) || (later && !has_tap(q.right, s, f.step_w))) return copy;
  if (k >= f.filters || c >= f.channels) return copy;

  const Phase down = lower ? q.bottom : q.top, across = later ? q.right : q.left;
  const uint new_taps = down.taps * across.taps;
  const uint new_tap = (down.last_tap - r) / f.step_h * across.taps + (across.last_tap - s) / f.step_w;
  const uint from_channel = f.nhwc ? 1 : taps, to_filter = f.nhwc ? 1 : new_taps;
  copy.corner = 2 * lower + later;
  copy.rows = min((uint)f.run, f.filters - k), copy.turns = CEIL_DIV(f.channels - c, f.channels_abreast);
  copy.from_row = f.channels * taps, copy.from_turn = f.channels_abreast * from_channel;
  copy.from = (group * f.filters + k) * copy.from_row + c * from_channel + tap * (f.nhwc ? f.channels : 1);
  copy.to_row = to_filter, copy.to_turn = f.channels_abreast * f.filters * new_taps;
  copy.to = (group * f.channels + c) * f.filters * new_taps + k * to_filter + new_tap * (f.nhwc ? f.filters : 1);
  return copy;
}

// dx is `planes` of h×w pixels, each of `inner` elements. A work-item owns `run` pixels of COPY_TURNS planes.
typedef struct { int items, planes, channels, h, w, inner, stride_h, stride_w, run; } Weave;

// A phase that meets no tap is filled from the bias, and has the corner 4.
INLINE Copy interleave_copy(Weave v, Quad q) {
  Copy copy = {0};
  uint id = get_global_id(0);
  if (id >= v.items) return copy;
  const uint inner = take(&id, v.inner), later = take(&id, 2), x = take(&id, CEIL_DIV(q.left.size, v.run)) * v.run;
  const uint lower = take(&id, 2), y = take(&id, q.top.size), plane = id * COPY_TURNS;
  const Phase down = lower ? q.bottom : q.top, across = later ? q.right : q.left;
  if (y >= down.size || x >= across.size) return copy;

  const uint height = down.size + down.skipped, width = across.size + across.skipped;
  copy.corner = 2 * lower + later;
  copy.rows = min((uint)v.run, across.size - x), copy.turns = v.planes - plane;
  copy.from_row = v.inner, copy.from_turn = height * width * v.inner;
  copy.from = ((plane * height + y + down.skipped) * width + x + across.skipped) * v.inner + inner;
  copy.to_row = v.stride_w * v.inner, copy.to_turn = v.h * v.w * v.inner;
  copy.to = ((plane * v.h + y * v.stride_h + down.first) * v.w + x * v.stride_w + across.first) * v.inner + inner;
  if (!down.taps || !across.taps) copy.corner = 4, copy.from = plane % v.channels + inner, copy.from_row = 0;
  return copy;
}

#define AT_CORNER(corner, a, b, c, d) (corner == 0 ? a : corner == 1 ? b : corner == 2 ? c : d)

// `offset` is where the element of `turn` lies in the source, from that of the first turn.
#define COPY_ROWS(type, copy, source, target, offset)                                                      \
  for (uint row = 0; row < copy.rows; row++, copy.from += copy.from_row, copy.to += copy.to_row) {         \
    type values[COPY_TURNS];                                                                               \
    UNROLL for (uint turn = 0; turn < COPY_TURNS; turn++)                                                  \
      if (turn < copy.turns) values[turn] = source[copy.from + (offset)];                                  \
    UNROLL for (uint turn = 0; turn < COPY_TURNS; turn++)                                                  \
      if (turn < copy.turns) target[copy.to + turn * copy.to_turn] = values[turn];                         \
  }

#define FLIP(bytes, type)                                                                                  \
  kernel GROUP_OF(COPY_ITEMS) void flip_##bytes(global const type *w, global type *a, global type *b,      \
                                                global type *c, global type *d, Flip f, Quad q) {          \
    Copy copy = flip_copy(f, q);                                                                           \
    global type *flipped = AT_CORNER(copy.corner, a, b, c, d);                                             \
    COPY_ROWS(type, copy, w, flipped, turn * copy.from_turn)                                               \
  }

#define INTERLEAVE(bytes, type)                                                                            \
  kernel GROUP_OF(COPY_ITEMS) void interleave_##bytes(global const type *a, global const type *b,          \
                                                      global const type *c, global const type *d,          \
                                                      global const type *bias, global type *dx, Weave v,   \
                                                      Quad q) {                                            \
    Copy copy = interleave_copy(v, q);                                                                     \
    global const type *source = copy.corner == 4 ? bias : AT_CORNER(copy.corner, a, b, c, d);              \
    uint offsets[COPY_TURNS], channel = v.channels > 1 ? copy.from : 0;                                    \
    const uint first = channel;                                                                            \
    UNROLL for (uint turn = 0; turn < COPY_TURNS; turn++) {                                                \
      offsets[turn] = copy.corner == 4 ? channel - first : turn * copy.from_turn;                          \
      if (++channel == v.channels) channel = 0;                                                            \
    }                                                                                                      \
    COPY_ROWS(type, copy, source, dx, offsets[turn])                                                       \
  }

FLIP(2, ushort)
FLIP(4, uint)
INTERLEAVE(2, ushort)
INTERLEAVE(4, uint)
INTERLEAVE(16, uint4)

// The copies around a float32 NCHW kernel that let it serve other types and layouts. See widening.py.


// Changes the type of a batch of matrices and transposes them. With one column, it changes only the type.
kernel void convert(global const void *from, int from_type, global void *to, int to_type, int count, int rows,
                    int columns) {
  const uint at = get_global_id(0);
  if (at >= count) return;
  uint source = at;
  if (columns > 1) source = (at / rows / columns * rows + at % rows) * columns + at / rows % columns;
  store(to, at, to_type, load(from, source, from_type));
}


#define CHUNK 48  // rows, which are whole strips and whole vectors

// Turns the first `lanes` lanes of a packed vector into columns of whole vectors, which end in zeros.
APART void pack_columns(global floats *columns, global const floats *packed, int depth, int lanes) {
  for (int step = 0; step < depth; step += WIDTH, columns++) {
    floats square[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) square[i] = step + i < depth ? packed[(step + i) * VECTORS] : 0;
    transpose(square);
    UNROLL for (int i = 0; i < WIDTH / 2; i++)
      if (i < lanes) columns[i * CEIL_DIV(depth, WIDTH)] = square[i];
  }
}

// Multiplies up to WIDTH rows from `row` on by one such column.
APART void multiply_column(global const float *a, int pitch, int row, int rows, global const floats *packed, int depth,
                           const Output *out, int column) {
  floats sum[WIDTH];
  UNROLL for (int i = 0; i < WIDTH; i++) sum[i] = 0;
  ROLLED for (int step = 0; step < depth; step += WIDTH, packed++) {
    global const float *from = a + step;
    UNROLL for (int i = 0; i < WIDTH; i++) {
      sum[i] += load_some(from, depth - step) * *packed;
      from += i + 1 < rows ? pitch : 0;
    }
  }
  transpose(sum);
  UNROLL for (int rest = WIDTH / 2; rest > 0; rest /= 2)
    UNROLL for (int i = 0; i < WIDTH / 2; i++)
      if (i < rest) sum[i] += sum[i + rest];
  global float *to = out->at + (long)(column / out->span) * out->jump + (long)row * out->span + column % out->span;
  const floats sums = sum[0] + (out->biased ? load_some(out->bias + row, rows) : 0);
  ROLLED for (int i = 0; i < rows; i++, to += out->span)
    *to = activate(((const float *)&sums)[i] + (out->beta != 0 ? *to : 0), out->relu);
}

// As `multiply_block`, for a block whose last vector has only `lanes` columns.
INLINE void multiply_ragged(Left a, int row, int end, global floats *block, int depth, int vectors, Output out,
                            int column, global floats *columns, int lanes) {
  Output unfinished = out;
  unfinished.extras = 0;
  pack_columns(columns, block + slot(vectors - 1, depth), depth, lanes);
  for (int rows; row < end; row += rows, a.at += (long)CHUNK * a.row) {
    rows = min(CHUNK, end - row);
    if (vectors > 1) multiply_block(a, row, row + rows, block, depth, vectors - 1, unfinished, column);
    for (int i = 0; i < rows; i += WIDTH)
      ROLLED for (int lane = 0; lane < lanes; lane++)
        multiply_column(a.at + (long)i * a.row, a.row, row + i, min(WIDTH, rows - i),
                        columns + lane * CEIL_DIV(depth, WIDTH), depth, &out, out.columns - lanes + lane);
    if (HAS_EPILOGUE && out.extras) finish_strip(&out, row, rows, column, out.columns);
  }
}

kernel GROUP_OF(1) void conv_cpu(global const float *x, global const float *w, global const float *bias,
                                 global float *y, ConvShape p, global floats *scratch, Blocks blocks EXTRA_PARAMETERS) {
  const Extras extras = EXTRAS;
  const int filters = p.k / p.groups, channels = p.c / p.groups, taps = p.r * p.s, plane = p.out_h * p.out_w;
  const int across = (p.n * plane - 1) / WIDTH + 1;
  const Share own = own_share(p.groups * across, filters, scratch, blocks);
  const bool pointwise = taps == 1 && p.stride_h == 1 && p.stride_w == 1 && p.pad_top == 0 && p.pad_left == 0 &&
                         p.out_h == p.h && p.out_w == p.w;
  global floats *block = own.scratch, *columns = block + blocks.depth * blocks.vectors;
  for (int at = own.first_vector, vectors; at < own.end_vector; at += vectors) {
    const int group = at / across, pixel = at % across * WIDTH;
    vectors = next_block(min(own.end_vector - at, across - at % across), blocks);
    const int rest = p.n * plane - pixel, lanes = min(WIDTH, rest - (vectors - 1) * WIDTH);
    for (int channel = 0, count; channel < channels; channel += count) {
      count = min(blocks.depth / taps, channels - channel);
      const int depth = count * taps, last = channel + count == channels;
      const int first = group * channels + channel;
      if (pointwise && pixel % plane + (vectors - 1) * WIDTH + lanes <= plane)
        pack_rows(block, x + (pixel / plane * p.c + first) * plane + pixel % plane, plane, depth, vectors, rest);
      else
        for (int vector = 0; vector < vectors; vector++)
          pack_patches(block + slot(vector, depth), x, p, pixel + vector * WIDTH, first, count);
      const Left left = {w + ((group * filters + own.first_row) * channels + channel) * taps, channels * taps, 1};
      const Output out = {y + group * filters * plane, bias + group * filters, p.n * plane, plane, p.k * plane,
                          1, channel > 0 || p.residual, p.bias && last, p.relu && last,
                          HAS_EPILOGUE && last ? &extras : 0, y};
      if ((long)lanes * (depth + 6 * WIDTH) <= WIDTH / 2L * (depth + WIDTH))
        multiply_ragged(left, own.first_row, own.end_row, block, depth, vectors, out, pixel, columns, lanes);
      else multiply_block(left, own.first_row, own.end_row, block, depth, vectors, out, pixel);
    }
  }
}
