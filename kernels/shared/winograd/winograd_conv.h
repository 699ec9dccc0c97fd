// The transforms of Winograd's convolution for square filters at stride 1.
// A patch of POINTS×POINTS inputs gives (POINTS − taps + 1)² outputs for POINTS² multiplications a channel.
//
//   filters  u[point][filter][channel] = G w Gᵀ
//   inputs   v[point][channel][patch]  = Bᵀ x B
//   product  m[point][filter][patch]   = u · v, a batched GEMM
//   outputs  y = Aᵀ m A, plus bias and residual, through ReLU
#include "epilogue.h"
#include "data_gradients.h"
#include "winograd.h"

// A work-item owns one channel of one filter.
INLINE void transform_filters(global const float *restrict w, global float *restrict u, int pairs, int taps) {
  const int pair = get_global_id(0);
  if (pair >= pairs) return;
  float from[POINTS][POINTS], to[POINTS][POINTS];
  EACH_BELOW(i, taps) EACH_BELOW(j, taps) from[i][j] = w[(pair * taps + i) * taps + j];
  TRANSFORM(to, from, POINTS, taps, filter_factor(a, b, taps));
  EACH_BELOW(i, POINTS) EACH_BELOW(j, POINTS) u[(i * POINTS + j) * pairs + pair] = to[i][j];
}

// A work-item owns one filter of one patch.
INLINE void transform_outputs(global const float *restrict m, global const float *restrict bias,
                              global float *restrict y, ConvShape p, int taps, Extras extras) {
  SPECIALIZE(ConvShape, p);
  const int side = POINTS - taps + 1;
  const Patch at = patch_of(p, side);
  if (at.plane >= p.k || at.image >= p.n) return;
  float from[POINTS][POINTS], to[POINTS][POINTS];
  EACH_BELOW(i, POINTS) EACH_BELOW(j, POINTS) from[i][j] = m[((i * POINTS + j) * p.k + at.plane) * at.count + at.patch];
  const float added = bias[at.plane];
  TRANSFORM(to, from, side, POINTS, monomial(b, a, side));
  if (p.residual)
    EACH_BELOW(i, side) EACH_BELOW(j, side)
      if (at.top + i < p.out_h && at.left + j < p.out_w)
        to[i][j] += y[((at.image * p.k + at.plane) * p.out_h + at.top + i) * p.out_w + at.left + j];
  EACH_BELOW(i, side) {
    if (at.top + i >= p.out_h) continue;
    const uint start = ((at.image * p.k + at.plane) * p.out_h + at.top + i) * p.out_w;
    global float *line = y + (start + at.left);
    EACH_BELOW(j, side) {
      const uint index = start + min((uint)(at.left + j), p.out_w - 1u);
      to[i][j] = finished_in(extras, activate(to[i][j] + added, p.relu), index, at.plane, FLOAT32);
    }
    if (side == 4 && p.out_w % 4 == 0) *(global float4 *)line = (float4){to[i][0], to[i][1], to[i][2], to[i][3]};
    else EACH_BELOW(j, side) if (at.left + j < p.out_w) line[j] = to[i][j];
  }
}

#define TRANSFORMS(taps)                                                                                           \
  kernel GROUP_OF(TRANSFORM_ITEMS) void filters_##taps(global const float *restrict w, global float *restrict u,   \
                                                       int pairs) {                                                \
    transform_filters(w, u, pairs, taps);                                                                          \
  }                                                                                                                \
  kernel GROUP_OF(TRANSFORM_ITEMS) void inputs_##taps(global const float *restrict x, global float *restrict v,    \
                                                      ConvShape p) {                                               \
    transform_inputs(x, v, p, taps);                                                                               \
  }                                                                                                                \
  kernel GROUP_OF(TRANSFORM_ITEMS) void outputs_##taps(global const float *restrict m,                             \
                                                       global const float *restrict bias,                          \
                                                       global float *restrict y, ConvShape p EXTRA_PARAMETERS) {   \
    transform_outputs(m, bias, y, p, taps, (Extras)EXTRAS);                                                        \
  }

#if NEEDED(3)
TRANSFORMS(3)
#endif
#if POINTS == 6 && NEEDED(5)
TRANSFORMS(5)
#endif
