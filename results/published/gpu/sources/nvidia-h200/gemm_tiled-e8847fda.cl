#define ITEM_M 16
#define ITEM_N 8
#define SLICES 1
#define TILE_K 16
#define TILE_M 128
#define TILE_N 128

// GEMM on register tiles.
// GEMM on register tiles. tile_layout.h explains the decomposition. Each pair of transposes has its own
// kernel, so that none pays for a choice in its loop.
// Adds a GEMM's splits, and applies alpha, beta and the epilogue.
// A problem's epilogue, which turns a finished sum into its output. Without one, all of this compiles to nothing.
//
// The problem defines EPILOGUE and EACH_EXTRA, and a variant is built again for each such definition. An extra
// input is F(its number, whether it has the output's shape); otherwise it has one value for each channel.
// A kernel ends its parameters with EXTRA_PARAMETERS, which `epilogue_arguments` passes, and gathers them as EXTRAS.
// Loads and stores of every storage type, on devices with or without half arithmetic.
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

// Where a batch of row-major matrices lies in its buffer, in elements. placement.py is the host's side.


typedef struct {
  int offset, pitch, stride;  // of the first element, from row to row, and from matrix to matrix
  int aligned;                // each row is made of whole, aligned vectors
} Placement;

INLINE Placement packed_placement(int rows, int columns) {
  const Placement packed = {0, columns, rows * columns, columns % 4 == 0};
  return packed;
}

INLINE int row_at(Placement x, int matrix, int row) { return x.offset + matrix * x.stride + row * x.pitch; }

// Where an element lies that would be at `index` if the matrices were packed.
INLINE int unpacked_at(Placement x, uint rows, uint columns, uint index) {
  return row_at(x, index / columns / rows, index / columns % rows) + index % columns;
}

// Split sums: work-groups write partial outputs to scratch, and a second kernel adds them in a fixed
// order, so the result is the same from run to run.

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


#define JOIN_ITEMS 256

// Each split's partial output starts on a vector.
INLINE int split_size(int outputs) { return CEIL_DIV(outputs, 4) * 4; }

// Reads the first `count` values of a vector, which need not be aligned.
INLINE real4 read_some(global const real *from, int count) {
  return (real4)(count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0);
}

// Stores the first `count` of four values, plus beta times the old ones, which beta 0 leaves unread.
INLINE void update(global real *to, int count, real4 values, real beta) {
  if (beta != 0) values += beta * read_some(to, count);
  if (count > 0) to[0] = values.x;
  if (count > 1) to[1] = values.y;
  if (count > 2) to[2] = values.z;
  if (count > 3) to[3] = values.w;
}

// Sums four neighbouring outputs over the splits, `ways` work-items sharing the work. Returns the index of
// the first for the work-item that is to store them, and `outputs` or more for the others.
INLINE int join_splits(real4 *sum, global const real *partial, int outputs, int splits, int ways,
                       local real4 *memory) {
  const uint item = get_local_id(0), lanes = JOIN_ITEMS / ways;
  const int way = item / lanes, at = (get_group_id(0) * lanes + item % lanes) * 4;
  *sum = 0;
  if (at < outputs)
#pragma unroll 4
    for (int split = way; split < splits; split += ways)
      *sum += *(global const real4 *)(partial + split * split_size(outputs) + at);
  memory[item] = *sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (way > 0) return outputs;
  for (int other = 1; other < ways; other++) *sum += memory[item + other * lanes];
  return at;
}

// Reads of `real`s from buffers of any storage type. In float64, the type is ignored.

// 1, 2, 4 or 8 neighbouring 16-bit values, which move in one access. `at` counts elements, and `count` divides it.
// A loop over a work-item's registers.


#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

// Sixteen aligned bytes of any storage type, which move in one access.


#define PACK_SIZE(type) ((type) == FLOAT32 ? 4 : 8)
#define EACH_IN_PACK(i, type) UNROLL for (int i = 0; i < 8; i++) if (i < PACK_SIZE(type))

typedef union {
  uint4 whole;
  uint words[4];
} Pack;

