// The scale and the bias of a piece of a normalisation.
#include "norm.h"
#include "pieces.h"

typedef struct {
  Pack scale, bias;
} Weights;

INLINE uint repeated_bits(global const void *from, uint at, int type) {
  return type == FLOAT32 ? ((global const uint *)from)[at] : ((global const ushort *)from)[at] * 0x10001u;
}

// `first` is the channel at which `place` starts to count. If a channel has one element, the piece's elements are
// neighbouring channels. If it has `w`, they are all of the one.
INLINE Weights load_weights(global const void *scale, global const void *bias, NormShape p, Form form, uint first,
                            uint place, uint w) {
  Weights found;
  found.scale.whole = form.type == FLOAT32 ? 0x3f800000u : form.type == FLOAT16 ? 0x3c003c00u : 0x3f803f80u;
  found.bias.whole = 0;
  if (w == 1 && form.size > 1) {
    if (p.has_scale) found.scale = load_pack(scale, first + place, form.type);
    if (p.has_bias) found.bias = load_pack(bias, first + place, form.type);
  } else {
    if (p.has_scale) found.scale.whole = repeated_bits(scale, first + place / w, form.type);
    if (p.has_bias) found.bias.whole = repeated_bits(bias, first + place / w, form.type);
  }
  return found;
}

INLINE void scale_and_bias(float *values, float gain, Weights weights, Form form) {
  EACH_IN(i, form) values[i] = values[i] * gain * unpack(&weights.scale, i, form.type) + unpack(&weights.bias, i, form.type);
}
