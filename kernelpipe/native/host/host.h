/* What the host's files share. Whoever holds a library's lock may use all that it owns. */
#ifndef KP_HOST_H
#define KP_HOST_H

#include <pthread.h>

#include "tables.h"

#define KP_TRY(call)                    \
  do {                                  \
    const kp_status status_ = (call);   \
    if (status_ < 0) return status_;    \
  } while (0)
#define KP_CL(function, ...) KP_TRY(kp_driver(function(__VA_ARGS__), #function))

/* ---- buffers.c ---- */

typedef struct {
  cl_mem handle;
  uint64_t serial; /* a handle's value may come again, and this does not */
  cl_context context;
  cl_mem root; /* the buffer that it is a part of, or itself */
  size_t start, size;
  cl_mem_flags flags;
  uint64_t address; /* on the card, once a tensor map has needed it */
} Buffer;

kp_status kp_inspect(cl_mem handle, Buffer *buffer);
void kp_note_address(const Buffer *buffer);
kp_status kp_create(kp_library *library, size_t bytes, const void *content, Buffer *buffer);
kp_status kp_grow(kp_library *library, size_t bytes, int zeros, Buffer *buffer);
void kp_drop(Buffer *buffer);

/* ---- hopper.c ---- */

typedef struct {
  int64_t windows, rank, count, offset;
  int64_t numbers[5 * 5]; /* the Computed's arguments, one after another */
  int64_t in_buffer;      /* as the kernels of 0.1.0 take it */
} Map;
typedef struct { uint64_t words[32]; } TensorMap; /* the argument that ptx_hopper.h declares */
typedef struct Hopper Hopper;

kp_status kp_try_hopper(kp_library *library);
size_t kp_retargeted(const Blob *ptx, char *to);
kp_status kp_retarget(kp_library *library, cl_program *program, const char *options);
kp_status kp_tensor_map(kp_library *library, const Buffer *buffer, const Map *map, TensorMap *made, cl_mem *holder);
void kp_close_hopper(Hopper *hopper);

/* ---- programs.c ---- */

typedef struct Kernel {
  struct Kernel *next;
  cl_kernel handle;
  cl_uint argument_count;
  size_t largest_group;
  uint64_t user; /* the step whose arguments it has */
  char name[];
} Kernel;

typedef struct {
  cl_program handle;
  Kernel *kernels; /* which plans share until their second run */
  int unusable;
} Program;

kp_status kp_compile(kp_library *library, const char *head, const Blob *source, const char *options, cl_program *made);
kp_status kp_load_binary(kp_library *library, const Blob *binary, const char *options, cl_program *made);
kp_status kp_load(kp_library *library, size_t build);
kp_status kp_kernel(kp_library *library, cl_program program, const char *name, Kernel **list);
void kp_release_kernels(Kernel *list);

/* ---- plans.c ---- */

typedef enum { READ, WRITTEN, UNREAD, ZEROS, SCRATCH } Role;
typedef struct {
  const char *name;
  Role role;
  size_t bytes;
  size_t at; /* among a call's arguments; of scratch, its rank by size */
} Slot;

typedef enum { BYTES, LOCAL, BUFFER, MAP } ArgumentKind;
typedef struct {
  ArgumentKind kind;
  size_t size, slot;
  const void *data; /* the bytes, or the Map */
  uint64_t serial;  /* of the buffer that it is set to */
  cl_mem holder;    /* of a Map that is in a buffer */
} Argument;

typedef struct {
  const char *name;
  cl_uint rank;
  size_t global[3], local[3]; /* zeros leave the work-groups to the driver */
  int prepare;
  size_t count;
  Argument *arguments;
  Kernel *kernel;
  uint64_t id;
} Step;

typedef struct {
  Arena arena;
  size_t build, slot_count, step_count;
  Slot *slots;
  Buffer *buffers; /* for each slot, during a call */
  Step *steps;
  Kernel *kernels; /* its own */
} Plan;

/* A queue, and the scratch that the calls on it share. */
typedef struct {
  cl_command_queue queue;
  int in_order;
  size_t count;
  Buffer *scratch;
} Lane;

/* One call's commands. The first waits for the caller's events. */
typedef struct {
  Lane *lane;
  cl_uint waits;
  const cl_event *wait_list;
} Stream;

const char *kp_keep(Planner *p, Plan *plan, const char *text);
void kp_read_plan(Planner *p, Plan *plan, size_t tensors, Value scratch, Value launches);
void kp_release_plan(Plan *plan);

/* ---- launch.c ---- */

kp_status kp_find_kernels(kp_library *library, Plan *plan, int own);
kp_status kp_begin(kp_library *library, cl_command_queue queue, cl_uint waits, const cl_event *wait_list, Stream *stream);
kp_status kp_lend_scratch(kp_library *library, Lane *lane, size_t rank, size_t bytes, Buffer *buffer);
kp_status kp_launch(kp_library *library, Stream *stream, Plan *plan, size_t first, size_t end, cl_event *event);
kp_status kp_copy(Stream *stream, cl_mem to, cl_mem from, size_t bytes);
void kp_release_lane(Lane *lane);

/* ---- dispatch.c and predict.c ---- */

typedef struct {
  const Op *op;
  Value problem, macros, needed;
  const Items *tensors; /* of each: its name, shape, role, bytes, elements and type */
  double extents[4], flops, bytes, intensity, item_size, all_bytes;
  const Tuned *tuned;
} Problem;

typedef enum { MEASURED, PREDICTED, FALLBACK } Basis;
typedef struct {
  const Variant *variant;
  Basis basis;
  double seconds;
  size_t build;
  Value scratch, launches;
} Choice;

Problem kp_problem(Planner *p, kp_library *library, const char *op, const kp_arg *args, size_t count);
Choice kp_choose(Planner *p, kp_library *library, const Problem *problem, const char *excluded);
void kp_plan_for(Planner *p, Plan *plan, const Problem *problem, const Choice *choice);
double kp_predict(Planner *p, const Model *model, const Problem *problem, Value scratch, Value launches);

/* ---- library.c and run.c ---- */

#define KP_LANES 8
#define KP_ENTRIES 2048 /* problems whose plans are kept. The oldest goes first */
typedef struct Entry Entry;

struct kp_library {
  pthread_mutex_t lock;
  cl_context context;
  cl_device_id device;
  Planner planner, opening; /* the second holds `record` */
  Value record;             /* the Device that solvers plan for */
  int foreign, strict, fp64, declines_fallbacks;
  double largest_buffer, memory, largest_group;
  kp_status condition;
  char note[KP_MESSAGE_BYTES];
  Program *programs; /* by build */
  Hopper *hopper;
  Buffer zeros;
  Lane lanes[KP_LANES];
  size_t next_lane, next_entry;
  uint64_t steps;
  Entry *entries[KP_ENTRIES], *buckets[KP_ENTRIES];
};

Value kp_device_field(kp_library *library, Planner *p, const char *name);
void kp_degrade(kp_library *library, const char *build, const char *outcome);
void kp_release_entries(kp_library *library);
kp_status kp_check_args(const kp_library *library, const char *op, const kp_arg *args, size_t count);
kp_status kp_take_buffer(kp_library *library, const char *name, cl_mem handle, size_t bytes, int written, Buffer *buffer);

#endif
