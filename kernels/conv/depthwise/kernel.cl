// Convolution in which each filter reads one channel. A work-item owns ROWS outputs of one column, so a
// warp reads neighbours, and with a dense square filter each input row serves several outputs from registers.
#include "conv_shape.h"
#include "epilogue.h"
#include "data_gradients.h"
#include "widening.h"

#define WIDEST 7

// `side` and `stride` are those of a dense square filter, or 0 for any other.
INLINE void depthwise(global const float *restrict x, global const float *restrict w,
                      global const float *restrict bias, global float *restrict y, ConvShape p, int side,
                      int stride, Extras extras) {
  SPECIALIZE(ConvShape, p);
  const uint id = get_global_id(0), bands = CEIL_DIV(p.out_h, ROWS);
  const uint line = id / p.out_w, plane = line / bands, image = plane / p.k, filter = plane - image * p.k;
  if (image >= p.n) return;
  const int column = id - line * p.out_w, row = (line - plane * bands) * ROWS;
  const int top = row * p.stride_h - p.pad_top, left = column * p.stride_w - p.pad_left;
  x += (image * p.c + (p.k == p.c ? filter : filter / (p.k / p.c))) * p.h * p.w;
  w += filter * p.r * p.s;
#define INPUT(down, across) ((uint)(down) < p.h && (uint)(across) < p.w ? x[(down) * p.w + (across)] : 0)

  float sums[ROWS];
  UNROLL for (int i = 0; i < ROWS; i++) sums[i] = 0;
  if (side) {
    UNROLL for (int down = 0; down < 2 * (ROWS - 1) + WIDEST; down++)
      UNROLL for (int s = 0; s < WIDEST; s++)
        if (down < (ROWS - 1) * stride + side && s < side) {
          const float input = INPUT(top + down, left + s);
          UNROLL for (int i = 0, r = down; i < ROWS; i++, r -= stride)
            if (r >= 0 && r < side) sums[i] += w[r * side + s] * input;
        }
  } else {
    for (int r = 0; r < p.r; r++)
      for (int s = 0; s < p.s; s++)
        UNROLL for (int i = 0; i < ROWS; i++)
          sums[i] += w[r * p.s + s] * INPUT(top + i * p.stride_h + r * p.dilation_h, left + s * p.dilation_w);
  }
  const float added = bias[filter];
  if (p.residual)
    UNROLL for (int i = 0; i < ROWS; i++)
      if (row + i < p.out_h) sums[i] += y[(plane * p.out_h + row + i) * p.out_w + column];
  UNROLL for (int i = 0; i < ROWS; i++) {
    const uint at = (plane * p.out_h + row + i) * p.out_w + column;
    if (row + i < p.out_h) y[at] = finished_in(extras, activate(sums[i] + added, p.relu), at, filter, FLOAT32);
  }
}

#define DEPTHWISE(side, stride)                                                                 \
  kernel GROUP_OF(GROUP) void depthwise_##side##_##stride(                                      \
      global const float *restrict x, global const float *restrict w,                           \
      global const float *restrict bias, global float *restrict y,                              \
      ConvShape p EXTRA_PARAMETERS) {                                                           \
    depthwise(x, w, bias, y, p, side, stride, (Extras)EXTRAS);                                  \
  }

DEPTHWISE(0, 0)
DEPTHWISE(3, 1)
DEPTHWISE(3, 2)
DEPTHWISE(5, 1)
DEPTHWISE(5, 2)
DEPTHWISE(7, 1)
