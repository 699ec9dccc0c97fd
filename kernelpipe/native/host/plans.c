/* From the Launch records that planning returns to arguments that OpenCL takes. */
#include <inttypes.h>
#include <string.h>

#include "host.h"

extern const Function kp_word_windows_argument, kp_word_map_of_boxes, kp_word_map_of_windows;

static void *zeroed(Planner *p, Plan *plan, size_t bytes) { return memset(kp_allocate(p, &plan->arena, bytes), 0, bytes); }

const char *kp_keep(Planner *p, Plan *plan, const char *text) { return strcpy(zeroed(p, plan, strlen(text) + 1), text); }

static size_t size_of(Planner *p, Value value) {
  const double size = kp_as_real(p, value);
  if (!(size >= 0 && size < 0x1p53 && size <= (double)SIZE_MAX)) kp_raise(p, KP_UNSUPPORTED, "A plan has the size %g.", size);
  return (size_t)size;
}

static int32_t int32_of(Planner *p, Value value) {
  const double number = kp_as_real(p, value);
  if (!(number >= INT32_MIN && number <= INT32_MAX))
    kp_raise(p, KP_UNSUPPORTED, "%.0f does not fit a kernel's 32-bit argument. Split the problem.", number);
  return (int32_t)number;
}

static size_t slot_named(Planner *p, const Plan *plan, Value name) {
  const char *wanted = kp_as_text(p, name)->bytes;
  for (size_t at = 0; at < plan->slot_count; at++)
    if (!strcmp(plan->slots[at].name, wanted)) return at;
  kp_raise(p, KP_UNSUPPORTED, "A launch names the buffer '%s', which is neither a tensor nor scratch.", wanted);
}

static const Map *map_of(Planner *p, Plan *plan, Value make, Value description) {
  Map *map = zeroed(p, plan, sizeof *map);
  const Items *parts = kp_items(p, description);
  if (make.tag != FUNCTION || !((const Function *)make.as.pointer)->builtin || !parts->count)
    kp_cannot(p, "compute an argument other than a tensor map");
  map->windows = make.as.pointer == &kp_word_windows_argument || make.as.pointer == &kp_word_map_of_windows;
  map->in_buffer = make.as.pointer == &kp_word_map_of_boxes || make.as.pointer == &kp_word_map_of_windows;
  map->rank = (int64_t)kp_items(p, parts->items[0])->count;
  for (size_t part = 0; part < parts->count; part++) {
    if (kp_is_number(parts->items[part])) {
      map->offset = kp_as_int(p, parts->items[part]);
      continue;
    }
    const Items *numbers = kp_items(p, parts->items[part]);
    for (size_t at = 0; at < numbers->count; at++, map->count++)
      if (map->count < (int64_t)KP_COUNT(map->numbers)) map->numbers[map->count] = kp_as_int(p, numbers->items[at]);
  }
  if (map->rank > 5 || map->rank < 1 + 2 * map->windows || map->count != (map->windows ? 5 * map->rank - 5 : 3 * map->rank - 1))
    kp_cannot(p, "make a tensor map of this description");
  return map;
}

