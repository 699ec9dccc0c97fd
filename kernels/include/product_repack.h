// Copies operands that the tensor cores cannot read into lines of whole chunks, padded with zeros.
#include "product.h"

#define REPACK_ITEMS 256

// A matrix has `lines` of `length` elements, which become `chunks` each. Neighbouring work-items write
// `abreast` chunks of a line and then go on to the next line, so that a transposition uses whole sectors.
// In the source the lines lie in rows of `width`, which lets a strided convolution skip pixels.
typedef struct { int items, lines, length, chunks, abreast, width, matrix_stride, row_stride, line_stride, step_stride; } Repack;

INLINE void repack_chunk(global const void *from, global uint4 *to, Repack r, uint item) {
  const uint line = item / r.abreast % r.lines, block = item / r.abreast / r.lines, blocks = r.chunks / r.abreast;
  const uint matrix = block / blocks, chunk = block % blocks * r.abreast + item % r.abreast;
  const uint start = matrix * r.matrix_stride + line / r.width * r.row_stride + line % r.width * r.line_stride;
  uint words[4] = {0};
  UNROLL for (int i = 0; i < PER_CHUNK; i++) {
    const uint step = chunk * PER_CHUNK + i, at = start + step * r.step_stride;
    if (step >= r.length) continue;
    if (SIZE == 4) words[i % 4] = ((global const uint *)from)[at];
    else words[i / 2] |= (uint)((global const ushort *)from)[at] << 16 * (i % 2);
  }
  uint4 whole;
  whole.x = words[0], whole.y = words[1], whole.z = words[2], whole.w = words[3];
  to[(matrix * r.lines + line) * r.chunks + chunk] = whole;
}

// One launch serves both operands, since a launch costs as much as a small copy.
kernel GROUP_OF(REPACK_ITEMS) void repack(global const void *left, global uint4 *left_copy, Repack l,
                                          global const void *right, global uint4 *right_copy, Repack r) {
  const uint item = get_global_id(0);
  if (item < l.items) repack_chunk(left, left_copy, l, item);
  else if (item - l.items < r.items) repack_chunk(right, right_copy, r, item - l.items);
}
