// Convolution in float32 as an implicit GEMM on wgmma.
#include "parts_product.h"
#include "data_gradients.h"
