// Normalisation of contiguous groups that are too long for registers. A work-group reads its group twice, and finds
// it in the cache the second time. A work-item takes IN_FLIGHT pieces in each turn.
#include "moments.h"
#include "norm_pieces.h"

#define IN_FLIGHT 4
#define AHEAD 0
#define EACH_TURN(first) for (uint first = get_local_id(0) * form.size; first < p.length; first += IN_FLIGHT * apart)
#define EACH_INSIDE(j) EACH(j, IN_FLIGHT) if (first + j * apart < p.length)

INLINE void normalise(NORM_ARGUMENTS, Form form, local Moments *each) {
  SPECIALIZE(NormShape, p);
  const uint line = get_group_id(0), start = line * p.length, apart = ITEMS * form.size;
  float values[IN_FLIGHT][8];
  Moments all = {0, 0, 0};
  EACH_TURN(first) {
    EACH(j, IN_FLIGHT) load_piece(values[j], x, start + min(first + j * apart, p.length - (uint)form.size), form);
    Moments turn = {0, 0, 0};
    EACH_INSIDE(j) EACH_IN(i, form) turn.count++, turn.mean += values[j][i];
    turn.mean = p.rms ? 0 : turn.mean / turn.count;
    EACH_INSIDE(j) EACH_IN(i, form) turn.spread += (values[j][i] - turn.mean) * (values[j][i] - turn.mean);
    all = joined(all, turn);
  }
  const float2 found = mean_and_gain(across_group(all, each), epsilon);
  EACH_TURN(first) {
    EACH(j, IN_FLIGHT) load_piece(values[j], x, start + min(first + j * apart, p.length - (uint)form.size), form);
    EACH_INSIDE(j) {
      const uint place = first + j * apart;
      if (AHEAD) warm_ahead(x, start + place + AHEAD * p.length - AHEAD_BYTES / 2, p.n * p.groups * p.length, form);
      EACH_IN(i, form) values[j][i] -= found.x;
      scale_and_bias(values[j], found.y, load_weights(scale, bias, p, form, line % p.groups * p.channels, place, p.w), form);
      store_piece(y, start + place, form, values[j]);
    }
  }
}

#define NORM(name, form)                                    \
  kernel GROUP_OF(ITEMS) void norm_##name(NORM_ARGUMENTS) { \
    local Moments each[ITEMS];                              \
    normalise(x, scale, bias, y, p, epsilon, form, each);   \
  }
EACH_FORM(NORM, p.type)
