float scale(float sum, float alpha, float beta, global const float *old) {
  return beta == 0 ? alpha * sum : alpha * sum + beta * *old;
}
