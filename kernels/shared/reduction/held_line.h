// A line of values that is read once and stays in the registers of `lanes` neighbouring work-items, a power of two
// from 4 up. Each holds HELD packs, or four times as many single elements.
#include "line_sums.h"
#include "pieces.h"

#define AHEAD_ELEMENTS (1 << 21)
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
  // It asks for what a later work-group will read, so that memory stays busy. That costs more than it gains on short lines.
  EACH_HELD(h, form) {
    const uint later = line->index * length + place_in(line, h) + AHEAD_ELEMENTS;
    if (lanes >= 32 && later < lines * length) warm_piece(from, later, form);
  }
}

INLINE void store_held(global void *to, Line *line, int h) {
  if (line->exists && is_inside(line, h))
    store_piece(to, line->index * line->length + place_in(line, h), line->form, piece_of(line, h));
}
