#define ITEM_M 8
#define ITEM_N 8
#define SLICES 2
#define TILE_K 32
#define TILE_M 32
#define TILE_N 128

// GEMM on register tiles. tile_layout.h explains the decomposition. Each pair of transposes has its own
// kernel, so that none pays for a choice in its loop.
// Adds a GEMM's splits, and applies alpha and beta.
// Split sums: work-groups write partial outputs to scratch, and a second kernel adds them in a fixed
// order, so the result is the same from run to run.
// What most kernels use.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define GROUP_OF(items) __attribute__((reqd_work_group_size(items, 1, 1)))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

// Takes the fastest coordinate, of the given extent, off a flat index.
INLINE int peel(long *index, int extent) {
  const int coordinate = *index % extent;
  *index /= extent;
  return coordinate;
}

// A specialised variant defines SHAPE, its problem's sizes, and may define ONLY, the kernel that it needs.
#ifdef SHAPE
#define SPECIALIZE(type, shape) shape = (type){SHAPE}
#else
#define SPECIALIZE(type, shape)
#endif
#ifdef ONLY
#define NEEDED(number) (ONLY == (number))
#else
#define NEEDED(number) 1
#endif


#define JOIN_ITEMS 256

// Each split's partial output starts on a vector.
INLINE int split_size(int outputs) { return CEIL_DIV(outputs, 4) * 4; }

// Reads the first `count` values of a vector, which need not be aligned.
INLINE float4 read_some(global const float *from, int count) {
  return (float4)(count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0);
}

// Stores the first `count` of four values, plus beta times the old ones, which beta 0 leaves unread.
INLINE void update(global float *to, int count, float4 values, float beta) {
  if (beta != 0) values += beta * read_some(to, count);
  if (count > 0) to[0] = values.x;
  if (count > 1) to[1] = values.y;
  if (count > 2) to[2] = values.z;
  if (count > 3) to[3] = values.w;
}

// Sums four neighbouring outputs over the splits, `ways` work-items sharing the work. Returns the index of
// the first for the work-item that is to store them, and `outputs` or more for the others.
INLINE int join_splits(float4 *sum, global const float *partial, int outputs, int splits, int ways,
                       local float4 *memory) {
  const uint item = get_local_id(0), lanes = JOIN_ITEMS / ways;
  const int way = item / lanes, at = (get_group_id(0) * lanes + item % lanes) * 4;
  *sum = 0;
  if (at < outputs)
#pragma unroll 4
    for (int split = way; split < splits; split += ways)
      *sum += *(global const float4 *)(partial + split * split_size(outputs) + at);
  memory[item] = *sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (way > 0) return outputs;
  for (int other = 1; other < ways; other++) *sum += memory[item + other * lanes];
  return at;
}


kernel GROUP_OF(JOIN_ITEMS) void gemm_join(global const float *restrict partial, global float *restrict c, int outputs,
                                           int splits, int ways, float alpha, float beta) {
  local float4 memory[JOIN_ITEMS];
  float4 sum;
  const int at = join_splits(&sum, partial, outputs, splits, ways, memory);
  if (outputs - at >= 4 && beta == 0) *(global float4 *)(c + at) = alpha * sum;
  else update(c + at, outputs - at, alpha * sum, beta);
}

// One work-group's tile of a batched GEMM, or of one split of its sum.

// The main loop of the tiled solvers. Both local memory and the registers that feed the multiplies are
// double-buffered, so each stage costs one barrier.
//
// The right operand is an Operand, unless the includer defines RIGHT, FETCH_RIGHT and STASH_RIGHT.
// Carrying one operand's stages from global memory, through registers, into local memory.
//
// An operand has lines (rows of the left matrix, columns of the right) and steps (along the sum). Lines
// past the matrix's edge repeat its last ones and feed outputs that nobody stores, so a whole stage needs
// no bounds check. Only the sum's last steps, and edges that are not aligned, take the guarded path.
// How a work-group of the tiled solvers shares out a TILE_M×TILE_N block of a matrix product.
//
// A work-item owns ITEM_M×ITEM_N outputs, as 4×4 squares. The 32 items of a warp lie LANES_M×LANES_N, so
// that their squares are neighbours. With SLICES above 1, that many sets of items own the same outputs,
// and each sums its own part of every TILE_K steps.
//
// Local memory holds two stages of each operand, step by step: TILE_M or TILE_N values a step. Every four
// steps are shifted by SKEW, so that transposing an operand on the way in meets no bank conflict.


