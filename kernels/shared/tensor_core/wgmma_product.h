// A product on wgmma. Work-groups persist and take tiles in turn. One work-item feeds a ring of STAGES stages
// through the copy engine, and runs ahead into the next tile while up to three warpgroups multiply and write.
#define WARPGROUPS (TILE_M == 256 ? 2 : TILE_M / 64)
#define DRAIN_BLOCKS (TILE_M / 64 / WARPGROUPS)  // of 64 rows, for each warpgroup
#define DRAIN_COLUMNS TILE_N
#include "product_drain.h"
#include "product_repack.h"

#define WARPS (4 * WARPGROUPS)
#define SUMS (DRAIN_BLOCKS * TILE_N / 2)
#define STEPS 64  // of a layer: 128 bytes, the width of the swizzle
#define LAYERS (DEPTH / 128)  // of a stage. They share its barriers, which a small tile cannot hide
#define BLOCK_BYTES (64 * 128)
#define LAYER_BYTES ((TILE_M + TILE_N) * 128)
#define STAGE_BYTES (LAYERS * LAYER_BYTES)
#define RING_BYTES (STAGES * STAGE_BYTES)
#define BUFFER_BYTES (RING_BYTES + WARPS * SLOTS * STAGING_BYTES)
#include "ring.h"
#include "wgmma_output.h"

// `stage_bytes` is less than a whole stage where an operand has fewer lines than a tile.
// With `boxed`, the copy engine can write the output's whole tiles.
typedef struct { int stage_bytes, boxed; } Traffic;
typedef struct { global const void *left, *right, *output; } Maps;

// Where a layer is in its sum: the first step, or in a convolution the first channel, and the filter's tap.
typedef struct { int step, tap, down, right; } Depth;

INLINE void fetch(int kind, int lines, global const void *map, Window v, Corner c, Depth d, int line, int extent,
                  int batch, uint to, uint landed) {
  if (kind == ALONG) load_box(to, map, d.step, line, batch, landed);
  if (kind == FILTERS) load_box(to, map, d.step, d.tap, line, landed);
  if (kind == WINDOWS)
    load_windows(to, map, d.step, c.x, c.y, c.image, d.right * v.dilation_w, d.down * v.dilation_h, landed);
  if (kind == ACROSS) {
    UNROLL for (int i = 0; i < lines / 64; i++)
      if (64 * i < extent) load_box(to + i * BLOCK_BYTES, map, line + 64 * i, d.step, batch, landed);
  }
  if (kind == PATCHES) {
    const Corner first = corner_of(v, d.step);
    UNROLL for (int i = 0; i < lines / 64; i++) {
      const Tap tap = tap_of(v, min(line + 64 * i, extent - 64));
      if (64 * i < extent)
        load_windows(to + i * BLOCK_BYTES, map, tap.channel, first.x, first.y, first.image, tap.right, tap.down, landed);
    }
  }
}

INLINE void feed(Ring ring, int left_kind, Operand left, int right_kind, Operand right, Maps maps, Product p,
                 Window v, int bytes) {
  const int windowed = left_kind == WINDOWS || right_kind == WINDOWS;
  for (uint index = get_group_id(0); index < count_tasks(p); index += get_num_groups(0)) {
    const Tile t = locate(p, index);
    Corner c = {0, 0, 0};
    Depth d = {t.first * LAYERS * STEPS, 0, 0, 0};
    if (windowed) {
      const uint per_tap = CEIL_DIV((uint)v.channels, STEPS);
      c = corner_of(v, left_kind == WINDOWS ? t.row : t.column);
      d.step = t.first * LAYERS % per_tap * STEPS, d.tap = t.first * LAYERS / per_tap;
      d.down = (uint)d.tap / v.s, d.right = (uint)d.tap % v.s;
    }
#pragma unroll 1
    for (int stage = t.first; stage < t.last; stage++, advance(&ring)) {
      const uint landed = full(ring, ring.slot);
      await_phase(empty(ring, ring.slot), ring.parity ^ 1);
      arrive_expecting(landed, bytes);
      UNROLL for (int layer = 0; layer < LAYERS; layer++) {
        const uint to = ring.memory + ring.slot * STAGE_BYTES + layer * LAYER_BYTES;
        fetch(left_kind, TILE_M, maps.left, v, c, d, t.row, p.rows, left.batch_stride ? t.batch : 0, to, landed);
        fetch(right_kind, TILE_N, maps.right, v, c, d, t.column, p.columns, right.batch_stride ? t.batch : 0,
              to + TILE_M * 128, landed);
        // The layers past a sum's end lie past the last tap's channels, where the copy engine gives zeros.
        d.step += STEPS;
        if (windowed && d.step >= v.channels && (d.tap + 1) * v.channels < p.length) {
          d.step = 0, d.tap++;
          if (++d.right == v.s) d.right = 0, d.down++;
        }
      }
    }
  }
}

