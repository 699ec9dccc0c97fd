// A work-item walks down ROWS cells of one column, and carries the cells above and here in registers.
// A cell outside the grid takes the value of the nearest one inside.
kernel void stencil(global const float *x, global float *y, int h, int w, float rate) {
  const int column = get_global_id(0), first = get_global_id(1) * ROWS;
  if (column >= w) return;
  const int left = max(column - 1, 0), right = min(column + 1, w - 1);
  float above = x[max(first - 1, 0) * w + column], here = x[first * w + column];
  for (int row = first; row < min(first + ROWS, h); row++) {
    const float below = x[min(row + 1, h - 1) * w + column];
    const float around = above + below + x[row * w + left] + x[row * w + right];
    y[row * w + column] = here + rate * (around - 4 * here);
    above = here, here = below;
  }
}
