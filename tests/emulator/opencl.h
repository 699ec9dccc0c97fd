// Enough of OpenCL C for the C compiler to build the tensor-core kernels. Each work-item is a coroutine.
#include <math.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
typedef unsigned long ulong;
typedef _Float16 half;
typedef struct __attribute__((aligned(8))) { uint x, y; } uint2;
typedef struct __attribute__((aligned(16))) { uint x, y, z, w; } uint4;
typedef struct __attribute__((aligned(16))) { float x, y, z, w; } float4;

#define global
#define constant static const
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) < (b) ? (b) : (a))
#define clamp(value, low, high) min(max(value, low), high)
#define fma fmaf
#define mul_hi(a, b) ((uint)((ulong)(a) * (b) >> 32))
#define M_LN2_F ((float)M_LN2)
#define M_LOG2E_F ((float)M_LOG2E)
#define as_float(bits) ((union { uint u; float f; }){.u = (bits)}.f)
#define as_uint(value) ((union { uint u; float f; }){.f = (value)}.u)
#define as_long(value) ((long)(value))
#define as_ulong(value) ((ulong)(value))
#define convert_float(value) ((float)(value))
#define convert_int(value) ((int)(value))
#define convert_uint(value) ((uint)(value))
#define convert_ushort(value) ((ushort)(value))
#define vload_half(at, from) ((float)(from)[at])
#define vstore_half_rte(value, at, to) ((to)[at] = (value))
#define CLK_LOCAL_MEM_FENCE 1
#define REQUIRE(condition) (fault = fault || (condition) ? fault : #condition, !fault)

#define MOST_ITEMS 512
#define STACK_BYTES (1 << 16)
typedef struct { uint arrived, round; } Meeting;

static const char *fault;
static uint item, items, group, groups, events;
static Meeting all, warps[MOST_ITEMS / 32];
static jmp_buf scheduler, paused[MOST_ITEMS];  // swapcontext would make a system call each time
static uchar stacks[MOST_ITEMS][STACK_BYTES], ended[MOST_ITEMS], shared[256 << 10];
static void (*running)(void **), **arguments;
static ulong *bounds;  // each buffer's start and end, then a zero

static void pause_item(void) {
  if (!_setjmp(paused[item])) _longjmp(scheduler, 1);
}

static void resume_item(ucontext_t *start) {
  if (!_setjmp(scheduler)) start ? (void)setcontext(start) : _longjmp(paused[item], 1);
}

static void meet(Meeting *m, uint count) {
  const uint round = m->round;
  events++;
  if (++m->arrived == count) m->arrived = 0, m->round++;
  while (m->round == round) pause_item();
}

static size_t get_local_id(int axis) { return item; }
static size_t get_group_id(int axis) { return group; }
static size_t get_num_groups(int axis) { return groups; }
static size_t get_global_id(int axis) { return (size_t)group * items + item; }
static void barrier(int fence) { meet(&all, items); }

static int in_a_buffer(const void *at, ulong bytes) {
  for (ulong *pair = bounds; *pair; pair += 2)
    if (pair[0] <= (ulong)at && (ulong)at + bytes <= pair[1]) return 1;
  return 0;
}

static void start_item(void) {
  pause_item(), running(arguments);
  ended[item] = 1, events++, pause_item();
}

// Returns the condition that failed, if one did.
const char *launch(void (*kernel)(void **), void **args, ulong *buffers, uint group_count, uint item_count) {
  running = kernel, arguments = args, bounds = buffers, groups = group_count, items = item_count, fault = 0;
  for (group = 0; group < groups && !fault; group++) {
    memset(shared, 0xff, sizeof shared), memset(warps, 0, sizeof warps), all.arrived = 0;
    for (item = 0; item < items; item++) {
      ucontext_t start;
      getcontext(&start), start.uc_stack = (stack_t){stacks[item], 0, STACK_BYTES}, start.uc_link = 0;
      makecontext(&start, start_item, 0), ended[item] = 0, resume_item(&start);
    }
    // A warp runs as far ahead of the others as it can, which brings out a missing barrier.
    for (uint before = events - 1; before != events && !fault;) {
      before = events;
      for (uint first = 0; first < items; first += 32)
        for (uint seen = events - 1; seen != events && !fault;)
          for (seen = events, item = first; item < first + 32; item++)
            if (!ended[item]) resume_item(0);
    }
    const int deadlock = memchr(ended, 0, items) != 0;
    REQUIRE(!deadlock);
  }
  return fault;
}
