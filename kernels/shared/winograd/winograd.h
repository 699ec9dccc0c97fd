// What Winograd's convolution shares with its weight gradient: the matrices for POINTS points, and the inputs' transform.
#include "conv_shape.h"

#define TRANSFORM_ITEMS 128
#define LAST (POINTS - 1)  // the point at infinity

// Row j of Bᵀ holds the coefficients of the product of (x − point) over the other finite points.
// With 6 points, 2 and −1/2 lose fewer digits than the usual ±2.
#if POINTS == 4
constant float POINT[] = {0, 1, -1};
constant float BT[4][4] = {{-1, 0, 1, 0}, {0, 1, 1, 0}, {0, -1, 1, 0}, {0, -1, 0, 1}};
#else
constant float POINT[] = {0, 1, -1, 2, -0.5f};
constant float BT[6][6] = {{1, 1.5f, -2, -1.5f, 1, 0}, {0, -1, -2.5f, -0.5f, 1, 0}, {0, 1, 0.5f, -2.5f, 1, 0},
                           {0, -0.5f, -1, 0.5f, 1, 0}, {0, 2, -1, -2, 1, 0},        {0, 1, 1.5f, -2, -1.5f, 1}};
#endif

// The value of x^power at a point, for a polynomial with `terms` terms. These are Aᵀ, and G but for a scale.
INLINE float monomial(int point, int power, int terms) {
  if (point == LAST) return power == terms - 1;
  float value = 1;
  UNROLL for (int i = 0; i < POINTS; i++) value *= i < power ? POINT[point] : 1;
  return value;
}

INLINE float filter_factor(int point, int tap, int taps) {
  float scale = 1;
  UNROLL for (int other = 0; other < LAST; other++)
    if (point != LAST && other != point) scale *= POINT[point] - POINT[other];
  return monomial(point, tap, taps) / scale;
}

// Sets to = F · from · Fᵀ, where F is rows×columns with F[a][b] = factor. After unrolling every factor is
// a constant, so the zeros cost nothing.
#define EACH_BELOW(i, count) UNROLL for (int i = 0; i < POINTS; i++) if (i < (count))
#define TRANSFORM(to, from, rows, columns, factor)                                      \
  do {                                                                                  \
    float halfway[POINTS][POINTS];                                                      \
    EACH_BELOW(a, rows) EACH_BELOW(j, columns) {                                        \
      halfway[a][j] = -0.0f;                                                            \
      EACH_BELOW(b, columns) if ((factor) != 0) halfway[a][j] += (factor) * from[b][j]; \
    }                                                                                   \
    EACH_BELOW(i, rows) EACH_BELOW(a, rows) {                                           \
      to[i][a] = -0.0f;                                                                 \
      EACH_BELOW(b, columns) if ((factor) != 0) to[i][a] += (factor) * halfway[i][b];   \
    }                                                                                   \
  } while (0)

typedef struct {
  int count;    // of patches, rounded up to whole vectors
  int patch, plane;  // this work-item's, where a plane is a channel or a filter
  int image, top, left;
} Patch;

INLINE Patch patch_of(ConvShape p, int side) {
  const uint down = CEIL_DIV(p.out_h, side), across = CEIL_DIV(p.out_w, side);
  const uint count = CEIL_DIV(p.n * down * across, 4) * 4, patch = (uint)get_global_id(0) % count, line = patch / across;
  const Patch found = {count, patch, (uint)get_global_id(0) / count, line / down, line % down * side, patch % across * side};
  return found;
}

// A work-item owns one channel of one patch.
INLINE void transform_inputs(global const float *restrict x, global float *restrict v, ConvShape p, int taps) {
  SPECIALIZE(ConvShape, p);
  const Patch at = patch_of(p, POINTS - taps + 1);
  if (at.plane >= p.c) return;
  float from[POINTS][POINTS], to[POINTS][POINTS];
  // Rows past those that any output needs would only add rounding error.
  const uint rows = clamp(p.out_h + taps - 1 - p.pad_top, 0, p.h), columns = clamp(p.out_w + taps - 1 - p.pad_left, 0, p.w);
  EACH_BELOW(i, POINTS) EACH_BELOW(j, POINTS) {
    const uint row = at.top + i - p.pad_top, column = at.left + j - p.pad_left;
    const bool inside = at.image < p.n && row < rows && column < columns;
    from[i][j] = inside ? x[((at.image * p.c + at.plane) * p.h + (int)row) * p.w + (int)column] : 0;
  }
  TRANSFORM(to, from, POINTS, POINTS, BT[a][b]);
  EACH_BELOW(i, POINTS) EACH_BELOW(j, POINTS) v[((i * POINTS + j) * p.c + at.plane) * at.count + at.patch] = to[i][j];
}
