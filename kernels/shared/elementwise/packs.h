// Sixteen aligned bytes of any storage type, which move in one access.
#include "storage.h"

#define PACK_SIZE(type) ((type) == FLOAT32 ? 4 : 8)
#define EACH_IN_PACK(i, type) UNROLL for (int i = 0; i < 8; i++) if (i < PACK_SIZE(type))

typedef union {
  uint4 whole;
  uint words[4];
} Pack;

// `at` counts elements.
INLINE Pack load_pack(global const void *from, uint at, int type) {
  Pack pack;
  pack.whole = ((global const uint4 *)from)[at / PACK_SIZE(type)];
  return pack;
}

INLINE float unpack(const Pack *pack, int i, int type) {
  if (type == FLOAT32) return as_float(pack->words[i]);
  if (type == BFLOAT16) return as_float(i % 2 ? pack->words[i / 2] & 0xffff0000 : pack->words[i / 2] << 16);
  const ushort bits = pack->words[i / 2] >> i % 2 * 16;
  return vload_half(0, (const half *)&bits);
}

INLINE Pack packed(const float *values, int type) {
  Pack pack;
  UNROLL for (int i = 0; i < 4; i++) {
    if (type == FLOAT32) {
      pack.words[i] = as_uint(values[i]);
    } else if (type == BFLOAT16) {
      pack.words[i] = bfloat16_bits(values[2 * i]) | (uint)bfloat16_bits(values[2 * i + 1]) << 16;
    } else {
      ushort low, high;
      vstore_half_rte(values[2 * i], 0, (half *)&low);
      vstore_half_rte(values[2 * i + 1], 0, (half *)&high);
      pack.words[i] = low | (uint)high << 16;
    }
  }
  return pack;
}

INLINE void store_pack(global void *to, uint at, int type, const float *values) {
  ((global uint4 *)to)[at / PACK_SIZE(type)] = packed(values, type).whole;
}
