// kernels/shared/tensor_core/ptx_hopper.h as the PTX manual describes it. A load lands at once, and a multiply or a store
// reads shared memory as late as it may, so a buffer that is reused too soon gives a wrong result.
#include "ptx.h"

// As tests/emulated.py fills it in. A map of windows uses `box` for its channels and pixels.
typedef struct { long address, sizes[4], strides[4], box[3], first[2], last[2], steps[2], offset; } Map;
typedef struct { ushort phase : 1, arrivals : 7, awaited : 8; int bytes; } Barrier;

static void settle(uint at, int arrivals, int bytes) {
  Barrier *b = in_shared(at, 8);
  b->awaited -= arrivals, b->bytes += bytes, events++;
  if (!b->awaited && !b->bytes) b->phase ^= 1, b->awaited = b->arrivals;
}

static void init_barrier(uint at, uint arrivals) { *(Barrier *)in_shared(at, 8) = (Barrier){0, arrivals, arrivals, 0}; }
static void arrive(uint at) { settle(at, 1, 0); }
static void arrive_expecting(uint at, uint bytes) { settle(at, 1, bytes); }
static int leads(void) { return LANE == 0; }
static float greater(uint a, uint b, int i) { return load(&a, i, TYPE) < load(&b, i, TYPE) ? load(&b, i, TYPE) : load(&a, i, TYPE); }
static uint larger(uint a, uint b) { return pack(greater(a, b, 0), greater(a, b, 1)); }
static void publish(void) {}
static float finite_bfloat16(float value) { return fabsf(value) > 0x1.fep127f ? copysignf(0x1.fep127f, value) : value; }
static uint pack_finite(float low, float high) { return pack(finite_bfloat16(low), finite_bfloat16(high)); }

typedef Map TensorMap;
#define LOCATE_MAP(to, map, kernel_name, position) to = &map
static void warm_map(const Map *m) {}
static void require_unmoved(ulong address, const void *buffer) { REQUIRE(address == (ulong)buffer); }
static void pin(float *sum) {}
static void pin_pair(uint *pair) {}
static void begin_multiplies(void) {}

static void await_phase(uint at, uint parity) {
  while (((Barrier *)in_shared(at, 8))->phase == parity) pause_item();
}

static void load_bytes(uint to, const void *from, uint bytes, uint full) {
  if (REQUIRE(in_a_buffer(from, bytes) && (ulong)from % 16 == 0 && in_shared(to + bytes - 16, 16))) memcpy(in_shared(to, 16), from, bytes);
  settle(full, 0, -bytes);
}

static ushort *swizzled(uint at) { return in_shared(at ^ (at >> 7 & 7) << 4, 2); }

static ushort *element(const Map *m, const long *at) {
  ushort *found = (ushort *)m->address + m->offset;
  for (int i = 0; i < 4; found += at[i] * m->strides[i], i++)
    if (at[i] < 0 || at[i] >= m->sizes[i]) return 0;
  return REQUIRE(in_a_buffer(found, 2)) ? found : 0;
}

static int move_box(uint start, const Map *m, int x, int y, int z, int w, int inward) {
  int count = 0;
  for (; count < 64 * m->box[1] * m->box[2] && REQUIRE(start % 1024 == 0 && m->box[0] == 64); count++) {
    ushort *far = element(m, (long[]){x + count % 64, y + count / 64 % m->box[1], z + count / 64 / m->box[1], w});
    if (inward) *swizzled(start + 2 * count) = far ? *far : 0;
    else if (far) *far = *swizzled(start + 2 * count);
  }
  return 2 * count;
}

static void load_box_4d(uint to, const Map *m, int x, int y, int z, int w, uint full) {
  settle(full, 0, -move_box(to, m, x, y, z, w, 1));
}

static void load_box(uint to, const Map *m, int x, int y, int z, uint full) { load_box_4d(to, m, x, y, z, 0, full); }

static void load_windows(uint to, const Map *m, int channel, int x, int y, int image, ushort right, ushort down, uint full) {
  REQUIRE(x >= m->first[0] && x < m->sizes[1] + m->last[0] && y >= m->first[1] && y < m->sizes[2] + m->last[1]);
  for (int pixel = 0; pixel < m->box[1]; pixel++) {
    for (int i = 0; i < 64; i++) {
      const ushort *far = element(m, (long[]){channel + i, x + right, y + down, image});
      *swizzled(to + 128 * pixel + 2 * i) = far ? *far : 0;
    }
    if ((x += m->steps[0]) < m->sizes[1] + m->last[0]) continue;
    x = m->first[0];
    if ((y += m->steps[1]) >= m->sizes[2] + m->last[1]) y = m->first[1], image++;
  }
  settle(full, 0, -128 * m->box[1]);
}

static struct { uint count; struct { const Map *m; int x, y, z, w; uint from; } each[8]; } stores[MOST_ITEMS];

