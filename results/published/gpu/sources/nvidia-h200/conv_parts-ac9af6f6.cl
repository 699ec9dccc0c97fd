#define PARTS 3
#define STAGES 3
#define TILE_M 64
#define TILE_N 128

// Convolution in float32 as an implicit GEMM on wgmma.
// A float32 product on wgmma. Each value is split into three bfloat16 parts that add up to it, and the six largest
// of the parts' nine products are made. The tensor cores truncate their sums, so they add only one stage of 32
// steps, the small products first, and ordinary additions do the rest. With PARTS 1, values are rounded to TF32.
//
// The operand with more lines is held: each warp gathers 16 of its lines into a ring of its own, and splits them
// in registers. `split_operand` has split the other beforehand, and the copy engine brings it a stage at a time.
#define TYPE FLOAT32
#define BAND 8
#define MAY_TURN
// Writing the sums of parts_product.h straight from the registers.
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

// Asking the cache for a line, with no wait. OpenCL's own `prefetch` need not do anything.


INLINE void warm(global const uchar *address) {
#ifdef __NV_CL_C_VERSION
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}


#define SUMS (TILE_N / 2)
#define AT_ONCE (SUMS % 32 ? 16 : 32)  // sums whose loads are in flight together

// A lane has sums in two held lines, 8 apart, and in two neighbours of every 8 of the other operand's lines.
// Those are `apart` elements from each other, and `room` of them are inside the product.
typedef struct { uint at[2], apart; int room[2]; } Spread;

#define OTHER_LINE(i) ((i) / 4 * 8 + (i) % 2)
#define EACH_SUM(i) UNROLL for (int turn = 0, i = first; turn < AT_ONCE; turn++, i++)

INLINE int has_sum(Spread s, int i) { return OTHER_LINE(i) < s.room[i / 2 % 2]; }
INLINE uint index_of(Spread s, int i) { return s.at[i / 2 % 2] + OTHER_LINE(i) * s.apart; }

INLINE float read_for_sum(global const void *from, Spread s, int i) {
  return has_sum(s, i) ? ((global const float *)from)[index_of(s, i)] : 0;
}

// With `pairs`, neighbours are aligned, and are inside together or have room to spare.
INLINE void write_sums(global float *to, Spread s, const float *sums, int first, int pairs) {
  if (!pairs) {
    EACH_SUM(i) if (has_sum(s, i)) to[index_of(s, i)] = sums[i];
    return;
  }
  s.apart = 1;
  EACH_SUM(i) {
    uint2 two;
    two.x = as_uint(sums[i / 2 * 2]), two.y = as_uint(sums[i]);
    if (i % 2 && has_sum(s, i - 1)) *(global uint2 *)(to + s.at[i / 2 % 2] + OTHER_LINE(i - 1)) = two;
  }
}

// Asks the cache for a tile's addend, so that it is near when the sums are done.
INLINE void warm_addend(Output o, Product p, Tile t) {
  const uint across = CEIL_DIV(TILE_COLUMNS(p), 32);
#pragma unroll 1
  for (uint line = get_local_id(0); line < TILE_ROWS(p) * across; line += 2 * TILE_M) {
    const uint row = t.row + line / across, column = t.column + line % across * 32;
    if (row < p.rows && column < p.columns)
      warm(addend_of(o) + 4ul * (output_at(o.layout, t.batch, column) + row * o.layout.row_stride));
  }
}

#define EXTRA_OF_SUM(e, whole) , read_for_sum(o.extras.extra##e, whole ? out : channels, i)

