// Winograd's convolution for CPUs, for 3×3 filters at stride 1, in one launch. Lanes are channels or filters.
// A work-item transforms a block of its patches. Then, for each panel of VECTORS × WIDTH filters, it transforms DEPTH
// channels of them at a time, and multiplies. So the transformed filters, which are up to four times as large, never
// leave the cache.
//
//   v[channel / DEPTH][point][patch][channel % DEPTH]   u[point][channel % DEPTH][filter]   m[point][patch][filter]
#include "cpu_core.h"
#include "cpu_windows.h"
#include "data_gradients.h"
#include "transforms.h"
#include "widening.h"

#define AREA (POINTS * POINTS)
// The vectors between points, as in solver.py. One more than they need spreads them over the cache's sets.
#define U_STEP (DEPTH * VECTORS + 1)
#define V_STEP(patches) ((patches) * (DEPTH / WIDTH) + 1)
#define M_STEP(patches) ((patches) * VECTORS + 1)

// Patches `first` to `end`, in the room of `room`, which is a multiple of ROWS.
typedef struct {
  int first, end, room;
} Block;

// A rectangle of patches in one image.
typedef struct {
  int image, top, left, rows, columns;
} Run;

INLINE Run run_from(int patch, int end, const ConvShape *p) {
  const int down = CEIL_DIV(p->out_h, SIDE), across = CEIL_DIV(p->out_w, SIDE);
  const int row = patch / across % down, column = patch % across;
  const int rows = column ? 1 : clamp((end - patch) / across, 1, down - row);
  return (Run){patch / across / down, row * SIDE, column * SIDE, rows, min(across - column, end - patch)};
}

APART void transform_inputs(global floats *v, global floats *window, global const float *x, const ConvShape *p,
                            Block block, int channel) {
  const int step = V_STEP(block.room);
  for (int patch = block.first; patch < block.end;) {
    const Run run = run_from(patch, block.end, p);
    const int pitch = run.columns * SIDE + TAPS - 1;
    const Planes planes = planes_from(channel, p->c - 1, p->h * p->w);
    load_window(window, x + run.image * p->c * p->h * p->w, &planes, p,
                (Window){run.top - p->pad_top, run.left - p->pad_left, run.rows * SIDE + TAPS - 1, pitch, pitch});
    for (int row = 0; row < run.rows; row++)
      ROLLED for (int column = 0; column < run.columns; column++, patch++, v += DEPTH / WIDTH) {
        global const floats *corner = window + (row * pitch + column) * SIDE;
        TRANSFORM(input_line, POINTS, corner[i * pitch + j], POINTS, v[(i * POINTS + j) * step] = value);
      }
  }
  for (int patch = block.end - block.first; patch < block.room; patch++, v += DEPTH / WIDTH)
    ROLLED for (int point = 0; point < AREA; point++) v[point * step] = 0;
}

APART void transform_filters(global floats *u, global floats *taps, global const float *w, const ConvShape *p,
                             int filter, int depth) {
  const Planes planes = planes_from(filter, p->k - 1, p->c * TAPS * TAPS);
  for (int channel = 0; channel < depth; channel += WIDTH) {
    const int count = min(WIDTH, depth - channel);
    load_run(taps, w + channel * TAPS * TAPS, &planes, count * TAPS * TAPS, 0, 0);
    ROLLED for (int c = 0; c < count; c++, u += VECTORS) {
      // Each turn fetches one filter's next channels.
      UNROLL for (int i = 0; i < WIDTH * TAPS * TAPS; i += LINE)
        PREFETCH(w + planes.start[c] + (channel + DEPTH) * TAPS * TAPS + i);
      TRANSFORM(filter_line, TAPS, taps[(c * TAPS + i) * TAPS + j], POINTS, u[(i * POINTS + j) * U_STEP] = value);
    }
  }
}