static void store_box_4d(const Map *m, int x, int y, int z, int w, uint from) {
  stores[item].each[stores[item].count++] = (__typeof__(*stores->each)){m, x, y, z, w, from};
}

static void store_box(const Map *m, int x, int y, int z, uint from) { store_box_4d(m, x, y, z, 0, from); }

static void AWAIT_STORES(uint pending) {
  __typeof__(*stores) *s = &stores[item];
  for (; s->count > pending; memmove(s->each, s->each + 1, --s->count * sizeof *s->each))
    move_box(s->each->from, s->each->m, s->each->x, s->each->y, s->each->z, s->each->w, 0);
}

static void store_matrices(uint row, const uint *from) {
  *offer_of(LANE) = row, sync_warp();
  for (int i = 0; i < 4; i++) ((uint *)in_shared(*offer_of(8 * i + LANE / 4), 16))[LANE % 4] = from[i];
  sync_warp();
}

// With `held`, the left operand is in those registers.
typedef struct { float *sums; ulong of[2]; int across[2], columns, anew; const uint *held; uint commit; } Multiply;
static struct { uint count, commits; Multiply each[64]; } products[MOST_ITEMS];

static void start_multiply(Multiply m) {
  m.commit = products[item].commits;
  products[item].each[products[item].count++] = m;
}

static void wgmma(float *sums, ulong left, ulong right, int left_across, int right_across) {
  start_multiply((Multiply){sums, {left, right}, {left_across, right_across}, TILE_N});
}

static void wgmma_anew(float *sums, ulong left, ulong right) { start_multiply((Multiply){sums, {left, right}, {0, 0}, TILE_N, 1}); }
#define wgmma_held(sums, left, right) start_multiply((Multiply){sums, {0, right}, {0, 1}, WIDTH, 0, left})
#define wgmma_part(sums, left, right, adds) start_multiply((Multiply){sums, {0, right}, {0, 0}, TILE_N, !(adds), left})

static void commit_multiplies(void) { products[item].commits++; }

#if PARTS == 1
#define FACTOR(words, at) as_float(((const uint *)(words))[at] & ~0x1fffu)
#define PER_WORD 1
#else
#define FACTOR(words, at) load(words, at, PAIR_TYPE)
#define PER_WORD 2
#endif
#define DEEP (8 * PER_WORD)

// The canonical layouts: of the 128-byte swizzle, and of contiguous steps with no swizzle.
static void read_line(float *steps, ulong descriptor, int across, uint line) {
  const uint start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16;
  const uint stride = (descriptor >> 32 & 0x3fff) * 16;
  if (descriptor >> 62 == 0 && !across)
    for (int k = 0; k < DEEP; k++)
      steps[k] = FACTOR(in_shared(start + line % 8 * 16 + line / 8 * stride + k / (DEEP / 2) * leading, 16), k % (DEEP / 2));
  else
    for (int k = 0; k < 16 && REQUIRE(descriptor >> 62 == 1); k++)
      steps[k] = load(swizzled(start + (across ? line % 64 * 2 + line / 64 * leading + k % 8 * 128 + k / 8 * stride
                                               : line % 8 * 128 + line / 8 * stride + 2 * k)), 0, TYPE);
}

static void read_held(float rows[2][16], const uint *held) {
  memcpy(offer_of(LANE), held, 16), sync_warp();
  for (int i = 0; i < 2; i++)
    for (int k = 0; k < DEEP; k++)
      rows[i][k] = FACTOR(offer_of(LANE / 4 * 4 + k / PER_WORD % 4) + k / (DEEP / 2) * 2 + i, k % PER_WORD);
  sync_warp();
}

// An instruction's products are added exactly, and the sum is truncated.
static float multiplied(float sum, const float *row, const float *column) {
  double exact = sum;
  for (int k = 0; k < DEEP; k++) exact += (double)row[k] * column[k];
  return isfinite(sum = exact) && fabs(sum) > fabs(exact) ? nextafterf(sum, 0) : sum;
}

static void AWAIT_MULTIPLIES(uint pending) {
  __typeof__(*products) *p = &products[item];
  for (; p->count && p->each->commit + pending < p->commits; memmove(p->each, p->each + 1, --p->count * sizeof *p->each)) {
    float rows[2][16], column[16];
    if (p->each->anew) memset(p->each->sums, 0, 2 * p->each->columns);
    if (p->each->held) read_held(rows, p->each->held);
    else for (int i = 0; i < 2; i++) read_line(rows[i], p->each->of[0], p->each->across[0], item / 32 % 4 * 16 + LANE / 4 + 8 * i);
    for (int j = 0; j < p->each->columns / 4; j++) {
      read_line(column, p->each->of[1], p->each->across[1], j / 2 * 8 + LANE % 4 * 2 + j % 2);
      float *sums = p->each->sums + j / 2 * 4 + j % 2;
      for (int i = 0; i < 2; i++) sums[2 * i] = multiplied(sums[2 * i], rows[i], column);
    }
  }
  sync_warp();
}
