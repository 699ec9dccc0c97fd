// elementwise for CPUs. A work-item owns `chunk` neighbouring outputs, and takes them row by row in vectors of
// LANES. A tensor that is strided along the row, and the end of a row, go through a vector's worth of memory.
#define LANES 16
#define VECTOR_LANES LANES
#include "walk.h"

// PoCL's vstore16 stores in four pieces, so unaligned vectors have a type of their own.
#define MOVES(bits)                                                                        \
  typedef V(bits) unaligned_##bits __attribute__((aligned(sizeof(bits))));                 \
  INLINE V(bits) read_##bits(global const bits *from, int step, int count) {               \
    if (step == 1 && count == LANES) return *(global const unaligned_##bits *)from;        \
    if (step == 0) return (V(bits))(*from);                                                \
    bits lanes[LANES];                                                                     \
    UNROLL for (int i = 0; i < LANES; i++) lanes[i] = from[min(i, count - 1) * step];      \
    return V(vload)(0, lanes);                                                             \
  }                                                                                        \
  INLINE void write_##bits(global bits *to, int step, int count, V(bits) values) {         \
    bits lanes[LANES];                                                                     \
    if (step == 1 && count == LANES) {                                                     \
      *(global unaligned_##bits *)to = values;                                             \
    } else {                                                                               \
      V(vstore)(values, 0, lanes);                                                         \
      for (int i = 0; i < count; i++) to[i * step] = lanes[i];                             \
    }                                                                                      \
  }
MOVES(uchar)
MOVES(ushort)
MOVES(uint)
MOVES(ulong)

#define ALONG_ROW(t) at.in[t] + done * row.steps[t], row.steps[t], count
#define VECTOR(t, held, bits, dtype) decode_##dtype(read_##bits(in##t + ALONG_ROW(t))),
#define WRITER(t, held, bits, dtype) write_##bits

// On PoCL 7, LLVM would split the vectors in two.
#if defined(__clang__) && defined(__x86_64__)
__attribute__((min_vector_width(32 * LANES)))
#endif
kernel GROUP_OF(1) void elementwise_chunk(WALK_ARGUMENTS, int size, int chunk) {
  const WalkAxis row = p.axes[0];
  int index = get_global_id(0) * chunk;
  const int end = index + min(chunk, size - index);
  for (int room = row.size - index % row.size; index < end; room = row.size) {
    const Place at = locate(&p, index);
    const int length = min(room, end - index);
    index += length;
    for (int left = length; left > 0; left -= LANES) {
      // A row's last vector overlaps the one before, which is quicker than a part of one.
      const int count = min(length, LANES), done = length - max(left, count);
      OUTPUT(WRITER)(out + ALONG_ROW(INPUTS), RESULT(VECTOR));
    }
  }
}
