// The float64 reference of a large GEMM. A work-item owns 4×4 outputs, its columns far apart.
#include "storage.h"
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void gemm_reference(global const void *a, global const void *b, global const void *c,
                           global float *expected, global float *magnitude, int batches, int m, int n, int k,
                           int a_m, int a_k, int b_k, int b_n, int type, float alpha, float beta) {
  const long across = (n + 3L) / 4, down = (m + 3L) / 4, id = get_global_id(0);
  const long column = id % across, row = id / across % down * 4, batch = id / across / down;
  if (batch >= batches) return;

  long a_at[4], b_at[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    a_at[i] = batch * m * k + min(row + i, m - 1L) * a_m;
    b_at[i] = batch * k * n + min(column + i * across, n - 1L) * b_n;
  }
  double sum[16] = {0};
  float size[16] = {0};
  for (long step = 0; step < k; step++) {
    float left[4], right[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      left[i] = load(a, a_at[i] + step * a_k, type);
      right[i] = load(b, b_at[i] + step * b_k, type);
    }
#pragma unroll
    for (int i = 0; i < 16; i++) {
      sum[i] += (double)left[i / 4] * right[i % 4];
      size[i] += fabs(left[i / 4]) * fabs(right[i % 4]);
    }
  }
#pragma unroll
  for (int i = 0; i < 16; i++) {
    if (row + i / 4 >= m || column + i % 4 * across >= n) continue;
    const long at = (batch * m + row + i / 4) * n + column + i % 4 * across;
    const double added = beta == 0 ? 0 : (double)beta * load(c, at, type);
    expected[at] = alpha * sum[i] + added;
    magnitude[at] = fabs(alpha) * size[i] + fabs(added);
  }
}