// `at` counts elements.
INLINE Pack load_pack(global const void *from, uint at, int type) {
  Pack pack;
  pack.whole = ((global const uint4 *)from)[at / PACK_SIZE(type)];
  return pack;
}

INLINE float unpack(const Pack *pack, int i, int type) {
  if (type == FLOAT32) return as_float(pack->words[i]);
  if (type == BFLOAT16) return as_float(i % 2 ? pack->words[i / 2] & 0xffff0000 : pack->words[i / 2] << 16);
  const ushort bits = pack->words[i / 2] >> i % 2 * 16;
  return vload_half(0, (const half *)&bits);
}

INLINE Pack packed(const float *values, int type) {
  Pack pack;
  UNROLL for (int i = 0; i < 4; i++) {
    if (type == FLOAT32) {
      pack.words[i] = as_uint(values[i]);
    } else if (type == BFLOAT16) {
      pack.words[i] = bfloat16_bits(values[2 * i]) | (uint)bfloat16_bits(values[2 * i + 1]) << 16;
    } else {
      ushort low, high;
      vstore_half_rte(values[2 * i], 0, (half *)&low);
      vstore_half_rte(values[2 * i + 1], 0, (half *)&high);
      pack.words[i] = low | (uint)high << 16;
    }
  }
  return pack;
}

INLINE void store_pack(global void *to, uint at, int type, const float *values) {
  ((global uint4 *)to)[at / PACK_SIZE(type)] = packed(values, type).whole;
}


// Outside the tensor, the values are zeros.
INLINE void load_short(float *values, int count, global const void *from, uint at, bool inside, int type) {
  global const ushort *first = (global const ushort *)from + at;
  Pack pack;
  pack.whole = 0;
  if (inside && count == 8) pack.whole = *(global const uint4 *)first;
  if (inside && count == 4) pack.whole.lo = *(global const uint2 *)first;
  if (inside && count == 2) pack.words[0] = *(global const uint *)first;
  if (inside && count == 1) pack.words[0] = *first;
  EACH(i, 8) if (i < count) values[i] = unpack(&pack, i, type);
}

INLINE void store_short(const float *values, int count, global void *to, uint at, int type) {
  global ushort *first = (global ushort *)to + at;
  float eight[8];
  EACH(i, 8) eight[i] = i < count ? values[i] : 0;
  const Pack pack = packed(eight, type);
  if (count == 8) *(global uint4 *)first = pack.whole;
  if (count == 4) *(global uint2 *)first = pack.whole.lo;
  if (count == 2) *(global uint *)first = pack.words[0];
  if (count == 1) *first = pack.words[0];
}


#define IS_REAL(type) (sizeof(real) == 8 || (type) == FLOAT32)

// Compiles F for each type, so that no loop in it holds a choice.
#define BY_TYPE(type, F)                     \
  if (IS_REAL(type)) { F(FLOAT32) }          \
  else if ((type) == FLOAT16) { F(FLOAT16) } \
  else { F(BFLOAT16) }

INLINE global const void *advanced(global const void *from, int count, int type) {
  if (IS_REAL(type)) return (global const real *)from + count;
  return (global const ushort *)from + count;
}

INLINE real one_at(global const void *from, int at, int type) {
  return IS_REAL(type) ? ((global const real *)from)[at] : load(from, at, type);
}

// The four are aligned.
INLINE real4 four_at(global const void *from, int at, int type) {
  if (IS_REAL(type)) return *(global const real4 *)advanced(from, at, type);
  float four[4];
  load_short(four, 4, advanced(from, at, type), 0, true, type);
  return (real4)(four[0], four[1], four[2], four[3]);
}

// The first `count` of four, which need not be aligned. The others are zeros.
INLINE real4 some_at(global const void *from, int count, int type) {
  real four[4];
  EACH(i, 4) four[i] = i < count ? one_at(from, i, type) : 0;
  return (real4)(four[0], four[1], four[2], four[3]);
}


typedef struct {
  int m, n, packed, type;
  Placement c;
} Joined;

