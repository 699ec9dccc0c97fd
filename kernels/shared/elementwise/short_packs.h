// 1, 2, 4 or 8 neighbouring 16-bit values, which move in one access. `at` counts elements, and `count` divides it.
#include "each.h"
#include "packs.h"

// Outside the tensor, the values are zeros.
INLINE void load_short(float *values, int count, global const void *from, uint at, bool inside, int type) {
  global const ushort *first = (global const ushort *)from + at;
  Pack pack;
  pack.whole = 0;
  if (inside && count == 8) pack.whole = *(global const uint4 *)first;
  if (inside && count == 4) pack.whole.lo = *(global const uint2 *)first;
  if (inside && count == 2) pack.words[0] = *(global const uint *)first;
  if (inside && count == 1) pack.words[0] = *first;
  EACH(i, 8) if (i < count) values[i] = unpack(&pack, i, type);
}

INLINE void store_short(const float *values, int count, global void *to, uint at, int type) {
  global ushort *first = (global ushort *)to + at;
  float eight[8];
  EACH(i, 8) eight[i] = i < count ? values[i] : 0;
  const Pack pack = packed(eight, type);
  if (count == 8) *(global uint4 *)first = pack.whole;
  if (count == 4) *(global uint2 *)first = pack.whole.lo;
  if (count == 2) *(global uint *)first = pack.words[0];
  if (count == 1) *first = pack.words[0];
}
