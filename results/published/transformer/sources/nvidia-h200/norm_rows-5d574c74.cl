#define HELD 2
#define ITEMS 256

// Normalisation of groups that are contiguous and fit a work-group's registers. Each is read once and written once.
// A line of values that is read once and stays in the registers of `lanes` neighbouring work-items, a power of two
// from 4 up. Each holds HELD packs, or four times as many single elements.
// Sums over neighbouring work-items, whose count is a power of two from 4 up.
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


#define MEETING_FLOATS (ITEMS + ITEMS / 2)
#define SUM_OR_MAX(sum, a, b) ((sum) ? (a) + (b) : fmax(a, b))

// `across_line` returns the sum, or the maximum, of a value over a line's `lanes`. The whole work-group must
// call it, and each call needs MEETING_FLOATS of its own.
#ifdef __NV_CL_C_VERSION
INLINE float across_warp(float value, bool sum, uint lanes) {
  UNROLL for (uint bit = 1; bit < 32; bit *= 2) {
    float other;
    asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(other) : "f"(value), "r"(bit));
    if (bit < lanes) value = SUM_OR_MAX(sum, value, other);
  }
  return value;
}

INLINE float across_line(uint lanes, float value, bool sum, local float4 *meeting) {
  local float *each = (local float *)meeting;
  const uint item = get_local_id(0), lane = item & (lanes - 1), warps = lanes / 32;
  value = across_warp(value, sum, lanes);
  if (warps < 2) return value;
  if (item % 32 == 0) each[item / 32] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  return across_warp(each[(item - lane) / 32 + (item & (warps - 1))], sum, warps);
}
#else
INLINE float across_line(uint lanes, float value, bool sum, local float4 *meeting) {
  local float *each = (local float *)meeting;
  const uint item = get_local_id(0), lane = item & (lanes - 1), first = item - lane;
  const bool wide = lanes > 16;
  each[item] = value;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (wide && lane < 16) {
    for (uint other = 16; other < lanes; other += 16) value = SUM_OR_MAX(sum, value, each[item + other]);
    each[ITEMS + first / 2 + lane] = value;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  local const float4 *parts = meeting + (wide ? ITEMS + first / 2 : first) / 4;
  float4 four = parts[0];
  UNROLL for (int i = 1; i < 4; i++)
    if (4 * i < lanes) four = SUM_OR_MAX(sum, four, parts[i]);
  return SUM_OR_MAX(sum, SUM_OR_MAX(sum, four.x, four.y), SUM_OR_MAX(sum, four.z, four.w));
}
#endif

// A piece is what one access moves: a pack of 16 aligned bytes, or where the tensors allow none, one element.
// A loop over a work-item's registers.


#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

// Sixteen aligned bytes of any storage type, which move in one access.
// Loads and stores of every storage type, on devices with or without half arithmetic.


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


#define PACK_SIZE(type) ((type) == FLOAT32 ? 4 : 8)
#define EACH_IN_PACK(i, type) UNROLL for (int i = 0; i < 8; i++) if (i < PACK_SIZE(type))

typedef union {
  uint4 whole;
  uint words[4];
} Pack;

// `at` counts elements.
INLINE Pack load_pack(global const void *from, uint at, int type) {
  Pack pack;
  pack.whole = ((global const uint4 *)from)[at / PACK_SIZE(type)];
  return pack;
}

INLINE float unpack(const Pack *pack, int i, int type) {
  if (type == FLOAT32) return as_float(pack->words[i]);
  if (type == BFLOAT16) return as_float(i % 2 ? pack->words[i / 2] & 0xffff0000 : pack->words[i / 2] << 16);
  const ushort bits = pack->words[i / 2] >> i % 2 * 16;
  return vload_half(0, (const half *)&bits);
}

INLINE Pack packed(const float *values, int type) {
  Pack pack;
  UNROLL for (int i = 0; i < 4; i++) {
    if (type == FLOAT32) {
      pack.words[i] = as_uint(values[i]);
    } else if (type == BFLOAT16) {
      pack.words[i] = bfloat16_bits(values[2 * i]) | (uint)bfloat16_bits(values[2 * i + 1]) << 16;
    } else {
      ushort low, high;
      vstore_half_rte(values[2 * i], 0, (half *)&low);
      vstore_half_rte(values[2 * i + 1], 0, (half *)&high);
      pack.words[i] = low | (uint)high << 16;
    }
  }
  return pack;
}

INLINE void store_pack(global void *to, uint at, int type, const float *values) {
  ((global uint4 *)to)[at / PACK_SIZE(type)] = packed(values, type).whole;
}

// Asking the cache for a line, with no wait. OpenCL's own `prefetch` need not do anything.


INLINE void warm(global const uchar *address) {
#ifdef __NV_CL_C_VERSION
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}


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


#define AHEAD_ELEMENTS (1 << 21)
#define EACH_HELD(h, form) EACH(h, 4 * HELD) if (h < HELD || (form).size == 1)

typedef struct {
  Form form;
  uint index, lane, lanes, length;
  bool exists;
  float values[8 * HELD];
} Line;

INLINE uint place_in(const Line *line, int h) { return (line->lane + h * line->lanes) * line->form.size; }
INLINE bool is_inside(const Line *line, int h) { return place_in(line, h) < line->length; }
INLINE float *piece_of(Line *line, int h) { return line->values + h * line->form.size; }

// What lies past an end repeats the last piece, so that no branch keeps the loads from being in flight together.
INLINE void load_line(Line *line, global const void *from, Form form, uint lines, uint length, uint lanes) {
  const uint id = get_global_id(0), index = id >> (31 - clz(lanes));
  line->form = form, line->lane = id & (lanes - 1), line->lanes = lanes, line->length = length;
  line->exists = index < lines, line->index = min(index, lines - 1);
  EACH_HELD(h, form)
    load_piece(piece_of(line, h), from, line->index * length + min(place_in(line, h), length - form.size), form);
  // It asks for what a later work-group will read, so that memory stays busy. That costs more than it gains on short lines.
  EACH_HELD(h, form) {
    const uint later = line->index * length + place_in(line, h) + AHEAD_ELEMENTS;
    if (lanes >= 32 && later < lines * length) warm_piece(from, later, form);
  }
}

INLINE void store_held(global void *to, Line *line, int h) {
  if (line->exists && is_inside(line, h))
    store_piece(to, line->index * line->length + place_in(line, h), line->form, piece_of(line, h));
}

// The scale and the bias of a piece of a normalisation.
// The arguments of a normalisation's kernel, as norms.py gives them.


// A group has `channels` channels and `length` elements.
typedef struct {
  int n, c, w, groups, channels, length, rms, has_scale, has_bias, channels_last, type;
} NormShape;

#define NORM_ARGUMENTS                                                                              \
  global const void *restrict x, global const void *restrict scale, global const void *restrict bias, \
      global void *restrict y, NormShape p, float epsilon

INLINE float scaled_and_biased(float value, global const void *scale, global const void *bias, NormShape p, int channel) {
  if (p.has_scale) value *= load(scale, channel, p.type);
  return p.has_bias ? value + load(bias, channel, p.type) : value;
}



typedef struct {
  Pack scale, bias;
} Weights;

INLINE uint repeated_bits(global const void *from, uint at, int type) {
  return type == FLOAT32 ? ((global const uint *)from)[at] : ((global const ushort *)from)[at] * 0x10001u;
}

// `first` is the channel at which `place` starts to count. If a channel has one element, the piece's elements are
// neighbouring channels. If it has `w`, they are all of the one.
INLINE Weights load_weights(global const void *scale, global const void *bias, NormShape p, Form form, uint first,
                            uint place, uint w) {
  Weights found;
  found.scale.whole = form.type == FLOAT32 ? 0x3f800000u : form.type == FLOAT16 ? 0x3c003c00u : 0x3f803f80u;
  found.bias.whole = 0;
  if (w == 1 && form.size > 1) {
    if (p.has_scale) found.scale = load_pack(scale, first + place, form.type);
    if (p.has_bias) found.bias = load_pack(bias, first + place, form.type);
  } else {
    if (p.has_scale) found.scale.whole = repeated_bits(scale, first + place / w, form.type);
    if (p.has_bias) found.bias.whole = repeated_bits(bias, first + place / w, form.type);
  }
  return found;
}

INLINE void scale_and_bias(float *values, float gain, Weights weights, Form form) {
  EACH_IN(i, form) values[i] = values[i] * gain * unpack(&weights.scale, i, form.type) + unpack(&weights.bias, i, form.type);
}


INLINE float mean_of(Line *line, bool squared, local float4 *meeting) {
  float sum = 0;
  EACH_HELD(h, line->form) {
    float part = 0;
    EACH_IN(i, line->form) part += piece_of(line, h)[i] * (squared ? piece_of(line, h)[i] : 1);
    sum += is_inside(line, h) ? part : 0;
  }
  return across_line(line->lanes, sum, true, meeting) / line->length;
}

INLINE void normalise(NORM_ARGUMENTS, uint lanes, Form form, local float4 *meetings) {
#ifdef SHAPE
  SPECIALIZE(NormShape, p);
  lanes = LANES;
#endif
  Line line;
  load_line(&line, x, form, p.n * p.groups, p.length, lanes);
  if (!p.rms) {
    const float mean = mean_of(&line, false, meetings);
    EACH_HELD(h, form) EACH_IN(i, form) piece_of(&line, h)[i] -= mean;
  }
  const float gain = rsqrt(mean_of(&line, true, meetings + MEETING_FLOATS / 4) + epsilon);
  const uint first = p.groups > 1 ? line.index % p.groups * p.channels : 0;
  EACH_HELD(h, form) {
    const uint place = min(place_in(&line, h), line.length - form.size);
    scale_and_bias(piece_of(&line, h), gain, load_weights(scale, bias, p, form, first, place, p.w), form);
    store_held(y, &line, h);
  }
}

#define NORM(name, form)                                                       \
  kernel GROUP_OF(ITEMS) void norm_##name(NORM_ARGUMENTS, int lanes) {         \
    local float4 meetings[MEETING_FLOATS / 2];                                 \
    normalise(x, scale, bias, y, p, epsilon, lanes, form, meetings);           \
  }
EACH_FORM(NORM, p.type)
