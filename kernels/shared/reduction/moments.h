// The mean and the spread of some values, which join with those of others and lose no digits.
#include "common.h"

// `spread` is the sum of the squares around the mean.
typedef struct {
  float count, mean, spread;
} Moments;

INLINE Moments joined(Moments a, Moments b) {
  const float count = a.count + b.count, apart = b.mean - a.mean, share = b.count / fmax(count, 1.0f);
  const Moments both = {count, a.mean + apart * share, a.spread + b.spread + apart * share * apart * a.count};
  return both;
}

// The whole work-group must call it. `each` has room for ITEMS.
INLINE Moments across_group(Moments own, local Moments *each) {
  const uint item = get_local_id(0);
  each[item] = own;
  for (uint rest = ITEMS / 2; rest > 0; rest /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < rest) each[item] = joined(each[item], each[item + rest]);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  return each[0];
}

INLINE float2 mean_and_gain(Moments all, float epsilon) { return (float2)(all.mean, rsqrt(all.spread / all.count + epsilon)); }
