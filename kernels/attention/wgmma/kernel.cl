// Attention on wgmma. Work-groups persist and take tiles of TILE_M queries in turn, 64 to a warpgroup.
//
// A warpgroup starts a block's scores together with the sums of the block before it, and works on the softmax while
// those sums are made. With TURNS the warpgroups start their products in order, so that the tensor cores multiply for
// one while the others weigh.
//
// The copy engine fills a ring of keys and a ring of values. A warp for that alone would cost the others a third of
// their registers, so two warps of the last warpgroup each refill a stage as they release it. Each warp also loads its
// own queries, one tile ahead, and its outputs leave through the buffer that those came in.
#include "fragments.h"
#include "ptx_hopper.h"

#define WARPS (TILE_M / 16)
#define WARPGROUPS (TILE_M / 64)
#define LAYERS (WIDTH / 64)  // a layer has 128 bytes of each row, the width of the swizzle
#define QUERY_BYTES (TILE_M * WIDTH * 2)
#define BLOCK_BYTES (TILE_N * WIDTH * 2)
#define BUFFER_BYTES (2 * QUERY_BYTES + 2 * STAGES * BLOCK_BYTES)
#define BARRIERS (4 * STAGES + WARPS + WARPGROUPS)
#define KEYS 0
#define VALUES 1
#define FEEDER(ring) (WARPS - 1 - (ring))

typedef struct { uint slot, parity; } Stage;
typedef struct { uint index; int batch, head, key, end; } Cursor;  // the next block that a feeder loads
typedef struct { global const void *q, *k, *v, *o; } Maps;

// A work-group takes `run` neighbouring tiles at a time.
typedef struct {
  uint memory, warp, tiles, run;
  AttentionShape p;
  Maps maps;
} Work;

INLINE uint block_at(const Work *w, int ring, uint slot) { return w->memory + 2 * QUERY_BYTES + (2 * slot + ring) * BLOCK_BYTES; }
INLINE uint full(const Work *w, int ring, uint slot) { return w->memory + BUFFER_BYTES + 16 * (2 * slot + ring); }
INLINE uint empty(const Work *w, int ring, uint slot) { return full(w, ring, slot) + 8; }
INLINE uint queries_landed(const Work *w, uint warp) { return full(w, KEYS, STAGES) + 8 * warp; }
INLINE uint turn_of(const Work *w, uint warpgroup) { return queries_landed(w, WARPS + warpgroup); }

INLINE Stage after(Stage s) {
  if (++s.slot == STAGES) s.slot = 0, s.parity ^= 1;
  return s;
}

INLINE uint next_tile(const Work *w, uint index) {
  return index + 1 + ((index + 1) & (w->run - 1) ? 0 : (get_num_groups(0) - 1) * w->run);
}

INLINE Cursor cursor_at(const Work *w, uint index) {
  const QueryTile t = query_tile(w->p, index, TILE_M);
  const Cursor c = {index, t.batch, (uint)t.head / w->p.sharing, 0, end_of_keys(w->p, t)};
  return c;
}

// A map starts where its buffer does, so a view's offset is part of the first coordinate.
INLINE void feed(const Work *w, Cursor *c, int ring, uint slot) {
  if (c->index >= w->tiles) return;
  if (leads()) {
    arrive_expecting(full(w, ring, slot), BLOCK_BYTES);
    EACH(layer, LAYERS)
      load_box_4d(block_at(w, ring, slot) + layer * TILE_N * 128, ring == KEYS ? w->maps.k : w->maps.v,
                  (ring == KEYS ? w->p.k.offset : w->p.v.offset) + 64 * layer, c->key, c->head, c->batch, full(w, ring, slot));
  }
  if ((c->key += TILE_N) >= c->end) *c = cursor_at(w, next_tile(w, c->index));
}

INLINE void release(const Work *w, Cursor *c, int ring, Stage s) {
  if (leads()) arrive(empty(w, ring, s.slot));
  if (w->warp == FEEDER(ring)) await_phase(empty(w, ring, s.slot), s.parity), feed(w, c, ring, s.slot);
  sync_warp();
}

INLINE uint own_rows(const Work *w, uint buffer, int layer) { return w->memory + buffer * QUERY_BYTES + (layer * WARPS + w->warp) * 2048; }

