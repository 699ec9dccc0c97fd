// Convolution whose filters cover the whole input, as a fully connected layer's do. Each output is one long
// sum: the filters are the wide matrix of skinny.h, and the images are its vectors.
#include "conv_join.h"
#include "skinny.h"
#include "widening.h"

kernel GROUP_OF(ITEMS) void conv_reduce(global const float *restrict x, global const float *restrict w,
                                        global const float *restrict bias, global float *restrict y, Skinny p, int relu,
                                        int residual EXTRA_PARAMETERS) {
  local float memory[DOTS_FLOATS];
  SPECIALIZE(Skinny, p);
  p.type = FLOAT32;  // so that no other is compiled
  float sum;
  const int at = line_dots(&sum, w, x, p, memory);
  if (at >= 0 && residual && p.chunk >= p.steps) sum += y[at];
  if (at >= 0) y[at] = p.chunk < p.steps ? sum : finished((Extras)EXTRAS, activate(sum + bias[at % p.lines], relu), at);
}
