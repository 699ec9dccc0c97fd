// A small GEMM on mma.sync, with a kernel for each pair of transposes.
#include "small_product.h"

PRODUCT(along_across, ALONG, ACROSS)
PRODUCT(across_along, ACROSS, ALONG)
PRODUCT(across_across, ACROSS, ACROSS)
