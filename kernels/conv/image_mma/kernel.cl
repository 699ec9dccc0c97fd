// Convolution of up to four channels in NHWC, as in a first layer. A work-group copies the patch under its tile to
// shared memory, with eight bytes for each pixel. Each mma then takes four taps, which the lanes read where they lie.
// A warp owns ROWS rows of 16 outputs, and TILE_N filters.
#include "conv_shape.h"
#include "each.h"
#include "epilogue.h"
#include "ptx.h"

#define ITEMS 128
#define PATCH_BYTES (24 << 10)
#define BLOCKS (TILE_N / 8)
#define IN_FLIGHT 4

typedef struct { int height, width, steps; } Patch;

// Up to four neighbouring channels, and zeros for the rest.
INLINE void read_pixel(uint *pairs, global const ushort *from, uint at, int count) {
  uint each[4];
  EACH(i, 4) each[i] = i < count ? from[at + i] : 0;
  pairs[0] = each[0] | each[1] << 16, pairs[1] = each[2] | each[3] << 16;
}

// Lays out the filters as the lanes take them, in an order that leaves each lane the sums of eight neighbours.
// A tap's `places` are its distance from the window's corner, and whether it exists.
kernel GROUP_OF(ITEMS) void arrange(global const ushort *w, global uint4 *filters, global uint2 *places, ConvShape p,
                                    Patch patch) {
  const uint id = get_global_id(0), lane = id % 32, pair = id / 32 % (BLOCKS / 2), line = id / 32 / (BLOCKS / 2);
  const uint tap = line % patch.steps * 4 + lane % 4, first = line / patch.steps * TILE_N, exists = tap < p.r * p.s;
  if (first >= p.k) return;
  uint words[4];
  EACH(i, 2) {
    const uint filter = first + pair / 2 * 32 + lane / 8 * 8 + pair % 2 * 4 + 2 * i + lane / 4 % 2;
    read_pixel(words + 2 * i, w, (filter * p.r * p.s + tap) * p.c, exists && filter < p.k ? p.c : 0);
  }
  const uint4 four = {words[0], words[1], words[2], words[3]};
  const uint2 place = {exists * 8 * (1 + tap / p.s * p.dilation_h * patch.width + tap % p.s * p.dilation_w), exists};
  filters[id] = four;
  if (first == 0 && pair == 0 && lane < 4) places[tap] = place;
}

// The patch follows one pixel of zeros, for the taps that do not exist.
INLINE void copy_patch(uint memory, global const ushort *x, ConvShape p, Patch patch, uint image, int top, int left) {
  const uint size = patch.height * patch.width;
  for (uint first = get_local_id(0); first <= size; first += IN_FLIGHT * ITEMS) {
    uint pairs[IN_FLIGHT][2];
    EACH(i, IN_FLIGHT) {
      const uint at = first + i * ITEMS - 1, row = top + at / patch.width, column = left + at % patch.width;
      read_pixel(pairs[i], x, ((image * p.h + row) * p.w + column) * p.c, at < size && row < p.h && column < p.w ? p.c : 0);
    }
    EACH(i, IN_FLIGHT) {
      const float both[2] = {as_float(pairs[i][0]), as_float(pairs[i][1])};
      write_two_if(first + i * ITEMS <= size, memory + 8 * (first + i * ITEMS), both);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

INLINE void add_eight(float *values, global const uint4 *from) {
  const uint4 four = *from;
  const uint pairs[4] = {four.x, four.y, four.z, four.w};
  EACH(i, 8) values[i] += unpack(pairs[i / 2], i % 2);
}

kernel GROUP_OF(ITEMS) void convolve(global const ushort *x, global const uint4 *filters, global const uint2 *places,
                                     global const uint4 *bias, global uint4 *y, ConvShape p, Patch patch EXTRA_PARAMETERS) {
  SHARED_MEMORY(memory, PATCH_BYTES);
  const uint lane = get_local_id(0) % 32, own_row = get_local_id(0) / 32 * ROWS;
  const uint blocks = CEIL_DIV((uint)p.k, TILE_N), across = CEIL_DIV((uint)p.out_w, 16), down = CEIL_DIV((uint)p.out_h, 4 * ROWS);
  const uint block = (uint)get_group_id(0) % blocks, tile = (uint)get_group_id(0) / blocks;
  const uint left = tile % across * 16, top = tile / across % down * 4 * ROWS, image = tile / across / down;
  copy_patch(memory, x, p, patch, image, top * p.stride_h - p.pad_top, left * p.stride_w - p.pad_left);

  float sums[ROWS][BLOCKS][4] = {0};
  filters += block * patch.steps * (16 * BLOCKS) + lane;
  for (int step = 0; step < patch.steps; step++, filters += 16 * BLOCKS) {
    const uint2 place = places[4 * step + lane % 4];
    uint pixels[ROWS][4];
    EACH(row, ROWS) EACH(i, 2) {
      float both[2];
      const uint corner = (own_row + row) * p.stride_h * patch.width + (lane / 4 + 8 * i) * p.stride_w;
      read_two(both, memory + place.x + place.y * (8 * corner));
      pixels[row][i] = as_uint(both[0]), pixels[row][2 + i] = as_uint(both[1]);
    }
    EACH(pair, BLOCKS / 2) {
      const uint4 four = filters[32 * pair];
      const uint taps[4] = {four.x, four.y, four.z, four.w};
      EACH(row, ROWS) EACH(i, 2) mma(sums[row][2 * pair + i], pixels[row], taps + 2 * i);
    }
  }

  EACH(run, BLOCKS / 4) {
    const uint filter = block * TILE_N + 32 * run + lane % 4 * 8;
    if (filter >= p.k) continue;
    float added[8] = {0};
    if (p.bias) add_eight(added, bias + filter / 8);
    EACH(row, ROWS) EACH(side, 2) {
      const uint out_y = top + own_row + row, out_x = left + 8 * side + lane / 4;
      if (out_y >= p.out_h || out_x >= p.out_w) continue;
      const uint at = ((image * p.out_h + out_y) * p.out_w + out_x) * p.k + filter;
      float v[8];
      EACH(i, 8) v[i] = sums[row][4 * run + i / 2][2 * side + i % 2] + added[i];
      if (p.residual) add_eight(v, y + at / 8);
      EACH(i, 8) v[i] = finished_in((Extras)EXTRAS, activate(v[i], p.relu), at + i, filter + i, TYPE);
      const uint4 rounded = {pack(v[0], v[1]), pack(v[2], v[3]), pack(v[4], v[5]), pack(v[6], v[7])};
      y[at / 8] = rounded;
    }
  }
}
