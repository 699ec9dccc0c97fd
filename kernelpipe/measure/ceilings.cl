// The device's own limits: arithmetic with no memory traffic, and traffic with no arithmetic.
#include "common.h"

#define PASTE(a, b) a##b
#define VECTOR_OF(width) PASTE(float, width)
#define float1 float
typedef VECTOR_OF(WIDTH) Vector;

// CHAINS independent sums hide the latency of one. The compiler fuses each step, whereas fma() is a slow call in PoCL 3.0.
#if defined(__clang__) && defined(__x86_64__)
__attribute__((min_vector_width(32 * WIDTH)))  // or PoCL 7 splits AVX-512's vectors in two
#endif
kernel void multiply_add(global Vector *to, int steps, float factor, float term) {
  Vector sums[CHAINS];
  UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = to[i] + (float)get_global_id(0);
  for (int step = 0; step < steps; step += 16)
    UNROLL for (int pass = 0; pass < 16; pass++)  // Rusticl unrolls only short loops
      UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + term;
  UNROLL for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
  to[CHAINS + get_global_id(0)] = sums[0];
}

kernel void copy(global const float4 *restrict from, global float4 *restrict to) {
  to[get_global_id(0)] = from[get_global_id(0)];
}
