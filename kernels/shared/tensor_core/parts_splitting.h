// Splitting float32 values into bfloat16 parts, and the copy of an operand that parts_product.h does not hold.
#include "gathering.h"
#include "product_output.h"
#include "ptx_hopper.h"

#define CHUNKS (PARTS == 1 ? 8 : 12)  // of a line in a stage. The same chunk of all TILE_N lines is contiguous
#define SPLIT_ITEMS 256

// Takes the leading part off two values. An infinity stays in what is left, so it ends in the last part. That
// meets only the other operand's first part, which is zero only if its value is.
INLINE uint take_part(float *two) {
  const uint pair = pack_finite(two[0], two[1]);
  two[0] -= as_float(pair << 16), two[1] -= as_float(pair & 0xffff0000);
  return pair;
}

// The split operand's `lines` fill whole tiles. Neighbouring work-items take `abreast` lines, and then the same
// channels of a filter's `taps`, which lie side by side.
typedef struct { int items, lines, stages, abreast, taps; } Splitting;

INLINE void gather_eight(float *values, global const float *from, Gathered g, Spot line, uint step) {
  const Spot first = plus(line, spot_of(g.steps, step));
  if (run_from(g.steps, step) < 8) {
    UNROLL for (int i = 0; i < 8; i++) {
      const Spot s = plus(line, spot_of(g.steps, step + i));
      values[i] = is_inside(g, s) ? from[s.at] : 0;
    }
  } else if (is_inside(g, first) && g.vectors && !g.across) {
    read_floats(values, from + first.at), read_floats(values + 4, from + first.at + 4);
  } else {
    UNROLL for (int i = 0; i < 8; i++) values[i] = is_inside(g, first) ? from[first.at + i * g.steps.strides[0]] : 0;
  }
}

// A work-item owns eight steps of a line.
kernel GROUP_OF(SPLIT_ITEMS) void split_operand(global const float *restrict from, global uint4 *restrict to, Gathered g,
                                                Splitting s) {
  const uint item = get_global_id(0), eights = 4 * s.stages, turn = item / s.abreast % eights;
  if (item >= s.items) return;
  const uint eight = turn % s.taps * (eights / s.taps) + turn / s.taps;
  const uint line = item / s.abreast / eights * s.abreast + item % s.abreast;  // of all batches
  float values[8], leads[8];
  gather_eight(values, from, g, spot_of_line(g, line / s.lines, line % s.lines), 8 * eight);
  to += (line / TILE_N * s.stages + eight / 4) * (CHUNKS * TILE_N) + line % TILE_N;
  uint words[4];
  if (PARTS == 1) {
    // A lane holds two neighbouring steps where the tensor cores expect them four apart.
    UNROLL for (int odd = 0; odd < 2; odd++) {
      UNROLL for (int i = 0; i < 4; i++) words[i] = round_to_tf32(as_uint(values[2 * i + odd]));
      write_chunk(to + (eight % 4 * 2 + odd) * TILE_N, words);
    }
    return;
  }
  // An infinity leads with ±1 here, since the largest finite value times a held small part could overflow to −∞.
  UNROLL for (int i = 0; i < 8; i++) leads[i] = isinf(values[i]) ? (values[i] < 0 ? -1 : 1) : values[i];
  UNROLL for (int part = 0; part < 3; part++) {
    UNROLL for (int i = 0; i < 8; i++) leads[i] = part == 2 && isinf(values[i]) ? values[i] : leads[i];
    UNROLL for (int i = 0; i < 4; i++) words[i] = part < 2 ? take_part(leads + 2 * i) : pack(leads[2 * i], leads[2 * i + 1]);
    write_chunk(to + (4 * part + eight % 4) * TILE_N, words);
  }
}
