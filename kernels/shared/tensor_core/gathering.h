// A float32 operand that is read where it lies, whatever its layout. gathering.py describes it.
#include "common.h"

#define OUTSIDE 0x40000000u

// Dividing by `size` is a multiplication and a shift.
typedef struct { int size, magic, shift; } Divisor;
// The lines or the steps. An index has three digits, the fastest first, and each has a stride and a move.
typedef struct { int extent; Divisor digits[2]; int strides[3], moves[3]; } Axis;
// With `across`, neighbouring lines lie closer than neighbouring steps. With `vectors`, those are aligned fours.
typedef struct { Axis lines, steps; int offset, place, batch_stride, height, width, across, vectors; } Gathered;

// An element's spot is the sum of its line's and its step's. A place is a pixel's row · 2¹⁶ + its column.
typedef struct { int at; uint place; } Spot;

INLINE uint quotient(uint index, Divisor d) { return (mul_hi(index, (uint)d.magic) + index) >> d.shift; }

INLINE Spot spot_of(Axis a, uint index) {
  const uint rest = quotient(index, a.digits[0]), last = quotient(rest, a.digits[1]);
  const uint first = index - rest * a.digits[0].size, middle = rest - last * a.digits[1].size;
  const Spot spot = {first * a.strides[0] + middle * a.strides[1] + last * a.strides[2],
                     index < a.extent ? first * a.moves[0] + middle * a.moves[1] + last * a.moves[2] : OUTSIDE};
  return spot;
}

INLINE Spot plus(Spot a, Spot b) {
  const Spot sum = {(uint)a.at + b.at, a.place + b.place};
  return sum;
}

INLINE Spot spot_of_line(Gathered g, uint batch, uint line) {
  const Spot start = {g.offset + batch * g.batch_stride, g.place};
  return plus(start, spot_of(g.lines, line));
}

// What is not inside is padding, or past the operand's edge, and counts as zero.
INLINE int is_inside(Gathered g, Spot s) { return (s.place & 0xffff) < g.width & s.place < g.height << 16; }

// How many indices from `first` on differ only by a stride.
INLINE uint run_from(Axis a, uint first) {
  return a.moves[0] ? 1 : (quotient(first, a.digits[0]) + 1) * a.digits[0].size - first;
}