INLINE void load_queries(const Work *w, uint index, uint buffer) {
  const QueryTile t = query_tile(w->p, index, TILE_M);
  if (index < w->tiles && leads()) {
    AWAIT_STORES(0);
    arrive_expecting(queries_landed(w, w->warp), LAYERS * 2048);
    EACH(layer, LAYERS)
      load_box_4d(own_rows(w, buffer, layer), w->maps.q, w->p.q.offset + 64 * layer, t.row + 16 * w->warp, t.head, t.batch,
                  queries_landed(w, w->warp));
  }
  sync_warp();
}

INLINE void store_outputs(const Work *w, const float *sums, QueryTile own, uint buffer) {
  const uint lane = WARP_LANE;
  EACH(i, WIDTH / 16) {
    uint pairs[4];
    pack_pairs(pairs, sums + 8 * i, 8);
    store_matrices(own_rows(w, buffer, i / 4) + lane % 16 * 128 + ((i % 4 * 2 + lane / 16) ^ lane % 8) * 16, pairs);
  }
  publish();
  sync_warp();
  if (own.row < w->p.q_len && leads()) {
    EACH(layer, LAYERS)
      store_box_4d(w->maps.o, w->p.o.offset + 64 * layer, own.row, own.head, own.batch, own_rows(w, buffer, layer));
  }
  sync_warp();
}

// Eight rows of the swizzle take 1024 bytes. Where a row holds columns of the product, the next 64 are `leading` further on.
INLINE ulong describe(uint start, uint bytes_in, uint leading) {
  return (1ul << 62 | 1024ul / 16 << 32) | ((start & 0x3ffff) / 16 + (bytes_in / 16 + (leading / 16 << 16)));
}

INLINE void start_scores(const Work *w, float *scores, uint buffer, uint slot) {
  const uint queries = w->memory + buffer * QUERY_BYTES + w->warp / 4 * 8192;
  begin_multiplies();
  EACH(step, WIDTH / 16) {
    const ulong left = describe(queries, step / 4 * TILE_M * 128 + step % 4 * 32, 16);
    const ulong right = describe(block_at(w, KEYS, slot), step / 4 * TILE_N * 128 + step % 4 * 32, 16);
    if (step == 0) wgmma_anew(scores, left, right);
    else wgmma(scores, left, right, false, false);
  }
  commit_multiplies();
}

INLINE void start_sums(const Work *w, float *sums, const uint *weights, uint slot) {
  begin_multiplies();
  EACH(step, TILE_N / 16) wgmma_held(sums, weights + 4 * step, describe(block_at(w, VALUES, slot), step * 2048, TILE_N * 128));
  commit_multiplies();
}

INLINE void pin_all(float *values, int count) { EACH(i, count) pin(values + i); }

INLINE void pack_weights(uint *weights, const float *scores) {
  pack_pairs(weights, scores, SCORES);
  EACH(i, SCORES / 2) pin_pair(weights + i);
}

