// GEMV, and GEMM with few rows or few columns. The operand with the long side is the wide matrix of skinny.h.
#include "gemm_join.h"
#include "skinny.h"

INLINE void write_sum(Extras extras, global void *c, int at, Skinny p, real value, real beta) {
  if (p.chunk < p.steps) ((global real *)c)[at] = value;
  else write_output(extras, c, at, value, beta, p.type);
}

kernel GROUP_OF(ITEMS) void skinny_dots(global const void *restrict wide, global const void *restrict narrow,
                                        global void *restrict c, Skinny p, real alpha, real beta EXTRA_PARAMETERS) {
  local real memory[DOTS_FLOATS];
  SPECIALIZE(Skinny, p);
  real sum;
  const int at = line_dots(&sum, wide, narrow, p, memory);
  if (at >= 0) write_sum((Extras)EXTRAS, c, at, p, alpha * sum, beta);
}

#define LANES (4 * LINES)
#define WAYS (ITEMS / LANES)
INLINE void add_lines(real4 *sums, global const void *restrict wide, global const void *restrict narrow, Skinny p,
                      Share share, bool aligned, int type) {
  const int item = get_local_id(0), line = share.line + item % LANES * 4;
  int vector_at[VECTORS];
  EACH(v, VECTORS) vector_at[v] = share.narrow + min(share.vector + v, p.vectors - 1) * p.vector_apart;
  if (aligned && line >= p.lines) return;
#pragma unroll 8
  for (int step = share.first + item / LANES; step < share.last; step += WAYS) {
    global const void *from = advanced(wide, share.wide + step * p.wide.pitch + line, type);
    const real4 four = aligned ? four_at(from, 0, type) : some_at(from, p.lines - line, type);
    EACH(v, VECTORS) sums[v] = fma((real4)one_at(narrow, vector_at[v] + step * p.step_apart, type), four, sums[v]);
  }
}

// Where a step's lines are neighbours. A work-group owns 4·LANES lines. Each of its items owns four of them,
// and every WAYS-th step.
kernel GROUP_OF(ITEMS) void skinny_sums(global const void *restrict wide, global const void *restrict narrow,
                                        global void *restrict c, Skinny p, real alpha, real beta EXTRA_PARAMETERS) {
  local real4 memory[VECTORS][ITEMS];
  SPECIALIZE(Skinny, p);
  const Share share = share_of(p, 4 * LANES);
  const int item = get_local_id(0);
  real4 sums[VECTORS];
  EACH(v, VECTORS) sums[v] = 0;
#define ADD_LINES(type)                                                    \
  if (p.wide.aligned) add_lines(sums, wide, narrow, p, share, true, type); \
  else add_lines(sums, wide, narrow, p, share, false, type);
  BY_TYPE(p.type, ADD_LINES)

  UNROLL for (int v = 0; v < VECTORS; v++) memory[v][item] = sums[v];
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int at = item; at < VECTORS * 4 * LANES; at += ITEMS) {
    const int v = at / (4 * LANES), i = at % (4 * LANES);
    real sum = 0;
    for (int way = 0; way < WAYS; way++) sum += ((local const real *)memory[v])[way * 4 * LANES + i];
    if (share.line + i < p.lines && share.vector + v < p.vectors)
      write_sum((Extras)EXTRAS, c, share.out + (share.line + i) * p.out_line + (share.vector + v) * p.out_vector, p,
                alpha * sum, beta);
  }
}
