// Winograd's convolution around the tiled GEMM.
#include "tile_gemm.h"
#include "widening.h"
#include "winograd_conv.h"

kernel GROUP_OF(ITEMS) void product(global const float *restrict u, global const float *restrict v,
                                    global float *restrict m, GemmShape p) {
  local float4 memory[LOCAL_VECTORS];
#ifdef PRODUCT
  p = (GemmShape){PRODUCT};
#endif
  p.n &= ~3;  // it is a multiple of 4, and now the compiler knows
  gemm_tile(u, v, m, p, false, false, 1, 0, memory);
}
