// Explicit vectors of WIDTH floats, which a CPU's compiler keeps in its SIMD registers.
#include "common.h"
#include "real.h"

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
typedef JOIN(REAL, WIDTH) floats;
typedef JOIN(int, WIDTH) ints;
typedef JOIN(uint, WIDTH) uints;
#define as_uints JOIN(as_uint, WIDTH)
#define ROLLED _Pragma("nounroll")

// A function of its own has all the registers to itself. PoCL also compiles a kernel's body three times,
// and such a function only once. It must not ask for the work-item's ids, or PoCL inlines it after all.
// Without a stated width, LLVM splits AVX-512 vectors in two in a function whose calls pass none.
#if defined(__clang__) && defined(__x86_64__)
#define APART static __attribute__((noinline, min_vector_width(8 * sizeof(real) * WIDTH)))
#else
#define APART static __attribute__((noinline))
#endif

// PoCL 7 inlines such a function all the same. LLVM then keeps the caller's values in AVX2's 16 registers, and spills
// sums in the inner loop. Claiming all the registers just before the loop sends those values to the stack.
#if defined(__clang__) && defined(__AVX2__) && !defined(__AVX512F__)
#define FREE_REGISTERS()                                                                            \
  __asm__ volatile("" ::: "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", \
                   "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")
#else
#define FREE_REGISTERS()
#endif

// PoCL's vstore16 stores in four pieces, so unaligned vectors have a type of their own.
typedef floats unaligned __attribute__((aligned(4)));
#define load_vector(from) (*(global const unaligned *)(from))
#define store_vector(to, value) (*(global unaligned *)(to) = (value))

#if WIDTH == 16
#define LANES (ints)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)
#elif WIDTH == 8
#define LANES (ints)(0, 1, 2, 3, 4, 5, 6, 7)
#else
#define LANES (ints)(0, 1, 2, 3)
#endif

// PoCL's prefetch() does nothing. The address may lie outside a buffer, since nothing is read.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address))
#else
#define PREFETCH(address)
#endif

// Copies fewer than WIDTH floats, in pieces of 8, 4, 2 and 1.
#define COPY_SOME(to, from, count)                                                 \
  do {                                                                             \
    if (WIDTH > 8 && count & 8) vstore8(vload8(0, from), 0, to);                   \
    if (WIDTH > 4 && count & 4) vstore4(vload4(0, from + (count & 8)), 0, to + (count & 8)); \
    if (count & 2) vstore2(vload2(0, from + (count & 12)), 0, to + (count & 12));  \
    if (count & 1) (to)[count - 1] = (from)[count - 1];                            \
  } while (0)

// AVX-512 can mask the other lanes, which then cannot fault. Whole vectors are quicker without.
#if defined(__clang__) && defined(__AVX512F__) && WIDTH == 16 && !defined(DOUBLE)
#define LOAD_SOME(value, from, count) \
  value = __builtin_ia32_loadups512_mask((const void *)(size_t)from, value, (1 << count) - 1)
#define STORE_SOME(to, value, count) __builtin_ia32_storeups512_mask((void *)(size_t)to, value, (1 << count) - 1)
#else
#define LOAD_SOME(value, from, count) COPY_SOME((real *)&value, from, count)
#define STORE_SOME(to, value, count) COPY_SOME(to, (real *)&value, count)
#endif

// Loads the first `count` lanes, and zeros the rest.
INLINE floats load_some(global const real *from, int count) {
  if (count >= WIDTH) return load_vector(from);
  floats value = 0;
  LOAD_SOME(value, from, count);
  return value;
}

INLINE void store_some(global real *to, floats value, int count) {
  if (count >= WIDTH) store_vector(to, value);
  else STORE_SOME(to, value, count);
}

// The even or odd lanes of two vectors within each four, and their even or odd fours. Each is one instruction, as
// long as it names single lanes: for `.even`, LLVM shuffles halves of vectors at twice the cost.
#define PAIRS(x, y, i, j) x.s##i, x.s##j, y.s##i, y.s##j
#define FOUR(x, i, j, k, l) x.s##i, x.s##j, x.s##k, x.s##l
#if WIDTH == 16
#define EVEN_LANES(x, y) PAIRS(x, y, 0, 2), PAIRS(x, y, 4, 6), PAIRS(x, y, 8, a), PAIRS(x, y, c, e)
#define ODD_LANES(x, y) PAIRS(x, y, 1, 3), PAIRS(x, y, 5, 7), PAIRS(x, y, 9, b), PAIRS(x, y, d, f)
#define EVEN_FOURS(x) FOUR(x, 0, 1, 2, 3), FOUR(x, 8, 9, a, b)
#define ODD_FOURS(x) FOUR(x, 4, 5, 6, 7), FOUR(x, c, d, e, f)
#elif WIDTH == 8
#define EVEN_LANES(x, y) PAIRS(x, y, 0, 2), PAIRS(x, y, 4, 6)
#define ODD_LANES(x, y) PAIRS(x, y, 1, 3), PAIRS(x, y, 5, 7)
#define EVEN_FOURS(x) FOUR(x, 0, 1, 2, 3)
#define ODD_FOURS(x) FOUR(x, 4, 5, 6, 7)
#else
#define EVEN_LANES(x, y) x.even, y.even
#define ODD_LANES(x, y) x.odd, y.odd
#endif

// Transposes a square: each pass moves one bit of the lane's number into the vector's.
INLINE void transpose(floats square[WIDTH]) {
  UNROLL for (int pass = 1; pass < WIDTH; pass *= 2) {
    floats old[WIDTH];
    UNROLL for (int i = 0; i < WIDTH; i++) old[i] = square[i];
    UNROLL for (int i = 0; i < WIDTH / 2; i++) {
      const floats x = old[2 * i], y = old[2 * i + 1];
      if (pass < 4) square[i] = (floats)(EVEN_LANES(x, y)), square[i + WIDTH / 2] = (floats)(ODD_LANES(x, y));
#if WIDTH > 4
      else square[i] = (floats)(EVEN_FOURS(x), EVEN_FOURS(y)), square[i + WIDTH / 2] = (floats)(ODD_FOURS(x), ODD_FOURS(y));
#endif
    }
  }
}

// ReLU that keeps NaN.
INLINE floats activate_vector(floats value, int relu) {
  const floats floor = relu ? 0 : -INFINITY;
  return value < floor ? floor : value;
}

// Where part `index` of `parts` equal parts of `total` begins.
INLINE int part_start(int total, int parts, int index) { return (long)total * index / parts; }