INLINE void write_output(Extras extras, global void *c, int at, real value, real beta, int type) {
  if (beta != 0) value += beta * one_at(c, at, type);
  if (HAS_EPILOGUE) value = finished_in(extras, value, at, CHANNEL_AT(extras, at), type);
  if (IS_REAL(type)) ((global real *)c)[at] = value;
  else store(c, at, type, value);
}

kernel GROUP_OF(JOIN_ITEMS) void gemm_join(global const real *restrict partial, global real *restrict c, int outputs,
                                           int splits, int ways, Joined to, real alpha, real beta EXTRA_PARAMETERS) {
  local real4 memory[JOIN_ITEMS];
  real4 sum;
  const int at = join_splits(&sum, partial, outputs, splits, ways, memory);
  if (!to.packed || !IS_REAL(to.type)) {
    UNROLL for (int i = 0; i < 4; i++, sum = sum.yzwx)
      if (i < outputs - at)
        write_output((Extras)EXTRAS, c, to.packed ? at + i : unpacked_at(to.c, to.m, to.n, at + i), alpha * sum.x, beta,
                     to.type);
    return;
  }
#ifdef EPILOGUE
  if (at < outputs) {
    sum = beta == 0 ? alpha * sum : alpha * sum + beta * read_some(c + at, outputs - at);
    sum = finished_four((Extras)EXTRAS, sum, at, outputs - 1), alpha = 1, beta = 0;
  }
#endif
  if (outputs - at >= 4 && beta == 0) *(global real4 *)(c + at) = alpha * sum;
  else update(c + at, outputs - at, alpha * sum, beta);
}

// One work-group's tile of a batched GEMM, or of one split of its sum.
// Storing a tile into a batch of matrices, or into one split's copy of them.


// The main loop of the tiled solvers. Both local memory and the registers that feed the multiplies are
// double-buffered, so each stage costs one barrier.
//
// The right operand is an Operand, unless the includer defines RIGHT, FETCH_RIGHT and STASH_RIGHT. So is the left.
// Carrying one operand's stages from global memory, through registers, into local memory.
//
// An operand has lines (rows of the left matrix, columns of the right) and steps (along the sum). Lines
// past the matrix's edge repeat its last ones and feed outputs that nobody stores, so a whole stage needs
// no bounds check. Only the sum's last steps, and edges that are not aligned, take the guarded path.

// How a work-group of the tiled solvers shares out a TILE_M×TILE_N block of a matrix product.
//
// A work-item owns ITEM_M×ITEM_N outputs, as 4×4 squares. The 32 items of a warp lie LANES_M×LANES_N, so
// that their squares are neighbours. With SLICES above 1, that many sets of items own the same outputs,
// and each sums its own part of every TILE_K steps.
//
// Local memory holds two stages of each operand, step by step: TILE_M or TILE_N values a step. Every four
// steps are shifted by SKEW, so that transposing an operand on the way in meets no bank conflict.


#define ITEMS_M (TILE_M / ITEM_M)
#define ITEMS_N (TILE_N / ITEM_N)
#define SLICE_ITEMS (ITEMS_M * ITEMS_N)
#define ITEMS (SLICE_ITEMS * SLICES)
#define SLICE_K (TILE_K / SLICES)
#define LANES_N (ITEMS_M < 4 ? 32 / ITEMS_M : ITEMS_N < 8 ? ITEMS_N : 8)
#define LANES_M (32 / LANES_N)

#define QUADS (TILE_K / 4)
#define SKEW (QUADS >= 8 ? 4 : 32 / QUADS)
#define STEP_AT(step, tile) ((step) * (tile) + (step) / 4 * SKEW)
#define LEFT_FLOATS STEP_AT(TILE_K, TILE_M)
#define STAGE_FLOATS (LEFT_FLOATS + STEP_AT(TILE_K, TILE_N))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define LOCAL_VECTORS (LARGER(2 * STAGE_FLOATS, (SLICES - 1) * TILE_M * TILE_N) / 4)

// The float4s of a stage that each work-item carries from global to local memory.
#define LOADS(tile) CEIL_DIV((tile) * QUADS, ITEMS)
#define MOST_LOADS LARGER(LOADS(TILE_M), LOADS(TILE_N))
#define EACH_LOAD(i, tile)                    \
  UNROLL for (int i = 0; i < MOST_LOADS; i++) \
    if (i < LOADS(tile) && ((tile) * QUADS >= ITEMS || ITEM < (tile) * QUADS))

