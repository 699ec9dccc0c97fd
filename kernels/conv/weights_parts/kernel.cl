// A weight gradient in float32 on wgmma, summed over the output pixels.
#include "parts_product.h"
#include "weight_gradients.h"
