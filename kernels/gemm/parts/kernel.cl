// GEMM in float32 on wgmma.
#include "parts_product.h"
