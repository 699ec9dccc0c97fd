#define BAND 4
#define DEPTH 512
#define SLOTS 1
#define SPLITS 256
#define STAGES 4
#define TILE_M 64
#define TILE_N 32
#define TYPE FLOAT16

// GEMM on wgmma, with a kernel for each pair of transposes.
// A product on wgmma. Work-groups persist and take tiles in turn. One work-item feeds a ring of STAGES stages
// through the copy engine, and runs ahead into the next tile while up to three warpgroups multiply and write.
#define WARPGROUPS (TILE_M == 256 ? 2 : TILE_M / 64)
#define DRAIN_BLOCKS (TILE_M / 64 / WARPGROUPS)  // of 64 rows, for each warpgroup
#define DRAIN_COLUMNS TILE_N
// Writing a warp's sums through shared memory, so that a row's stores are contiguous.
// From a product's sums to its output: alpha, beta, bias, ReLU or an epilogue, then one rounding.
// A problem's epilogue, which turns a finished sum into its output. Without one, all of this compiles to nothing.
//
// The problem defines EPILOGUE and EACH_EXTRA, and a variant is built again for each such definition. An extra
// input is F(its number, whether it has the output's shape); otherwise it has one value for each channel.
// A kernel ends its parameters with EXTRA_PARAMETERS, which `epilogue_arguments` passes, and gathers them as EXTRAS.
// Loads and stores of every storage type, on devices with or without half arithmetic.
// What most kernels use.
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define GROUP_OF(items) __attribute__((reqd_work_group_size(items, 1, 1)))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

// Takes the fastest coordinate, of the given extent, off a flat index.
INLINE int peel(long *index, int extent) {
  const int coordinate = *index % extent;
  *index /= extent;
  return coordinate;
}

// A specialised variant defines SHAPE, its problem's sizes, and may define ONLY, the kernel that it needs.
#ifdef SHAPE
#define SPECIALIZE(type, shape) shape = (type){SHAPE}
#else
#define SPECIALIZE(type, shape)
#endif
#ifdef ONLY
#define NEEDED(number) (ONLY == (number))
#else
#define NEEDED(number) 1
#endif


#define FLOAT32 0
#define FLOAT16 1
#define BFLOAT16 2

INLINE float load(global const void *from, long at, int type) {
  if (type == FLOAT32) return ((global const float *)from)[at];
  if (type == FLOAT16) return vload_half(at, (global const half *)from);
  return as_float((uint)((global const ushort *)from)[at] << 16);
}

INLINE ushort bfloat16_bits(float value) {
  const uint bits = as_uint(value);
  return isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Rounds to the nearest value, ties to even.
INLINE void store(global void *to, long at, int type, float value) {
  if (type == FLOAT32) ((global float *)to)[at] = value;
  else if (type == FLOAT16) vstore_half_rte(value, at, (global half *)to);
  else ((global ushort *)to)[at] = bfloat16_bits(value);
}


#define EXTRA_PARAMETER(e, whole) , global const void *restrict extra##e
#define EXTRA_MEMBER(e, whole) global const void *extra##e;
#define EXTRA_NAME(e, whole) extra##e,

#ifdef EPILOGUE
#ifndef INCLUDED_815fa454
#define INCLUDED_815fa454
// What the text of an expression uses. It computes on scalars, or on vectors if VECTOR_LANES is defined before this.
// A boolean is an int as OpenCL's comparisons give it, and every integer is a long or a ulong.


#define JOINED_NOW(a, b) a##b
#define JOINED(a, b) JOINED_NOW(a, b)
#ifdef VECTOR_LANES
#define V(name) JOINED(name, VECTOR_LANES)
#else
#define V(name) name
#endif
#define TO(type) V(convert_##type)
#define TO_SATURATED(type) JOINED(TO(type), _sat)
#define AS(type) V(as_##type)
#if defined(__clang__) && defined(__x86_64__) && !defined(__AVX512F__)
// PoCL 3.0 aborts in its own conversion from longs, under this name, if the CPU has AVX-512 and its target does not.
#define _cl_convert_float8(x) __builtin_convertvector(x, float8)
#endif

// A signed overflow would be undefined.
#define WRAPPING(type, a, sign, b) V(as_##type)(AS(ulong)(a) sign AS(ulong)(b))
#define LEAST_SIGN_long (-1L)
#define LEAST_SIGN_ulong 0UL

// Dividing by 0, or the least long by -1, could trap.
#define INTEGER_FUNCTIONS(type, IS_MINUS_ONE)                                             \
  INLINE V(type) quotient_##type(V(type) a, V(type) b) {                                  \
    const V(type) whole = a / ((b == 0 || IS_MINUS_ONE) ? (V(type))1 : b);                \
    return b == 0 ? (V(type))0 : IS_MINUS_ONE ? WRAPPING(type, b, *, a) : whole;          \
  }                                                                                       \
  INLINE V(type) remainder_##type(V(type) a, V(type) b) {                                 \
    return a % ((b == 0 || IS_MINUS_ONE) ? (V(type))1 : b);                               \
  }                                                                                       \
  INLINE V(type) power_##type(V(type) a, V(type) b) {                                     \
    V(type) result = (b < 0 && abs(a) != 1) ? (V(type))0 : (V(type))1;                    \
    for (int bit = 0; bit < 64; bit++, a = WRAPPING(type, a, *, a))                       \
      result = (b >> bit & 1) != 0 ? WRAPPING(type, result, *, a) : result;               \
    return result;                                                                        \
  }
