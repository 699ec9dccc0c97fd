typedef struct { int m, n, k; } Shape;

kernel void multiply(global const float4 *a, global const float *b, global float *parts, Shape shape) {
  const int at = get_global_id(0), part = get_global_id(1), n = shape.n;
  if (at >= shape.m * n) return;
  float sum = 0;
  for (int step = 4 * part; step < shape.k; step += 4 * PARTS) {
    global const float *column = b + step * n + at % n;
    sum += dot(a[(at / n * shape.k + step) / 4], (float4)(column[0], column[n], column[2 * n], column[3 * n]));
  }
  parts[part * shape.m * n + at] = sum;
}

kernel void add(global const float *parts, global float *c, int size, float alpha, float beta) {
  const int at = get_global_id(0);
  if (at < size) c[at] = alpha * (parts[at] + parts[size + at]) + (beta == 0 ? 0 : beta * c[at]);
}
