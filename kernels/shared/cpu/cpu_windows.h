// Windows of WIDTH planes, transposed so that a vector is one pixel of them all. A kernel that works on such vectors
// fills its lanes at any size of plane, and no stride or padding costs it a shuffle.
#include "conv_shape.h"
#include "cpu_epilogue.h"

// Where each lane's plane starts. The lanes past the last plane repeat it.
typedef struct {
  int start[WIDTH];
} Planes;

// The window's vectors lie row after row, `pitch` apart.
typedef struct {
  int top, left, rows, columns, pitch;
} Window;

INLINE Planes planes_from(int first, int last, int size) {
  Planes planes;
  UNROLL for (int i = 0; i < WIDTH; i++) planes.start[i] = min(first + i, last) * size;
  return planes;
}

// Transposes `count` neighbours of each plane. `gap` vectors are skipped after every `columns`.
APART void load_run(global floats *to, global const float *from, const Planes *planes, int count, int columns, int gap) {
  for (int column = 0; count > 0; count -= WIDTH, from += WIDTH) {
    floats square[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) square[i] = load_some(from + planes->start[i], count);
    transpose(square);
    UNROLL for (int i = 0; i < WIDTH; i++) {
      if (i >= count) return;
      *to++ = square[i];
      if (++column == columns) column = 0, to += gap;
    }
  }
}

// Loads a window of the input, with zeros for the padding and for what no output reads.
APART void load_window(global floats *to, global const float *x, const Planes *planes, const ConvShape *p, Window at) {
  const int h = min(p->h, (p->out_h - 1) * p->stride_h + (p->r - 1) * p->dilation_h + 1 - p->pad_top);
  const int w = min(p->w, (p->out_w - 1) * p->stride_w + (p->s - 1) * p->dilation_w + 1 - p->pad_left);
  const int top = clamp(-at.top, 0, at.rows), bottom = clamp(h - at.top, top, at.rows);
  const int left = clamp(-at.left, 0, at.columns), right = clamp(w - at.left, left, at.columns);
  for (int row = 0; row < at.rows; row++) {
    const int resume = row >= top && row < bottom ? right : left;
    ROLLED for (int i = 0; i < left; i++) to[row * at.pitch + i] = 0;
    ROLLED for (int i = resume; i < at.columns; i++) to[row * at.pitch + i] = 0;
  }
  const int columns = right - left, joined = columns == p->w ? bottom - top : 1;  // whole rows are one run
  for (int row = top; row < bottom && columns > 0; row += joined)
    load_run(to + row * at.pitch + left, x + (at.top + row) * p->w + (at.left + left), planes, joined * columns, columns,
             at.pitch - columns);
}

// Turns a window of biased sums into the outputs of `count` planes from `first` on, as far as it lies in them.
APART void store_window(global float *y, int first, int count, global const floats *from, const ConvShape *shape,
                        Window at, const Extras *extras) {
  const ConvShape p = *shape;
  const int rows = min(at.rows, p.out_h - at.top), columns = min(at.columns, p.out_w - at.left);
  const int joined = columns == p.out_w ? rows : 1, plane = p.out_h * p.out_w;
  for (int row = 0, column = 0; row < rows; row += joined)
    for (int done = 0, left; (left = joined * columns - done) > 0; done += WIDTH) {
      floats square[WIDTH];
      UNROLL for (int i = 0; i < WIDTH; i++) {
        square[i] = 0;
        if (i >= left) continue;
        square[i] = *from++;
        if (++column == columns) column = 0, from += at.pitch - columns;
      }
      transpose(square);
      long to = (long)first * plane + (at.top + row) * p.out_w + at.left + done;
      ROLLED for (int i = 0; i < count; i++, to += plane) {
        const floats sums = activate_vector(p.residual ? square[i] + load_some(y + to, left) : square[i], p.relu);
        store_some(y + to, finished_vector(extras, sums, to, (first + i) % p.k, left), left);
      }
    }
}
