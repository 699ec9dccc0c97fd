#include "../../../kernels/gemm_tiled/kernel.cl"
