// Depthwise convolution of 16-bit tensors with channels last. A work-item owns a pack of channels in COLUMNS
// neighbouring outputs of a row. The filters are first turned so that each tap's channels lie in packs too.
#include "conv_shape.h"
#include "epilogue.h"
#include "short_packs.h"

#define WIDEST 7
#define EACH_CHANNEL(i) EACH(i, 8) if (i < pack)
#define EACH_COLUMN(j) EACH(j, COLUMNS)

kernel void turn_filters(global const ushort *w, global ushort *turned, int channels, int taps) {
  const uint at = get_global_id(0);
  if (at < channels * taps) turned[at] = w[at % channels * taps + at / channels];
}

// `width` is that of a dense filter at stride 1, whose pixels each serve several outputs, or 0 for any other.
INLINE void convolve(global const void *x, global const void *w, global const void *bias, global void *y, ConvShape p,
                     Extras extras, int pack, int width, int type) {
  const uint packs = p.c / pack, runs = (p.out_w + COLUMNS - 1) / COLUMNS, run = get_global_id(0) / packs;
  const int channel = get_global_id(0) % packs * pack, first = run % runs * COLUMNS;
  const int out_y = run / runs % p.out_h, image = run / runs / p.out_h;
  if (image >= p.n) return;

  float sums[COLUMNS][8], taps[WIDEST][8], pixel[8];
  EACH_COLUMN(j) EACH_CHANNEL(i) sums[j][i] = 0;
  for (int r = 0; r < p.r; r++) {
    const int row = out_y * p.stride_h + r * p.dilation_h - p.pad_top;
    if (row < 0 || row >= p.h) continue;
    const uint line = (image * p.h + row) * p.w * p.c + channel, filter = r * p.s * p.c + channel;
    if (width) {
      EACH(s, WIDEST) if (s < width) load_short(taps[s], pack, w, filter + s * p.c, true, type);
      EACH(at, COLUMNS + WIDEST - 1)
        if (at < COLUMNS + width - 1) {
          const uint column = first + at - p.pad_left;
          load_short(pixel, pack, x, line + column * p.c, column < p.w, type);
          EACH_COLUMN(j) if (at >= j && at - j < width) EACH_CHANNEL(i) sums[j][i] += pixel[i] * taps[at - j][i];
        }
    } else {
      for (int s = 0; s < p.s; s++) {
        load_short(taps[0], pack, w, filter + s * p.c, true, type);
        EACH_COLUMN(j) {
          const uint column = (uint)(first + j) * p.stride_w + s * p.dilation_w - p.pad_left;
          load_short(pixel, pack, x, line + column * p.c, column < p.w, type);
          EACH_CHANNEL(i) sums[j][i] += pixel[i] * taps[0][i];
        }
      }
    }
  }

  load_short(taps[0], pack, bias, channel, p.bias, type);
  EACH_COLUMN(j) if (first + j < p.out_w) {
    const uint at = ((image * p.out_h + out_y) * p.out_w + first + j) * p.c + channel;
    load_short(pixel, pack, y, at, p.residual, type);
    EACH_CHANNEL(i) {
      const float sum = activate(sums[j][i] + taps[0][i] + pixel[i], p.relu);
      pixel[i] = finished_in(extras, sum, at + i, channel + i, type);
    }
    store_short(pixel, pack, y, at, type);
  }
}

#define KERNEL(name, pack, width, type)                                                                    \
  kernel GROUP_OF(GROUP) void name(global const void *x, global const void *w, global const void *bias,    \
                                   global void *y, ConvShape p EXTRA_PARAMETERS) {                         \
    convolve(x, w, bias, y, p, (Extras)EXTRAS, pack, width, type);                                         \
  }
#define TYPES(pack, width) \
  KERNEL(float16_##pack##_##width, pack, width, FLOAT16) KERNEL(bfloat16_##pack##_##width, pack, width, BFLOAT16)
#define KERNELS(pack) TYPES(pack, 0) TYPES(pack, 3) TYPES(pack, 5) TYPES(pack, 7)

KERNELS(8)
KERNELS(2)
KERNELS(1)
