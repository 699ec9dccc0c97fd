// Hopper's PTX: barriers in shared memory, the copy engine (TMA), and the warpgroup's multiply (wgmma).
// The driver refuses wgmma from source, so its lines start as comments, which `hopper.retarget` opens.
#include "ptx.h"

#define MOST_POLLS (1 << 22)  // of up to a microsecond each

// True in one lane of a whole warp, which is always the same one.
INLINE int leads(void) {
  uint chosen;
  asm volatile("{.reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p;}" : "=r"(chosen));
  return chosen;
}

// The larger of each pair of 16-bit values, or NaN.
INLINE uint larger(uint a, uint b) {
  asm("max.NaN." PTX_TYPE "x2 %0, %1, %2;" : "=r"(a) : "r"(a), "r"(b));
  return a;
}

// Rounds two values to bfloat16, or to its largest finite value.
INLINE uint pack_finite(float low, float high) {
  uint pair;
  asm("//90a cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE void init_barrier(uint at, uint arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(at), "r"(arrivals) : "memory");
}

INLINE void arrive(uint at) { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(at) : "memory"); }

INLINE void arrive_expecting(uint at, uint bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(at), "r"(bytes) : "memory");
}

// Waits for the end of the phase with this parity. A wait that never ends stops the kernel with an error.
INLINE void await_phase(uint at, uint parity) {
  asm volatile("{\n.reg .pred done, patient;\n.reg .u32 polls;\nmov.u32 polls, 0;\n"
               "POLL: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1, 1000;\n@done bra OVER;\n"
               "add.u32 polls, polls, 1;\nsetp.lt.u32 patient, polls, %2;\n@patient bra POLL;\ntrap;\nOVER:\n}"
               ::"r"(at), "r"(parity), "n"(MOST_POLLS) : "memory");
}

// Lets the copy engine see this work-item's writes to shared memory.
INLINE void publish(void) { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// A kernel's argument: a map, and the address of its buffer. The copy engine reads it where it lies.
typedef struct { ulong16 words; ulong address; } TensorMap;
#define LOCATE_MAP(to, map, kernel_name, position) \
  asm("{.reg .u64 at; mov.u64 at, " #kernel_name "_param_" #position "; cvta.param.u64 %0, at;}" : "=l"(to))

INLINE void warm_map(global const void *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory"); }

// Stops the kernel with an error if a buffer has moved since its map was made.
INLINE void require_unmoved(ulong address, global const void *buffer) {
  if (address != (ulong)buffer) asm volatile("trap;");
}

// For a map in a buffer, as hopper.py makes it. That needs a fence, which adds 2 µs to a launch.
INLINE void prefetch_map(global const void *map) {
  asm volatile("//90a fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
  warm_map(map);
}

INLINE void require_map_of(global const void *map, global const void *buffer) {
  require_unmoved(((global const ulong *)map)[16], buffer);
}

INLINE void load_bytes(uint to, global const void *from, uint bytes, uint full) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(to), "l"(from), "r"(bytes), "r"(full) : "memory");
}

INLINE void load_box(uint to, global const void *map, int x, int y, int z, uint full) {
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
               ::"r"(to), "l"(map), "r"(x), "r"(y), "r"(z), "r"(full) : "memory");
}

// The same for a tensor of four axes.
INLINE void load_box_4d(uint to, global const void *map, int x, int y, int z, int w, uint full) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];"
               ::"r"(to), "l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(full) : "memory");
}

// Loads a run of an NHWC tensor's windows, from the one whose corner is (x, y), at one tap of each.
INLINE void load_windows(uint to, global const void *map, int channel, int x, int y, int image, ushort right,
                         ushort down, uint full) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
               ::"r"(to), "l"(map), "r"(channel), "r"(x), "r"(y), "r"(image), "r"(full), "h"(right), "h"(down) : "memory");
}

INLINE void store_box(global const void *map, int x, int y, int z, uint from) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\ncp.async.bulk.commit_group;"
               ::"l"(map), "r"(x), "r"(y), "r"(z), "r"(from) : "memory");
}

INLINE void store_box_4d(global const void *map, int x, int y, int z, int w, uint from) {
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];\ncp.async.bulk.commit_group;"
               ::"l"(map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(from) : "memory");
}

// Waits until all but so many of this work-item's stores have read their shared memory.
#define AWAIT_STORES(pending) asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory")

INLINE void store_matrices(uint row, const uint *from) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(row), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]) : "memory");
}

