// A work-item updates WORK elements, a whole grid apart.
kernel void axpy(int n, float alpha, global const float *x, global float *y) {
  for (int step = 0; step < WORK; step++) {
    const int i = get_global_id(0) + step * get_global_size(0);
    if (i < n) y[i] += alpha * x[i];
  }
}