INLINE void attend(const Work *w, Cursor cursor, Mask mask, float scale) {
  Stage keys = {0, 0};
  uint buffer = 0, turn = w->warp < 4;  // the first warpgroup's first turn is given
  float sums[OUTPUTS], scores[SCORES] = {0};
  uint weights[SCORES / 2];
#pragma unroll 1
  for (uint index = get_group_id(0) * w->run; index < w->tiles; buffer ^= 1) {
    QueryTile own = query_tile(w->p, index, TILE_M);
    const int end = end_of_keys(w->p, own);
    own.row += 16 * w->warp, index = next_tile(w, index);
    Softmax softmax;
    read_ahead(&mask, w->p, own, 0);
    await_phase(queries_landed(w, w->warp), buffer);
    await_phase(full(w, KEYS, keys.slot), keys.parity);
    start_scores(w, scores, buffer, keys.slot);
    AWAIT_MULTIPLIES(0);
    pin_all(scores, SCORES);
    release(w, &cursor, KEYS, keys);
    begin_softmax(&softmax, sums);
    mask_scores(scores, &mask, w->p, scale, own, 0);
    weigh(scores, &softmax, mask.masking, scale);
    pack_weights(weights, scores), pin_all(sums, OUTPUTS);
    load_queries(w, index, buffer ^ 1);
    await_phase(full(w, VALUES, keys.slot), keys.parity);
#pragma unroll 1
    for (int key = TILE_N; key < end; key += TILE_N, turn ^= 1) {
      const Stage values = keys;
      keys = after(keys);
      read_ahead(&mask, w->p, own, key);
      await_phase(full(w, KEYS, keys.slot), keys.parity);
      if (TURNS) await_phase(turn_of(w, w->warp / 4), turn);
      start_scores(w, scores, buffer, keys.slot);
      start_sums(w, sums, weights, values.slot);
      if (TURNS && leads()) arrive(turn_of(w, (w->warp / 4 + 1) % WARPGROUPS));
      AWAIT_MULTIPLIES(1);
      pin_all(scores, SCORES);
      release(w, &cursor, KEYS, keys);
      mask_scores(scores, &mask, w->p, scale, own, key);
      weigh(scores, &softmax, mask.masking, scale);
      pin_all(scores, SCORES);
      // This wait's loop also keeps the assembler from moving the next wait ahead of the softmax.
      await_phase(full(w, VALUES, keys.slot), keys.parity);
      AWAIT_MULTIPLIES(0);
      pin_all(sums, OUTPUTS), pin_all(scores, SCORES);
      release(w, &cursor, VALUES, values);
      scale_rows(sums, softmax.kept);
      pack_weights(weights, scores), pin_all(sums, OUTPUTS);
    }
    start_sums(w, sums, weights, keys.slot);
    AWAIT_MULTIPLIES(0);
    pin_all(sums, OUTPUTS);
    release(w, &cursor, VALUES, keys);
    keys = after(keys);
    end_softmax(&softmax, sums);
    store_outputs(w, sums, own, buffer);
  }
  if (leads()) AWAIT_STORES(0);
}

INLINE void set_up(const Work *w) {
  const uint item = get_local_id(0);
  if (item == 32) warm_map(w->maps.q), warm_map(w->maps.k), warm_map(w->maps.v), warm_map(w->maps.o);
  if (item < 2 * STAGES) init_barrier(full(w, item % 2, item / 2), 1), init_barrier(empty(w, item % 2, item / 2), WARPS);
  if (item < WARPS) init_barrier(queries_landed(w, item), 1);
  if (item < WARPGROUPS) init_barrier(turn_of(w, item), 4);
  publish();
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void begin(ATTENTION_ARGUMENTS, Maps maps, uint tiles, uint run, int masking, uint memory) {
  const Work w = {shared_by_warp((memory + 1023) / 1024 * 1024), shared_by_warp(get_local_id(0) / 32), tiles, run, p, maps};
  set_up(&w);
  Cursor cursor = cursor_at(&w, get_group_id(0) * run);
  load_queries(&w, cursor.index, 0);
  if (w.warp >= FEEDER(VALUES)) {
#pragma unroll 1
    for (int slot = 0; slot < STAGES; slot++) feed(&w, &cursor, FEEDER(KEYS) - w.warp, slot);
  }
  const Mask terms = {mask, masking};
  attend(&w, cursor, terms, scale);
}

#define ATTENTION(name, masking)                                                                         \
  kernel GROUP_OF(32 * WARPS) void name(TensorMap q_map, TensorMap k_map, TensorMap v_map, TensorMap o_map, \
                                        ATTENTION_ARGUMENTS, int tiles, int run) {                       \
    SHARED_MEMORY(memory, 1024 + BUFFER_BYTES + 8 * BARRIERS);                                           \
    require_unmoved(q_map.address, q), require_unmoved(k_map.address, k);                                \
    require_unmoved(v_map.address, v), require_unmoved(o_map.address, o);                                \
    Maps maps;                                                                                           \
    LOCATE_MAP(maps.q, q_map, name, 0);                                                                  \
    LOCATE_MAP(maps.k, k_map, name, 1);                                                                  \
    LOCATE_MAP(maps.v, v_map, name, 2);                                                                  \
    LOCATE_MAP(maps.o, o_map, name, 3);                                                                  \
    begin(q, k, v, mask, o, p, scale, maps, tiles, run, masking, memory);                                \
  }
EACH_MASKING(ATTENTION)
