// Copies operands that the tensor cores cannot read into lines of whole chunks, padded with zeros.
// One launch serves both operands, since a launch costs as much as a small copy.
#include "product.h"

#define REPACK_ITEMS 256
#define TURNS 4

// A matrix has `lines` of `length` elements, which become `chunks` each. Neighbouring work-items write
// `abreast` chunks of a line and then go on to the next line, so that a transposition uses whole sectors.
// Each writes up to TURNS chunks. In the source the lines lie in rows of `width`, which lets a strided
// convolution skip pixels.
typedef struct {
  int items, lines, length, chunks, abreast, width, matrix_stride, row_stride, line_stride, step_stride, offset;
} Repack;

INLINE void gather(uint *words, int i, global const void *from, uint at, int wanted) {
  if (SIZE == 4) words[i] = wanted ? ((global const uint *)from)[at] : 0;
  else words[i / 2] |= (wanted ? (uint)((global const ushort *)from)[at] : 0) << 16 * (i % 2);
}

INLINE void repack_chunks(global const void *from, global uint4 *to, Repack r, uint item) {
  const uint line = item / r.abreast % r.lines, block = item / r.abreast / r.lines;
  const uint blocks = CEIL_DIV((uint)r.chunks, TURNS * r.abreast), matrix = block / blocks;
  const uint first = block % blocks * TURNS * r.abreast + item % r.abreast;
  const uint start = r.offset + matrix * r.matrix_stride + line / r.width * r.row_stride + line % r.width * r.line_stride;
  uint words[4 * TURNS] = {0};
  UNROLL for (int i = 0; i < TURNS * PER_CHUNK; i++) {
    const uint step = (first + i / PER_CHUNK * r.abreast) * PER_CHUNK + i % PER_CHUNK;
    gather(words, i, from, start + step * r.step_stride, step < r.length);
  }
  UNROLL for (int turn = 0; turn < TURNS; turn++) {
    const uint chunk = first + turn * r.abreast;
    if (chunk < r.chunks) write_chunk(to + ((matrix * r.lines + line) * r.chunks + chunk), words + 4 * turn);
  }
}

kernel GROUP_OF(REPACK_ITEMS) void repack(global const void *left, global uint4 *left_copy, Repack l,
                                          global const void *right, global uint4 *right_copy, Repack r) {
  const uint item = get_global_id(0);
  if (item < l.items) repack_chunks(left, left_copy, l, item);
  else if (item - l.items < r.items) repack_chunks(right, right_copy, r, item - l.items);
}