INTEGER_FUNCTIONS(long, b == -1)
INTEGER_FUNCTIONS(ulong, (b & 0) != 0)

// Each float type to and from the bits that store it. They round to the nearest value, ties to even.
INLINE V(float) decode_float32(V(uint) bits) { return AS(float)(bits); }
INLINE V(uint) encode_float32(V(float) x) { return AS(uint)(x); }
INLINE V(float) decode_float16(V(ushort) bits) { return V(vload_half)(0, (const half *)&bits); }
INLINE V(ushort) encode_float16(V(float) x) {
  V(ushort) bits;
  JOINED(V(vstore_half), _rte)(x, 0, (half *)&bits);
  return bits;
}
INLINE V(float) decode_bfloat16(V(ushort) bits) { return AS(float)(TO(uint)(bits) << 16); }
INLINE V(ushort) encode_bfloat16(V(float) x) {
  const V(uint) bits = AS(uint)(x);
  return TO(ushort)(x != x ? (V(uint))0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

#ifndef VECTOR_LANES
#define EXP exp
#define SIN sin
#define COS cos
#define TAN tan
#else
// On PoCL 3.1 one huge lane spoils the others in these.
#define LANE_BY_LANE(name, scalar)                               \
  INLINE V(float) name(V(float) x) {                             \
    float lanes[VECTOR_LANES];                                   \
    V(vstore)(x, 0, lanes);                                      \
    for (int i = 0; i < VECTOR_LANES; i++)                       \
      lanes[i] = scalar(lanes[i]);                               \
    return V(vload)(0, lanes);                                   \
  }
LANE_BY_LANE(SIN, sin)
LANE_BY_LANE(COS, cos)
LANE_BY_LANE(TAN, tan)

// A CPU driver's own functions may go lane by lane. This fit keeps to OpenCL's limit of error.
INLINE V(float) EXP(V(float) x) {
  x = x < -104.0f ? -104.0f : x > 89.0f ? 89.0f : x;
  const V(float) shifted = x * M_LOG2E_F + 0x1.8p23f, n = shifted - 0x1.8p23f;  // n is whole
  const V(float) r = x - n * 0.693359375f + n * 2.12194440e-4f;                 // ln 2 in two parts
  const V(float) rest = 0.5f + r * (0.16666576f + r * (0.041666463f + r * (0.008363192f + r * 0.0013933665f)));
#if defined(__clang__) && defined(__AVX512F__) && VECTOR_LANES == 16
  return __builtin_ia32_scalefps512_mask(1 + (r + r * r * rest), n, x, -1, 4);  // all lanes, usual rounding
#else
  // 2^n in two factors, either of which is a normal float
  const V(uint) exponents = AS(uint)(shifted) - (0x4b400000u - 254), first = exponents >> 1;
  return (1 + (r + r * r * rest)) * AS(float)(first << 23) * AS(float)((exponents - first) << 23);
#endif
}
#endif

// Rational fits, which are cheaper than a GPU driver's functions too. Past `limit` their size only grows.
#ifdef __NV_CL_C_VERSION
#define RATIO native_divide
INLINE float TWO_TO_THE(float power) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(power));
  return power;
}
#else
#define RATIO(p, q) ((p) / (q))
#define TWO_TO_THE(power) EXP((power) * M_LN2_F)
#endif
#define SQUARE_UP_TO(x, limit) ((x) * (x) < (limit) * (limit) ? (x) * (x) : (limit) * (limit))
INLINE V(float) at_most_one(V(float) x) { return fabs(x) > 1 ? AS(float)((AS(uint)(x) & 0x80000000u) | 0x3f800000u) : x; }

INLINE V(float) ERF(V(float) x) {
  const V(float) s = SQUARE_UP_TO(x, 3.92f);
  const V(float) p = 1.1283791f + s * (0.19040674f + s * (0.052748762f + s * (0.0037656298f + s * (2.848832e-4f + s * 2.0500875e-6f))));
  const V(float) q = 1 + s * (0.5020763f + s * (0.114109226f + s * (0.014969242f + s * (0.0011625389f + s * 3.809174e-5f))));
  return at_most_one(RATIO(x * p, q));
}

// Half the work of ERF, since GELU needs no digits below 1e-6. The fit is of the tail's logarithm, and only falls.
INLINE V(float) ONE_PLUS_ERF(V(float) x) {
  const V(float) a = fabs(x);
  const V(float) tail = TWO_TO_THE(a * (-1.627889f + a * (-0.91850942f + a * (-0.14866543f + a * (0.029589858f - a * 0.0029441023f)))));
  return x < 0 ? tail : 2 - tail;
}

INLINE V(float) TANH(V(float) x) {
  const V(float) s = SQUARE_UP_TO(x, 9.0f);
  const V(float) p = 1 + s * (0.13381028f + s * (0.003495591f + s * (2.0609126e-5f + s * 1.33547156e-8f)));
  const V(float) q = 1 + s * (0.46714345f + s * (0.025876993f + s * (3.2856394e-4f + s * 7.7765816e-7f)));
  return at_most_one(RATIO(x * p, q));
}
#endif

