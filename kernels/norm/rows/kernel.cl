// Normalisation of groups that are contiguous and fit a work-group's registers. Each is read once and written once.
#include "held_line.h"
#include "norm_pieces.h"

INLINE float mean_of(Line *line, bool squared, local float4 *meeting) {
  float sum = 0;
  EACH_HELD(h, line->form) {
    float part = 0;
    EACH_IN(i, line->form) part += piece_of(line, h)[i] * (squared ? piece_of(line, h)[i] : 1);
    sum += is_inside(line, h) ? part : 0;
  }
  return across_line(line->lanes, sum, true, meeting) / line->length;
}

INLINE void normalise(NORM_ARGUMENTS, uint lanes, Form form, local float4 *meetings) {
#ifdef SHAPE
  SPECIALIZE(NormShape, p);
  lanes = LANES;
#endif
  Line line;
  load_line(&line, x, form, p.n * p.groups, p.length, lanes);
  if (!p.rms) {
    const float mean = mean_of(&line, false, meetings);
    EACH_HELD(h, form) EACH_IN(i, form) piece_of(&line, h)[i] -= mean;
  }
  const float gain = rsqrt(mean_of(&line, true, meetings + MEETING_FLOATS / 4) + epsilon);
  const uint first = p.groups > 1 ? line.index % p.groups * p.channels : 0;
  EACH_HELD(h, form) {
    const uint place = min(place_in(&line, h), line.length - form.size);
    scale_and_bias(piece_of(&line, h), gain, load_weights(scale, bias, p, form, first, place, p.w), form);
    store_held(y, &line, h);
  }
}

#define NORM(name, form)                                                       \
  kernel GROUP_OF(ITEMS) void norm_##name(NORM_ARGUMENTS, int lanes) {         \
    local float4 meetings[MEETING_FLOATS / 2];                                 \
    normalise(x, scale, bias, y, p, epsilon, lanes, form, meetings);           \
  }
EACH_FORM(NORM, p.type)
