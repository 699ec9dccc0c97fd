// Vectors of any storage type and stride, and what rows of them need: exp, and sums and maxima over the lanes.
#include "cpu_vector.h"
#include "storage.h"

#define as_floats JOIN(as_float, WIDTH)
#define convert_uints JOIN(convert_uint, WIDTH)
#define convert_ushorts JOIN(convert_ushort, WIDTH)
typedef JOIN(ushort, WIDTH) unaligned_ushorts __attribute__((aligned(2)));

typedef union {
  floats whole;
  float lanes[WIDTH];
} Lanes;

APART floats fetch_lanes(global const void *from, long at, long stride, int count, int type) {
  Lanes found = {(floats)0};
  ROLLED for (int i = 0; i < min(count, WIDTH); i++) found.lanes[i] = load(from, at + i * stride, type);
  return found.whole;
}

APART void put_lanes(global void *to, long at, long stride, int count, int type, floats values) {
  const Lanes given = {values};
  ROLLED for (int i = 0; i < min(count, WIDTH); i++) store(to, at + i * stride, type, given.lanes[i]);
}

// Loads the first `count` lanes, and zeros the rest. `at` and `stride` count elements.
INLINE floats fetch(global const void *from, long at, long stride, int count, int type) {
  if (stride == 1 && type == FLOAT32 && count > 0) return load_some((global const float *)from + at, count);
  if (stride != 1 || count < WIDTH) return fetch_lanes(from, at, stride, count, type);
  if (type == FLOAT16) return JOIN(vload_half, WIDTH)(0, (global const half *)from + at);
  return as_floats(convert_uints(*(global const unaligned_ushorts *)((global const ushort *)from + at)) << 16);
}

INLINE void put(global void *to, long at, long stride, int count, int type, floats values) {
  const uints bits = as_uints(values), rounded = isnan(values) ? (uints)0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  if (stride == 1 && type == FLOAT32 && count > 0) store_some((global float *)to + at, values, count);
  else if (stride != 1 || count < WIDTH) put_lanes(to, at, stride, count, type, values);
  else if (type == FLOAT16) JOIN(JOIN(vstore_half, WIDTH), _rte)(values, 0, (global half *)to + at);
  else *(global unaligned_ushorts *)((global ushort *)to + at) = convert_ushorts(rounded);
}

// Passes over a NaN in `b`. fmax would be a call on some drivers.
INLINE floats larger(floats a, floats b) { return b > a ? b : a; }

INLINE float across_lanes(floats values, bool sum) {
  Lanes each = {values};
  UNROLL for (int rest = WIDTH / 2; rest > 0; rest /= 2) {
    UNROLL for (int i = 0; i < rest; i++) {
      const float a = each.lanes[i], b = each.lanes[i + rest];
      each.lanes[i] = sum ? a + b : b > a || isnan(b) ? b : a;
    }
  }
  return each.lanes[0];
}

// exp of values up to 0, within two roundoffs, and 0 below float32's normal range. Adding 1.5·2²³ rounds x/ln 2 to the
// whole number n in a float's last bits, and Taylor's series gives exp(x − n·ln 2), with ln 2 in two parts.
INLINE floats decayed(floats x) {
  const floats shifted = x * M_LOG2E_F + 0x1.8p23f, n = shifted - 0x1.8p23f;
  const floats rest = x - n * 0.693359375f + n * 2.12194440e-4f;
  floats series = rest * (1.0f / 5040) + 1.0f / 720;
  series = ((((series * rest + 1.0f / 120) * rest + 1.0f / 24) * rest + 1.0f / 6) * rest + 0.5f) * rest + 1;
  return x < -87.5f ? 0 : (series * rest + 1) * as_floats((as_uints(shifted) + 127) << 23);
}

// Goes through this work-item's share of the lines.
#define EACH_OWN(line, lines)                                                \
  for (int line = part_start(lines, get_global_size(0), get_global_id(0)),   \
           end = part_start(lines, get_global_size(0), get_global_id(0) + 1); \
       line < end; line++)