#define HAS_EPILOGUE 1
#define EXTRA_PARAMETERS EACH_EXTRA(EXTRA_PARAMETER), int extra_plane, int extra_channels
#define EXTRAS {EACH_EXTRA(EXTRA_NAME) extra_plane, extra_channels}
#define EXTRA_VALUE(number, whole) , V(float) e##number
INLINE V(float) epilogue(V(float) sum EACH_EXTRA(EXTRA_VALUE)) { EPILOGUE }
#else
#define HAS_EPILOGUE 0
#define EACH_EXTRA(F)
#define EXTRA_PARAMETERS
#define EXTRAS {1, 1}
#define epilogue(sum) (sum)
#endif

// Neighbouring channels are `plane` outputs apart.
typedef struct {
  EACH_EXTRA(EXTRA_MEMBER)
  uint plane, channels;
} Extras;

#define CHANNEL_AT(extras, at) ((at) / (extras).plane % (extras).channels)

#ifndef VECTOR_LANES
// `at` is the output's flat index, and `type` is that of the extra inputs.
#define EXTRA_ELEMENT(e, whole) , load(extras.extra##e, whole ? at : channel, type)
INLINE float finished_in(Extras extras, float sum, long at, uint channel, int type) {
  return epilogue(sum EACH_EXTRA(EXTRA_ELEMENT));
}

INLINE float finished(Extras extras, float sum, uint at) {
  return finished_in(extras, sum, at, CHANNEL_AT(extras, at), FLOAT32);
}

// Four neighbouring outputs, of which those past `last` mean nothing.
INLINE float4 finished_four(Extras extras, float4 sums, uint at, uint last) {
  sums.x = finished(extras, sums.x, min(at, last)), sums.y = finished(extras, sums.y, min(at + 1, last));
  sums.z = finished(extras, sums.z, min(at + 2, last)), sums.w = finished(extras, sums.w, min(at + 3, last));
  return sums;
}
#endif

// A GEMM or a convolution as a batch of matrix products, as products.py describes it to the tensor cores.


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

// The PTX that NVIDIA's cards have from Ampere on. Shared memory is addressed by 32-bit numbers.
// Kernels reach PTX only through this header and ptx_hopper.h, which the tests replace with an emulation.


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


#define JOIN_ITEMS 128

// Columns come in planes, which are the images of an NCHW output. With `vectors`, every four are aligned.
typedef struct {
  int batch_stride, row_stride, plane, plane_stride, vectors, bias_stride, bias_by_row, bias_by_column, relu;
  int channels_by_row;
  int raw;  // the sums go to `partial` even when they are not split
  int offset;
} Layout;

typedef struct {
  global void *to;
  global float *partial;  // the pieces of the split tiles
  global const void *bias;
  Layout layout;
  float alpha, beta;
  Extras extras;
} Output;

#define OUTPUT_PARAMETERS \
  global void *to, global float *partial, global const void *bias, Layout layout, float alpha, float beta EXTRA_PARAMETERS
#define OUTPUT {to, partial, bias, layout, alpha, beta, EXTRAS}

INLINE void write_floats(global float *to, const float *values) {
  float4 four;
  four.x = values[0], four.y = values[1], four.z = values[2], four.w = values[3];
  *(global float4 *)to = four;
}

INLINE void read_floats(float *values, global const float *from) {
  const float4 four = *(global const float4 *)from;
  values[0] = four.x, values[1] = four.y, values[2] = four.z, values[3] = four.w;
}

INLINE void read_output(float *values, global const void *from, uint at, int count) {
  if (count == 1) values[0] = load(from, at, TYPE);
  else if (TYPE == FLOAT32) read_floats(values, (global const float *)from + at);
  else {
    const uint2 four = *(global const uint2 *)((global const ushort *)from + at);
    UNROLL for (int i = 0; i < 4; i++) values[i] = unpack(i < 2 ? four.x : four.y, i % 2);
  }
}

INLINE void write_output(global void *to, uint at, const float *values, int count) {
  if (count == 1) store(to, at, TYPE, values[0]);
  else if (TYPE == FLOAT32) write_floats((global float *)to + at, values);
  else {
    uint2 four;
    four.x = pack(values[0], values[1]), four.y = pack(values[2], values[3]);
    *(global uint2 *)((global ushort *)to + at) = four;
  }
}

