// A line of values that is read once and stays in the registers of `lanes` neighbouring work-items, a power of two
// from 4 up. Each holds HELD packs, or four times as many single elements.
#include "pieces.h"

#define MEETING_FLOATS (ITEMS + ITEMS / 2)
#define EACH_HELD(h, form) EACH(h, 4 * HELD) if (h < HELD || (form).size == 1)

typedef struct {
  Form form;
  uint index, lane, lanes, length;
  bool exists;
  float values[8 * HELD];
} Line;

INLINE uint place_in(const Line *line, int h) { return (line->lane + h * line->lanes) * line->form.size; }
INLINE bool is_inside(const Line *line, int h) { return place_in(line, h) < line->length; }
INLINE float *piece_of(Line *line, int h) { return line->values + h * line->form.size; }

// What lies past an end repeats the last piece, so that no branch keeps the loads from being in flight together.
INLINE void load_line(Line *line, global const void *from, Form form, uint lines, uint length, uint lanes) {
  const uint id = get_global_id(0), index = id >> (31 - clz(lanes));
  line->form = form, line->lane = id & (lanes - 1), line->lanes = lanes, line->length = length;
  line->exists = index < lines, line->index = min(index, lines - 1);
  EACH_HELD(h, form)
    load_piece(piece_of(line, h), from, line->index * length + min(place_in(line, h), length - form.size), form);
  EACH_HELD(h, form) warm_ahead(from, line->index * length + place_in(line, h), lines * length, form);
}

INLINE void store_held(global void *to, Line *line, int h) {
  if (line->exists && is_inside(line, h))
    store_piece(to, line->index * line->length + place_in(line, h), line->form, piece_of(line, h));
}

#define SUM_OR_MAX(sum, a, b) ((sum) ? (a) + (b) : fmax(a, b))

// `across_line` returns the sum, or the maximum, of a value over the line's work-items. The whole work-group must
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

INLINE float across_line(const Line *line, float value, bool sum, local float4 *meeting) {
  local float *each = (local float *)meeting;
  const uint item = get_local_id(0), warps = line->lanes / 32;
  value = across_warp(value, sum, line->lanes);
  if (warps < 2) return value;
  if (item % 32 == 0) each[item / 32] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  return across_warp(each[(item - line->lane) / 32 + (item & (warps - 1))], sum, warps);
}
#else
INLINE float across_line(const Line *line, float value, bool sum, local float4 *meeting) {
  local float *each = (local float *)meeting;
  const uint item = get_local_id(0), first = item - line->lane;
  const bool wide = line->lanes > 16;
  each[item] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (wide && line->lane < 16) {
    for (uint lane = 16; lane < line->lanes; lane += 16) value = SUM_OR_MAX(sum, value, each[item + lane]);
    each[ITEMS + first / 2 + line->lane] = value;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  local const float4 *parts = meeting + (wide ? ITEMS + first / 2 : first) / 4;
  float4 four = parts[0];
  UNROLL for (int i = 1; i < 4; i++)
    if (4 * i < line->lanes) four = SUM_OR_MAX(sum, four, parts[i]);
  return SUM_OR_MAX(sum, SUM_OR_MAX(sum, four.x, four.y), SUM_OR_MAX(sum, four.z, four.w));
}
#endif