#define ITEMS_M (TILE_M / ITEM_M)
#define ITEMS_N (TILE_N / ITEM_N)
#define SLICE_ITEMS (ITEMS_M * ITEMS_N)
#define ITEMS (SLICE_ITEMS * SLICES)
#define SLICE_K (TILE_K / SLICES)
#define LANES_N (ITEMS_M < 4 ? 32 / ITEMS_M : ITEMS_N < 8 ? ITEMS_N : 8)
#define LANES_M (32 / LANES_N)

#define QUADS (TILE_K / 4)
#define SKEW (QUADS >= 8 ? 4 : 32 / QUADS)
#define STEP_AT(step, tile) ((step) * (tile) + (step) / 4 * SKEW)
#define LEFT_FLOATS STEP_AT(TILE_K, TILE_M)
#define STAGE_FLOATS (LEFT_FLOATS + STEP_AT(TILE_K, TILE_N))
#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define LOCAL_VECTORS (LARGER(2 * STAGE_FLOATS, (SLICES - 1) * TILE_M * TILE_N) / 4)

// The float4s of a stage that each work-item carries from global to local memory.
#define LOADS(tile) CEIL_DIV((tile) * QUADS, ITEMS)
#define MOST_LOADS LARGER(LOADS(TILE_M), LOADS(TILE_N))
#define EACH_LOAD(i, tile)                    \
  UNROLL for (int i = 0; i < MOST_LOADS; i++) \
    if (i < LOADS(tile) && ((tile) * QUADS >= ITEMS || ITEM < (tile) * QUADS))

#define ITEM ((uint)get_local_id(0))
#define SLICE (SLICES == 1 ? 0 : ITEM / SLICE_ITEMS)

// The row and column, within the tile, of this work-item's i-th row and its j-th four columns.
INLINE int row_of(int i) {
  const uint warp = ITEM % SLICE_ITEMS / 32, lane = ITEM % 32;
  const uint down = lane / (2 * LANES_N) * 2 + lane % 2;
  return warp / (ITEMS_N / LANES_N) * LANES_M * ITEM_M + (down + i / 4 * LANES_M) * 4 + i % 4;
}

INLINE int column_of(int j) {
  const uint warp = ITEM % SLICE_ITEMS / 32, lane = ITEM % 32;
  return warp % (ITEMS_N / LANES_N) * LANES_N * ITEM_N + (lane / 2 % LANES_N + j * LANES_N) * 4;
}

typedef struct {
  int row, column;  // of the tile's corner
  int matrix, split;
} Block;

// Work-groups go down bands of 8 tiles, so that those in flight share their operands in the cache.
INLINE Block block_of(int rows, int columns, int matrices) {
  const uint down = CEIL_DIV((uint)rows, TILE_M), across = CEIL_DIV((uint)columns, TILE_N);
  const uint tile = (uint)get_group_id(0) % (down * across), outer = (uint)get_group_id(0) / (down * across);
  const uint top = tile / (8 * across) * 8, within = tile % (8 * across), height = min(down - top, 8u);
  const Block block = {(top + within % height) * TILE_M, within / height * TILE_N, outer % matrices, outer / matrices};
  return block;
}


typedef struct {
  global const float *stage;
  int at[MOST_LOADS];  // of each of this work-item's vectors, within the stage
  int stride;          // from one step to the next
  int tile, room;      // room: the lines from this work-item's first to the edge
  bool deep;           // a line's steps are neighbours in memory; otherwise a step's lines are
  bool aligned, inside;
} Operand;

INLINE int step_of(const Operand *o, int i) {
  return o->deep ? ITEM % QUADS * 4 : ITEM / (o->tile / 4) + i * (ITEMS / (o->tile / 4));
}

INLINE int line_of(const Operand *o, int i) {
  return o->deep ? ITEM / QUADS + i * (ITEMS / QUADS) : ITEM % (o->tile / 4) * 4;
}

// The tile of a packed matrix that starts at `first_line` and `first_step`, a multiple of 4.
INLINE Operand operand_of(global const float *matrix, int lines, int steps, bool deep, int tile, int first_line,
                          int first_step) {
  Operand o;
  o.deep = deep, o.tile = tile, o.stride = deep ? 1 : lines;
  o.stage = matrix + first_step * o.stride;
  o.aligned = (deep ? steps : lines) % 4 == 0;
  o.room = deep ? 4 : lines - first_line - line_of(&o, 0);
  o.inside = deep || tile <= lines - first_line;
  EACH_LOAD(i, tile) {
    const int line = first_line + line_of(&o, i);
    o.at[i] = deep ? min(line, lines - 1) * steps + step_of(&o, i) : step_of(&o, i) * lines + (o.room > 0 ? line : 0);
  }
  return o;
}

