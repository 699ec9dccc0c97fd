// GEMV, and GEMM with few rows or few columns.
#include "gemm_skinny.h"