#define ITEM ((uint)get_local_id(0))
#define SLICE (SLICES == 1 ? 0 : ITEM / SLICE_ITEMS)

// The row and column, within the tile, of this work-item's i-th row and its j-th four columns.
INLINE int row_of(int i) {
  const uint warp = ITEM % SLICE_ITEMS / 32, lane = ITEM % 32;
  const uint down = lane / (2 * LANES_N) * 2 + lane % 2;
  return warp / (ITEMS_N / LANES_N) * LANES_M * ITEM_M + (down + i / 4 * LANES_M) * 4 + i % 4;
}

INLINE int column_of(int j) {
  const uint warp = ITEM % SLICE_ITEMS / 32, lane = ITEM % 32;
  return warp % (ITEMS_N / LANES_N) * LANES_N * ITEM_N + (lane / 2 % LANES_N + j * LANES_N) * 4;
}

typedef struct {
  int row, column;  // of the tile's corner
  int matrix, split;
} Block;

// Work-groups go down bands of 8 tiles, so that those in flight share their operands in the cache.
INLINE Block block_of(int rows, int columns, int matrices) {
  const uint down = CEIL_DIV((uint)rows, TILE_M), across = CEIL_DIV((uint)columns, TILE_N);
  const uint tile = (uint)get_group_id(0) % (down * across), outer = (uint)get_group_id(0) / (down * across);
  const uint top = tile / (8 * across) * 8, within = tile % (8 * across), height = min(down - top, 8u);
  const Block block = {(top + within % height) * TILE_M, within / height * TILE_N, outer % matrices, outer / matrices};
  return block;
}


typedef struct {
  // Intel's GPU compiler crashes if a pointer to floats advances here.
  global const char *stage;
  int at[MOST_LOADS];  // of each of this work-item's vectors, within the stage
  int stride;          // from one step to the next
  int tile, room;      // room: the lines from this work-item's first to the edge
  bool deep;           // a line's steps are neighbours in memory; otherwise a step's lines are
  bool aligned, inside;
} Operand;

INLINE int step_of(const Operand *o, int i) {
  return o->deep ? ITEM % QUADS * 4 : ITEM / (o->tile / 4) + i * (ITEMS / (o->tile / 4));
}

INLINE int line_of(const Operand *o, int i) {
  return o->deep ? ITEM / QUADS + i * (ITEMS / QUADS) : ITEM % (o->tile / 4) * 4;
}

// The tile of a matrix that starts at `first_line` and `first_step`, a multiple of 4.
INLINE Operand pitched_operand(global const real *matrix, int lines, int pitch, bool aligned, bool deep, int tile,
                               int first_line, int first_step) {
  Operand o;
  o.deep = deep, o.tile = tile, o.stride = deep ? 1 : pitch;
  o.stage = (global const char *)(matrix + first_step * o.stride);
  o.aligned = aligned;
  o.room = deep ? 4 : lines - first_line - line_of(&o, 0);
  o.inside = deep || tile <= lines - first_line;
  EACH_LOAD(i, tile) {
    const int line = first_line + line_of(&o, i);
    o.at[i] = deep ? min(line, lines - 1) * pitch + step_of(&o, i) : step_of(&o, i) * pitch + (o.room > 0 ? line : 0);
  }
  return o;
}

// The same for a packed matrix.
INLINE Operand operand_of(global const real *matrix, int lines, int steps, bool deep, int tile, int first_line,
                          int first_step) {
  const int pitch = deep ? steps : lines;
  return pitched_operand(matrix, lines, pitch, pitch % 4 == 0, deep, tile, first_line, first_step);
}

