// From a product's sums to its output: alpha, beta, bias, ReLU or an epilogue, then one rounding.
#include "epilogue.h"
#include "product.h"
#include "ptx.h"

#define JOIN_ITEMS 128
#define STAGING_BYTES 2048  // a warp's block

// Columns come in planes, which are the images of an NCHW output. With `vectors`, every four are aligned.
typedef struct {
  int batch_stride, row_stride, plane, plane_stride, vectors, bias_stride, bias_by_row, bias_by_column, relu;
  int channels_by_row;
  int raw;  // the sums go to `partial` even when they are not split
  int offset;
} Layout;

typedef struct {
  global void *to;
  global float *partial;  // the pieces of the split tiles
  global const void *bias;
  Layout layout;
  float alpha, beta;
  Extras extras;
} Output;

#define OUTPUT_PARAMETERS \
  global void *to, global float *partial, global const void *bias, Layout layout, float alpha, float beta EXTRA_PARAMETERS
#define OUTPUT {to, partial, bias, layout, alpha, beta, EXTRAS}

INLINE void write_floats(global float *to, const float *values) {
  float4 four;
  four.x = values[0], four.y = values[1], four.z = values[2], four.w = values[3];
  *(global float4 *)to = four;
}

INLINE void read_floats(float *values, global const float *from) {
  const float4 four = *(global const float4 *)from;
  values[0] = four.x, values[1] = four.y, values[2] = four.z, values[3] = four.w;
}

INLINE void read_output(float *values, global const void *from, uint at, int count) {
  if (count == 1) values[0] = load(from, at, TYPE);
  else if (TYPE == FLOAT32) read_floats(values, (global const float *)from + at);
  else {
    const uint2 four = *(global const uint2 *)((global const ushort *)from + at);
    UNROLL for (int i = 0; i < 4; i++) values[i] = unpack(i < 2 ? four.x : four.y, i % 2);
  }
}

INLINE void write_output(global void *to, uint at, const float *values, int count) {
  if (count == 1) store(to, at, TYPE, values[0]);
  else if (TYPE == FLOAT32) write_floats((global float *)to + at, values);
  else {
    uint2 four;
    four.x = pack(values[0], values[1]), four.y = pack(values[2], values[3]);
    *(global uint2 *)((global ushort *)to + at) = four;
  }
}