// As `finish` does. Planes can lie only along the held lines here: the host leaves other tiles to `join`.
INLINE void write_tile(Output o, Product p, Tile t, float *sums, uint warp) {
  const Layout l = o.layout;
  const uint lane = get_local_id(0) % 32, by_row = l.channels_by_row;
  Spread out, channels;
  UNROLL for (int i = 0; i < 2; i++) {
    const uint held = 16 * warp + 8 * i + lane / 4, other = lane % 4 * 2;
    const int row = t.row + (p.turned ? other : held), column = t.column + (p.turned ? held : other);
    out.room[i] = channels.room[i] = row >= p.rows || column >= p.columns ? 0 : p.turned ? p.rows - row : p.columns - column;
    channels.at[i] = t.batch * l.bias_stride + (by_row ? row : column);
    out.at[i] = t.piece < 0 ? output_at(l, t.batch, column) + row * l.row_stride : partial_at(o, p, t, row, column) - o.partial;
  }
  out.apart = !p.turned ? 1 : t.piece < 0 ? l.row_stride : piece_columns(p), channels.apart = by_row == p.turned;
  UNROLL for (int first = 0; first < SUMS; first += AT_ONCE) {
    if (t.piece < 0) {
      if (o.alpha != 1) EACH_SUM(i) sums[i] *= o.alpha;
      if (l.bias_by_row || l.bias_by_column) EACH_SUM(i) sums[i] += read_for_sum(o.bias, channels, i);
      if (o.beta != 0) EACH_SUM(i) sums[i] += o.beta * read_for_sum(o.to, out, i);
      EACH_SUM(i) sums[i] = epilogue(sums[i] EACH_EXTRA(EXTRA_OF_SUM));
      if (l.relu) EACH_SUM(i) sums[i] = sums[i] < 0 ? 0 : sums[i];
    }
    write_sums(t.piece < 0 ? (global float *)o.to : o.partial, out, sums, first, !p.turned && (l.vectors || t.piece >= 0));
  }
}

// Splitting float32 values into bfloat16 parts, and the copy of an operand that parts_product.h does not hold.
// A float32 operand that is read where it lies, whatever its layout. gathering.py describes it.


#define OUTSIDE 0x40000000u

// Dividing by `size` is a multiplication and a shift.
typedef struct { int size, magic, shift; } Divisor;
// The lines or the steps. An index has three digits, the fastest first, and each has a stride and a move.
typedef struct { int extent; Divisor digits[2]; int strides[3], moves[3]; } Axis;
// With `across`, neighbouring lines lie closer than neighbouring steps. With `vectors`, those are aligned fours.
typedef struct { Axis lines, steps; int offset, place, batch_stride, height, width, across, vectors; } Gathered;

// An element's spot is the sum of its line's and its step's. A place is a pixel's row · 2¹⁶ + its column.
typedef struct { int at; uint place; } Spot;

INLINE uint quotient(uint index, Divisor d) { return (mul_hi(index, (uint)d.magic) + index) >> d.shift; }

INLINE Spot spot_of(Axis a, uint index) {
  const uint rest = quotient(index, a.digits[0]), last = quotient(rest, a.digits[1]);
  const uint first = index - rest * a.digits[0].size, middle = rest - last * a.digits[1].size;
  const Spot spot = {first * a.strides[0] + middle * a.strides[1] + last * a.strides[2],
                     index < a.extent ? first * a.moves[0] + middle * a.moves[1] + last * a.moves[2] : OUTSIDE};
  return spot;
}

INLINE Spot plus(Spot a, Spot b) {
  const Spot sum = {(uint)a.at + b.at, a.place + b.place};
  return sum;
}

INLINE Spot spot_of_line(Gathered g, uint batch, uint line) {
  const Spot start = {g.offset + batch * g.batch_stride, g.place};
  return plus(start, spot_of(g.lines, line));
}

// What is not inside is padding, or past the operand's edge, and counts as zero.
INLINE int is_inside(Gathered g, Spot s) { return (s.place & 0xffff) < g.width & s.place < g.height << 16; }

// How many indices from `first` on differ only by a stride.
INLINE uint run_from(Axis a, uint first) {
  return a.moves[0] ? 1 : (quotient(first, a.digits[0]) + 1) * a.digits[0].size - first;
}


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


#define CHUNKS (PARTS == 1 ? 8 : 12)  // of a line in a stage. The same chunk of all TILE_N lines is contiguous
#define SPLIT_ITEMS 256