// Reads the next stage, of which `left` steps exist.
INLINE void fetch(Operand *o, real4 *carried, int left) {
  global const real *stage = (global const real *)o->stage;
  if (left >= TILE_K && o->aligned) {
    EACH_LOAD(i, o->tile) carried[i] = *(global const real4 *)(stage + o->at[i]);
  } else if (left >= TILE_K && o->inside) {
    EACH_LOAD(i, o->tile) {
      global const real *from = stage + o->at[i];
      carried[i] = (real4)(from[0], from[1], from[2], from[3]);
    }
  } else {
    EACH_LOAD(i, o->tile) {
      global const real *from = stage + o->at[i];
      const int count = o->deep ? left - step_of(o, i) : step_of(o, i) < left ? o->room : 0;
      carried[i] = (real4)(count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                            count > 3 ? from[3] : 0);
    }
  }
  o->stage += sizeof(real) * (long)(TILE_K * o->stride);
}

// Writes a vector's four values `apart` floats apart.
INLINE void scatter(local real *to, int apart, real4 values) {
  to[0] = values.x, to[apart] = values.y, to[2 * apart] = values.z, to[3 * apart] = values.w;
}

INLINE void stash(const Operand *o, const real4 *carried, local real *stage) {
  EACH_LOAD(i, o->tile) {
    local real *to = stage + STEP_AT((uint)step_of(o, i), o->tile) + line_of(o, i);
    if (o->deep) scatter(to, o->tile, carried[i]);
    else *(local real4 *)to = carried[i];
  }
}


#ifndef LEFT
#define LEFT Operand
#define FETCH_LEFT fetch
#define STASH_LEFT stash
#endif
#ifndef RIGHT
#define RIGHT Operand
#define FETCH_RIGHT fetch
#define STASH_RIGHT stash
#endif

typedef struct {
  real4 at[ITEM_M][ITEM_N / 4];
} Sums;

#define EACH_SUM(i, j) UNROLL for (int i = 0; i < ITEM_M; i++) UNROLL for (int j = 0; j < ITEM_N / 4; j++)

typedef struct {
  real4 left[ITEM_M / 4], right[ITEM_N / 4];
} Factors;

INLINE void read_step(Factors *f, local const real *stage, int step) {
  local const real *left = stage + STEP_AT(SLICE * SLICE_K, TILE_M) + row_of(0);
  local const real *right = stage + LEFT_FLOATS + STEP_AT(SLICE * SLICE_K, TILE_N) + column_of(0);
  UNROLL for (int i = 0; i < ITEM_M / 4; i++)
    f->left[i] = *(local const real4 *)(left + STEP_AT(step, TILE_M) + i * 4 * LANES_M);
  UNROLL for (int j = 0; j < ITEM_N / 4; j++)
    f->right[j] = *(local const real4 *)(right + STEP_AT(step, TILE_N) + j * 4 * LANES_N);
}

INLINE void multiply_step(Sums *sums, const Factors *f) {
  UNROLL for (int i = 0; i < ITEM_M / 4; i++)
    UNROLL for (int j = 0; j < ITEM_N / 4; j++) {
      sums->at[4 * i + 0][j] = fma((real4)f->left[i].x, f->right[j], sums->at[4 * i + 0][j]);
      sums->at[4 * i + 1][j] = fma((real4)f->left[i].y, f->right[j], sums->at[4 * i + 1][j]);
      sums->at[4 * i + 2][j] = fma((real4)f->left[i].z, f->right[j], sums->at[4 * i + 2][j]);
      sums->at[4 * i + 3][j] = fma((real4)f->left[i].w, f->right[j], sums->at[4 * i + 3][j]);
    }
}

INLINE void join_slices(Sums *sums, local real4 *memory) {
  const int each = TILE_M * TILE_N / 4;
  local real4 *mine = memory + ITEM % SLICE_ITEMS;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (SLICE > 0) EACH_SUM(i, j) mine[(SLICE - 1) * each + (i * ITEM_N / 4 + j) * SLICE_ITEMS] = sums->at[i][j];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (SLICE == 0)
    for (int slice = 0; slice < SLICES - 1; slice++)
      EACH_SUM(i, j) sums->at[i][j] += mine[slice * each + (i * ITEM_N / 4 + j) * SLICE_ITEMS];
}

