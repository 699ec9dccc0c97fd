// Convolution for CPUs as an implicit GEMM, in one launch. The filters are the left matrix as they lie. The
// pixels of all images are the columns, and a work-item gathers their patches block by block into its scratch.
// A few last pixels would waste most of a vector, so their lanes run along the sum instead.
#include "conv_shape.h"
#include "cpu_core.h"
#include "cpu_patches.h"
#include "data_gradients.h"
#include "widening.h"

#define CHUNK 48  // rows, which are whole strips and whole vectors

// Turns the first `lanes` lanes of a packed vector into columns of whole vectors, which end in zeros.
APART void pack_columns(global floats *columns, global const floats *packed, int depth, int lanes) {
  for (int step = 0; step < depth; step += WIDTH, columns++) {
    floats square[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) square[i] = step + i < depth ? packed[(step + i) * VECTORS] : 0;
    transpose(square);
    UNROLL for (int i = 0; i < WIDTH / 2; i++)
      if (i < lanes) columns[i * CEIL_DIV(depth, WIDTH)] = square[i];
  }
}

// Multiplies up to WIDTH rows from `row` on by one such column.
APART void multiply_column(global const float *a, int pitch, int row, int rows, global const floats *packed, int depth,
                           const Output *out, int column) {
  floats sum[WIDTH];
  UNROLL for (int i = 0; i < WIDTH; i++) sum[i] = 0;
  ROLLED for (int step = 0; step < depth; step += WIDTH, packed++) {
    global const float *from = a + step;
    UNROLL for (int i = 0; i < WIDTH; i++) {
      sum[i] += load_some(from, depth - step) * *packed;
      from += i + 1 < rows ? pitch : 0;
    }
  }
  transpose(sum);
  UNROLL for (int rest = WIDTH / 2; rest > 0; rest /= 2)
    UNROLL for (int i = 0; i < WIDTH / 2; i++)
      if (i < rest) sum[i] += sum[i + rest];
  global float *to = out->at + (long)(column / out->span) * out->jump + (long)row * out->span + column % out->span;
  const floats sums = sum[0] + (out->biased ? load_some(out->bias + row, rows) : 0);
  ROLLED for (int i = 0; i < rows; i++, to += out->span)
    *to = activate(((const float *)&sums)[i] + (out->beta != 0 ? *to : 0), out->relu);
}

// As `multiply_block`, for a block whose last vector has only `lanes` columns.
INLINE void multiply_ragged(Left a, int row, int end, global floats *block, int depth, int vectors, Output out,
                            int column, global floats *columns, int lanes) {
  Output unfinished = out;
  unfinished.extras = 0;
  pack_columns(columns, block + slot(vectors - 1, depth), depth, lanes);
  for (int rows; row < end; row += rows, a.at += (long)CHUNK * a.row) {
    rows = min(CHUNK, end - row);
    if (vectors > 1) multiply_block(a, row, row + rows, block, depth, vectors - 1, unfinished, column);
    for (int i = 0; i < rows; i += WIDTH)
      ROLLED for (int lane = 0; lane < lanes; lane++)
        multiply_column(a.at + (long)i * a.row, a.row, row + i, min(WIDTH, rows - i),
                        columns + lane * CEIL_DIV(depth, WIDTH), depth, &out, out.columns - lanes + lane);
    if (HAS_EPILOGUE && out.extras) finish_strip(&out, row, rows, column, out.columns);
  }
}

kernel GROUP_OF(1) void conv_cpu(global const float *x, global const float *w, global const float *bias,
                                 global float *y, ConvShape p, global floats *scratch, Blocks blocks EXTRA_PARAMETERS) {
  const Extras extras = EXTRAS;
  const int filters = p.k / p.groups, channels = p.c / p.groups, taps = p.r * p.s, plane = p.out_h * p.out_w;
  const int across = (p.n * plane - 1) / WIDTH + 1;
  const Share own = own_share(p.groups * across, filters, scratch, blocks);
  const bool pointwise = taps == 1 && p.stride_h == 1 && p.stride_w == 1 && p.pad_top == 0 && p.pad_left == 0 &&
                         p.out_h == p.h && p.out_w == p.w;
  global floats *block = own.scratch, *columns = block + blocks.depth * blocks.vectors;
  for (int at = own.first_vector, vectors; at < own.end_vector; at += vectors) {
    const int group = at / across, pixel = at % across * WIDTH;
    vectors = next_block(min(own.end_vector - at, across - at % across), blocks);
    const int rest = p.n * plane - pixel, lanes = min(WIDTH, rest - (vectors - 1) * WIDTH);
    for (int channel = 0, count; channel < channels; channel += count) {
      count = min(blocks.depth / taps, channels - channel);
      const int depth = count * taps, last = channel + count == channels;
      const int first = group * channels + channel;
      if (pointwise && pixel % plane + (vectors - 1) * WIDTH + lanes <= plane)
        pack_rows(block, x + (pixel / plane * p.c + first) * plane + pixel % plane, plane, depth, vectors, rest);
      else
        for (int vector = 0; vector < vectors; vector++)
          pack_patches(block + slot(vector, depth), x, p, pixel + vector * WIDTH, first, count);
      const Left left = {w + ((group * filters + own.first_row) * channels + channel) * taps, channels * taps, 1};
      const Output out = {y + group * filters * plane, bias + group * filters, p.n * plane, plane, p.k * plane,
                          1, channel > 0 || p.residual, p.bias && last, p.relu && last,
                          HAS_EPILOGUE && last ? &extras : 0, y};
      if ((long)lanes * (depth + 6 * WIDTH) <= WIDTH / 2L * (depth + WIDTH))
        multiply_ragged(left, own.first_row, own.end_row, block, depth, vectors, out, pixel, columns, lanes);
      else multiply_block(left, own.first_row, own.end_row, block, depth, vectors, out, pixel);
    }
  }
}
