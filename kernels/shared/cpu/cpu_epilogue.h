// An epilogue on a CPU, in vectors.
#include "cpu_vector.h"
#define VECTOR_LANES WIDTH
#include "epilogue.h"

#define OR_IS_PER_CHANNEL(e, whole) | !whole
#define HAS_CHANNEL_EXTRAS (0 EACH_EXTRA(OR_IS_PER_CHANNEL))

INLINE floats extra_vector(global const real *from, int along, int count) {
  if (along) return load_some(from, count);
  return *from;
}
#define EXTRA_VECTOR(e, whole) \
  , extra_vector((global const float *)extras->extra##e + (whole ? at : channel), whole | (extras->plane == 1), count)

// Finishes the sums for `count` neighbours from y[at] on. They share a channel, or with a plane of 1 each has the next.
INLINE floats finished_vector(const Extras *extras, floats sums, long at, int channel, int count) {
  return epilogue(sums EACH_EXTRA(EXTRA_VECTOR));
}

// The same as a pass over outputs that were just written, and so are in the nearest cache.
#ifdef EPILOGUE
APART void finish_run(const Extras *extras, global float *y, long at, int count) {
  const int channel = CHANNEL_AT(*extras, (uint)at), along = extras->plane == 1;
  ROLLED for (int i = 0; i < count; i += WIDTH) {
    const floats sums = load_some(y + at + i, count - i);
    store_some(y + at + i, finished_vector(extras, sums, at + i, channel + along * i, count - i), count - i);
  }
}
#else
#define finish_run(extras, y, at, count)
#endif
