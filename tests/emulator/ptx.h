// kernels/shared/tensor_core/ptx.h as the PTX manual describes it. An asynchronous copy lands as late as it may.
#include "storage.h"

#define LANE (item % 32)
#define PAIR_TYPE (TYPE == FLOAT16 ? FLOAT16 : BFLOAT16)
#define FIRST_SHARED 1040  // only as aligned as the card promises
#define SHARED_MEMORY(name, bytes) \
  const uint name = FIRST_SHARED;  \
  shared_end = FIRST_SHARED + (bytes)

static uint shared_end, offered[MOST_ITEMS][6];

static void *in_shared(uint at, uint bytes) {
  return shared + (REQUIRE(at >= FIRST_SHARED && at + bytes <= shared_end && at % bytes == 0) ? at : 0);
}

static uint shared_by_warp(uint value) { return value; }
static void sync_warp(void) { meet(&warps[item / 32], 32); }
static uint *offer_of(uint lane) { return offered[item / 32 * 32 + lane]; }
static float two_to_the(float power) { return exp2f(power); }

static float from_lane(float value, uint lane) {
  *offer_of(LANE) = as_uint(value), sync_warp();
  value = as_float(*offer_of(lane % 32)), sync_warp();
  return value;
}

static float from_partner(float value, uint bits) { return from_lane(value, LANE ^ bits); }
static void write_two_if(int wanted, uint to, const float *values) { wanted && memcpy(in_shared(to, 8), values, 8); }
static void read_one(float *value, uint from) { memcpy(value, in_shared(from, 4), 4); }
static void read_two(float *values, uint from) { memcpy(values, in_shared(from, 8), 8); }
static void read_four(float *values, uint from) { memcpy(values, in_shared(from, 16), 16); }

static uint pack(float low, float high) {
  uint pair;
  store(&pair, 0, PAIR_TYPE, low), store(&pair, 1, PAIR_TYPE, high);
  return pair;
}

static float unpack(uint pair, int high) { return load(&pair, high, TYPE); }

static struct { uint count, commits; struct { uint to, commit, size, read; const uchar *from; } each[256]; } copies[MOST_ITEMS];

static void start_copy(uint to, const uchar *from, uint size, uint read) {
  if (!REQUIRE(!read || (in_a_buffer(from, read) && (ulong)from % size == 0))) return;
  memset(in_shared(to, size), 0xff, size);
  copies[item].each[copies[item].count++] = (__typeof__(*copies->each)){to, copies[item].commits, size, read, from};
}

static void copy_chunk(uint to, const uchar *from, int valid) { start_copy(to, from, 16, valid ? 16 : 0); }
static void copy_float(uint to, const float *from, int valid) { start_copy(to, (const uchar *)from, 4, valid ? 4 : 0); }
static void commit_copies(void) { copies[item].commits++; }

static void AWAIT_COPIES(uint pending) {
  __typeof__(*copies) *c = &copies[item];
  for (; c->count && c->each->commit + pending < c->commits; memmove(c->each, c->each + 1, --c->count * sizeof *c->each))
    memcpy(memset(in_shared(c->each->to, c->each->size), 0, c->each->size), c->each->from, c->each->read);
}

static void load_matrices(uint *to, uint row, int transposed) {
  *offer_of(LANE) = row, sync_warp();
  for (int i = 0; i < 8; i++) {
    const int down = LANE / 4, across = LANE % 4 * 2 + i % 2;
    const ushort *from = in_shared(*offer_of(i / 2 * 8 + (transposed ? across : down)), 16);
    ((ushort *)to)[i] = from[transposed ? down : across];
  }
  sync_warp();
}

static uint round_to_tf32(uint bits) { return isfinite(as_float(bits)) ? (bits + 0x1000) & ~0x1fffu : bits; }

static void mma(float *sums, const uint *left, const uint *right) {
  memcpy(offer_of(LANE), left, 16), memcpy(offer_of(LANE) + 4, right, 8), sync_warp();
  for (int i = 0; i < 4; i++)
    for (int word = 0; word < 8; word++) {
      const uint *a = offer_of(LANE / 4 * 4 + word % 4) + word / 4 * 2 + i / 2;
      const uint *b = offer_of((LANE % 4 * 2 + i % 2) * 4 + word % 4) + 4 + word / 4;
      for (int j = 0; j < (TYPE == FLOAT32 ? 1 : 2); j++) sums[i] += load(a, j, TYPE) * load(b, j, TYPE);
    }
  sync_warp();
}
