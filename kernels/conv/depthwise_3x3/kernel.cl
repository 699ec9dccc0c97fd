// Depthwise 3×3 convolution of 16-bit tensors with channels last, in one launch. A work-item owns 4 channels of
// ROWS×COLUMNS outputs. Their 36 weights lie side by side, and each input that it reads serves all its outputs.
#include "conv_shape.h"
#include "epilogue.h"
#include "short_packs.h"

INLINE void convolve(global const void *x, global const void *w, global const void *bias, global void *y, ConvShape p,
                     Extras extras, int stride, int type) {
  const uint fours = p.c / 4, across = CEIL_DIV((uint)p.out_w, COLUMNS), down = CEIL_DIV((uint)p.out_h, ROWS);
  const uint id = get_global_id(0), tile = id / fours, channel = id % fours * 4, image = tile / across / down;
  const uint left = tile % across * COLUMNS, top = tile / across % down * ROWS;
  if (image >= p.n) return;

  float taps[36], added[4], sums[ROWS][COLUMNS][4];
  EACH(i, 9) load_short(taps + 4 * i, 4, w, 9 * channel + 4 * i, true, type);
  load_short(added, 4, bias, channel, p.bias, type);
  EACH(row, ROWS) EACH(column, COLUMNS) EACH(i, 4) sums[row][column][i] = added[i];
  EACH(a, 2 * ROWS + 1) EACH(b, 2 * COLUMNS + 1) if (a < (ROWS - 1) * stride + 3 && b < (COLUMNS - 1) * stride + 3) {
    const uint in_y = top * stride + a - p.pad_top, in_x = left * stride + b - p.pad_left;
    float pixel[4];
    load_short(pixel, 4, x, ((image * p.h + in_y) * p.w + in_x) * p.c + channel, in_y < p.h && in_x < p.w, type);
    EACH(row, ROWS) EACH(column, COLUMNS) {
      const int r = a - row * stride, s = b - column * stride;
      if (r >= 0 && r < 3 && s >= 0 && s < 3) EACH(i, 4) sums[row][column][i] += pixel[i] * taps[9 * i + 3 * r + s];
    }
  }

  EACH(row, ROWS) EACH(column, COLUMNS) if (top + row < p.out_h && left + column < p.out_w) {
    const uint at = ((image * p.out_h + top + row) * p.out_w + left + column) * p.c + channel;
    float values[4] = {0};
    if (p.residual) load_short(values, 4, y, at, true, type);
    EACH(i, 4) values[i] = finished_in(extras, activate(sums[row][column][i] + values[i], p.relu), at + i, channel + i, type);
    store_short(values, 4, y, at, type);
  }
}

#define KERNEL(name, stride, type)                                                                     \
  kernel GROUP_OF(128) void name(global const void *restrict x, global const void *restrict w,         \
                                 global const void *bias, global void *y, ConvShape p EXTRA_PARAMETERS) { \
    SPECIALIZE(ConvShape, p);                                                                          \
    convolve(x, w, bias, y, p, (Extras)EXTRAS, stride, type);                                          \
  }
#define KERNELS(stride) KERNEL(float16_##stride, stride, FLOAT16) KERNEL(bfloat16_##stride, stride, BFLOAT16)

KERNELS(1)
KERNELS(2)
