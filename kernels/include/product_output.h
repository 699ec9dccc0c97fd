// From a product's sums to its output: alpha, beta, bias and ReLU, then one rounding.
#include "product.h"
#include "ptx.h"

#define JOIN_ITEMS 128
#define STAGING_BYTES 2048  // a warp's piece: 16 rows of 32 floats

// Columns come in planes, which are the images of an NCHW output. With `vectors`, every four are aligned.
typedef struct {
  int batch_stride, row_stride, plane, plane_stride, vectors, bias_stride, bias_by_row, bias_by_column, relu;
} Layout;

typedef struct {
  global void *to;
  global float *partial;  // of a split sum: splits × batches × rows × columns, the last rounded up to four
  global const void *bias;
  Layout layout;
  float alpha, beta;
} Output;

#define OUTPUT_PARAMETERS \
  global void *to, global float *partial, global const void *bias, Layout layout, float alpha, float beta
#define OUTPUT {to, partial, bias, layout, alpha, beta}

// What the rows of one or four neighbouring columns share.
typedef struct {
  uint at, first_bias;
  float bias[4];
} Columns;

INLINE Columns columns_at(Output o, uint batch, uint column, int count) {
  Columns c;
  c.at = batch * o.layout.batch_stride + column / o.layout.plane * o.layout.plane_stride + column % o.layout.plane;
  c.first_bias = batch * o.layout.bias_stride;
  UNROLL for (int i = 0; i < 4; i++)
    c.bias[i] = i < count && o.layout.bias_by_column ? load(o.bias, c.first_bias + column + i, TYPE) : 0;
  return c;
}

INLINE void write_floats(global float *to, const float *values) {
  float4 four;
  four.x = values[0], four.y = values[1], four.z = values[2], four.w = values[3];
  *(global float4 *)to = four;
}

INLINE void finish(Output o, Columns c, uint row, float *values, int count) {
  const uint at = c.at + row * o.layout.row_stride;
  const float bias = o.layout.bias_by_row ? load(o.bias, c.first_bias + row, TYPE) : 0;
  UNROLL for (int i = 0; i < 4; i++)
    if (i < count) values[i] = o.alpha * values[i] + (bias + c.bias[i]);
  if (o.beta != 0) {
    UNROLL for (int i = 0; i < 4; i++)
      if (i < count) values[i] += o.beta * load(o.to, at + i, TYPE);
  }
  UNROLL for (int i = 0; i < 4; i++)
    if (i < count && o.layout.relu && values[i] < 0) values[i] = 0;
  if (count == 1) store(o.to, at, TYPE, values[0]);
  else if (TYPE == FLOAT32) write_floats((global float *)o.to + at, values);
  else {
    uint2 four;
    four.x = pack(values[0], values[1]), four.y = pack(values[2], values[3]);
    *(global uint2 *)((global ushort *)o.to + at) = four;
  }
}

INLINE global float *partial_at(Output o, Product p, uint split, uint batch, uint row, uint column) {
  return o.partial + ((split * p.batches + batch) * p.rows + row) * (CEIL_DIV((uint)p.columns, 4) * 4) + column;
}

// The XOR spreads four rows over the banks.
INLINE uint staged(uint staging, uint row, uint column) { return staging + 4 * (32 * row + (column ^ row % 4 * 8)); }

// Each lane takes `count` neighbouring columns of the staged piece.
INLINE void drain_piece(Output o, Product p, Tile t, uint staging, uint top, uint left, int count) {
  const uint lane = get_local_id(0) % 32, column = lane * count % 32;
  if (left + column >= p.columns) return;
  Columns c;
  if (p.splits == 1) c = columns_at(o, t.batch, left + column, count);
#pragma unroll 4
  for (int turn = 0; turn < 16; turn += count) {
    const uint row = turn + lane * count / 32;
    float values[4];
    if (count == 1) read_one(values, staged(staging, row, column));
    else read_four(values, staged(staging, row, column));
    if (top + row >= p.rows) continue;
    if (p.splits == 1) finish(o, c, top + row, values, count);
    else if (count == 4) write_floats(partial_at(o, p, t.split, t.batch, top + row, left + column), values);
  }
}

// Writes a warp's sums: DRAIN_BLOCKS blocks of 16 rows, `row_step` apart, each of DRAIN_COLUMNS columns, in
// the tensor cores' order. They pass through shared memory, so that a row's stores are contiguous.
INLINE void drain(Output o, Product p, Tile t, const float *sums, uint staging, uint top, uint left, int row_step) {
  const uint lane = get_local_id(0) % 32, across = DRAIN_COLUMNS / 32;
#pragma unroll 1
  for (uint piece = 0; piece < DRAIN_BLOCKS * across; piece++) {
    const uint row = top + piece / across * row_step, column = left + piece % across * 32;
    if (row >= p.rows || column >= p.columns) continue;
    sync_warp();
    // If a branch picks the piece, the driver's compiler moves all the sums to memory. If this loop is
    // unrolled, they spill.
    UNROLL for (int i = 0; i < DRAIN_BLOCKS * DRAIN_COLUMNS / 4; i++)
      write_two_if(i / 8 == piece, staged(staging, lane / 4 + i % 2 * 8, i % 8 / 2 * 8 + lane % 4 * 2), sums + 2 * i);
    sync_warp();
    if (o.layout.vectors || p.splits > 1) drain_piece(o, p, t, staging, row, column, 4);
    else drain_piece(o, p, t, staging, row, column, 1);
  }
}

INLINE void join_columns(Output o, Product p, int count) {
  const uint across = p.columns / count, line = get_global_id(0) / across, column = get_global_id(0) % across * count;
  const uint batch = line / p.rows, row = line % p.rows;
  if (batch >= p.batches) return;
  float values[4] = {0};
#pragma unroll 8
  for (int split = 0; split < p.splits; split++) {
    global const float *from = partial_at(o, p, split, batch, row, column);
    if (count == 1) values[0] += *from;
    else {
      const float4 four = *(global const float4 *)from;
      values[0] += four.x, values[1] += four.y, values[2] += four.z, values[3] += four.w;
    }
  }
  finish(o, columns_at(o, batch, column, count), row, values, count);
}

// Adds a sum's splits in a fixed order, so the result is the same from run to run.
kernel GROUP_OF(JOIN_ITEMS) void join(Product p, OUTPUT_PARAMETERS) {
  const Output o = OUTPUT;
  if (layout.vectors) join_columns(o, p, 4);
  else join_columns(o, p, 1);
}