// Reads the next stage, of which `left` steps exist.
INLINE void fetch(Operand *o, float4 *carried, int left) {
  if (left >= TILE_K && o->aligned) {
    EACH_LOAD(i, o->tile) carried[i] = *(global const float4 *)(o->stage + o->at[i]);
  } else if (left >= TILE_K && o->inside) {
    EACH_LOAD(i, o->tile) {
      global const float *from = o->stage + o->at[i];
      carried[i] = (float4)(from[0], from[1], from[2], from[3]);
    }
  } else {
    EACH_LOAD(i, o->tile) {
      global const float *from = o->stage + o->at[i];
      const int count = o->deep ? left - step_of(o, i) : step_of(o, i) < left ? o->room : 0;
      carried[i] = (float4)(count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                            count > 3 ? from[3] : 0);
    }
  }
  o->stage += TILE_K * o->stride;
}

// Writes a vector's four values `apart` floats apart.
INLINE void scatter(local float *to, int apart, float4 values) {
  to[0] = values.x, to[apart] = values.y, to[2 * apart] = values.z, to[3 * apart] = values.w;
}

INLINE void stash(const Operand *o, const float4 *carried, local float *stage) {
  EACH_LOAD(i, o->tile) {
    local float *to = stage + STEP_AT((uint)step_of(o, i), o->tile) + line_of(o, i);
    if (o->deep) scatter(to, o->tile, carried[i]);
    else *(local float4 *)to = carried[i];
  }
}


#ifndef RIGHT
#define RIGHT Operand
#define FETCH_RIGHT fetch
#define STASH_RIGHT stash
#endif

typedef struct {
  float4 at[ITEM_M][ITEM_N / 4];
} Sums;

#define EACH_SUM(i, j) UNROLL for (int i = 0; i < ITEM_M; i++) UNROLL for (int j = 0; j < ITEM_N / 4; j++)

typedef struct {
  float4 left[ITEM_M / 4], right[ITEM_N / 4];
} Factors;

INLINE void read_step(Factors *f, local const float *stage, int step) {
  local const float *left = stage + STEP_AT(SLICE * SLICE_K, TILE_M) + row_of(0);
  local const float *right = stage + LEFT_FLOATS + STEP_AT(SLICE * SLICE_K, TILE_N) + column_of(0);
  UNROLL for (int i = 0; i < ITEM_M / 4; i++)
    f->left[i] = *(local const float4 *)(left + STEP_AT(step, TILE_M) + i * 4 * LANES_M);
  UNROLL for (int j = 0; j < ITEM_N / 4; j++)
    f->right[j] = *(local const float4 *)(right + STEP_AT(step, TILE_N) + j * 4 * LANES_N);
}

INLINE void multiply_step(Sums *sums, const Factors *f) {
  UNROLL for (int i = 0; i < ITEM_M / 4; i++)
    UNROLL for (int j = 0; j < ITEM_N / 4; j++) {
      sums->at[4 * i + 0][j] = fma((float4)f->left[i].x, f->right[j], sums->at[4 * i + 0][j]);
      sums->at[4 * i + 1][j] = fma((float4)f->left[i].y, f->right[j], sums->at[4 * i + 1][j]);
      sums->at[4 * i + 2][j] = fma((float4)f->left[i].z, f->right[j], sums->at[4 * i + 2][j]);
      sums->at[4 * i + 3][j] = fma((float4)f->left[i].w, f->right[j], sums->at[4 * i + 3][j]);
    }
}

INLINE void join_slices(Sums *sums, local float4 *memory) {
  const int each = TILE_M * TILE_N / 4;
  local float4 *mine = memory + ITEM % SLICE_ITEMS;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (SLICE > 0) EACH_SUM(i, j) mine[(SLICE - 1) * each + (i * ITEM_N / 4 + j) * SLICE_ITEMS] = sums->at[i][j];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (SLICE == 0)
    for (int slice = 0; slice < SLICES - 1; slice++)
      EACH_SUM(i, j) sums->at[i][j] += mine[slice * each + (i * ITEM_N / 4 + j) * SLICE_ITEMS];
}

// Sums `steps` products. Afterwards the work-items of slice 0 hold the tile.
INLINE void multiply_tile(Sums *sums, Operand *a, RIGHT *b, int steps, local float4 *memory) {
  local float *stages = (local float *)memory;
  float4 carried_a[MOST_LOADS], carried_b[MOST_LOADS];
  Factors factors[2];
  EACH_SUM(i, j) sums->at[i][j] = 0;

  int stage = 0;
  fetch(a, carried_a, steps);
  FETCH_RIGHT(b, carried_b, steps);
  stash(a, carried_a, stages);
  STASH_RIGHT(b, carried_b, stages + LEFT_FLOATS);
  barrier(CLK_LOCAL_MEM_FENCE);
  read_step(&factors[0], stages, 0);
#pragma unroll 1
  do {
    steps -= TILE_K;
    if (steps > 0) {
      fetch(a, carried_a, steps);
      FETCH_RIGHT(b, carried_b, steps);
    }
    UNROLL for (int step = 0; step < SLICE_K - 1; step++) {
      read_step(&factors[(step + 1) % 2], stages + stage, step + 1);
      multiply_step(sums, &factors[step % 2]);
    }
    stage = STAGE_FLOATS - stage;
    stash(a, carried_a, stages + stage);
    STASH_RIGHT(b, carried_b, stages + stage + LEFT_FLOATS);
    barrier(CLK_LOCAL_MEM_FENCE);
    read_step(&factors[0], stages + stage, 0);
    multiply_step(sums, &factors[1]);
  } while (steps > 0);
#if SLICES > 1
  join_slices(sums, memory);
#endif
}


