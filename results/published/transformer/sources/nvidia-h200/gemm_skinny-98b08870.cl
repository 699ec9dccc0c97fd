#define LINES 8
#define VECTORS 8

// GEMV, and GEMM with few rows or few columns.
// GEMV, and GEMM with few rows or few columns. The operand with the long side is the wide matrix of skinny.h.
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

// Products of a wide matrix with a few vectors, which memory bandwidth bounds. The wide matrix goes straight
// from global memory to the multiplies, once for every VECTORS vectors.




#define ITEMS 128

typedef struct {
  int batch, lines, vectors, steps;
  int chunk;                      // the steps in each split of the sum: a multiple of 4
  int vector_apart, step_apart;   // in the matrix of vectors
  int out_line, out_vector;       // how far apart outputs are
  Placement wide, narrow, out;
  int type;                       // of the operands
} Skinny;

typedef struct {
  int line, vector, first, last;  // its first line and vector, and its range of steps
  int wide, narrow, out;          // where its matrix of the batch starts in each buffer
} Share;

// The work-groups that read the same lines are neighbours, so all but the first find them in the cache.
INLINE Share share_of(Skinny p, int tile) {
  const uint blocks = CEIL_DIV(p.vectors, VECTORS), tiles = CEIL_DIV(p.lines, tile), id = get_group_id(0);
  const int matrix = id / (blocks * tiles) % p.batch, split = id / (blocks * tiles) / p.batch, outputs = p.lines * p.vectors;
  const Share share = {id / blocks % tiles * tile, id % blocks * VECTORS, split * p.chunk,
                       split * p.chunk + min(p.chunk, p.steps - split * p.chunk), row_at(p.wide, matrix, 0),
                       row_at(p.narrow, matrix, 0), split * split_size(p.batch * outputs) + row_at(p.out, matrix, 0)};
  return share;
}

INLINE void add_steps(real *sums, global const void *restrict wide, global const void *restrict narrow, Skinny p,
                      Share share, int type) {
  const int item = get_local_id(0);
  int line_at[LINES], vector_at[VECTORS];
  EACH(i, LINES) line_at[i] = share.wide + min(share.line + i, p.lines - 1) * p.wide.pitch;
  EACH(v, VECTORS) vector_at[v] = share.narrow + min(share.vector + v, p.vectors - 1) * p.vector_apart;
  if (p.wide.aligned && p.narrow.aligned && p.step_apart == 1) {
#pragma unroll 2
    for (int step = share.first + 4 * item; step < share.last; step += 4 * ITEMS) {
      real4 lines[LINES];
      EACH(i, LINES) lines[i] = four_at(advanced(wide, line_at[i], type), step, type);
      EACH(v, VECTORS) {
        const real4 b = four_at(advanced(narrow, vector_at[v], type), step, type);
        EACH(i, LINES) {
          const real4 a = lines[i];
          sums[v * LINES + i] = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sums[v * LINES + i]))));
        }
      }
    }
  } else {
#pragma unroll 4
    for (int step = share.first + item; step < share.last; step += ITEMS) {
      real lines[LINES];
      EACH(i, LINES) lines[i] = one_at(wide, line_at[i] + step, type);
      EACH(v, VECTORS) {
        const real b = one_at(narrow, vector_at[v] + step * p.step_apart, type);
        EACH(i, LINES) sums[v * LINES + i] += lines[i] * b;
      }
    }
  }
}

