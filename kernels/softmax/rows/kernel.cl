// Softmax of rows that fit a work-group's registers. Each is read once and written once.
#include "held_line.h"

INLINE void softmax(global const void *x, global void *y, int n, int c, int logarithm, uint lanes, Form form,
                    local float4 *meetings) {
  Line line;
  load_line(&line, x, form, n, c, lanes);
  float top = -INFINITY, sum = 0;
  EACH_HELD(h, form) EACH_IN(i, form) top = fmax(top, piece_of(&line, h)[i]);
  top = across_line(lanes, top, false, meetings);
  EACH_HELD(h, form) {
    float part = 0;
    EACH_IN(i, form) {
      const float shifted = piece_of(&line, h)[i] - top, weight = exp(shifted);
      piece_of(&line, h)[i] = logarithm ? shifted : weight;
      part += weight;
    }
    sum += is_inside(&line, h) ? part : 0;
  }
  sum = across_line(lanes, sum, true, meetings + MEETING_FLOATS / 4);
  const float factor = logarithm ? 1 : 1 / sum, term = logarithm ? -log(sum) : 0;
  EACH_HELD(h, form) {
    EACH_IN(i, form) piece_of(&line, h)[i] = piece_of(&line, h)[i] * factor + term;
    store_held(y, &line, h);
  }
}

#define SOFTMAX(name, form)                                                                                       \
  kernel GROUP_OF(ITEMS) void softmax_##name(global const void *restrict x, global void *restrict y, int n, int c, \
                                             int logarithm, int type, int lanes) {                                \
    local float4 meetings[MEETING_FLOATS / 2];                                                                    \
    softmax(x, y, n, c, logarithm, lanes, form, meetings);                                                        \
  }
EACH_FORM(SOFTMAX, type)