typedef struct {
  int batch, m, n, k;
  int chunk;  // the steps in each split of the sum: a multiple of TILE_K
} GemmShape;

INLINE void gemm_tile(global const float *restrict a, global const float *restrict b, global float *restrict c,
                      GemmShape p, bool trans_a, bool trans_b, float alpha, float beta, local float4 *memory) {
  const Block block = block_of(p.m, p.n, p.batch);
  const int first = block.split * p.chunk;
  Operand left = operand_of(a + block.matrix * p.m * p.k, p.m, p.k, !trans_a, TILE_M, block.row, first);
  Operand right = operand_of(b + block.matrix * p.k * p.n, p.n, p.k, trans_b, TILE_N, block.column, first);
  Sums sums;
  multiply_tile(&sums, &left, &right, min(p.chunk, p.k - first), memory);
  if (SLICE > 0) return;

  c += block.split * split_size(p.batch * p.m * p.n) + (block.matrix * p.m + block.row) * p.n + block.column;
  const int rows = p.m - block.row, columns = p.n - block.column;
  if (p.n % 4 == 0 && beta == 0) {
    EACH_SUM(i, j)
      if (row_of(i) < rows && column_of(j) < columns)
        *(global float4 *)(c + row_of(i) * p.n + column_of(j)) = alpha * sums.at[i][j];
  } else if (beta == 0) {  // apart from the general case, so that it compiles to no branches
    EACH_SUM(i, j)
      update(c + row_of(i) * p.n + column_of(j), row_of(i) < rows ? columns - column_of(j) : 0,
             alpha * sums.at[i][j], 0);
  } else {
    EACH_SUM(i, j)
      if (row_of(i) < rows) update(c + row_of(i) * p.n + column_of(j), columns - column_of(j), alpha * sums.at[i][j], beta);
  }
}

// The copies around a float32 NCHW kernel that let it serve other types and layouts. See widening.py.
// Loads and stores of every storage type, on devices with or without half arithmetic.


#define FLOAT32 0
#define FLOAT16 1
#define BFLOAT16 2

INLINE float load(global const void *from, long at, int type) {
  if (type == FLOAT32) return ((global const float *)from)[at];
  if (type == FLOAT16) return vload_half(at, (global const half *)from);
  return as_float((uint)((global const ushort *)from)[at] << 16);
}

// Rounds to the nearest value, ties to even.
INLINE void store(global void *to, long at, int type, float value) {
  const uint bits = as_uint(value);
  if (type == FLOAT32) ((global float *)to)[at] = value;
  else if (type == FLOAT16) vstore_half_rte(value, at, (global half *)to);
  else ((global ushort *)to)[at] = isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}


// Changes the type of a batch of matrices and transposes them. With one column, it changes only the type.
kernel void convert(global const void *from, int from_type, global void *to, int to_type, int count, int rows,
                    int columns) {
  const uint at = get_global_id(0);
  if (at >= count) return;
  uint source = at;
  if (columns > 1) source = (at / rows / columns * rows + at % rows) * columns + at / rows % columns;
  store(to, at, to_type, load(from, source, from_type));
}


#define GEMM(name, trans_a, trans_b)                                                                     \
  kernel GROUP_OF(ITEMS) void name(global const float *restrict a, global const float *restrict b,       \
                                   global float *restrict c, GemmShape p, float alpha, float beta) {     \
    local float4 memory[LOCAL_VECTORS];                                                                  \
    SPECIALIZE(GemmShape, p);                                                                            \
    gemm_tile(a, b, c, p, trans_a, trans_b, alpha, beta, memory);                                        \
  }

#if NEEDED(0)
GEMM(gemm_nn, false, false)
#endif
#if NEEDED(1)
GEMM(gemm_nt, false, true)
#endif
#if NEEDED(2)
GEMM(gemm_tn, true, false)
#endif
#if NEEDED(3)
GEMM(gemm_tt, true, true)
#endif
