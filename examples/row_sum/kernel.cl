// The work-groups along dimension 0 share one row, and each writes one sum. A work-item adds up a strided
// share of the row, and a tree in local memory joins the group's shares.
kernel void row_sum(global const float *x, global float *sums, int columns) {
  local float shares[GROUP];
  const int item = get_local_id(0), row = get_global_id(1);
  float sum = 0;
  for (long column = get_global_id(0); column < columns; column += get_global_size(0))
    sum += x[row * columns + column];
  shares[item] = sum;
  for (int step = GROUP / 2; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < step) shares[item] += shares[item + step];
  }
  if (item == 0) sums[row * get_num_groups(0) + get_group_id(0)] = shares[0];
}
