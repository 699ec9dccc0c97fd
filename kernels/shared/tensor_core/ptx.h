// The PTX that NVIDIA's cards have from Ampere on. Shared memory is addressed by 32-bit numbers.
// Kernels reach PTX only through this header and ptx_hopper.h, which the tests replace with an emulation.
#include "storage.h"

#define SHARED_MEMORY(name, bytes)                \
  local uint4 name##_chunks[CEIL_DIV(bytes, 16)]; \
  const uint name = (uint)(size_t)name##_chunks

#if TYPE == FLOAT16
#define PTX_TYPE "f16"
#else
#define PTX_TYPE "bf16"
#endif

// Tells the compiler that all lanes have the same value, and keeps it from working the value out again in a loop.
INLINE uint shared_by_warp(uint value) {
  asm volatile("shfl.sync.idx.b32 %0, %0, 0, 31, -1;" : "+r"(value));
  return value;
}

INLINE float from_lane(float value, uint lane) {
  asm volatile("shfl.sync.idx.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(lane));
  return value;
}

// Returns the value of the lane whose number differs in these bits.
INLINE float from_partner(float value, uint bits) {
  asm volatile("shfl.sync.bfly.b32 %0, %0, %1, 31, -1;" : "+f"(value) : "r"(bits));
  return value;
}

// One instruction, within two roundoffs.
INLINE float two_to_the(float power) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}

INLINE void sync_warp(void) { asm volatile("bar.warp.sync -1;" ::: "memory"); }

INLINE void write_two_if(int wanted, uint to, const float *values) {
  asm volatile("{.reg .pred p; setp.ne.s32 p, %0, 0; @p st.shared.v2.f32 [%1], {%2, %3};}"
               ::"r"(wanted), "r"(to), "f"(values[0]), "f"(values[1]) : "memory");
}

INLINE void read_one(float *value, uint from) {
  asm volatile("ld.shared.f32 %0, [%1];" : "=f"(*value) : "r"(from) : "memory");
}

INLINE void read_two(float *values, uint from) {
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(values[0]), "=f"(values[1]) : "r"(from) : "memory");
}

INLINE void read_four(float *values, uint from) {
  asm volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(values[0]), "=f"(values[1]), "=f"(values[2]), "=f"(values[3]) : "r"(from) : "memory");
}

// Rounds two values to the 16-bit type. The first is the low half.
INLINE uint pack(float low, float high) {
  uint pair;
  asm("cvt.rn." PTX_TYPE "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE float unpack(uint pair, int high) {
  if (TYPE == BFLOAT16) return as_float(high ? pair & 0xffff0000 : pair << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((ushort)(high ? pair >> 16 : pair)));
  return value;
}

// Starts a copy of 16 bytes, or of zeros with no read.
INLINE void copy_chunk(uint to, global const uchar *from, int valid) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(valid ? 16 : 0) : "memory");
}

// The same for one float.
INLINE void copy_float(uint to, global const float *from, int valid) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(valid ? 4 : 0) : "memory");
}

INLINE void commit_copies(void) { asm volatile("cp.async.commit_group;" ::: "memory"); }
#define AWAIT_COPIES(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

// Loads four 8×8 matrices of 16-bit elements. Each lane gives the address of one row.
INLINE void load_matrices(uint *to, uint row, int transposed) {
  if (transposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(row) : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(row) : "memory");
}

// The tensor cores would drop the low bits.
INLINE uint round_to_tf32(uint bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(as_float(bits)));
  return bits;
}

// Adds the product of 16 rows and 8 columns, 32 bytes deep.
INLINE void mma(float *sums, const uint *left, const uint *right) {
#if TYPE == FLOAT32
#define MMA_SHAPE "m16n8k8.row.col.f32.tf32.tf32.f32"
#else
#define MMA_SHAPE "m16n8k16.row.col.f32." PTX_TYPE "." PTX_TYPE ".f32"
#endif
  asm volatile("mma.sync.aligned." MMA_SHAPE " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}
