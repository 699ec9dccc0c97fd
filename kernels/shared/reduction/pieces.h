// A piece is what one access moves: a pack of 16 aligned bytes, or where the tensors allow none, one element.
#include "each.h"
#include "packs.h"
#include "warming.h"

typedef struct {
  int type, size;
} Form;

#define EACH_IN(i, form) EACH(i, 8) if (i < (form).size)

// Declares a kernel for each form, which pieces.py names. `type` is what the kernel's arguments call the type.
#define EACH_FORM(KERNEL, type)          \
  KERNEL(float32, ((Form){FLOAT32, 4}))  \
  KERNEL(float16, ((Form){FLOAT16, 8}))  \
  KERNEL(bfloat16, ((Form){BFLOAT16, 8})) \
  KERNEL(single, ((Form){type, 1}))

// `at` counts elements.
INLINE void load_piece(float *values, global const void *from, uint at, Form form) {
  if (form.size == 1) {
    *values = load(from, at, form.type);
  } else {
    const Pack pack = load_pack(from, at, form.type);
    EACH_IN(i, form) values[i] = unpack(&pack, i, form.type);
  }
}

INLINE void warm_piece(global const void *from, uint at, Form form) {
  warm((global const uchar *)from + (form.type == FLOAT32 ? 4ul : 2ul) * at);
}

INLINE void store_piece(global void *to, uint at, Form form, const float *values) {
  if (form.size == 1) store(to, at, form.type, *values);
  else store_pack(to, at, form.type, values);
}
