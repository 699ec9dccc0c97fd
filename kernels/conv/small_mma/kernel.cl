// A small 1×1 convolution in NHWC on mma.sync.
#include "small_product.h"
