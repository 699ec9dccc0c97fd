// The float64 reference of a large convolution, before its ReLU. A work-item owns one pixel of 8 filters.
#include "conv_shape.h"
#include "storage.h"
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void conv_reference(global const void *x, global const void *w, global const void *bias, global const void *y,
                           global float *expected, global float *magnitude, ConvShape p, int type, int nhwc) {
  const int channels = p.c / p.groups, filters = p.k / p.groups, blocks = (filters + 7) / 8;
  long id = get_global_id(0);
  const int out_x = peel(&id, p.out_w), out_y = peel(&id, p.out_h), image = peel(&id, p.n);
  const int first = peel(&id, blocks) * 8;
  if (id >= p.groups) return;
  const int group = id;

  double sum[8] = {0};
  float size[8] = {0};
  const long filter_size = (long)channels * p.r * p.s;
  for (int r = 0; r < p.r; r++)
    for (int s = 0; s < p.s; s++) {
      const int row = out_y * p.stride_h + r * p.dilation_h - p.pad_top;
      const int column = out_x * p.stride_w + s * p.dilation_w - p.pad_left;
      if (row < 0 || row >= p.h || column < 0 || column >= p.w) continue;
      for (int c = 0; c < channels; c++) {
        const float pixel = load(x, place(image, group * channels + c, row, column, p.c, p.h, p.w, nhwc), type);
        const long tap = place(group * filters, c, r, s, channels, p.r, p.s, nhwc);
#pragma unroll
        for (int i = 0; i < 8; i++) {
          const float weight = load(w, tap + min(first + i, filters - 1) * filter_size, type);
          sum[i] += (double)pixel * weight;
          size[i] += fabs(pixel) * fabs(weight);
        }
      }
    }
#pragma unroll
  for (int i = 0; i < 8; i++) {
    if (first + i >= filters) continue;
    const int k = group * filters + first + i;
    const long at = place(image, k, out_y, out_x, p.k, p.out_h, p.out_w, nhwc);
    const float added = p.bias ? load(bias, k, type) : 0, old = p.residual ? load(y, at, type) : 0;
    expected[at] = sum[i] + added + old;
    magnitude[at] = size[i] + fabs(added) + fabs(old);
  }
}
