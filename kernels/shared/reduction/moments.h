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