// Reads an epilogue's input for the values of `finish`. Rows past the last repeat it.
#define READ_EXTRA(e, whole)                                                                                 \
  float extra##e[16];                                                                                        \
  UNROLL for (int i = 0; i < total; i += count) {                                                            \
    const uint line = min(row + i, last), channel = batch * l.bias_stride;                                   \
    if (whole) read_output(extra##e + i, o.extras.extra##e, at + line * l.row_stride, count);                \
    else if (!l.channels_by_row) read_output(extra##e + i, o.extras.extra##e, channel + column, count);      \
    else UNROLL for (int j = 0; j < count; j++) extra##e[i + j] = load(o.extras.extra##e, channel + line, TYPE); \
  }
#define EXTRA_AT_I(e, whole) , extra##e[i]

// The addend is what a tile reads in the output's own shape: an epilogue's first such input, or else the old output.
#define NUMBER_IF_WHOLE(e, whole) whole ? e :
#define INPUT_IF_WHOLE(e, whole) whole ? o.extras.extra##e :
enum { ADDEND_EXTRA = EACH_EXTRA(NUMBER_IF_WHOLE) -1 };
INLINE int has_addend(Output o) { return ADDEND_EXTRA >= 0 || o.beta != 0; }
INLINE global const uchar *addend_of(Output o) { return (global const uchar *)(EACH_EXTRA(INPUT_IF_WHOLE) o.to); }

// Where a column starts in the output.
INLINE uint output_at(Layout l, uint batch, uint column) {
  return l.offset + batch * l.batch_stride + column / l.plane * l.plane_stride + column % l.plane;
}

// Writes `total` values: `count` neighbouring columns of every `count`th row. Each option is one branch for all
// of them, so their loads are in flight together.
INLINE void finish(Output o, Product p, uint batch, uint row, uint column, float *values, int count, int total) {
  const Layout l = o.layout;
  const uint at = output_at(l, batch, column), last = p.rows - 1;
  float added[4] = {0};
  if (l.bias_by_column) read_output(added, o.bias, batch * l.bias_stride + column, count);
  UNROLL for (int i = 0; i < total; i++) values[i] = o.alpha * values[i] + added[i % count];
  if (l.bias_by_row) {
    UNROLL for (int i = 0; i < total; i++) values[i] += load(o.bias, batch * l.bias_stride + min(row + i / count * count, last), TYPE);
  }
  if (o.beta != 0) {
    UNROLL for (int i = 0; i < total; i += count) {
      UNROLL for (int j = 0; j < count; j++) added[j] = 0;
      if (row + i <= last) read_output(added, o.to, at + (row + i) * l.row_stride, count);
      UNROLL for (int j = 0; j < count; j++) values[i + j] += o.beta * added[j];
    }
  }
  EACH_EXTRA(READ_EXTRA)
  UNROLL for (int i = 0; i < total; i++) values[i] = epilogue(values[i] EACH_EXTRA(EXTRA_AT_I));
  if (l.relu) {
    UNROLL for (int i = 0; i < total; i++) values[i] = values[i] < 0 ? 0 : values[i];
  }
  UNROLL for (int i = 0; i < total; i += count)
    if (row + i <= last) write_output(o.to, at + (row + i) * l.row_stride, values + i, count);
}

// A piece has the rows of its tile that the product can fill, and as many columns, rounded up to four.
INLINE uint piece_rows(Product p) { return min(p.rows, TILE_ROWS(p)); }
INLINE uint piece_columns(Product p) { return CEIL_DIV((uint)min(p.columns, TILE_COLUMNS(p)), 4) * 4; }

INLINE global float *partial_at(Output o, Product p, Tile t, uint row, uint column) {
  if (o.layout.raw) return o.partial + (row * (CEIL_DIV((uint)p.columns, 4) * 4) + column);
  return o.partial + ((t.piece * piece_rows(p) + row - t.row) * piece_columns(p) + column - t.column);
}

// So many `ways` of a warp's lanes share the splits of `count` columns.
INLINE void join_columns(Output o, Product p, uint ways, int count) {
  const uint lanes = 32 / ways, lane = get_local_id(0) % 32, item = (uint)get_global_id(0) / 32 * lanes + (lane & (lanes - 1));
  const uint across = piece_columns(p) / count, line = item / across, tile = line / piece_rows(p);
  const Tile t = locate(p, p.whole + min(tile, split_tiles(p) - 1));
  const uint row = t.row + line % piece_rows(p), column = t.column + item % across * count;
  const uint apart = split_tiles(p) * piece_rows(p) * piece_columns(p);
  const int inside = tile < split_tiles(p) && row < p.rows && column < p.columns;
  global const float *from = partial_at(o, p, t, row, column);
  float values[4] = {0};
  for (uint first = lane / lanes; inside && first < p.splits; first += 8 * ways) {
    float parts[8][4] = {0};
    UNROLL for (int i = 0; i < 8; i++) {
      const uint split = first + i * ways;
      if (split < p.splits && count == 1) parts[i][0] = from[split * apart];
      if (split < p.splits && count > 1) read_floats(parts[i], from + split * apart);
    }
    UNROLL for (int i = 0; i < 8 * count; i++) values[i % count] += parts[i / count][i % count];
  }
  for (uint bits = lanes; bits < 32; bits *= 2) {
    UNROLL for (int i = 0; i < count; i++) values[i] += from_partner(values[i], bits);
  }
  if (inside && lane < lanes) finish(o, p, t.batch, row, column, values, count, count);
}

// Adds a sum's splits in a fixed order, so the result is the same from run to run.
kernel GROUP_OF(JOIN_ITEMS) void join(int ways, Product p, OUTPUT_PARAMETERS) {
  const Output o = OUTPUT;
  if (layout.vectors) join_columns(o, p, ways, 4);
  else join_columns(o, p, ways, 1);
}


// Each lane takes four neighbouring columns of every fourth row of the staged block.
INLINE void drain_fours(Output o, Product p, Tile t, uint staging, uint top, uint left) {
  const uint lane = get_local_id(0) % 32, row = lane / 8, column = lane % 8 * 4;
  if (left + column >= p.columns) return;
  float values[16];
  UNROLL for (int i = 0; i < 16; i += 4) read_four(values + i, staged(staging, row, column) + 128 * i);
  if (t.piece < 0 && !o.layout.raw) finish(o, p, t.batch, top + row, left + column, values, 4, 16);
  else {
    UNROLL for (int i = 0; i < 16; i += 4)
      if (top + row + i < p.rows) write_floats(partial_at(o, p, t, top + row + i, left + column), values + i);
  }
}

// Each lane takes one column. More rows at once would cost the registers that a second work-group needs.
INLINE void drain_singles(Output o, Product p, Tile t, uint staging, uint top, uint left) {
  const uint column = get_local_id(0) % 32;
  if (left + column >= p.columns) return;
#pragma unroll 1
  for (int row = 0; row < 16; row += 4) {
    float values[4];
    UNROLL for (int i = 0; i < 4; i++) read_one(values + i, staged(staging, i, column) + 128 * row);
    finish(o, p, t.batch, top + row, left + column, values, 1, 4);
  }
}

// Writes a warp's sums: DRAIN_BLOCKS blocks of 16 rows, `row_step` apart, each of DRAIN_COLUMNS columns, in
// the tensor cores' order.
INLINE void drain(Output o, Product p, Tile t, const float *sums, uint staging, uint top, uint left, int row_step) {
  const uint lane = get_local_id(0) % 32, across = DRAIN_COLUMNS / 32;
#pragma unroll 1
  for (uint block = 0; block < DRAIN_BLOCKS * across; block++) {
    const uint row = top + block / across * row_step, column = left + block % across * 32;
    if (row >= p.rows || column >= p.columns) continue;
    sync_warp();
    // If a branch picks the block, the driver's compiler moves all the sums to memory. If this loop is
    // unrolled, they spill.
    UNROLL for (int i = 0; i < DRAIN_BLOCKS * DRAIN_COLUMNS / 4; i++)
      write_two_if(i / 8 == block, staged(staging, lane / 4 + i % 2 * 8, i % 8 / 2 * 8 + lane % 4 * 2), sums + 2 * i);
    sync_warp();
    if (o.layout.vectors || t.piece >= 0 || o.layout.raw) drain_fours(o, p, t, staging, row, column);
    else drain_singles(o, p, t, staging, row, column);
  }
}

// Copies operands that the tensor cores cannot read into lines of whole chunks, padded with zeros.
// One launch serves both operands, since a launch costs as much as a small copy.


#define REPACK_ITEMS 256
#define TURNS 4

// A matrix has `lines` of `length` elements, which become `chunks` each. Neighbouring work-items write
// `abreast` chunks of a line and then go on to the next line, so that a transposition uses whole sectors.
// Each writes up to TURNS chunks. In the source the lines lie in rows of `width`, which lets a strided
// convolution skip pixels.
typedef struct {
  int items, lines, length, chunks, abreast, width, matrix_stride, row_stride, line_stride, step_stride, offset;
} Repack;

INLINE void gather(uint *words, int i, global const void *from, uint at, int wanted) {
  if (SIZE == 4) words[i] = wanted ? ((global const uint *)from)[at] : 0;
  else words[i / 2] |= (wanted ? (uint)((global const ushort *)from)[at] : 0) << 16 * (i % 2);
}

INLINE void repack_chunks(global const void *from, global uint4 *to, Repack r, uint item) {
  const uint line = item / r.abreast % r.lines, block = item / r.abreast / r.lines;
  const uint blocks = CEIL_DIV((uint)r.chunks, TURNS * r.abreast), matrix = block / blocks;
  const uint first = block % blocks * TURNS * r.abreast + item % r.abreast;
  const uint start = r.offset + matrix * r.matrix_stride + line / r.width * r.row_stride + line % r.width * r.line_stride;
  uint words[4 * TURNS] = {0};
  UNROLL for (int i = 0; i < TURNS * PER_CHUNK; i++) {
    const uint step = (first + i / PER_CHUNK * r.abreast) * PER_CHUNK + i % PER_CHUNK;
    gather(words, i, from, start + step * r.step_stride, step < r.length);
  }
  UNROLL for (int turn = 0; turn < TURNS; turn++) {
    const uint chunk = first + turn * r.abreast;
    if (chunk < r.chunks) write_chunk(to + ((matrix * r.lines + line) * r.chunks + chunk), words + 4 * turn);
  }
}

kernel GROUP_OF(REPACK_ITEMS) void repack(global const void *left, global uint4 *left_copy, Repack l,
                                          global const void *right, global uint4 *right_copy, Repack r) {
  const uint item = get_global_id(0);
  if (item < l.items) repack_chunks(left, left_copy, l, item);
  else if (item - l.items < r.items) repack_chunks(right, right_copy, r, item - l.items);
}


#define WARPS (4 * WARPGROUPS)
#define SUMS (DRAIN_BLOCKS * TILE_N / 2)
#define STEPS 64  // of a layer: 128 bytes, the width of the swizzle
#define LAYERS (DEPTH / 128)  // of a stage. They share its barriers, which a small tile cannot hide
#define BLOCK_BYTES (64 * 128)
#define LAYER_BYTES ((TILE_M + TILE_N) * 128)
#define STAGE_BYTES (LAYERS * LAYER_BYTES)
#define RING_BYTES (STAGES * STAGE_BYTES)
#define BUFFER_BYTES (RING_BYTES + WARPS * SLOTS * STAGING_BYTES)
// A ring of STAGES slots in shared memory, each with a barrier that says it is full and one that says it is empty.
// The barriers follow the BUFFER_BYTES of the slots.
// Hopper's PTX: barriers in shared memory, the copy engine (TMA), and the warpgroup's multiply (wgmma).
// The driver refuses wgmma from source, so its lines start as comments, which `hopper.retarget` opens.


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

// Writing a warp's sums through the copy engine. They go in boxes of 16 rows by 64 columns, through SLOTS of staging.
// A lane has sums for 16 pairs of neighbouring columns in a box. `top` is the warp's first row within the tile.
// A loop over a work-item's registers.


#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)




#define BOXES CEIL_DIV(SUMS, 32)

// Else the compiler works out every address that follows from it before the first tile, and runs out of registers.
INLINE uint lane_now(void) {
  uint lane = get_local_id(0) % 32;
  pin_pair(&lane);
  return lane;
}

INLINE uint box_row(Tile t, uint top, int box) { return t.row + top + 64 * (64 * box / TILE_N); }
INLINE uint box_column(Tile t, int box) { return t.column + 64 * box % TILE_N; }
INLINE uint chunk_in(uint slot, uint row, uint chunk) { return slot + row * 128 + (chunk ^ row % 8) * 16; }

// Starts copying the addend of so many boxes as there are slots, each to where its results will go.
INLINE void ask_for_addend(Output o, Product p, Tile t, uint staging, uint top, int first) {
  const uint lane = lane_now(), start = o.layout.offset + t.batch * o.layout.batch_stride;
  if (leads()) AWAIT_STORES(0);
  sync_warp();
  EACH(slot, SLOTS) if (first + slot < BOXES) EACH(i, 4) {
    const uint row = box_row(t, top, first + slot) + 4 * i + lane / 8, column = box_column(t, first + slot) + lane % 8 * 8;
    const int inside = row < p.rows && column < p.columns;
    const uint at = inside ? start + row * o.layout.row_stride + column : start;
    copy_chunk(chunk_in(staging + slot * STAGING_BYTES, 4 * i + lane / 8, lane % 8), addend_of(o) + 2ul * at, inside);
  }
  commit_copies();
}

// The inputs that have a value for each channel. For a box, a lane holds one pair of columns, or one row twice.
#define CHANNELS_OF(e, whole) uint extra##e[BOXES];
typedef struct {
  uint bias[BOXES];
  EACH_EXTRA(CHANNELS_OF)
} Channels;

INLINE void read_channel(uint *held, global const void *from, Layout l, Product p, Tile t, uint top) {
  const uint lane = lane_now(), first = t.batch * l.bias_stride;
  if (l.channels_by_row)
    EACH(box, BOXES) held[box] = ((global const ushort *)from)[first + min(box_row(t, top, box) + lane % 16, p.rows - 1u)] * 0x10001u;
  else
    EACH(box, BOXES) held[box] = ((global const uint *)from)[(first + min(box_column(t, box) + 2 * lane, p.columns - 2u)) / 2];
}

#define READ_CHANNEL(e, whole) if (!whole) read_channel(channels->extra##e, o.extras.extra##e, o.layout, p, t, top);
INLINE int has_bias(Layout l) { return l.bias_by_row || l.bias_by_column; }

INLINE void read_channels(Channels *channels, Output o, Product p, Tile t, uint top) {
  if (has_bias(o.layout)) read_channel(channels->bias, o.bias, o.layout, p, t, top);
  EACH_EXTRA(READ_CHANNEL)
}

// These two give the four pairs of a quarter of a box: two rows in its left half, then in its right.
INLINE void share_channels(uint *pairs, uint held, int by_row, int quarter, uint lane) {
  const uint first = by_row ? lane / 4 : 8 * quarter + lane % 4;
  pairs[0] = as_uint(from_lane(as_float(held), first));
  pairs[3] = as_uint(from_lane(as_float(held), first + (by_row ? 8 : 4)));
  pairs[1] = by_row ? pairs[3] : pairs[0], pairs[2] = by_row ? pairs[0] : pairs[3];
}

INLINE void read_pairs(uint *pairs, global const uint *from, Layout l, Product p, uint batch, uint row, uint column) {
  const uint lane = lane_now();
  EACH(i, 4) {
    const uint start = batch * l.batch_stride + min(row + i % 2 * 8 + lane / 4, p.rows - 1u) * l.row_stride;
    pairs[i] = from[(start + min(column + i / 2 * 8, p.columns - 8u)) / 2 + lane % 4];
  }
}

#define OWN_ROW(quarter) chunk_in(from, lane % 16, 2 * quarter + lane / 16)
#define READ_PAIRS(e, whole)                                                                              \
  uint pairs##e[4];                                                                                       \
  if (!whole) share_channels(pairs##e, channels->extra##e[box], o.layout.channels_by_row, quarter, lane); \
  else if (e == ADDEND_EXTRA) load_matrices(pairs##e, OWN_ROW(quarter), 0);                               \
  else read_pairs(pairs##e, (global const uint *)o.extras.extra##e, o.layout, p, t.batch, row, column + 16 * quarter);
#define EXTRA_OF_SUM(e, whole) , unpack(pairs##e[i / 2], i % 2)

// As `finish` does, but with no alpha, and with no beta beside an epilogue's addend.
INLINE void hand_over(Output o, global const void *map, Product p, Tile t, float *sums, const Channels *channels,
                      uint staging, uint *slot, uint top) {
  const uint least = o.layout.relu ? 0 : pack(-INFINITY, -INFINITY);
  EACH(box, SUMS / 32) {
    if (has_addend(o) && box % SLOTS == 0) {
      if (box > 0) ask_for_addend(o, p, t, staging, top, box);
      AWAIT_COPIES(0);
    }
    const uint row = box_row(t, top, box), column = box_column(t, box);
    if (row >= p.rows || column >= p.columns) continue;
    const uint lane = lane_now(), from = staging + (has_addend(o) ? box : ++*slot) % SLOTS * STAGING_BYTES;
    float *own = sums + 32 * box;
    uint pairs[4];
    if (has_bias(o.layout)) EACH(quarter, 4) {
      share_channels(pairs, channels->bias[box], o.layout.channels_by_row, quarter, lane);
      EACH(i, 8) own[8 * quarter + i] += unpack(pairs[i / 2], i % 2);
    }
    if (!has_addend(o) && leads()) AWAIT_STORES(SLOTS - 1);
    sync_warp();
    if (ADDEND_EXTRA < 0 && o.beta != 0) EACH(quarter, 4) {
      load_matrices(pairs, OWN_ROW(quarter), 0);
      EACH(i, 8) own[8 * quarter + i] += o.beta * unpack(pairs[i / 2], i % 2);
    }
    EACH(quarter, 4) {
      EACH_EXTRA(READ_PAIRS)
      float eight[8];
      EACH(i, 8) eight[i] = epilogue(own[8 * quarter + i] EACH_EXTRA(EXTRA_OF_SUM));
      EACH(i, 4) pairs[i] = larger(pack(eight[2 * i], eight[2 * i + 1]), least);
      store_matrices(OWN_ROW(quarter), pairs);
    }
    publish();
    sync_warp();
    if (leads()) store_box(map, column, row, t.batch, from);
  }
}


// `stage_bytes` is less than a whole stage where an operand has fewer lines than a tile.
// With `boxed`, the copy engine can write the output's whole tiles.
typedef struct { int stage_bytes, boxed; } Traffic;
typedef struct { global const void *left, *right, *output; } Maps;

// Where a layer is in its sum: the first step, or in a convolution the first channel, and the filter's tap.
typedef struct { int step, tap, down, right; } Depth;

INLINE void fetch(int kind, int lines, global const void *map, Window v, Corner c, Depth d, int line, int extent,
                  int batch, uint to, uint landed) {
  if (kind == ALONG) load_box(to, map, d.step, line, batch, landed);
  if (kind == FILTERS) load_box(to, map, d.step, d.tap, line, landed);
  if (kind == WINDOWS)
    load_windows(to, map, d.step, c.x, c.y, c.image, d.right * v.dilation_w, d.down * v.dilation_h, landed);
  if (kind == ACROSS) {
    UNROLL for (int i = 0; i < lines / 64; i++)
      if (64 * i < extent) load_box(to + i * BLOCK_BYTES, map, line + 64 * i, d.step, batch, landed);
  }
  if (kind == PATCHES) {
    const Corner first = corner_of(v, d.step);
    UNROLL for (int i = 0; i < lines / 64; i++) {
      const Tap tap = tap_of(v, min(line + 64 * i, extent - 64));
      if (64 * i < extent)
        load_windows(to + i * BLOCK_BYTES, map, tap.channel, first.x, first.y, first.image, tap.right, tap.down, landed);
    }
  }
}

INLINE void feed(Ring ring, int left_kind, Operand left, int right_kind, Operand right, Maps maps, Product p,
                 Window v, int bytes) {
  const int windowed = left_kind == WINDOWS || right_kind == WINDOWS;
  for (uint index = get_group_id(0); index < count_tasks(p); index += get_num_groups(0)) {
    const Tile t = locate(p, index);
    Corner c = {0, 0, 0};
    Depth d = {t.first * LAYERS * STEPS, 0, 0, 0};
    if (windowed) {
      const uint per_tap = CEIL_DIV((uint)v.channels, STEPS);
      c = corner_of(v, left_kind == WINDOWS ? t.row : t.column);
      d.step = t.first * LAYERS % per_tap * STEPS, d.tap = t.first * LAYERS / per_tap;
      d.down = (uint)d.tap / v.s, d.right = (uint)d.tap % v.s;
    }
#pragma unroll 1
    for (int stage = t.first; stage < t.last; stage++, advance(&ring)) {
      const uint landed = full(ring, ring.slot);
      await_phase(empty(ring, ring.slot), ring.parity ^ 1);
      arrive_expecting(landed, bytes);
      UNROLL for (int layer = 0; layer < LAYERS; layer++) {
        const uint to = ring.memory + ring.slot * STAGE_BYTES + layer * LAYER_BYTES;
        fetch(left_kind, TILE_M, maps.left, v, c, d, t.row, p.rows, left.batch_stride ? t.batch : 0, to, landed);
        fetch(right_kind, TILE_N, maps.right, v, c, d, t.column, p.columns, right.batch_stride ? t.batch : 0,
              to + TILE_M * 128, landed);
        // The layers past a sum's end lie past the last tap's channels, where the copy engine gives zeros.
        d.step += STEPS;
        if (windowed && d.step >= v.channels && (d.tap + 1) * v.channels < p.length) {
          d.step = 0, d.tap++;
          if (++d.right == v.s) d.right = 0, d.down++;
        }
      }
    }
  }
}

// Describes a quarter of a layer to wgmma. Eight rows of the swizzle take 1024 bytes, and where a row holds
// lines and not steps, the next 64 lines are a block further on.
INLINE ulong describe(int kind, uint chunk, int quarter) {
  const uint start = chunk + (quarter / 4 * LAYER_BYTES + quarter % 4 * (IS_ACROSS(kind) ? 2048 : 32)) / 16;
  return (1ul << 62 | 1024ul / 16 << 32) | (start + ((IS_ACROSS(kind) ? BLOCK_BYTES / 16 : 1) << 16));
}

INLINE void consume(Ring ring, int left_kind, int right_kind, uint warp, global const void *map, Product p, Output o,
                    int boxed) {
  const uint first_block = warp / 4 * DRAIN_BLOCKS, staging = ring.memory + RING_BYTES + warp * SLOTS * STAGING_BYTES;
  const uint own_rows = 64 * first_block + warp % 4 * 16;
  uint slot = 0;
  boxed &= TILE_N % 64 == 0;
  for (uint index = get_group_id(0); index < count_tasks(p); index += get_num_groups(0)) {
    const int stages = stages_of(p, index);
    float sums[SUMS];
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0, pin(sums + i);
    uint before = 0;
    const int asks_at = boxed && index < p.whole && has_addend(o) ? min(1, stages - 1) : -1;
#pragma unroll 1
    for (int stage = 0; stage < stages; stage++, advance(&ring)) {
      const uint at = (ring.memory & 0x3ffff) / 16 + ring.slot * (STAGE_BYTES / 16);
      await_phase(full(ring, ring.slot), ring.parity);
      begin_multiplies();
      UNROLL for (int quarter = 0; quarter < 4 * LAYERS; quarter++) {
        UNROLL for (int block = 0; block < DRAIN_BLOCKS; block++)
          wgmma(sums + block * TILE_N / 2, describe(left_kind, at + (first_block + block) * (BLOCK_BYTES / 16), quarter),
                describe(right_kind, at + TILE_M * 8, quarter), IS_ACROSS(left_kind), IS_ACROSS(right_kind));
      }
      commit_multiplies();
      // This stage's multiplies go on while the one before is released and the next is awaited.
      AWAIT_MULTIPLIES(1);
      if (stage > 0 && leads()) arrive(empty(ring, before));
      before = ring.slot;
      if (stage == asks_at) ask_for_addend(o, p, locate(p, index), staging, own_rows, 0);
    }
    // These divisions and loads hide behind the last multiplies.
    const Tile t = locate(p, index);
    Channels channels;
    if (boxed) read_channels(&channels, o, p, t, own_rows);
    AWAIT_MULTIPLIES(0);
    UNROLL for (int i = 0; i < SUMS; i++) pin(sums + i);
    if (leads()) arrive(empty(ring, before));
    if (boxed && t.piece < 0) hand_over(o, map, p, t, sums, &channels, staging, &slot, own_rows);
    else {
      if (boxed && leads()) AWAIT_STORES(0);  // the tile before may still lie in the staging
      drain(o, p, t, sums, staging, t.row + own_rows, t.column, 64);
    }
  }
  if (leads()) AWAIT_STORES(0);
}

INLINE void multiply(uint memory, int left_kind, Operand left, int right_kind, Operand right, Maps maps,
                     Traffic traffic, Product p, Window v, Output o) {
  const Ring ring = {shared_by_warp((memory + 1023) / 1024 * 1024), 0, 0};
  const uint item = get_local_id(0), warp = shared_by_warp(item / 32);
  if (item == 32 * WARPS) warm_map(maps.left), warm_map(maps.right);
  if (item == 32 && traffic.boxed) warm_map(maps.output);
  if (item == 0) open_ring(ring, WARPS);
  barrier(CLK_LOCAL_MEM_FENCE);
  if (warp < WARPS) consume(ring, left_kind, right_kind, warp, maps.output, p, o, traffic.boxed);
  else if (item == 32 * WARPS) feed(ring, left_kind, left, right_kind, right, maps, p, v, traffic.stage_bytes);
}

#define PRODUCT(name, left_kind, right_kind)                                                             \
  kernel GROUP_OF(32 * WARPS + 32) void name(                                                            \
      TensorMap left_map, TensorMap right_map, TensorMap output_map, global const void *left,            \
      Operand left_operand, global const void *right, Operand right_operand, Window v, Product p,        \
      OUTPUT_PARAMETERS, Traffic traffic) {                                                              \
    SHARED_MEMORY(memory, 1024 + BUFFER_BYTES + 16 * STAGES);                                            \
    require_unmoved(left_map.address, left), require_unmoved(right_map.address, right);                  \
    if (traffic.boxed) require_unmoved(output_map.address, to);                                          \
    const Output o = OUTPUT;                                                                             \
    Maps maps;                                                                                           \
    LOCATE_MAP(maps.left, left_map, name, 0);                                                            \
    LOCATE_MAP(maps.right, right_map, name, 1);                                                          \
    LOCATE_MAP(maps.output, output_map, name, 2);                                                        \
    multiply(memory, left_kind, left_operand, right_kind, right_operand, maps, traffic, p, v, o);        \
  }


PRODUCT(along_along, ALONG, ALONG)
PRODUCT(across_along, ACROSS, ALONG)
#if TILE_N % 64 == 0
PRODUCT(along_across, ALONG, ACROSS)
PRODUCT(across_across, ACROSS, ACROSS)
#endif