// Takes the leading part off two values. An infinity stays in what is left, so it ends in the last part. That
// meets only the other operand's first part, which is zero only if its value is.
INLINE uint take_part(float *two) {
  const uint pair = pack_finite(two[0], two[1]);
  two[0] -= as_float(pair << 16), two[1] -= as_float(pair & 0xffff0000);
  return pair;
}

// The split operand's `lines` fill whole tiles. Neighbouring work-items take `abreast` lines, and then the same
// channels of a filter's `taps`, which lie side by side.
typedef struct { int items, lines, stages, abreast, taps; } Splitting;

INLINE void gather_eight(float *values, global const float *from, Gathered g, Spot line, uint step) {
  const Spot first = plus(line, spot_of(g.steps, step));
  if (run_from(g.steps, step) < 8) {
    UNROLL for (int i = 0; i < 8; i++) {
      const Spot s = plus(line, spot_of(g.steps, step + i));
      values[i] = is_inside(g, s) ? from[s.at] : 0;
    }
  } else if (is_inside(g, first) && g.vectors && !g.across) {
    read_floats(values, from + first.at), read_floats(values + 4, from + first.at + 4);
  } else {
    UNROLL for (int i = 0; i < 8; i++) values[i] = is_inside(g, first) ? from[first.at + i * g.steps.strides[0]] : 0;
  }
}

// A work-item owns eight steps of a line.
kernel GROUP_OF(SPLIT_ITEMS) void split_operand(global const float *restrict from, global uint4 *restrict to, Gathered g,
                                                Splitting s) {
  const uint item = get_global_id(0), eights = 4 * s.stages, turn = item / s.abreast % eights;
  if (item >= s.items) return;
  const uint eight = turn % s.taps * (eights / s.taps) + turn / s.taps;
  const uint line = item / s.abreast / eights * s.abreast + item % s.abreast;  // of all batches
  float values[8], leads[8];
  gather_eight(values, from, g, spot_of_line(g, line / s.lines, line % s.lines), 8 * eight);
  to += (line / TILE_N * s.stages + eight / 4) * (CHUNKS * TILE_N) + line % TILE_N;
  uint words[4];
  if (PARTS == 1) {
    // A lane holds two neighbouring steps where the tensor cores expect them four apart.
    UNROLL for (int odd = 0; odd < 2; odd++) {
      UNROLL for (int i = 0; i < 4; i++) words[i] = round_to_tf32(as_uint(values[2 * i + odd]));
      write_chunk(to + (eight % 4 * 2 + odd) * TILE_N, words);
    }
    return;
  }
  // An infinity leads with ±1 here, since the largest finite value times a held small part could overflow to −∞.
  UNROLL for (int i = 0; i < 8; i++) leads[i] = isinf(values[i]) ? (values[i] < 0 ? -1 : 1) : values[i];
  UNROLL for (int part = 0; part < 3; part++) {
    UNROLL for (int i = 0; i < 8; i++) leads[i] = part == 2 && isinf(values[i]) ? values[i] : leads[i];
    UNROLL for (int i = 0; i < 4; i++) words[i] = part < 2 ? take_part(leads + 2 * i) : pack(leads[2 * i], leads[2 * i + 1]);
    write_chunk(to + (4 * part + eight % 4) * TILE_N, words);
  }
}


#define WARPS (TILE_M / 16)
#define STEPS 32
#define SPLIT_BYTES (16 * CHUNKS * TILE_N)
#define STAGE_BYTES (SPLIT_BYTES + WARPS * STAGING_BYTES)
#define BUFFER_BYTES (STAGES * STAGE_BYTES)
// A ring of STAGES slots in shared memory, each with a barrier that says it is full and one that says it is empty.
// The barriers follow the BUFFER_BYTES of the slots.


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


typedef struct {
  global const float *held;
  Gathered g;
  global const uint4 *split;
  int split_stride;  // the tiles from one batch to the next
} Operands;

// The next stage that a warp will ask for. It runs ahead into the next tile.
typedef struct {
  Ring ring;
  uint task, split_at;
  int stage, last, lines_run;
  Spot line;
  int running, at, inside;  // for so many more stages, a lane's copies differ from the one at `at` only by strides
} Cursor;

