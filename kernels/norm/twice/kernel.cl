// Normalisation of contiguous groups that are too long for norm_rows, with a work-group for each. A work-item takes
// HELD pieces in each turn, and keeps them packed. It reads all turns but the last a second time, from the cache.
#include "line_sums.h"
#include "moments.h"
#include "norm_pieces.h"

#define EACH_INSIDE(h) EACH(h, HELD) if (first + h * apart < p.length)

INLINE void load_turn(Pack *held, global const void *x, uint start, uint first, uint length, Form form) {
  EACH(h, HELD) {
    const uint at = start + min(first + h * ITEMS * form.size, length - form.size);
    if (form.size > 1) held[h].whole = load_pack(x, at, form.type).whole;
    else held[h].words[0] = repeated_bits(x, at, form.type);
  }
}

// The group that this compute unit is likely to get next lies `ahead`.
INLINE void normalise(NORM_ARGUMENTS, uint ahead, Form form, local float4 *meetings) {
  SPECIALIZE(NormShape, p);
  const uint index = get_group_id(0), start = index * p.length, apart = ITEMS * form.size;
  Pack held[HELD];
  Moments own = {0, 0, 0};
  const uint turns = CEIL_DIV((uint)p.length, HELD * apart);
  uint first = get_local_id(0) * form.size;
  for (uint turn = 0; turn < turns; turn++, first += HELD * apart) {
    load_turn(held, x, start, first, p.length, form);
    // The sums are taken around the first value, so that a large mean costs no digits.
    const float centre = p.rms ? 0 : unpack(held, 0, form.type);
    float count = 0, sum = 0, squares = 0;
    EACH_INSIDE(h) EACH_IN(i, form) {
      const float value = unpack(held + h, i, form.type) - centre;
      count++, sum += value, squares += value * value;
    }
    const float mean = p.rms ? 0 : sum / count;
    if (count) own = joined(own, (Moments){count, centre + mean, p.rms ? squares : squares - sum * mean});
    if (AHEAD && index + ahead < get_num_groups(0)) EACH_INSIDE(h) warm_piece(x, start + ahead * p.length + first + h * apart, form);
  }
  const float mean = across_line(ITEMS, own.count * own.mean, true, meetings) / p.length, off = own.mean - mean;
  const float spread = across_line(ITEMS, own.spread + own.count * off * off, true, meetings + MEETING_FLOATS / 4);
  const float gain = rsqrt(spread / p.length + epsilon);
  for (uint turn = 0; turn < turns; turn++) {
    first -= HELD * apart;
    if (turn) load_turn(held, x, start, first, p.length, form);
    EACH_INSIDE(h) {
      const uint place = first + h * apart;
      float values[8];
#ifdef __NV_CL_C_VERSION
      if (form.size > 1) EACH(i, 4) asm volatile("" : "+r"(held[h].words[i]));  // or the floats of the first pass would be kept
#endif
      EACH_IN(i, form) values[i] = unpack(held + h, i, form.type) - mean;
      scale_and_bias(values, gain, load_weights(scale, bias, p, form, index % p.groups * p.channels, place, p.w), form);
      store_piece(y, start + place, form, values);
    }
  }
}

#define NORM(name, form)                                               \
  kernel GROUP_OF(ITEMS) void norm_##name(NORM_ARGUMENTS, int ahead) { \
    local float4 meetings[MEETING_FLOATS / 2];                         \
    normalise(x, scale, bias, y, p, epsilon, ahead, form, meetings);   \
  }
EACH_FORM(NORM, p.type)