// Keeps the compiler from moving a sum's uses across the waits around its multiplies.
INLINE void pin(float *sum) { asm volatile("" : "+f"(*sum)::"memory"); }
INLINE void pin_pair(uint *pair) { asm volatile("" : "+r"(*pair)::"memory"); }

INLINE void begin_multiplies(void) { asm volatile("//90a wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_multiplies(void) { asm volatile("//90a wgmma.commit_group.sync.aligned;" ::: "memory"); }
#define AWAIT_MULTIPLIES(pending) asm volatile("//90a wgmma.wait_group.sync.aligned " #pending ";" ::: "memory")

// The two descriptors are operands 0 and 1, so that each width's list of sums extends the one before.
#define NAMES_32 "%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17"
#define NAMES_64 NAMES_32 ",%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33"
#define NAMES_96 NAMES_64 ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"
#define NAMES_128 NAMES_96 ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define NAMES_192 NAMES_128 ",%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81" \
  ",%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97"
#define NAMES_256 NAMES_192 ",%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113" \
  ",%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129"
#define SUMS_8(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_32(i) SUMS_8(i), SUMS_8(i + 4), SUMS_8(i + 8), SUMS_8(i + 12)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 16)
#define SUMS_96(i) SUMS_64(i), SUMS_32(i + 32)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 32)
#define SUMS_192(i) SUMS_128(i), SUMS_64(i + 64)
#define SUMS_256(i) SUMS_128(i), SUMS_128(i + 64)
#define WGMMA_OF(n, adds, majors)                                                               \
  asm volatile("//90a wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." PTX_TYPE "." PTX_TYPE    \
               " {" NAMES_##n "}, %0, %1, " #adds ", 1, 1, " majors ";" : "+l"(left), "+l"(right), SUMS_##n(0))
#define WGMMA(n, majors) WGMMA_OF(n, 1, majors)
#define WGMMA_ANEW(n) WGMMA_OF(n, 0, "0, 0")

// Starts adding the product of 64 rows and TILE_N columns, 16 steps deep. The operands are descriptors.
INLINE void wgmma(float *sums, ulong left, ulong right, int left_across, int right_across) {
  if (left_across && right_across) WGMMA(TILE_N, "1, 1");
  else if (left_across) WGMMA(TILE_N, "1, 0");
  else if (right_across) WGMMA(TILE_N, "0, 1");
  else WGMMA(TILE_N, "0, 0");
}

// The same for operands whose steps are contiguous, in place of the sums' old values.
INLINE void wgmma_anew(float *sums, ulong left, ulong right) { WGMMA_ANEW(TILE_N); }

// A held left operand is in registers, as for `mma`, and must stay there until the product is awaited.
#define AFTER_32 "%18,%19,%20,%21"
#define AFTER_64 "%34,%35,%36,%37"
#define AFTER_96 "%50,%51,%52,%53"
#define AFTER_128 "%66,%67,%68,%69"
#define AFTER_192 "%98,%99,%100,%101"
#define AFTER_256 "%130,%131,%132,%133"
#define WGMMA_HELD_OF(n, types, options)                                                                         \
  asm volatile("//90a wgmma.mma_async.sync.aligned.m64n" #n types " {" NAMES_##n "}, {" AFTER_##n "}, %1, " options ";" \
               : "=r"(unused), "+l"(right), SUMS_##n(0) : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]))
#define WGMMA_HELD(n, types, options) WGMMA_HELD_OF(n, types, options)

#ifdef WIDTH
// Starts adding a product of WIDTH columns, which are contiguous.
INLINE void wgmma_held(float *sums, const uint *left, ulong right) {
  uint unused;
  WGMMA_HELD(WIDTH, "k16.f32." PTX_TYPE "." PTX_TYPE, "1, 1, 1, 1");
}
#endif

#ifdef PARTS
// Starts a product of TILE_N columns, whose steps are contiguous: 16 in bfloat16, or with one part 8 in TF32.
INLINE void wgmma_part(float *sums, const uint *left, ulong right, int adds) {
  uint unused;
  if (PARTS == 1) WGMMA_HELD(TILE_N, "k8.f32.tf32.tf32", "1, 1, 1");
  else if (adds) WGMMA_HELD(TILE_N, "k16.f32.bf16.bf16", "1, 1, 1, 0");
  else WGMMA_HELD(TILE_N, "k16.f32.bf16.bf16", "0, 1, 1, 0");
}
#endif
