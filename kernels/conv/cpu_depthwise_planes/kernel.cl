// Convolution for CPUs where each filter reads one channel. A vector is one pixel of WIDTH planes of the output.
// A work-item takes tiles of such planes one by one: it loads the tile's window, sums COLUMNS neighbouring pixels at
// a time in registers, and stores the tile.
#include "cpu_windows.h"
#include "data_gradients.h"
#include "widening.h"

// A tile's outputs, whose columns are a multiple of COLUMNS, and the inputs that they read.
typedef struct {
  int rows, columns, in_rows, in_columns;
} Tile;

// The filters' taps are followed by their bias.
APART void load_filters(global floats *taps, global const float *w, global const float *bias, const ConvShape *p,
                        Planes *inputs, int first) {
  Planes filters, biases;
  const int size = p->r * p->s, copies = p->k / p->c;
  for (int i = 0, filter = first % p->k, input = first / copies, copy = first % copies; i < WIDTH; i++) {
    filters.start[i] = filter * size, biases.start[i] = filter, inputs->start[i] = input * p->h * p->w;
    if (first + i + 1 >= p->n * p->k) continue;
    if (++filter == p->k) filter = 0;
    if (++copy == copies) copy = 0, input++;
  }
  load_run(taps, w, &filters, size, 0, 0);
  load_run(taps + size, bias, &biases, 1, 0, 0);
}

// `stride` is a constant where it can be.
INLINE void filter_strided(global floats *to, global const floats *window, global const floats *taps, ConvShape p,
                           Window out, int pitch, int stride) {
  for (int row = 0; row < out.rows; row++)
    for (int column = 0; column < out.columns; column += COLUMNS) {
      global const floats *line = window + row * p.stride_h * pitch + column * stride, *tap = taps;
      floats sum[COLUMNS];
      UNROLL for (int i = 0; i < COLUMNS; i++) sum[i] = 0;
      ROLLED for (int r = 0; r < p.r; r++, line += p.dilation_h * pitch)
        ROLLED for (int s = 0; s < p.s; s++, tap++)
          UNROLL for (int i = 0; i < COLUMNS; i++) sum[i] += *tap * (line + s * p.dilation_w)[i * stride];
      UNROLL for (int i = 0; i < COLUMNS; i++) to[row * out.pitch + column + i] = sum[i] + *tap;
    }
}

APART void filter_window(global floats *to, global const floats *window, global const floats *taps, const ConvShape *p,
                         Window out, int pitch) {
  if (p->stride_w == 1) filter_strided(to, window, taps, *p, out, pitch, 1);
  else filter_strided(to, window, taps, *p, out, pitch, p->stride_w);
}

kernel GROUP_OF(1) void conv_cpu_depthwise_planes(global const float *x, global const float *w, global const float *bias,
                                                  global float *y, ConvShape shape, global floats *scratch, int vectors,
                                                  Tile tile EXTRA_PARAMETERS) {
  const Extras extras = EXTRAS;
  const ConvShape p = shape;
  const int item = get_global_id(0), items = get_global_size(0);
  const int across = CEIL_DIV(p.out_w, tile.columns), tiles = CEIL_DIV(p.out_h, tile.rows) * across;
  const int all = CEIL_DIV(p.n * p.k, WIDTH) * tiles, start = part_start(all, items, item);
  global floats *taps = scratch + (long)item * vectors, *sums = taps + p.r * p.s + 1;
  global floats *window = sums + tile.rows * tile.columns;
  Planes inputs;
  for (int at = start, end = part_start(all, items, item + 1); at < end; at++) {
    const int first = at / tiles * WIDTH, top = at % tiles / across * tile.rows, left = at % across * tile.columns;
    if (at == start || at % tiles == 0) load_filters(taps, w, bias, &p, &inputs, first);
    const Window out = {top, left, min(tile.rows, p.out_h - top), min(tile.columns, p.out_w - left), tile.columns};
    const Window in = {top * p.stride_h - p.pad_top, left * p.stride_w - p.pad_left,
                       tile.in_rows - (tile.rows - out.rows) * p.stride_h, tile.in_columns, tile.in_columns};
    load_window(window, x, &inputs, &p, in);
    filter_window(sums, window, taps, &p, out, in.pitch);
    store_window(y, first, min(WIDTH, p.n * p.k - first), sums, &p, out, &extras);
  }
}
