// An epilogue on a reference's sums, in float64, with the errors that ops/expression/evaluation.py allows.
// STEPS is the expression, and has the inputs by name. `odd` is set if any value is near an overflow, or is NaN.
#include "storage.h"
#pragma OPENCL EXTENSION cl_khr_fp64 : enable

#define EXP exp
#define ERF erf
#define ONE_PLUS_ERF(x) (1 + erf(x))
#define SIN sin
#define COS cos
#define TAN tan
#define TANH tanh

// A NaN comes through.
INLINE double change(double value, double one, double other) { return fmax(fabs(one - value), fabs(other - value)) + 0 * (one + other); }

#define PER_CHANNEL(name) load(name, at / plane % channels, type)
#define WHOLE(name) load(name, at, type)

kernel void finish(global const float *sums, global const float *sizes, global float *expected, global float *magnitude,
                   global int *odd, long count, long plane, long channels, int type, double unit, double slack,
                   double overflow INPUTS) {
  const long at = get_global_id(0);
  if (at >= count) return;
  const double sum = sums[at], sum_error = unit * sizes[at] + slack * fabs(sum);
  double value, error;
  bool usual = true;
  STEPS
  if (!(usual && fabs(value) + error < overflow)) *odd = 1;
  expected[at] = value, magnitude[at] = fmax(error, sum_error) / unit;
}
