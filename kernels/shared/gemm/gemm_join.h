// Adds a GEMM's splits, and applies alpha, beta and the epilogue.
#include "epilogue.h"
#include "placement.h"
#include "splits.h"
#include "stored.h"

typedef struct {
  int m, n, packed, type;
  Placement c;
} Joined;

INLINE void write_output(Extras extras, global void *c, int at, real value, real beta, int type) {
  if (beta != 0) value += beta * one_at(c, at, type);
  if (HAS_EPILOGUE) value = finished_in(extras, value, at, CHANNEL_AT(extras, at), type);
  if (IS_REAL(type)) ((global real *)c)[at] = value;
  else store(c, at, type, value);
}

kernel GROUP_OF(JOIN_ITEMS) void gemm_join(global const real *restrict partial, global real *restrict c, int outputs,
                                           int splits, int ways, Joined to, real alpha, real beta EXTRA_PARAMETERS) {
  local real4 memory[JOIN_ITEMS];
  real4 sum;
  const int at = join_splits(&sum, partial, outputs, splits, ways, memory);
  if (!to.packed || !IS_REAL(to.type)) {
    UNROLL for (int i = 0; i < 4; i++, sum = sum.yzwx)
      if (i < outputs - at)
        write_output((Extras)EXTRAS, c, to.packed ? at + i : unpacked_at(to.c, to.m, to.n, at + i), alpha * sum.x, beta,
                     to.type);
    return;
  }
#ifdef EPILOGUE
  if (at < outputs) {
    sum = beta == 0 ? alpha * sum : alpha * sum + beta * read_some(c + at, outputs - at);
    sum = finished_four((Extras)EXTRAS, sum, at, outputs - 1), alpha = 1, beta = 0;
  }
#endif
  if (outputs - at >= 4 && beta == 0) *(global real4 *)(c + at) = alpha * sum;
  else update(c + at, outputs - at, alpha * sum, beta);
}