// Sums `steps` products. Afterwards the work-items of slice 0 hold the tile.
INLINE void multiply_tile(Sums *sums, LEFT *a, RIGHT *b, int steps, local real4 *memory) {
  local real *stages = (local real *)memory;
  real4 carried_a[MOST_LOADS], carried_b[MOST_LOADS];
  Factors factors[2];
  EACH_SUM(i, j) sums->at[i][j] = 0;

  int stage = 0;
  FETCH_LEFT(a, carried_a, steps);
  FETCH_RIGHT(b, carried_b, steps);
  STASH_LEFT(a, carried_a, stages);
  STASH_RIGHT(b, carried_b, stages + LEFT_FLOATS);
  barrier(CLK_LOCAL_MEM_FENCE);
  read_step(&factors[0], stages, 0);
#pragma unroll 1
  for (;;) {  // Rusticl aborts on a pragma before `do`
    steps -= TILE_K;
    if (steps > 0) {
      FETCH_LEFT(a, carried_a, steps);
      FETCH_RIGHT(b, carried_b, steps);
    }
    UNROLL for (int step = 0; step < SLICE_K - 1; step++) {
      read_step(&factors[(step + 1) % 2], stages + stage, step + 1);
      multiply_step(sums, &factors[step % 2]);
    }
    stage = STAGE_FLOATS - stage;
    STASH_LEFT(a, carried_a, stages + stage);
    STASH_RIGHT(b, carried_b, stages + stage + LEFT_FLOATS);
    barrier(CLK_LOCAL_MEM_FENCE);
    read_step(&factors[0], stages + stage, 0);
    multiply_step(sums, &factors[1]);
    if (steps <= 0) break;
  }
#if SLICES > 1
  join_slices(sums, memory);
#endif
}


typedef struct {
  int batch, m, n, k;
  int chunk;  // the steps in each split of the sum: a multiple of TILE_K
} GemmShape;

INLINE void store_placed_tile(const Sums *sums, global real *restrict c, Placement at, GemmShape p, Block block,
                              real alpha, real beta) {
  c += block.split * split_size(p.batch * p.m * p.n) + row_at(at, block.matrix, block.row) + block.column;
  const int rows = p.m - block.row, columns = p.n - block.column;
  if (at.aligned && beta == 0) {
    EACH_SUM(i, j)
      if (row_of(i) < rows && column_of(j) < columns)
        *(global real4 *)(c + row_of(i) * at.pitch + column_of(j)) = alpha * sums->at[i][j];
  } else if (beta == 0) {  // apart from the general case, so that it compiles to no branches
    EACH_SUM(i, j)
      update(c + row_of(i) * at.pitch + column_of(j), row_of(i) < rows ? columns - column_of(j) : 0,
             alpha * sums->at[i][j], 0);
  } else {
    EACH_SUM(i, j)
      if (row_of(i) < rows) update(c + row_of(i) * at.pitch + column_of(j), columns - column_of(j), alpha * sums->at[i][j], beta);
  }
}

INLINE void store_gemm_tile(const Sums *sums, global real *restrict c, GemmShape p, Block block, real alpha, real beta) {
  store_placed_tile(sums, c, packed_placement(p.m, p.n), p, block, alpha, beta);
}


typedef struct {
  GemmShape shape;
  Placement a, b, c;
} PlacedGemm;

INLINE void sum_gemm_tile(Sums *sums, global const real *restrict a, global const real *restrict b, PlacedGemm g,
                          Block block, bool trans_a, bool trans_b, local real4 *memory) {
  const GemmShape p = g.shape;
  const int first = block.split * p.chunk;
  a += row_at(g.a, block.matrix, 0), b += row_at(g.b, block.matrix, 0);
  Operand left = pitched_operand(a, p.m, g.a.pitch, g.a.aligned, !trans_a, TILE_M, block.row, first);
  Operand right = pitched_operand(b, p.n, g.b.pitch, g.b.aligned, trans_b, TILE_N, block.column, first);
  multiply_tile(sums, &left, &right, min(p.chunk, p.k - first), memory);
}