// Where a line's steps are neighbours. A work-group owns LINES lines, and its items share out the steps.
// Afterwards work-item v·LINES + i holds the sum of vector v and line i, and is told where it belongs.
#define DOTS_FLOATS (VECTORS * LINES * (ITEMS + 1))
INLINE int line_dots(real *result, global const void *restrict wide, global const void *restrict narrow, Skinny p,
                     local real *memory) {
  const Share share = share_of(p, LINES);
  const int item = get_local_id(0);
  real sums[VECTORS * LINES];
  EACH(at, VECTORS * LINES) sums[at] = 0;
#define ADD_STEPS(type) add_steps(sums, wide, narrow, p, share, type);
  BY_TYPE(p.type, ADD_STEPS)

  // Two rounds through local memory: all items add up runs of partial sums, then one item for each output.
  const int count = VECTORS * LINES, runs = ITEMS / count;
  UNROLL for (int at = 0; at < count; at++) memory[at * (ITEMS + 1) + item] = sums[at];
  barrier(CLK_LOCAL_MEM_FENCE);
  real sum = 0;
  for (int i = 0; i < count; i++) sum += memory[item % count * (ITEMS + 1) + item / count * count + i];
  barrier(CLK_LOCAL_MEM_FENCE);
  memory[item] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  const int line = share.line + item % LINES, vector = share.vector + item / LINES;
  if (item >= count || line >= p.lines || vector >= p.vectors) return -1;
  for (int run = 1; run < runs; run++) sum += memory[item + run * count];
  *result = sum;
  return share.out + line * p.out_line + vector * p.out_vector;
}


INLINE void write_sum(Extras extras, global void *c, int at, Skinny p, real value, real beta) {
  if (p.chunk < p.steps) ((global real *)c)[at] = value;
  else write_output(extras, c, at, value, beta, p.type);
}

kernel GROUP_OF(ITEMS) void skinny_dots(global const void *restrict wide, global const void *restrict narrow,
                                        global void *restrict c, Skinny p, real alpha, real beta EXTRA_PARAMETERS) {
  local real memory[DOTS_FLOATS];
  SPECIALIZE(Skinny, p);
  real sum;
  const int at = line_dots(&sum, wide, narrow, p, memory);
  if (at >= 0) write_sum((Extras)EXTRAS, c, at, p, alpha * sum, beta);
}

#define LANES (4 * LINES)
#define WAYS (ITEMS / LANES)
INLINE void add_lines(real4 *sums, global const void *restrict wide, global const void *restrict narrow, Skinny p,
                      Share share, bool aligned, int type) {
  const int item = get_local_id(0), line = share.line + item % LANES * 4;
  int vector_at[VECTORS];
  EACH(v, VECTORS) vector_at[v] = share.narrow + min(share.vector + v, p.vectors - 1) * p.vector_apart;
  if (aligned && line >= p.lines) return;
#pragma unroll 8
  for (int step = share.first + item / LANES; step < share.last; step += WAYS) {
    global const void *from = advanced(wide, share.wide + step * p.wide.pitch + line, type);
    const real4 four = aligned ? four_at(from, 0, type) : some_at(from, p.lines - line, type);
    EACH(v, VECTORS) sums[v] = fma((real4)one_at(narrow, vector_at[v] + step * p.step_apart, type), four, sums[v]);
  }
}

// Where a step's lines are neighbours. A work-group owns 4·LANES lines. Each of its items owns four of them,
// and every WAYS-th step.
kernel GROUP_OF(ITEMS) void skinny_sums(global const void *restrict wide, global const void *restrict narrow,
                                        global void *restrict c, Skinny p, real alpha, real beta EXTRA_PARAMETERS) {
  local real4 memory[VECTORS][ITEMS];
  SPECIALIZE(Skinny, p);
  const Share share = share_of(p, 4 * LANES);
  const int item = get_local_id(0);
  real4 sums[VECTORS];
  EACH(v, VECTORS) sums[v] = 0;
#define ADD_LINES(type)                                                    \
  if (p.wide.aligned) add_lines(sums, wide, narrow, p, share, true, type); \
  else add_lines(sums, wide, narrow, p, share, false, type);
  BY_TYPE(p.type, ADD_LINES)

  UNROLL for (int v = 0; v < VECTORS; v++) memory[v][item] = sums[v];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int at = item; at < VECTORS * 4 * LANES; at += ITEMS) {
    const int v = at / (4 * LANES), i = at % (4 * LANES);
    real sum = 0;
    for (int way = 0; way < WAYS; way++) sum += ((local const real *)memory[v])[way * 4 * LANES + i];
    if (share.line + i < p.lines && share.vector + v < p.vectors)
      write_sum((Extras)EXTRAS, c, share.out + (share.line + i) * p.out_line + (share.vector + v) * p.out_vector, p,
                alpha * sum, beta);
  }
}

