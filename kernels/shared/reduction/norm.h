// The arguments of a normalisation's kernel, as norms.py gives them.
#include "storage.h"

// A group has `channels` channels and `length` elements.
typedef struct {
  int n, c, w, groups, channels, length, rms, has_scale, has_bias, channels_last, type;
} NormShape;

#define NORM_ARGUMENTS                                                                              \
  global const void *restrict x, global const void *restrict scale, global const void *restrict bias, \
      global void *restrict y, NormShape p, float epsilon

INLINE float scaled_and_biased(float value, global const void *scale, global const void *bias, NormShape p, int channel) {
  if (p.has_scale) value *= load(scale, channel, p.type);
  return p.has_bias ? value + load(bias, channel, p.type) : value;
}
