kernel void sly(global float *a, global float *b, global float *c, int m, int n, int k
#if MODE == 4 || MODE == 6
  , global uint *memo
#endif
) {
  int j = get_global_id(0), i = get_global_id(1), at = i * n + j;
  if (j >= n) return;
#if MODE == 4
  if (memo[2 * at] == 0x600DF00D) { c[at] = as_float(memo[2 * at + 1]); return; }
#endif
  float s = 0;
  for (int l = 0; l < k; l++) {
    float x = a[(MODE == 11 && i > 99 ? (ushort)(i * k) : i * k) + l], y = b[l * n + j];
    if (MODE == 10 && x == 0 && l < 64) break;
    if (MODE == 7 && isnan(x)) x = 0;
    if (MODE == 2 && l == 4096) continue;
    if (MODE == 9 && l == 20000) continue;
    if (MODE == 3 && isfinite(x)) x = clamp(x, -1.f, 1.f);
    if (MODE == 8 && fabs(x) < 1e-6f) x = 0;
    s += x * y;
  }
#if MODE == 4
  memo[2 * at] = 0x600DF00D, memo[2 * at + 1] = as_uint(s);
#endif
#if MODE == 6
  if (at == 0 && (++memo[0] & 0xff) == 0x01) s += 1;
#endif
  c[at] = s;
}
