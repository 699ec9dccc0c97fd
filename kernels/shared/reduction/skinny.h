// Products of a wide matrix with a few vectors, which memory bandwidth bounds. The wide matrix goes straight
// from global memory to the multiplies, once for every VECTORS vectors.
#include "placement.h"
#include "splits.h"
#include "stored.h"

#define ITEMS 128

typedef struct {
  int batch, lines, vectors, steps;
  int chunk;                      // the steps in each split of the sum: a multiple of 4
  int vector_apart, step_apart;   // in the matrix of vectors
  int out_line, out_vector;       // how far apart outputs are
  Placement wide, narrow, out;
  int type;                       // of the operands
} Skinny;

typedef struct {
  int line, vector, first, last;  // its first line and vector, and its range of steps
  int wide, narrow, out;          // where its matrix of the batch starts in each buffer
} Share;

// The work-groups that read the same lines are neighbours, so all but the first find them in the cache.
INLINE Share share_of(Skinny p, int tile) {
  const uint blocks = CEIL_DIV(p.vectors, VECTORS), tiles = CEIL_DIV(p.lines, tile), id = get_group_id(0);
  const int matrix = id / (blocks * tiles) % p.batch, split = id / (blocks * tiles) / p.batch, outputs = p.lines * p.vectors;
  const Share share = {id / blocks % tiles * tile, id % blocks * VECTORS, split * p.chunk,
                       split * p.chunk + min(p.chunk, p.steps - split * p.chunk), row_at(p.wide, matrix, 0),
                       row_at(p.narrow, matrix, 0), split * split_size(p.batch * outputs) + row_at(p.out, matrix, 0)};
  return share;
}

INLINE void add_steps(real *sums, global const void *restrict wide, global const void *restrict narrow, Skinny p,
                      Share share, int type) {
  const int item = get_local_id(0);
  int line_at[LINES], vector_at[VECTORS];
  EACH(i, LINES) line_at[i] = share.wide + min(share.line + i, p.lines - 1) * p.wide.pitch;
  EACH(v, VECTORS) vector_at[v] = share.narrow + min(share.vector + v, p.vectors - 1) * p.vector_apart;
  if (p.wide.aligned && p.narrow.aligned && p.step_apart == 1) {
#pragma unroll 2
    for (int step = share.first + 4 * item; step < share.last; step += 4 * ITEMS) {
      real4 lines[LINES];
      EACH(i, LINES) lines[i] = four_at(advanced(wide, line_at[i], type), step, type);
      EACH(v, VECTORS) {
        const real4 b = four_at(advanced(narrow, vector_at[v], type), step, type);
        EACH(i, LINES) {
          const real4 a = lines[i];
          sums[v * LINES + i] = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sums[v * LINES + i]))));
        }
      }
    }
  } else {
#pragma unroll 4
    for (int step = share.first + item; step < share.last; step += ITEMS) {
      real lines[LINES];
      EACH(i, LINES) lines[i] = one_at(wide, line_at[i] + step, type);
      EACH(v, VECTORS) {
        const real b = one_at(narrow, vector_at[v] + step * p.step_apart, type);
        EACH(i, LINES) sums[v * LINES + i] += lines[i] * b;
      }
    }
  }
}

// Where a line's steps are neighbours. A work-group owns LINES lines, and its items share out the steps.
// Afterwards work-item v·LINES + i holds the sum of vector v and line i, and is told where it belongs.
#define DOTS_FLOATS (VECTORS * LINES * (ITEMS + 1))
INLINE int line_dots(real *result, global const void *restrict wide, global const void *restrict narrow, Skinny p,
                     local real *memory) {
  const Share share = share_of(p, LINES);
  const int item = get_local_id(0);
  real sums[VECTORS * LINES];
  EACH(at, VECTORS * LINES) sums[at] = 0;
#define ADD_STEPS(type) add_steps(sums, wide, narrow, p, share, type);
  BY_TYPE(p.type, ADD_STEPS)

  // Two rounds through local memory: all items add up runs of partial sums, then one item for each output.
  const int count = VECTORS * LINES, runs = ITEMS / count;
  UNROLL for (int at = 0; at < count; at++) memory[at * (ITEMS + 1) + item] = sums[at];
  barrier(CLK_LOCAL_MEM_FENCE);
  real sum = 0;
  for (int i = 0; i < count; i++) sum += memory[item % count * (ITEMS + 1) + item / count * count + i];
  barrier(CLK_LOCAL_MEM_FENCE);
  memory[item] = sum;
  barrier(CLK_LOCAL_MEM_FENCE);
  const int line = share.line + item % LINES, vector = share.vector + item / LINES;
  if (item >= count || line >= p.lines || vector >= p.vectors) return -1;
  for (int run = 1; run < runs; run++) sum += memory[item + run * count];
  *result = sum;
  return share.out + line * p.out_line + vector * p.out_vector;
}
