// Winograd's convolution around the float32 product on wgmma.
#include "winograd_conv.h"

// The outputs' transform has the epilogue, so the product has none.
#undef EACH_EXTRA
#undef EXTRA_PARAMETERS
#undef EXTRAS
#undef epilogue
#define EACH_EXTRA(F)
#define EXTRA_PARAMETERS
#define EXTRAS {0}
#define epilogue(sum) (sum)
#include "parts_product.h"
