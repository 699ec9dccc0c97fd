// Reads of `real`s from buffers of any storage type. In float64, the type is ignored.
#include "real.h"
#include "short_packs.h"

#define IS_REAL(type) (sizeof(real) == 8 || (type) == FLOAT32)

// Compiles F for each type, so that no loop in it holds a choice.
#define BY_TYPE(type, F)                     \
  if (IS_REAL(type)) { F(FLOAT32) }          \
  else if ((type) == FLOAT16) { F(FLOAT16) } \
  else { F(BFLOAT16) }

INLINE global const void *advanced(global const void *from, int count, int type) {
  if (IS_REAL(type)) return (global const real *)from + count;
  return (global const ushort *)from + count;
}

INLINE real one_at(global const void *from, int at, int type) {
  return IS_REAL(type) ? ((global const real *)from)[at] : load(from, at, type);
}

// The four are aligned.
INLINE real4 four_at(global const void *from, int at, int type) {
  if (IS_REAL(type)) return *(global const real4 *)advanced(from, at, type);
  float four[4];
  load_short(four, 4, advanced(from, at, type), 0, true, type);
  return (real4)(four[0], four[1], four[2], four[3]);
}

// The first `count` of four, which need not be aligned. The others are zeros.
INLINE real4 some_at(global const void *from, int count, int type) {
  real four[4];
  EACH(i, 4) four[i] = i < count ? one_at(from, i, type) : 0;
  return (real4)(four[0], four[1], four[2], four[3]);
}
