// The copy for a weight gradient whose windows cannot be read where they lie, in place of `repack`.
// Each output pixel gets its window as one line of whole chunks, in the order of a filter's elements.
#include "product_repack.h"

#define UNFOLDED 8  // pixels of a work-item, which share the places of a chunk's elements in the window

typedef struct {
  int items, pixels, chunks, r, channels_last;
  Window v;
} Unfold;

// Neighbouring work-items read neighbours: the chunks of one window in NHWC, and one chunk of each in NCHW.
INLINE void unfold_chunks(global const void *from, global uint4 *to, Unfold u, uint item) {
  const Window v = u.v;
  const int last = u.channels_last;
  const uint abreast = last ? 1 : 32, apart = last ? v.channels : 1, chunk = item / abreast % u.chunks;
  const uint inner = last ? v.channels : v.s, middle = last ? v.s : u.r, outer = last ? u.r : v.channels;
  uint i = chunk * PER_CHUNK % inner, j = chunk * PER_CHUNK / inner % middle, k = chunk * PER_CHUNK / inner / middle;
  uint down[PER_CHUNK], right[PER_CHUNK], within[PER_CHUNK], heights[PER_CHUNK];
  UNROLL for (int at = 0; at < PER_CHUNK; at++) {
    down[at] = (last ? k : j) * v.dilation_h, right[at] = (last ? j : i) * v.dilation_w;
    within[at] = (down[at] * v.w + right[at]) * apart + (last ? i : k * v.h * v.w);
    heights[at] = k < outer ? v.h : 0;
    if (++i == inner) i = 0, j++;
    if (j == middle) j = 0, k++;
  }
  const uint first = item / abreast / u.chunks * abreast * UNFOLDED + item % abreast;
  const int last_x = (v.out_w - 1) * v.stride_w - v.pad_left;
  Corner c = corner_of(v, first);
#pragma unroll 2
  for (uint pixel = first; pixel < min(first + abreast * UNFOLDED, (uint)u.pixels); pixel += abreast) {
    const uint start = (uint)c.image * v.image_stride + ((uint)c.y * v.w + c.x) * apart;
    uint words[4] = {0};
    UNROLL for (int at = 0; at < PER_CHUNK; at++)
      gather(words, at, from, start + within[at], c.y + down[at] < heights[at] & c.x + right[at] < v.w);
    write_chunk(to + (pixel * u.chunks + chunk), words);
    if (last_x - c.x >= (long)abreast * v.stride_w) c.x += abreast * v.stride_w;
    else c = corner_of(v, pixel + abreast);
  }
}

kernel GROUP_OF(REPACK_ITEMS) void unfold(global const void *left, global uint4 *left_copy, Repack l,
                                          global const void *right, global uint4 *right_copy, Unfold u) {
  const uint item = get_global_id(0);
  if (item < l.items) repack_chunks(left, left_copy, l, item);
  else if (item - l.items < u.items) unfold_chunks(right, right_copy, u, item - l.items);
}