INLINE uint own_block(Ring r, uint warp) { return r.memory + r.slot * STAGE_BYTES + SPLIT_BYTES + warp * STAGING_BYTES; }

INLINE Spot spot_from(Spot s, uint lane) {
  const Spot found = {as_uint(from_lane(as_float(s.at), lane)), as_uint(from_lane(as_float(s.place), lane))};
  return found;
}

INLINE void copy_some(uint to, global const float *from, int valid, int count) {
  if (count == 4) copy_chunk(to, (global const uchar *)from, valid);
  else copy_float(to, from, valid);
}

// A block's row is a line, or with `across` two steps. Lanes go along it, `count` floats each.
INLINE uint row_of_lane(int count) { return get_local_id(0) % 32 / (32 / count); }
INLINE uint column_of_lane(int count) { return get_local_id(0) % (32 / count) * count; }

INLINE uint place_of_copy(uint block, int i, int count) {
  return staged(block, row_of_lane(count) + i * count % 4, column_of_lane(count)) + i * count / 4 * 512;
}

// Each lane knows the spot of one line and of one step, and asks the others for those of its copies.
INLINE void copy_block(Cursor *c, uint block, global const float *from, Gathered g, int count) {
  const uint apart = g.across ? 2 * count : count;
  if (!c->running) {
    const uint step = STEPS * c->stage, steps_run = run_from(g.steps, step) / STEPS;
    const Spot own = spot_of(g.steps, step + get_local_id(0) % 32), outer = g.across ? own : c->line;
    const Spot inner = spot_from(g.across ? c->line : own, column_of_lane(count));
    uint source = g.across ? 2 * row_of_lane(count) + column_of_lane(count) / 16 : row_of_lane(count);
    pin_pair(&source);  // or each copy's would be kept in a register
    if (g.across ? !steps_run : !c->lines_run) {
      UNROLL for (int i = 0; i < 16 / count; i++, source += apart) {
        const Spot s = plus(inner, spot_from(outer, source));
        copy_some(place_of_copy(block, i, count), from + s.at, is_inside(g, s), count);
      }
      return;
    }
    const Spot s = plus(inner, spot_from(outer, source));
    c->running = max(steps_run, 1u), c->at = s.at, c->inside = is_inside(g, s);
  }
  const int stride = apart * (g.across ? g.steps.strides[0] : g.lines.strides[0]);
  UNROLL for (int i = 0; i < 16 / count; i++)
    copy_some(place_of_copy(block, i, count), from + c->at + (long)i * stride, c->inside, count);
  c->running--, c->at += (uint)STEPS * g.steps.strides[0];
}

INLINE void fetch(Cursor *c, Operands x, Product p, uint warp) {
  if (c->stage == c->last && c->task < count_tasks(p)) {
    const Tile t = locate(p, c->task);
    const uint first = (p.turned ? t.column : t.row) + 16 * warp;
    c->task += get_num_groups(0), c->stage = t.first, c->last = t.last, c->running = 0;
    c->line = spot_of_line(x.g, t.batch, first + get_local_id(0) % 16), c->lines_run = run_from(x.g.lines, first) >= 16;
    c->split_at = (t.batch * x.split_stride + (uint)(p.turned ? t.row : t.column) / TILE_N) * p.stages;
  }
  if (c->stage < c->last) {
    if (x.g.vectors) copy_block(c, own_block(c->ring, warp), x.held, x.g, 4);
    else copy_block(c, own_block(c->ring, warp), x.held, x.g, 1);
    if (warp == 0) {
      const uint landed = full(c->ring, c->ring.slot);
      await_phase(empty(c->ring, c->ring.slot), c->ring.parity ^ 1);
      if (leads()) {
        arrive_expecting(landed, SPLIT_BYTES);
        load_bytes(c->ring.memory + c->ring.slot * STAGE_BYTES, x.split + (c->split_at + c->stage) * (SPLIT_BYTES / 16),
                   SPLIT_BYTES, landed);
      }
      sync_warp();
    }
    c->stage++, advance(&c->ring);
  }
  commit_copies();
}

