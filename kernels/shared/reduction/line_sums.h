// Sums over neighbouring work-items, whose count is a power of two from 4 up.
#include "common.h"

#define MEETING_FLOATS (ITEMS + ITEMS / 2)
#define SUM_OR_MAX(sum, a, b) ((sum) ? (a) + (b) : fmax(a, b))

// `across_line` returns the sum, or the maximum, of a value over a line's `lanes`. The whole work-group must
// call it, and each call needs MEETING_FLOATS of its own.
#ifdef __NV_CL_C_VERSION
INLINE float across_warp(float value, bool sum, uint lanes) {
  UNROLL for (uint bit = 1; bit < 32; bit *= 2) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(bit));
    if (bit < lanes) value = SUM_OR_MAX(sum, value, other);
  }
  return value;
}

INLINE float across_line(uint lanes, float value, bool sum, local float4 *meeting) {
  local float *each = (local float *)meeting;
  const uint item = get_local_id(0), lane = item & (lanes - 1), warps = lanes / 32;
  value = across_warp(value, sum, lanes);
  if (warps < 2) return value;
  if (item % 32 == 0) each[item / 32] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  return across_warp(each[(item - lane) / 32 + (item & (warps - 1))], sum, warps);
}
#else
INLINE float across_line(uint lanes, float value, bool sum, local float4 *meeting) {
  local float *each = (local float *)meeting;
  const uint item = get_local_id(0), lane = item & (lanes - 1), first = item - lane;
  const bool wide = lanes > 16;
  each[item] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (wide && lane < 16) {
    for (uint other = 16; other < lanes; other += 16) value = SUM_OR_MAX(sum, value, each[item + other]);
    each[ITEMS + first / 2 + lane] = value;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  local const float4 *parts = meeting + (wide ? ITEMS + first / 2 : first) / 4;
  float4 four = parts[0];
  UNROLL for (int i = 1; i < 4; i++)
    if (4 * i < lanes) four = SUM_OR_MAX(sum, four, parts[i]);
  return SUM_OR_MAX(sum, SUM_OR_MAX(sum, four.x, four.y), SUM_OR_MAX(sum, four.z, four.w));
}
#endif
