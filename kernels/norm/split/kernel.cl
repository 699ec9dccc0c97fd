// Normalisation of groups of any length, in either layout, in three launches. The first gives the moments of parts of
// the groups, the second joins those of each group, and the third reads x again and writes y.
//
// The first and the third see x as `planes` of `rows` by `columns` elements. A work-item takes one piece in each of
// STEPS rows. With channels last a plane is a sample, and each column has moments of its own. Otherwise a plane is a
// group, its last row may be short, and a work-item's elements have one set of moments.
#include "moments.h"
#include "norm_pieces.h"

#define IN_FLIGHT 4

typedef struct {
  int planes, size, columns, bands;  // a plane's elements, and its runs of STEPS rows
} Planes;

typedef struct {
  uint plane, band, column, first, steps;  // `first` counts from the plane's start
} Share;

INLINE Share share_of(Planes g, Form form) {
  const uint id = get_global_id(0), across = g.columns / form.size;
  Share s = {id / across / g.bands, id / across % g.bands, id % across * form.size};
  s.first = s.band * STEPS * g.columns + s.column;
  s.steps = s.plane < g.planes && s.first < g.size ? min((uint)STEPS, CEIL_DIV(g.size - s.first, g.columns)) : 0;
  return s;
}

INLINE void load_steps(float values[IN_FLIGHT][8], global const void *x, Planes g, Share s, uint step, Form form) {
  EACH(j, IN_FLIGHT)
    load_piece(values[j], x, s.plane * g.size + s.first + min(step + j, s.steps - 1) * g.columns, form);
}

// The sums are taken around a column's first value, so that a large mean costs no digits.
INLINE void find_moments(global const void *x, global Moments *parts, NormShape p, Planes g, Form form) {
  const Share s = share_of(g, form);
  if (s.plane >= g.planes) return;
  float centres[8] = {0}, sums[8] = {0}, squares[8] = {0}, values[IN_FLIGHT][8];
  for (uint step = 0; step < s.steps; step += IN_FLIGHT) {
    load_steps(values, x, g, s, step, form);
    EACH_IN(i, form) centres[i] = step || p.rms ? centres[i] : values[0][i];
    EACH(j, IN_FLIGHT) {
      EACH_IN(i, form) {
        const float value = step + j < s.steps ? values[j][i] - centres[i] : 0;
        sums[i] += value, squares[i] += value * value;
      }
    }
  }
  Moments all = {0, 0, 0};
  EACH_IN(i, form) {
    const float mean = p.rms ? 0 : sums[i] / max(s.steps, 1u);
    const Moments column = {s.steps, centres[i] + mean, p.rms ? squares[i] : squares[i] - sums[i] * mean};
    if (p.channels_last) parts[(s.plane * g.bands + s.band) * g.columns + s.column + i] = column;
    all = joined(all, column);
  }
  if (!p.channels_last) parts[get_global_id(0)] = all;
}

// A work-group owns a group, whose parts are `run` neighbours in each of the bands.
kernel GROUP_OF(ITEMS) void join(global const Moments *restrict parts, global float2 *restrict statistics, int bands,
                                 int run, int runs, float epsilon) {
  local Moments each[ITEMS];
  const uint item = get_local_id(0), line = get_group_id(0);
  Moments all = {0, 0, 0};
  for (uint i = item; i < bands * run; i += ITEMS)
    all = joined(all, parts[((line / runs * bands + i / run) * runs + line % runs) * run + i % run]);
  for (uint rest = ITEMS / 2; rest > 0; rest /= 2) {
    if (item >= rest && item < 2 * rest) each[item] = all;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < rest) all = joined(all, each[item + rest]);
  }
  if (item == 0) statistics[line] = (float2)(all.mean, rsqrt(all.spread / all.count + epsilon));
}

INLINE void apply(NORM_ARGUMENTS, global const float2 *statistics, Planes g, Form form) {
  const Share s = share_of(g, form);
  if (s.steps == 0) return;
  float2 found[8];
  float values[IN_FLIGHT][8];
  EACH_IN(i, form) found[i] = statistics[p.channels_last ? s.plane * p.groups + (s.column + i) / p.channels : s.plane];
  for (uint step = 0; step < s.steps; step += IN_FLIGHT) {
    load_steps(values, x, g, s, step, form);
    EACH(j, IN_FLIGHT) {
      if (step + j >= s.steps) continue;
      const uint place = s.first + (step + j) * g.columns;
      const Weights weights = p.channels_last ? load_weights(scale, bias, p, form, 0, s.column, 1)
                                              : load_weights(scale, bias, p, form, s.plane % p.groups * p.channels, place, p.w);
      EACH_IN(i, form) values[j][i] = (values[j][i] - found[i].x) * found[i].y;
      scale_and_bias(values[j], 1, weights, form);
      store_piece(y, s.plane * g.size + place, form, values[j]);
    }
  }
}

#define NORM(name, form)                                                                                             \
  kernel GROUP_OF(ITEMS) void moments_##name(global const void *restrict x, global Moments *restrict parts,          \
                                             NormShape p, Planes g) {                                                \
    find_moments(x, parts, p, g, form);                                                                              \
  }                                                                                                                  \
  kernel GROUP_OF(ITEMS) void apply_##name(NORM_ARGUMENTS, global const float2 *restrict statistics, Planes g) {     \
    apply(x, scale, bias, y, p, epsilon, statistics, g, form);                                                       \
  }
EACH_FORM(NORM, p.type)