// Reads a lane's two neighbouring steps of each eight, in its two lines.
INLINE void read_block(float values[8][2], uint block, int across) {
  const uint line = get_local_id(0) % 32 / 4, pair = get_local_id(0) % 4;
  if (across) {
    UNROLL for (int i = 0; i < 16; i++)
      read_one(values[i / 2] + i % 2, staged(block, pair, i % 2 * 16 + i / 2 % 2 * 8 + line) + i / 4 * 512);
  } else {
    UNROLL for (int i = 0; i < 8; i++) read_two(values[i], staged(block, line, i / 2 * 8 + 2 * pair) + i % 2 * 1024);
  }
}

// Describes two chunks of each line to wgmma, with no swizzle.
INLINE ulong describe(Ring r, int chunk) {
  return (128ul / 16 << 32) | ((r.memory & 0x3ffff) / 16 + r.slot * (STAGE_BYTES / 16) + chunk * TILE_N + (TILE_N << 16));
}

INLINE void start_in_tf32(float *sums, uint held[3][8], float values[8][2], Ring r) {
  UNROLL for (int i = 0; i < 16; i++) held[i / 8][i % 8] = round_to_tf32(as_uint(values[i / 4 * 2 + i % 2][i / 2 % 2]));
  UNROLL for (int i = 0; i < 16; i++) pin_pair(held[i / 8] + i % 8);
  await_phase(full(r, r.slot), r.parity);
  begin_multiplies();
  UNROLL for (int i = 0; i < 4; i++) wgmma_part(sums, held[i / 2] + i % 2 * 4, describe(r, 2 * i), 1);
  commit_multiplies();
}

// The second 16 steps are split while the first are multiplied. A held infinity enters the sums before the
// largest finite values that lead it.
INLINE void start_in_parts(float *sums, uint held[3][8], float values[8][2], Ring r) {
#define MULTIPLY(own, other, at) wgmma_part(sums, held[own] + at, describe(r, 4 * other + at / 2), at || own < 2)
  UNROLL for (int at = 0; at < 8; at += 4) {
    UNROLL for (int i = at; i < at + 4; i++) {
      held[0][i] = take_part(values[i]), held[1][i] = take_part(values[i]), held[2][i] = pack(values[i][0], values[i][1]);
      UNROLL for (int part = 0; part < 3; part++) pin_pair(held[part] + i);
    }
    if (at == 0) await_phase(full(r, r.slot), r.parity);
    begin_multiplies();
    MULTIPLY(2, 0, at), MULTIPLY(0, 2, at), MULTIPLY(1, 1, at), MULTIPLY(1, 0, at), MULTIPLY(0, 1, at);
    if (at) MULTIPLY(0, 0, 0), MULTIPLY(0, 0, 4);
    commit_multiplies();
  }
}

kernel GROUP_OF(32 * WARPS) void product(global const float *held, Gathered g, global const uint4 *split, int split_stride,
                                         Product p, OUTPUT_PARAMETERS) {
  SHARED_MEMORY(memory, 128 + BUFFER_BYTES + 16 * STAGES);
  const Output o = OUTPUT;
  const Operands x = {held, g, split, split_stride};
  const uint warp = shared_by_warp(get_local_id(0) / 32);
  Ring ring = {shared_by_warp((memory + 127) / 128 * 128), 0, 0};
  if (get_local_id(0) == 0) open_ring(ring, WARPS);
  barrier(CLK_LOCAL_MEM_FENCE);
  Cursor cursor = {ring, get_group_id(0)};
#pragma unroll 1
  for (int i = 0; i < STAGES - 1; i++) fetch(&cursor, x, p, warp);
  for (uint task = get_group_id(0); task < count_tasks(p); task += get_num_groups(0)) {
    if (has_addend(o) && task < p.whole) warm_addend(o, p, locate(p, task));
    float sums[SUMS];
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = 0, pin(sums + i);
#pragma unroll 1
    for (int stages = stages_of(p, task); stages > 0; stages--, advance(&ring)) {
      float values[8][2], own[SUMS];
      uint parts[3][8];
      AWAIT_COPIES(STAGES - 2);
      sync_warp();
      read_block(values, own_block(ring, warp), g.across);
      if (PARTS == 1) start_in_tf32(sums, parts, values, ring);
      else start_in_parts(own, parts, values, ring);
      fetch(&cursor, x, p, warp);
      AWAIT_MULTIPLIES(0);
      if (leads()) arrive(empty(ring, ring.slot));
      UNROLL for (int i = 0; i < (PARTS == 1 ? 16 : 24); i++) pin_pair(parts[i / 8] + i % 8);
      UNROLL for (int i = 0; i < SUMS; i++) {
        pin((PARTS == 1 ? sums : own) + i);
        if (PARTS > 1) sums[i] += own[i];
      }
    }
    write_tile(o, p, locate(p, task), sums, warp);
  }
}

