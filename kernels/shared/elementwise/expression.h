// What the text of an expression uses. It computes on scalars, or on vectors if VECTOR_LANES is defined before this.
// A boolean is an int as OpenCL's comparisons give it, and every integer is a long or a ulong.
#include "common.h"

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
