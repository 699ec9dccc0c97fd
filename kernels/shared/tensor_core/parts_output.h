// Writing the sums of parts_product.h straight from the registers.
#include "product_output.h"
#include "warming.h"

#define SUMS (TILE_N / 2)
#define AT_ONCE (SUMS % 32 ? 16 : 32)  // sums whose loads are in flight together

// A lane has sums in two held lines, 8 apart, and in two neighbours of every 8 of the other operand's lines.
// Those are `apart` elements from each other, and `room` of them are inside the product.
typedef struct { uint at[2], apart; int room[2]; } Spread;

#define OTHER_LINE(i) ((i) / 4 * 8 + (i) % 2)
#define EACH_SUM(i) UNROLL for (int turn = 0, i = first; turn < AT_ONCE; turn++, i++)

INLINE int has_sum(Spread s, int i) { return OTHER_LINE(i) < s.room[i / 2 % 2]; }
INLINE uint index_of(Spread s, int i) { return s.at[i / 2 % 2] + OTHER_LINE(i) * s.apart; }

INLINE float read_for_sum(global const void *from, Spread s, int i) {
  return has_sum(s, i) ? ((global const float *)from)[index_of(s, i)] : 0;
}

// With `pairs`, neighbours are aligned, and are inside together or have room to spare.
INLINE void write_sums(global float *to, Spread s, const float *sums, int first, int pairs) {
  if (!pairs) {
    EACH_SUM(i) if (has_sum(s, i)) to[index_of(s, i)] = sums[i];
    return;
  }
  s.apart = 1;
  EACH_SUM(i) {
    uint2 two;
    two.x = as_uint(sums[i / 2 * 2]), two.y = as_uint(sums[i]);
    if (i % 2 && has_sum(s, i - 1)) *(global uint2 *)(to + s.at[i / 2 % 2] + OTHER_LINE(i - 1)) = two;
  }
}

// Asks the cache for a tile's addend, so that it is near when the sums are done.
INLINE void warm_addend(Output o, Product p, Tile t) {
  const uint across = CEIL_DIV(TILE_COLUMNS(p), 32);
#pragma unroll 1
  for (uint line = get_local_id(0); line < TILE_ROWS(p) * across; line += 2 * TILE_M) {
    const uint row = t.row + line / across, column = t.column + line % across * 32;
    if (row < p.rows && column < p.columns)
      warm(addend_of(o) + 4ul * (output_at(o.layout, t.batch, column) + row * o.layout.row_stride));
  }
}

#define EXTRA_OF_SUM(e, whole) , read_for_sum(o.extras.extra##e, whole ? out : channels, i)

// As `finish` does. Planes can lie only along the held lines here: the host leaves other tiles to `join`.
INLINE void write_tile(Output o, Product p, Tile t, float *sums, uint warp) {
  const Layout l = o.layout;
  const uint lane = get_local_id(0) % 32, by_row = l.channels_by_row;
  Spread out, channels;
  UNROLL for (int i = 0; i < 2; i++) {
    const uint held = 16 * warp + 8 * i + lane / 4, other = lane % 4 * 2;
    const int row = t.row + (p.turned ? other : held), column = t.column + (p.turned ? held : other);
    out.room[i] = channels.room[i] = row >= p.rows || column >= p.columns ? 0 : p.turned ? p.rows - row : p.columns - column;
    channels.at[i] = t.batch * l.bias_stride + (by_row ? row : column);
    out.at[i] = t.piece < 0 ? output_at(l, t.batch, column) + row * l.row_stride : partial_at(o, p, t, row, column) - o.partial;
  }
  out.apart = !p.turned ? 1 : t.piece < 0 ? l.row_stride : piece_columns(p), channels.apart = by_row == p.turned;
  UNROLL for (int first = 0; first < SUMS; first += AT_ONCE) {
    if (t.piece < 0) {
      if (o.alpha != 1) EACH_SUM(i) sums[i] *= o.alpha;
      if (l.bias_by_row || l.bias_by_column) EACH_SUM(i) sums[i] += read_for_sum(o.bias, channels, i);
      if (o.beta != 0) EACH_SUM(i) sums[i] += o.beta * read_for_sum(o.to, out, i);
      EACH_SUM(i) sums[i] = epilogue(sums[i] EACH_EXTRA(EXTRA_OF_SUM));
      if (l.relu) EACH_SUM(i) sums[i] = sums[i] < 0 ? 0 : sums[i];
    }
    write_sums(t.piece < 0 ? (global float *)o.to : o.partial, out, sums, first, !p.turned && (l.vectors || t.piece >= 0));
  }
}