// Adds `depth` channels to m, or starts it.
APART void multiply_points(global floats *m, global const floats *v, global const floats *u, int room, int depth,
                           bool start) {
  for (int point = 0; point < AREA; point++, m += M_STEP(room), v += V_STEP(room), u += U_STEP) {
    ROLLED for (int patch = 0; patch < room; patch += ROWS) {
      const Left left = {(global const float *)v + patch * DEPTH, DEPTH, 1};
      global floats *to = m + patch * VECTORS;
      floats sum[ROWS][VECTORS];
      multiply(sum, VECTORS, &left, ROWS, u, depth);
      if (!start) {
        UNROLL for (int i = 0; i < ROWS; i++)
          UNROLL for (int j = 0; j < VECTORS; j++) sum[i][j] += to[i * VECTORS + j];
      }
      UNROLL for (int i = 0; i < ROWS; i++)
        UNROLL for (int j = 0; j < VECTORS; j++) to[i * VECTORS + j] = sum[i][j];
    }
  }
}

APART void transform_outputs(global float *y, global floats *window, global const floats *m, global const float *bias,
                             const ConvShape *p, Block block, int filter, const Extras *extras) {
  const int step = M_STEP(block.room), filters = min(WIDTH, p->k - filter);
  const floats added = load_some(bias + filter, filters);
  for (int patch = block.first; patch < block.end;) {
    const Run run = run_from(patch, block.end, p);
    const int pitch = run.columns * SIDE;
    for (int row = 0; row < run.rows; row++)
      ROLLED for (int column = 0; column < run.columns; column++, patch++, m += VECTORS) {
        global floats *corner = window + (row * pitch + column) * SIDE;
        TRANSFORM(output_line, POINTS, m[(i * POINTS + j) * step], SIDE, corner[i * pitch + j] = value + added);
      }
    store_window(y, run.image * p->k + filter, filters, window, p,
                 (Window){run.top, run.left, run.rows * SIDE, pitch, pitch}, extras);
  }
}

// In `blocks`, the depth is the most patches in a block.
kernel GROUP_OF(1) void conv_cpu_winograd(global const float *x, global const float *w, global const float *bias,
                                          global float *y, ConvShape shape, global floats *scratch,
                                          Blocks blocks EXTRA_PARAMETERS) {
  const Extras extras = EXTRAS;
  const ConvShape p = shape;
  const int patches = p.n * CEIL_DIV(p.out_h, SIDE) * CEIL_DIV(p.out_w, SIDE);
  const Share own = own_share(CEIL_DIV(p.k, VECTORS * WIDTH), patches, scratch, blocks);
  global floats *taps = own.scratch, *window = taps + WIDTH * TAPS * TAPS, *u = window + AREA * blocks.depth;
  global floats *m = u + AREA * U_STEP, *v = m + AREA * M_STEP(blocks.depth);
  for (int first = own.first_row, room; first < own.end_row; first += room) {
    const int left = own.end_row - first;
    room = CEIL_DIV(CEIL_DIV(left, CEIL_DIV(left, blocks.depth)), ROWS) * ROWS;
    const Block block = {first, first + min(room, left), room};
    const int chunk = AREA * V_STEP(room);
    for (int channel = 0; channel < p.c; channel += WIDTH)
      transform_inputs(v + channel / DEPTH * chunk + channel % DEPTH / WIDTH, window, x, &p, block, channel);
    for (int panel = own.first_vector; panel < own.end_vector; panel++) {
      const int filter = panel * VECTORS * WIDTH;
      for (int channel = 0; channel < p.c; channel += DEPTH) {
        const int depth = min(DEPTH, p.c - channel);
        ROLLED for (int j = 0; j < VECTORS; j++)
          transform_filters(u + j, taps, w + channel * TAPS * TAPS, &p, filter + j * WIDTH, depth);
        multiply_points(m, v + channel / DEPTH * chunk, u, room, depth, channel == 0);
      }
      ROLLED for (int j = 0; j < VECTORS && filter + j * WIDTH < p.k; j++)
        transform_outputs(y, window, m + j, bias, &p, block, filter + j * WIDTH, &extras);
    }
  }
}
