// A GEMM or a convolution as a batch of matrix products, as products.py describes it to the tensor cores.
#include "storage.h"

#define SIZE (TYPE == FLOAT32 ? 4 : 2)
#define PER_CHUNK (16 / SIZE)  // operands are read in aligned chunks of 16 bytes

// How an operand's lines, which are the left one's rows and the right one's columns, lie in memory.
#define ALONG 0    // a line's steps are contiguous
#define ACROSS 1   // a step's lines are contiguous
#define WINDOWS 2  // a line is the window of one output pixel in an NHWC tensor
#define FILTERS 3  // a line is a filter, with its channels last
#define PATCHES 4  // a step is the window of one output pixel, and a line is one channel of one of its taps
#define IS_ACROSS(kind) ((kind) == ACROSS || (kind) == PATCHES)

// Each sum has `length` steps, which are loaded in `stages`. The first tiles are `whole`. Each of the rest, which
// would leave compute units idle, has `splits` pieces that take `share` of the stages.
typedef struct { int batches, rows, columns, length, stages, whole, splits, share, turned; } Product;
typedef struct { int pitch, batch_stride, offset; } Operand;
typedef struct {
  int h, w, out_h, out_w, stride_h, stride_w, dilation_h, dilation_w, pad_top, pad_left, s, channels, image_stride;
} Window;

// `first` and `last` bound a tile's stages. A whole tile's `piece` is negative.
typedef struct { int piece, batch, row, column, first, last; } Tile;
typedef struct { int image, y, x; } Corner;

// A core that has MAY_TURN can make a product as its transpose, with TILE_M columns and TILE_N rows.
#ifdef MAY_TURN
#define TURNED(p) (p).turned
#else
#define TURNED(p) 0
#endif
#define TILE_ROWS(p) (TURNED(p) ? TILE_N : TILE_M)
#define TILE_COLUMNS(p) (TURNED(p) ? TILE_M : TILE_N)

INLINE uint tiles_down(Product p) { return TURNED(p) ? CEIL_DIV((uint)p.rows, TILE_N) : CEIL_DIV((uint)p.rows, TILE_M); }
INLINE uint tiles_across(Product p) { return TURNED(p) ? CEIL_DIV((uint)p.columns, TILE_M) : CEIL_DIV((uint)p.columns, TILE_N); }
INLINE uint split_tiles(Product p) { return tiles_down(p) * tiles_across(p) * p.batches - p.whole; }
INLINE uint count_tasks(Product p) { return p.whole + split_tiles(p) * p.splits; }

INLINE int stages_of(Product p, uint task) {
  return task < p.whole ? p.stages : min(p.share, p.stages - (int)((task - p.whole) / split_tiles(p)) * p.share);
}

// Tiles go down bands of BAND rows, so that those in flight share their operands in the cache.
INLINE Tile locate(Product p, uint task) {
  Tile t = {task - p.whole, 0, 0, 0, 0, p.stages};
  if (t.piece >= 0) {
    const uint split = t.piece / split_tiles(p);
    task -= split * split_tiles(p), t.first = split * p.share, t.last = min(t.first + p.share, p.stages);
  }
  const uint down = tiles_down(p), across = tiles_across(p), within = task % (down * across);
  const uint top = within / (BAND * across) * BAND, height = min((uint)BAND, down - top), rest = within - top * across;
  t.batch = task / (down * across), t.row = (top + rest % height) * TILE_ROWS(p), t.column = rest / height * TILE_COLUMNS(p);
  return t;
}

#define STAGING_BYTES 2048
// A warp's block in shared memory has 16 rows of 32 floats. The XOR spreads four rows over the banks.
INLINE uint staged(uint staging, uint row, uint column) { return staging + 4 * (32 * row + (column ^ row % 4 * 8)); }

INLINE void write_chunk(global uint4 *to, const uint *words) {
  uint4 whole;
  whole.x = words[0], whole.y = words[1], whole.z = words[2], whole.w = words[3];
  *to = whole;
}

// Where an output pixel's window starts in the input.
INLINE Corner corner_of(Window v, uint pixel) {
  const uint row = pixel / v.out_w;
  Corner c;
  c.image = row / v.out_h;
  c.y = row % v.out_h * v.stride_h - v.pad_top, c.x = pixel % v.out_w * v.stride_w - v.pad_left;
  return c;
}

// Where a line of PATCHES lies in each window.
typedef struct { int channel, down, right; } Tap;

INLINE Tap tap_of(Window v, uint line) {
  const uint tap = line / v.channels;
  const Tap found = {line % v.channels, tap / v.s * v.dilation_h, tap % v.s * v.dilation_w};
  return found;
}
