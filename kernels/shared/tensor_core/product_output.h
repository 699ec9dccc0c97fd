// From a product's sums to its output: alpha, beta, bias, ReLU or an epilogue, then one rounding.
#include "epilogue.h"
#include "product.h"
#include "ptx.h"

#define JOIN_ITEMS 128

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

// The addend is what a tile reads in the output's own shape: an epilogue's first such input, or else the old output.
#define NUMBER_IF_WHOLE(e, whole) whole ? e :
#define INPUT_IF_WHOLE(e, whole) whole ? o.extras.extra##e :
enum { ADDEND_EXTRA = EACH_EXTRA(NUMBER_IF_WHOLE) -1 };
INLINE int has_addend(Output o) { return ADDEND_EXTRA >= 0 || o.beta != 0; }
INLINE global const uchar *addend_of(Output o) { return (global const uchar *)(EACH_EXTRA(INPUT_IF_WHOLE) o.to); }

// Where a column starts in the output.
INLINE uint output_at(Layout l, uint batch, uint column) {
  return l.offset + batch * l.batch_stride + column / l.plane * l.plane_stride + column % l.plane;
}

// Writes `total` values: `count` neighbouring columns of every `count`th row. Each option is one branch for all
// of them, so their loads are in flight together.
INLINE void finish(Output o, Product p, uint batch, uint row, uint column, float *values, int count, int total) {
  const Layout l = o.layout;
  const uint at = output_at(l, batch, column), last = p.rows - 1;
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

// So many `ways` of a warp's lanes share the splits of `count` columns.
INLINE void join_columns(Output o, Product p, uint ways, int count) {
  const uint lanes = 32 / ways, lane = get_local_id(0) % 32, item = (uint)get_global_id(0) / 32 * lanes + (lane & (lanes - 1));
  const uint across = piece_columns(p) / count, line = item / across, tile = line / piece_rows(p);
  const Tile t = locate(p, p.whole + min(tile, split_tiles(p) - 1));
  const uint row = t.row + line % piece_rows(p), column = t.column + item % across * count;
  const uint apart = split_tiles(p) * piece_rows(p) * piece_columns(p);
  const int inside = tile < split_tiles(p) && row < p.rows && column < p.columns;
  global const float *from = partial_at(o, p, t, row, column);
  float values[4] = {0};
  for (uint first = lane / lanes; inside && first < p.splits; first += 8 * ways) {
    float parts[8][4] = {0};
    UNROLL for (int i = 0; i < 8; i++) {
      const uint split = first + i * ways;
      if (split < p.splits && count == 1) parts[i][0] = from[split * apart];
      if (split < p.splits && count > 1) read_floats(parts[i], from + split * apart);
    }
    UNROLL for (int i = 0; i < 8 * count; i++) values[i % count] += parts[i / count][i % count];
  }
  for (uint bits = lanes; bits < 32; bits *= 2) {
    UNROLL for (int i = 0; i < count; i++) values[i] += from_partner(values[i], bits);
  }
  if (inside && lane < lanes) finish(o, p, t.batch, row, column, values, count, count);
}

// Adds a sum's splits in a fixed order, so the result is the same from run to run.
kernel GROUP_OF(JOIN_ITEMS) void join(int ways, Product p, OUTPUT_PARAMETERS) {
  const Output o = OUTPUT;
  if (layout.vectors) join_columns(o, p, ways, 4);
  else join_columns(o, p, ways, 1);
}
