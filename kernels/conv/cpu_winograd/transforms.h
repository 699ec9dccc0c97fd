// Winograd's transforms of a line of vectors, in place. The points are those of winograd.h: 0, ±1, then 2 and −1/2
// if there are six, and infinity. G's scales are in Aᵀ, which runs least often.
#include "cpu_vector.h"

#define TAPS 3
#define SIDE (POINTS - TAPS + 1)  // of a patch's outputs

// G
INLINE void filter_line(floats g[POINTS]) {
  const floats first = g[0], middle = g[1], last = g[2], ends = first + last;
  g[1] = ends + middle, g[2] = ends - middle, g[POINTS - 1] = last;
#if POINTS == 6
  g[3] = first + 2 * middle + 4 * last, g[4] = first - 0.5f * middle + 0.25f * last;
#endif
}

// Bᵀ
INLINE void input_line(floats d[POINTS]) {
  const floats odd = d[3] - d[1], first = d[0] - d[2];
#if POINTS == 6
  const floats even = d[4] - d[2], sum = d[2] + d[3], difference = d[2] - d[3];
  d[0] = first + even - 1.5f * odd, d[5] = d[5] - d[3] - odd - 1.5f * even;
  d[1] = even + odd - 1.5f * sum, d[2] = even - odd + 1.5f * difference;
  d[3] = even + 0.5f * odd, d[4] = even - 2 * odd;
#else
  const floats sum = d[2] + d[1], difference = d[2] - d[1];
  d[0] = first, d[1] = sum, d[2] = difference, d[3] = odd;
#endif
}

// Aᵀ
INLINE void output_line(floats m[POINTS]) {
#if POINTS == 6
  const floats even = (m[2] - m[1]) * (1.0f / 3), odd = (m[2] + m[1]) * (-1.0f / 3);
  const floats twice = m[3] * (1.0f / 15), halved = m[4] * (-16.0f / 15);
  m[0] += even + twice + halved, m[1] = odd + 2 * twice - 0.5f * halved;
  m[2] = even + 4 * twice + 0.25f * halved, m[3] = odd + 8 * twice - 0.125f * halved + m[5];
#else
  m[0] += 0.5f * (m[1] + m[2]), m[1] = 0.5f * (m[1] - m[2]) + m[3];
#endif
}

// Transforms the `side` × `side` values `read`, in terms of i and j, and does `write` with each `value` of the result.
#define TRANSFORM(transform_line, side, read, new_side, write)                   \
  do {                                                                           \
    floats halfway[POINTS][POINTS], line[POINTS];                                \
    UNROLL for (int j = 0; j < side; j++) {                                      \
      UNROLL for (int i = 0; i < side; i++) line[i] = read;                      \
      transform_line(line);                                                      \
      UNROLL for (int i = 0; i < new_side; i++) halfway[i][j] = line[i];         \
    }                                                                            \
    UNROLL for (int i = 0; i < new_side; i++) {                                  \
      transform_line(halfway[i]);                                                \
      UNROLL for (int j = 0; j < new_side; j++) {                                \
        const floats value = halfway[i][j];                                      \
        write;                                                                   \
      }                                                                          \
    }                                                                            \
  } while (0)