INLINE void placed_tile(global const real *restrict a, global const real *restrict b, global real *restrict c,
                        PlacedGemm g, bool trans_a, bool trans_b, real alpha, real beta, local real4 *memory) {
  const Block block = block_of(g.shape.m, g.shape.n, g.shape.batch);
  Sums sums;
  sum_gemm_tile(&sums, a, b, g, block, trans_a, trans_b, memory);
  if (SLICE == 0) store_placed_tile(&sums, c, g.c, g.shape, block, alpha, beta);
}

// The same for packed matrices.
INLINE void gemm_tile(global const real *restrict a, global const real *restrict b, global real *restrict c,
                      GemmShape p, bool trans_a, bool trans_b, real alpha, real beta, local real4 *memory) {
  const PlacedGemm g = {p, trans_a ? packed_placement(p.k, p.m) : packed_placement(p.m, p.k),
                        trans_b ? packed_placement(p.n, p.k) : packed_placement(p.k, p.n), packed_placement(p.m, p.n)};
  placed_tile(a, b, c, g, trans_a, trans_b, alpha, beta, memory);
}


#ifdef EPILOGUE
// A read past an edge takes a value inside instead, so that no load needs a condition.
INLINE real finish_one(Extras extras, GemmShape p, Block block, int i, int column, real value) {
  column = min(block.column + column, p.n - 1);
  const int at = (block.matrix * p.m + min(block.row + row_of(i), p.m - 1)) * p.n + column;
  return finished_in(extras, value, at, column, FLOAT32);
}

INLINE void fused_tile(Extras extras, global const real *restrict a, global const real *restrict b,
                       global real *restrict c, PlacedGemm g, bool trans_a, bool trans_b, real alpha, real beta,
                       local real4 *memory) {
  const GemmShape p = g.shape;  // c is packed
  const Block block = block_of(p.m, p.n, p.batch);
  Sums sums;
  sum_gemm_tile(&sums, a, b, g, block, trans_a, trans_b, memory);
  if (SLICE > 0) return;
  EACH_SUM(i, j) sums.at[i][j] *= alpha;
  if (beta != 0)
    EACH_SUM(i, j) {
      const int row = block.row + row_of(i), column = block.column + column_of(j);
      sums.at[i][j] += beta * read_some(c + (block.matrix * p.m + row) * p.n + column, row < p.m ? p.n - column : 0);
    }
#define FINISH(e, part) finish_one(extras, p, block, i, column_of(j) + e, sums.at[i][j].part)
  if (p.chunk >= p.k) EACH_SUM(i, j) sums.at[i][j] = (real4)(FINISH(0, x), FINISH(1, y), FINISH(2, z), FINISH(3, w));
  store_gemm_tile(&sums, c, p, block, 1, 0);
}
#define TILE(a, b, c, p, trans_a, trans_b, alpha, beta, memory) \
  fused_tile((Extras)EXTRAS, a, b, c, p, trans_a, trans_b, alpha, beta, memory)
#else
#define TILE placed_tile
#endif

#define GEMM(name, trans_a, trans_b)                                                                                \
  kernel GROUP_OF(ITEMS) void name(global const real *restrict a, global const real *restrict b,                    \
                                   global real *restrict c, PlacedGemm p, real alpha, real beta EXTRA_PARAMETERS) {   \
    local real4 memory[LOCAL_VECTORS];                                                                              \
    SPECIALIZE(PlacedGemm, p);                                                                                      \
    TILE(a, b, c, p, trans_a, trans_b, alpha, beta, memory);                                                        \
  }

#if NEEDED(0)
GEMM(gemm_nn, false, false)
#endif
#if NEEDED(1)
GEMM(gemm_nt, false, true)
#endif
#if NEEDED(2)
GEMM(gemm_tn, true, false)
#endif
#if NEEDED(3)
GEMM(gemm_tt, true, true)
#endif

// What widening.py needs for a GEMM: its copies are packed, wherever the matrices lie.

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


kernel void convert_placed(global const void *from, int from_type, global void *to, int to_type, int count, int rows,
                           int columns, Placement place, int inward) {
  const uint at = get_global_id(0);
  if (at >= count) return;
  const int placed = unpacked_at(place, rows, columns, at);
  store(to, inward ? at : placed, to_type, load(from, inward ? placed : at, from_type));
}

