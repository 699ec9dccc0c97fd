// A work-group owns GROUP neighbouring outputs of one row, and a work-item owns one of them.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))
void rows(global const float *a, global const float *b, global float *c, int m, int n, int k,
          float alpha, float beta) {
  const int column = get_global_id(0), batch = get_global_id(2), row = batch * m + get_global_id(1);
  if (column >= n) return;
  float sum = 0;
  for (int step = 0; step < k; step++) sum += a[row * k + step] * b[(batch * k + step) * n + column];
  c[row * n + column] = beta == 0 ? alpha * sum : alpha * sum + beta * c[row * n + column];
}