/* As `typed` of kernelpipe/solver/__init__.py. */
static Argument argument_of(Planner *p, Plan *plan, Value value) {
  const Class *kind = value.tag == RECORD ? kp_inside(value)->kind : NULL;
  const Value *fields = kind ? kp_inside(value)->items : NULL;
  if (value.tag == TEXT) return (Argument){.kind = BUFFER, .slot = slot_named(p, plan, value)};
  if (kind == kp_tables.local_class) return (Argument){.kind = LOCAL, .size = size_of(p, fields[0])};
  if (kind == kp_tables.computed_class)
    return (Argument){.kind = MAP, .slot = slot_named(p, plan, fields[0]), .data = map_of(p, plan, fields[1], fields[2])};
  if (!kp_is_number(value)) {
    const Items *items = kp_items(p, value);
    int32_t *ints = kp_allocate(p, &plan->arena, items->count * sizeof *ints);
    for (size_t at = 0; at < items->count; at++) ints[at] = int32_of(p, items->items[at]);
    return (Argument){.kind = BYTES, .size = items->count * sizeof *ints, .data = ints};
  }
  const Scalar type = value.tag == SCALAR ? value.scalar : value.tag == REAL ? FLOAT32 : INT32;
  const size_t size = type == FLOAT32 ? 4 : type == FLOAT64 ? 8 : (size_t)1 << type % 4;
  union { uint8_t one; uint16_t two; uint32_t four; uint64_t eight; float single; double real; } *cell = zeroed(p, plan, 8);
  if (type == FLOAT32) cell->single = (float)value.as.real;
  else if (type == FLOAT64) cell->real = value.as.real;
  else if (size == 1) cell->one = (uint8_t)value.as.integer;
  else if (size == 2) cell->two = (uint16_t)value.as.integer;
  else if (size == 4) cell->four = (uint32_t)(type == INT32 ? int32_of(p, value) : value.as.integer);
  else cell->eight = (uint64_t)value.as.integer;
  return (Argument){.kind = BYTES, .size = size, .data = cell};
}

static void read_step(Planner *p, Plan *plan, Step *step, const Value *launch) {
  const Items *global = kp_items(p, launch[1]), *arguments = kp_items(p, launch[3]);
  const Items *local = kp_truth(launch[2]) ? kp_items(p, launch[2]) : NULL;
  if (global->count < 1 || global->count > 3 || (local && local->count != global->count))
    kp_cannot(p, "launch a grid of these dimensions");
  step->name = kp_keep(p, plan, kp_as_text(p, launch[0])->bytes);
  step->rank = (cl_uint)global->count, step->prepare = kp_truth(launch[4]);
  for (size_t axis = 0; axis < global->count; axis++) {
    step->global[axis] = size_of(p, global->items[axis]);
    step->local[axis] = local ? size_of(p, local->items[axis]) : 0;
  }
  step->arguments = zeroed(p, plan, arguments->count * sizeof(Argument)), step->count = arguments->count;
  for (size_t at = 0; at < step->count; at++) step->arguments[at] = argument_of(p, plan, arguments->items[at]);
}

/* The caller has made room for all slots, and has filled those of the tensors. */
void kp_read_plan(Planner *p, Plan *plan, size_t tensors, Value scratch, Value launches) {
  const Items *sizes = kp_inside(scratch), *list = kp_items(p, launches);
  plan->slot_count = tensors + sizes->count / 2;
  plan->buffers = zeroed(p, plan, plan->slot_count * sizeof(Buffer));
  for (size_t at = tensors; at < plan->slot_count; at++) {
    const Value *pair = sizes->items + 2 * (at - tensors);
    Slot *slot = plan->slots + at;
    *slot = (Slot){kp_keep(p, plan, kp_as_text(p, pair[0])->bytes), SCRATCH, size_of(p, pair[1]), 0};
    for (Slot *earlier = plan->slots + tensors; earlier < slot; earlier++) (earlier->bytes < slot->bytes ? earlier : slot)->at++;
  }
  plan->steps = zeroed(p, plan, list->count * sizeof(Step)), plan->step_count = list->count;
  for (size_t at = 0; at < list->count; at++) {
    const Value launch = list->items[at];
    if (launch.tag != RECORD || kp_inside(launch)->count != 5) kp_cannot(p, "take this value for a Launch");
    read_step(p, plan, plan->steps + at, kp_inside(launch)->items);
  }
}

void kp_release_plan(Plan *plan) {
  for (size_t step = 0; step < plan->step_count; step++)
    for (size_t at = 0; at < plan->steps[step].count; at++)
      if (plan->steps[step].arguments[at].holder) clReleaseMemObject(plan->steps[step].arguments[at].holder);
  kp_release_kernels(plan->kernels);
  kp_release(&plan->arena);
  memset(plan, 0, sizeof *plan);
}