// The copies around a forward convolution that make it a data gradient. data_gradients.py explains the phases.
// They move bits, so each has a kernel for each size of element.


#define COPY_ITEMS 128
#define COPY_TURNS 8  // a work-item has so many loads in flight

typedef struct { int first, size, taps, last_tap, skipped; } Phase;
typedef struct { Phase top, bottom, left, right; } Quad;

INLINE uint take(uint *index, uint extent) {
  const uint coordinate = *index % extent;
  *index /= extent;
  return coordinate;
}

// A work-item owns one tap of `run` filters and COPY_TURNS channels. So many filters and channels are `abreast`.
typedef struct {
  int items, groups, filters, channels, r, s, nhwc, step_h, step_w, filters_abreast, channels_abreast, run;
} Flip;

// What a work-item copies: rows of up to COPY_TURNS elements. `corner` names the phase's buffer.
typedef struct { uint corner, rows, turns, from, from_row, from_turn, to, to_row, to_turn; } Copy;

INLINE int has_tap(Phase phase, uint tap, uint step) { return phase.taps && tap % step == phase.last_tap % step; }

INLINE Copy flip_copy(Flip f, Quad q) {
  Copy copy = {0};
  uint id = get_global_id(0);
  if (id >= f.items) return copy;
  const uint taps = f.r * f.s, filter_span = f.filters_abreast * f.run, channel_span = f.channels_abreast * COPY_TURNS;
  const uint early = take(&id, f.nhwc ? 1 : taps);
  uint k = take(&id, f.filters_abreast), c = take(&id, f.channels_abreast);
  k += take(&id, CEIL_DIV(f.filters, filter_span)) * filter_span;
  c += take(&id, CEIL_DIV(f.channels, channel_span)) * channel_span;
  const uint group = take(&id, f.groups), tap = early + id, r = tap / f.s, s = tap % f.s;
  const int lower = !has_tap(q.top, r, f.step_h), later = !has_tap(q.left, s, f.step_w);
  if ((lower && !has_tap(q.bottom, r, f.step_h)) || (later && !has_tap(q.right, s, f.step_w))) return copy;
  if (k >= f.filters || c >= f.channels) return copy;

  const Phase down = lower ? q.bottom : q.top, across = later ? q.right : q.left;
  const uint new_taps = down.taps * across.taps;
  const uint new_tap = (down.last_tap - r) / f.step_h * across.taps + (across.last_tap - s) / f.step_w;
  const uint from_channel = f.nhwc ? 1 : taps, to_filter = f.nhwc ? 1 : new_taps;
  copy.corner = 2 * lower + later;
  copy.rows = min((uint)f.run, f.filters - k), copy.turns = CEIL_DIV(f.channels - c, f.channels_abreast);
  copy.from_row = f.channels * taps, copy.from_turn = f.channels_abreast * from_channel;
  copy.from = (group * f.filters + k) * copy.from_row + c * from_channel + tap * (f.nhwc ? f.channels : 1);
  copy.to_row = to_filter, copy.to_turn = f.channels_abreast * f.filters * new_taps;
  copy.to = (group * f.channels + c) * f.filters * new_taps + k * to_filter + new_tap * (f.nhwc ? f.filters : 1);
  return copy;
}

