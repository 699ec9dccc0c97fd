// Asking the cache for a line, with no wait. OpenCL's own `prefetch` need not do anything.
#include "common.h"

INLINE void warm(global const uchar *address) {
#ifdef __NV_CL_C_VERSION
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}
