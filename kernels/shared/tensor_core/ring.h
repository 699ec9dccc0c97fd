// A ring of STAGES slots in shared memory, each with a barrier that says it is full and one that says it is empty.
// The barriers follow the BUFFER_BYTES of the slots.
#include "ptx_hopper.h"

typedef struct { uint memory, slot, parity; } Ring;

INLINE uint full(Ring r, uint slot) { return r.memory + BUFFER_BYTES + 16 * slot; }
INLINE uint empty(Ring r, uint slot) { return full(r, slot) + 8; }

// One work-item fills a slot, and `readers` empty it.
INLINE void open_ring(Ring r, uint readers) {
  UNROLL for (int slot = 0; slot < STAGES; slot++) init_barrier(full(r, slot), 1), init_barrier(empty(r, slot), readers);
  publish();
}

INLINE void advance(Ring *r) {
  if (++r->slot == STAGES) r->slot = 0, r->parity ^= 1;
}
