// A product so small that its time is latency. Each lane reads its fragments straight from memory, in any layout and
// alignment, so there is no pipeline to fill and no copy before. A work-group owns 32×32 outputs, and its SLICES warps
// share the sum, 32 steps at a time. A lane holds four neighbouring lines of each operand, and eight steps of those.
#define TILE_M 32
#define TILE_N 32
#define BAND 1
#include "each.h"
#include "product_output.h"

#define SINGLES 5  // beside ALONG and ACROSS: element by element
#define PITCH 144  // the bytes of a row of a warp's sums in shared memory

typedef struct { int offset, batch_stride, line_stride, step_stride; } Strided;

// Outside the operand, the values are zeros.
INLINE void read_fragment(uint pairs[4][4], int kind, global const ushort *from, Strided s, uint line, uint lines,
                          uint step, uint steps) {
  if (kind == ALONG) EACH(j, 4) {
    uint4 eight = {0, 0, 0, 0};
    if (line + j < lines && step < steps) eight = *(global const uint4 *)(from + ((line + j) * s.line_stride + step));
    pairs[j][0] = eight.x, pairs[j][1] = eight.y, pairs[j][2] = eight.z, pairs[j][3] = eight.w;
  }
  if (kind == ACROSS) EACH(i, 8) {
    uint2 four = {0, 0};
    if (line < lines && step + i < steps) four = *(global const uint2 *)(from + ((step + i) * s.step_stride + line));
    EACH(j, 4) {
      const uint bits = (j < 2 ? four.x : four.y) >> j % 2 * 16;
      pairs[j][i / 2] = i % 2 ? pairs[j][i / 2] | bits << 16 : bits & 0xffff;
    }
  }
  if (kind == SINGLES) EACH(i, 8) EACH(j, 4) {
    const uint bits = line + j < lines && step + i < steps ? from[(line + j) * s.line_stride + (step + i) * s.step_stride] : 0;
    pairs[j][i / 2] = i % 2 ? pairs[j][i / 2] | bits << 16 : bits;
  }
}

INLINE void multiply(uint memory, int left_kind, global const ushort *left, Strided ls, int right_kind,
                     global const ushort *right, Strided rs, Product p, Output o) {
  const uint item = get_local_id(0), lane = item % 32, own = lane / 4 * 4, tile = get_group_id(0);
  const uint across = tiles_across(p), down = tiles_down(p), batch = tile / across / down;
  const uint top = tile / across % down * 32, first = tile % across * 32;
  left += ls.offset + batch * ls.batch_stride, right += rs.offset + batch * rs.batch_stride;
  float sums[2][4][4] = {0};
#pragma unroll 1
  for (uint start = item - lane; start < p.length; start += IN_FLIGHT * 32 * SLICES) {
    uint a[IN_FLIGHT][4][4], b[IN_FLIGHT][4][4];
    EACH(turn, IN_FLIGHT) {
      const uint step = start + turn * 32 * SLICES + lane % 4 * 8;
      read_fragment(a[turn], left_kind, left, ls, top + own, p.rows, step, p.length);
      read_fragment(b[turn], right_kind, right, rs, first + own, p.columns, step, p.length);
    }
    EACH(turn, IN_FLIGHT) EACH(side, 2) EACH(i, 2) {
      const uint *upper = a[turn][2 * i] + 2 * side, *lower = a[turn][2 * i + 1] + 2 * side;
      const uint rows[4] = {upper[0], lower[0], upper[1], lower[1]};
      EACH(j, 4) mma(sums[i][j], rows, b[turn][j] + 2 * side);
    }
  }
  EACH(row, 4) EACH(pair, 4) {
    const float *one = sums[row / 2][pair % 2 * 2], *other = sums[row / 2][pair % 2 * 2 + 1];
    const float two[2] = {one[row % 2 * 2 + pair / 2], other[row % 2 * 2 + pair / 2]};
    write_two_if(1, memory + (item - lane + 8 * row + lane / 4) * PITCH + lane % 4 * 32 + 8 * pair, two);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
#pragma unroll 1
  for (uint at = item; at < 256; at += 32 * SLICES) {
    const uint row = top + at / 8 % 8 * 4 + at / 64, column = first + at % 8 * 4;
    if (row >= p.rows || column >= p.columns) continue;
    float values[4] = {0}, part[4];
    EACH(slice, SLICES) {
      read_four(part, memory + (32 * slice + at / 8) * PITCH + at % 8 * 16);
      EACH(i, 4) values[i] += part[i];
    }
    if (o.layout.vectors) finish(o, p, batch, row, column, values, 4, 4);
    else EACH(i, 4) if (column + i < p.columns) finish(o, p, batch, row, column + i, values + i, 1, 1);
  }
}

#define PRODUCT(name, left_kind, right_kind)                                                                       \
  kernel GROUP_OF(32 * SLICES) void name(global const ushort *left, Strided ls, global const ushort *right, Strided rs, \
                                         Product p, OUTPUT_PARAMETERS) {                                           \
    SHARED_MEMORY(memory, SLICES * 32 * PITCH);                                                                    \
    const Output o = OUTPUT;                                                                                       \
    multiply(memory, left_kind, left, ls, right_kind, right, rs, p, o);                                            \
  }

PRODUCT(along_along, ALONG, ALONG)
PRODUCT(singles_singles, SINGLES, SINGLES)