// Reads an epilogue's input for the values of `finish`. Rows past the last repeat it.
#define READ_EXTRA(e, whole)                                                                                 \
  float extra##e[16];                                                                                        \
  UNROLL for (int i = 0; i < total; i += count) {                                                            \
    const uint line = min(row + i, last), channel = batch * l.bias_stride;                                   \
    if (whole) read_output(extra##e + i, o.extras.extra##e, at + line * l.row_stride, count);                \
    else if (!l.channels_by_row) read_output(extra##e + i, o.extras.extra##e, channel + column, count);      \
    else UNROLL for (int j = 0; j < count; j++) extra##e[i + j] = load(o.extras.extra##e, channel + line, TYPE); \
  }
#define EXTRA_AT_I(e, whole) , extra##e[i]

// Writes `total` values: `count` neighbouring columns of every `count`th row. Each option is one branch for all
// of them, so their loads are in flight together.
INLINE void finish(Output o, Product p, uint batch, uint row, uint column, float *values, int count, int total) {
  const Layout l = o.layout;
  const uint at = l.offset + batch * l.batch_stride + column / l.plane * l.plane_stride + column % l.plane;
  const uint last = p.rows - 1;
  float added[4] = {0};
  if (l.bias_by_column) read_output(added, o.bias, batch * l.bias_stride + column, count);
  UNROLL for (int i = 0; i < total; i++) values[i] = o.alpha * values[i] + added[i % count];
  if (l.bias_by_row) {
    UNROLL for (int i = 0; i < total; i++) values[i] += load(o.bias, batch * l.bias_stride + min(row + i / count * count, last), TYPE);
  }
  if (o.beta != 0) {
    UNROLL for (int i = 0; i < total; i += count) {
      UNROLL for (int j = 0; j < count; j++) added[j] = 0;
      if (row + i <= last) read_output(added, o.to, at + (row + i) * l.row_stride, count);
      UNROLL for (int j = 0; j < count; j++) values[i + j] += o.beta * added[j];
    }
  }
  EACH_EXTRA(READ_EXTRA)
  UNROLL for (int i = 0; i < total; i++) values[i] = epilogue(values[i] EACH_EXTRA(EXTRA_AT_I));
  if (l.relu) {
    UNROLL for (int i = 0; i < total; i++) values[i] = values[i] < 0 ? 0 : values[i];
  }
  UNROLL for (int i = 0; i < total; i += count)
    if (row + i <= last) write_output(o.to, at + (row + i) * l.row_stride, values + i, count);
}

// A piece has the rows of its tile that the product can fill, and as many columns, rounded up to four.
INLINE uint piece_rows(Product p) { return min(p.rows, TILE_ROWS(p)); }
INLINE uint piece_columns(Product p) { return CEIL_DIV((uint)min(p.columns, TILE_COLUMNS(p)), 4) * 4; }

INLINE global float *partial_at(Output o, Product p, Tile t, uint row, uint column) {
  if (o.layout.raw) return o.partial + (row * (CEIL_DIV((uint)p.columns, 4) * 4) + column);
  return o.partial + ((t.piece * piece_rows(p) + row - t.row) * piece_columns(p) + column - t.column);
}

// A warp's block in shared memory has 16 rows of 32 floats. The XOR spreads four rows over the banks.
INLINE uint staged(uint staging, uint row, uint column) { return staging + 4 * (32 * row + (column ^ row % 4 * 8)); }

// A turned block is read down its columns, so a second XOR spreads every fourth row.
INLINE uint staged_sum(Product p, uint staging, uint row, uint column) {
  return staged(staging, row, TURNED(p) ? column ^ row / 4 * 4 : column);
}

// Each lane takes four neighbouring columns of every fourth row of the staged block.
INLINE void drain_fours(Output o, Product p, Tile t, uint staging, uint top, uint left) {
  const uint lane = get_local_id(0) % 32, row = TURNED(p) ? lane / 4 % 4 + lane / 16 * 16 : lane / 8;
  const uint column = (TURNED(p) ? lane % 4 : lane % 8) * 4;
  if (left + column >= p.columns) return;
  float values[16];
  if (TURNED(p)) {
    UNROLL for (int i = 0; i < 16; i++) read_one(values + i, staged_sum(p, staging, column + i % 4, row + i / 4 * 4));
  } else {
    UNROLL for (int i = 0; i < 16; i += 4) read_four(values + i, staged(staging, row, column) + 128 * i);
  }
  if (t.piece < 0 && !o.layout.raw) finish(o, p, t.batch, top + row, left + column, values, 4, 16);
  else {
    UNROLL for (int i = 0; i < 16; i += 4)
      if (top + row + i < p.rows) write_floats(partial_at(o, p, t, top + row + i, left + column), values + i);
  }
}

// Each lane takes one column. More rows at once would cost the registers that a second work-group needs.
INLINE void drain_singles(Output o, Product p, Tile t, uint staging, uint top, uint left) {
  const uint lane = get_local_id(0) % 32, column = TURNED(p) ? lane % 16 : lane, first = TURNED(p) ? lane / 16 * 16 : 0;
  if (left + column >= p.columns) return;
#pragma unroll 1
  for (int row = first; row < first + 16; row += 4) {
    float values[4];
    UNROLL for (int i = 0; i < 4; i++)
      read_one(values + i, TURNED(p) ? staged_sum(p, staging, column, row + i) : staged(staging, i, column) + 128 * row);
    finish(o, p, t.batch, top + row, left + column, values, 1, 4);
  }
}

// Writes a warp's sums: DRAIN_BLOCKS blocks of 16 rows, `row_step` apart, each of DRAIN_COLUMNS columns, in
// the tensor cores' order. They pass through shared memory, so that a row's stores are contiguous.
INLINE void drain(Output o, Product p, Tile t, const float *sums, uint staging, uint top, uint left, int row_step) {
  const uint lane = get_local_id(0) % 32, across = DRAIN_COLUMNS / 32;
#pragma unroll 1
  for (uint block = 0; block < DRAIN_BLOCKS * across; block++) {
    const uint down = block / across * row_step, right = block % across * 32;
    const uint row = top + (TURNED(p) ? right : down), column = left + (TURNED(p) ? down : right);
    if (row >= p.rows || column >= p.columns) continue;
    sync_warp();
    // If a branch picks the block, the driver's compiler moves all the sums to memory. If this loop is
    // unrolled, they spill.
    UNROLL for (int i = 0; i < DRAIN_BLOCKS * DRAIN_COLUMNS / 4; i++)
      write_two_if(i / 8 == block, staged_sum(p, staging, lane / 4 + i % 2 * 8, i % 8 / 2 * 8 + lane % 4 * 2), sums + 2 * i);
    sync_warp();
    if (o.layout.vectors || t.piece >= 0 || o.layout.raw) drain_fours(o, p, t, staging, row, column);
    else drain_singles(o, p, t, staging, row, column);
  }
}

INLINE void join_columns(Output o, Product p, int count) {
  const uint across = piece_columns(p) / count, line = (uint)get_global_id(0) / across, tile = line / piece_rows(p);
  if (tile >= split_tiles(p)) return;
  const Tile t = locate(p, p.whole + tile);
  const uint row = t.row + line % piece_rows(p), column = t.column + (uint)get_global_id(0) % across * count;
  if (row >= p.rows || column >= p.columns) return;
  global const float *from = partial_at(o, p, t, row, column);
  const uint apart = split_tiles(p) * piece_rows(p) * piece_columns(p);
  float values[4] = {0};
#pragma unroll 8
  for (int split = 0; split < p.splits; split++) {
    float part[4];
    if (count == 1) part[0] = from[split * apart];
    else read_floats(part, from + split * apart);
    UNROLL for (int i = 0; i < count; i++) values[i] += part[i];
  }
  finish(o, p, t.batch, row, column, values, count, count);
}

// Adds a sum's splits in a fixed order, so the result is the same from run to run.
kernel GROUP_OF(JOIN_ITEMS) void join(Product p, OUTPUT_PARAMETERS) {
  const Output o = OUTPUT;
  if (layout.vectors) join_columns(o, p, 4);
  else join_columns(o, p, 1);
}