// dx is `planes` of h×w pixels, each of `inner` elements. A work-item owns `run` pixels of COPY_TURNS planes.
typedef struct { int items, planes, channels, h, w, inner, stride_h, stride_w, run; } Weave;

// A phase that meets no tap is filled from the bias, and has the corner 4.
INLINE Copy interleave_copy(Weave v, Quad q) {
  Copy copy = {0};
  uint id = get_global_id(0);
  if (id >= v.items) return copy;
  const uint inner = take(&id, v.inner), later = take(&id, 2), x = take(&id, CEIL_DIV(q.left.size, v.run)) * v.run;
  const uint lower = take(&id, 2), y = take(&id, q.top.size), plane = id * COPY_TURNS;
  const Phase down = lower ? q.bottom : q.top, across = later ? q.right : q.left;
  if (y >= down.size || x >= across.size) return copy;

  const uint height = down.size + down.skipped, width = across.size + across.skipped;
  copy.corner = 2 * lower + later;
  copy.rows = min((uint)v.run, across.size - x), copy.turns = v.planes - plane;
  copy.from_row = v.inner, copy.from_turn = height * width * v.inner;
  copy.from = ((plane * height + y + down.skipped) * width + x + across.skipped) * v.inner + inner;
  copy.to_row = v.stride_w * v.inner, copy.to_turn = v.h * v.w * v.inner;
  copy.to = ((plane * v.h + y * v.stride_h + down.first) * v.w + x * v.stride_w + across.first) * v.inner + inner;
  if (!down.taps || !across.taps) copy.corner = 4, copy.from = plane % v.channels + inner, copy.from_row = 0;
  return copy;
}

#define AT_CORNER(corner, a, b, c, d) (corner == 0 ? a : corner == 1 ? b : corner == 2 ? c : d)

// `offset` is where the element of `turn` lies in the source, from that of the first turn.
#define COPY_ROWS(type, copy, source, target, offset)                                                      \
  for (uint row = 0; row < copy.rows; row++, copy.from += copy.from_row, copy.to += copy.to_row) {         \
    type values[COPY_TURNS];                                                                               \
    UNROLL for (uint turn = 0; turn < COPY_TURNS; turn++)                                                  \
      if (turn < copy.turns) values[turn] = source[copy.from + (offset)];                                  \
    UNROLL for (uint turn = 0; turn < COPY_TURNS; turn++)                                                  \
      if (turn < copy.turns) target[copy.to + turn * copy.to_turn] = values[turn];                         \
  }

#define FLIP(bytes, type)                                                                                  \
  kernel GROUP_OF(COPY_ITEMS) void flip_##bytes(global const type *w, global type *a, global type *b,      \
                                                global type *c, global type *d, Flip f, Quad q) {          \
    Copy copy = flip_copy(f, q);                                                                           \
    global type *flipped = AT_CORNER(copy.corner, a, b, c, d);                                             \
    COPY_ROWS(type, copy, w, flipped, turn * copy.from_turn)                                               \
  }

#define INTERLEAVE(bytes, type)                                                                            \
  kernel GROUP_OF(COPY_ITEMS) void interleave_##bytes(global const type *a, global const type *b,          \
                                                      global const type *c, global const type *d,          \
                                                      global const type *bias, global type *dx, Weave v,   \
                                                      Quad q) {                                            \
    Copy copy = interleave_copy(v, q);                                                                     \
    global const type *source = copy.corner == 4 ? bias : AT_CORNER(copy.corner, a, b, c, d);              \
    uint offsets[COPY_TURNS], channel = v.channels > 1 ? copy.from : 0;                                    \
    const uint first = channel;                                                                            \
    UNROLL for (uint turn = 0; turn < COPY_TURNS; turn++) {                                                \
      offsets[turn] = copy.corner == 4 ? channel - first : turn * copy.from_turn;                          \
      if (++channel == v.channels) channel = 0;                                                            \
    }                                                                                                      \
    COPY_ROWS(type, copy, source, dx, offsets[turn])                                                       \
  }

FLIP(2, ushort)
FLIP(4, uint)
INTERLEAVE(2, ushort)
INTERLEAVE(4, uint)
INTERLEAVE(16, uint4)

