// The float64 reference of a large tensor_op, before its ReLU. A work-item owns one element of c's buffer,
// which may lie in a gap. It works back from there, so it shares no indexing with the solvers.
#include "tensor_op.h"
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

kernel void tensor_op_reference(TENSOR_OP_ARGUMENTS, global float *expected, global float *magnitude, long end,
                                int type) {
  const long at = get_global_id(0);
  if (at >= end) return;
  long rest = at - p.c_offset, a_at = p.a_offset, b_at = p.b_offset;
  UNROLL for (int i = MOST_AXES - 1; i >= 0; i--)
    if (i < p.rank && rest > 0) {
      const long step = min(rest / p.axes[i].c, p.axes[i].size - 1L);
      rest -= step * p.axes[i].c, a_at += step * p.axes[i].a, b_at += step * p.axes[i].b;
    }
  if (rest != 0) {
    expected[at] = load(c, at, type), magnitude[at] = 0;
    return;
  }
  const double x = (double)alpha0 * load(a, a_at, type);
  double sum = beta == 0 ? 0 : (double)beta * load(c, at, type), size = fabs(sum);
  for (long row = 0; row < p.rows; row++) {
    const double y = (double)alpha1 * load(b, b_at + row * p.row_step, type);
    const double term = p.fn == ADD ? x + y : p.fn == MUL ? x * y : p.fn == MIN ? fmin(x, y) : fmax(x, y);
    sum += term, size += p.fn == ADD ? fabs(x) + fabs(y) : fabs(term);
  }
  expected[at] = sum, magnitude[at] = size;
}