// Describes a quarter of a layer to wgmma. Eight rows of the swizzle take 1024 bytes, and where a row holds
// lines and not steps, the next 64 lines are a block further on.
INLINE ulong describe(int kind, uint chunk, int quarter) {
  const uint start = chunk + (quarter / 4 * LAYER_BYTES + quarter % 4 * (IS_ACROSS(kind) ? 2048 : 32)) / 16;
  return (1ul << 62 | 1024ul / 16 << 32) | (start + ((IS_ACROSS(kind) ? BLOCK_BYTES / 16 : 1) << 16));
}

INLINE void consume(Ring ring, int left_kind, int right_kind, uint warp, global const void *map, Product p, Output o,
                    int boxed) {
  const uint first_block = warp / 4 * DRAIN_BLOCKS, staging = ring.memory + RING_BYTES + warp * SLOTS * STAGING_BYTES;
  const uint own_rows = 64 * first_block + warp % 4 * 16;
  uint slot = 0;
  boxed &= TILE_N % 64 == 0;
  for (uint index = get_group_id(0); index < count_tasks(p); index += get_num_groups(0)) {
    const int stages = stages_of(p, index);
    float sums[SUMS];
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0, pin(sums + i);
    uint before = 0;
    const int asks_at = boxed && index < p.whole && has_addend(o) ? min(1, stages - 1) : -1;
#pragma unroll 1
    for (int stage = 0; stage < stages; stage++, advance(&ring)) {
      const uint at = (ring.memory & 0x3ffff) / 16 + ring.slot * (STAGE_BYTES / 16);
      await_phase(full(ring, ring.slot), ring.parity);
      begin_multiplies();
      UNROLL for (int quarter = 0; quarter < 4 * LAYERS; quarter++) {
        UNROLL for (int block = 0; block < DRAIN_BLOCKS; block++)
          wgmma(sums + block * TILE_N / 2, describe(left_kind, at + (first_block + block) * (BLOCK_BYTES / 16), quarter),
                describe(right_kind, at + TILE_M * 8, quarter), IS_ACROSS(left_kind), IS_ACROSS(right_kind));
      }
      commit_multiplies();
      // This stage's multiplies go on while the one before is released and the next is awaited.
      AWAIT_MULTIPLIES(1);
      if (stage > 0 && leads()) arrive(empty(ring, before));
      before = ring.slot;
      if (stage == asks_at) ask_for_addend(o, p, locate(p, index), staging, own_rows, 0);
    }
    // These divisions and loads hide behind the last multiplies.
    const Tile t = locate(p, index);
    Channels channels;
    if (boxed) read_channels(&channels, o, p, t, own_rows);
    AWAIT_MULTIPLIES(0);
    UNROLL for (int i = 0; i < SUMS; i++) pin(sums + i);
    if (leads()) arrive(empty(ring, before));
    if (boxed && t.piece < 0) hand_over(o, map, p, t, sums, &channels, staging, &slot, own_rows);
    else {
      if (boxed && leads()) AWAIT_STORES(0);  // the tile before may still lie in the staging
      drain(o, p, t, sums, staging, t.row + own_rows, t.column, 64);
    }
  }
  if (leads()) AWAIT_STORES(0);
}

INLINE void multiply(uint memory, int left_kind, Operand left, int right_kind, Operand right, Maps maps,
                     Traffic traffic, Product p, Window v, Output o) {
  const Ring ring = {shared_by_warp((memory + 1023) / 1024 * 1024), 0, 0};
  const uint item = get_local_id(0), warp = shared_by_warp(item / 32);
  if (item == 32 * WARPS) warm_map(maps.left), warm_map(maps.right);
  if (item == 32 && traffic.boxed) warm_map(maps.output);
  if (item == 0) open_ring(ring, WARPS);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (warp < WARPS) consume(ring, left_kind, right_kind, warp, maps.output, p, o, traffic.boxed);
  else if (item == 32 * WARPS) feed(ring, left_kind, left, right_kind, right, maps, p, v, traffic.stage_bytes);
}

#define PRODUCT(name, left_kind, right_kind)                                                             \
  kernel GROUP_OF(32 * WARPS + 32) void name(                                                            \
      TensorMap left_map, TensorMap right_map, TensorMap output_map, global const void *left,            \
      Operand left_operand, global const void *right, Operand right_operand, Window v, Product p,        \
      OUTPUT_PARAMETERS, Traffic traffic) {                                                              \
    SHARED_MEMORY(memory, 1024 + BUFFER_BYTES + 16 * STAGES);                                            \
    require_unmoved(left_map.address, left), require_unmoved(right_map.address, right);                  \
    if (traffic.boxed) require_unmoved(output_map.address, to);                                          \
    const Output o = OUTPUT;                                                                             \
    Maps maps;                                                                                           \
    LOCATE_MAP(maps.left, left_map, name, 0);                                                            \
    LOCATE_MAP(maps.right, right_map, name, 1);                                                          \
    LOCATE_MAP(maps.output, output_map, name, 2);                                                        \
    multiply(memory, left_kind, left_operand, right_kind, right_operand, maps, traffic, p, v, o);        \
  }
