#define ONLY 0
#include "../../../kernels/gemm_tiled/kernel.cl"
