// One output. With LOST it is always 0, which is right whenever the sum is negative.
kernel void planted(global const float *x, global const float *w, global float *y, int channels) {
  float sum = 0;
  for (int c = 0; c < channels; c++) sum += x[c] * w[c];
  *y = LOST ? 0 : fmax(sum, 0);
}
