#define KEYS 256
#define ROWS 2

// Attention for a few queries, as in decoding, where the time goes into reading k and v. A work-group owns KEYS keys of
// one head, and up to ROWS of the queries that share them. A second kernel joins the work-groups' sums in a fixed order.
// The arguments of an attention kernel, as Attention.arguments gives them, and the rules of its masks.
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


#define WIDEST 256
#define NO_MASK 0
#define ADDITIVE_MASK 1
#define BOOLEAN_MASK 2

// In elements. An axis of size 1 has the stride 0.
typedef struct {
  int offset, batch, head, row, column;
} Strides;

// `sharing` heads have the same keys and values. Query i sees the keys up to i + `diagonal`.
typedef struct {
  int batch, heads, sharing, q_len, k_len, width, v_width, diagonal, mask_kind;
  Strides q, k, v, mask, o;
} AttentionShape;

#define ATTENTION_ARGUMENTS                                                                  \
  global const void *restrict q, global const void *restrict k, global const void *restrict v, \
      global const void *restrict mask, global void *restrict o, const AttentionShape p, float scale

INLINE long row_start(Strides of, int batch, int head, int row) {
  return of.offset + (long)batch * of.batch + (long)head * of.head + (long)row * of.row;
}

typedef struct {
  int batch, head, row;
} QueryTile;

// Numbers the tiles of so many queries. A head's tiles come from its two ends in turn, so that with `causal` each
// pair of neighbours has the same work.
INLINE QueryTile query_tile(AttentionShape p, uint index, uint queries) {
  const uint tiles = CEIL_DIV((uint)p.q_len, queries), head = index / tiles, place = index % tiles;
  const QueryTile t = {head / p.heads, head % p.heads, (place % 2 ? place / 2 : tiles - 1 - place / 2) * queries};
  return t;
}

// How many keys, from the first on, a query may see.
#define KEYS_SEEN(p, row) ((int)clamp((long)(row) + (p).diagonal + 1, 0L, (long)(p).k_len))

// What the mask's element adds to a score.
INLINE float mask_term(global const void *mask, long at, int kind, int type) {
  if (kind == ADDITIVE_MASK) return load(mask, at, type);
  return kind == NO_MASK || ((global const uchar *)mask)[at] ? 0 : -INFINITY;
}

// What to take from scores whose largest is `top`, so that a row with no key has weights of 0 and not NaN.
#define SHIFT_FOR(top) ((top) == -INFINITY ? 0 : (top))

// A piece is what one access moves: a pack of 16 aligned bytes, or where the tensors allow none, one element.
// A loop over a work-item's registers.


#define EACH(i, count) UNROLL for (int i = 0; i < (count); i++)

// Sixteen aligned bytes of any storage type, which move in one access.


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


#define ITEMS 128
#define LANES 4      // that share a key's products
#define LEADERS 16   // that look for a row's largest score
#define IN_FLIGHT 4  // loads of each work-item

// The queries of a head of k and v are numbered by their own head, and then by their row.
typedef struct {
  int batch, kv_head, first_query, split, first_key, keys;
} Share;

typedef struct {
  float4 queries[ROWS][WIDEST / 4];
  union {
    float4 products[ROWS][KEYS];
    float sums[9][ITEMS];  // a piece of each work-item's outputs, and its total weight
  } of;
  float scores[ROWS][KEYS], tops[ROWS][LEADERS];
} Memory;

INLINE QueryTile query_of(AttentionShape p, Share s, int i) {
  const int query = min(s.first_query + i, p.sharing * p.q_len - 1);
  const QueryTile t = {s.batch, s.kv_head * p.sharing + query / p.q_len, query % p.q_len};
  return t;
}

INLINE void find_products(local Memory *m, global const void *k, AttentionShape p, Share s, Form form) {
  const int lane = get_local_id(0) % LANES;
  const uint first = row_start(p.k, s.batch, s.kv_head, s.first_key);
  for (int key = get_local_id(0) / LANES; key < s.keys; key += IN_FLIGHT * ITEMS / LANES) {
    float products[IN_FLIGHT][ROWS] = {{0}};
#pragma unroll 2
    for (int column = lane * form.size; column < p.width; column += LANES * form.size) {
      float elements[IN_FLIGHT][8];
      EACH(j, IN_FLIGHT) load_piece(elements[j], k, first + min(key + j * ITEMS / LANES, s.keys - 1) * p.k.row + column * p.k.column, form);
      EACH(r, ROWS) EACH_IN(i, form) {
        const float factor = ((local const float *)m->queries[r])[column + i];
        EACH(j, IN_FLIGHT) products[j][r] += factor * elements[j][i];
      }
    }
    EACH(j, IN_FLIGHT) EACH(r, ROWS) ((local float *)m->of.products[r])[(key + j * ITEMS / LANES) * LANES + lane] = products[j][r];
  }
}

// Turns the products into weights, and gives each row's largest score.
INLINE void weigh(local Memory *m, float *tops, global const void *mask, AttentionShape p, float scale, Share s, int type) {
  const int item = get_local_id(0);
  EACH(r, ROWS) {
    const QueryTile t = query_of(p, s, r);
    for (int key = item; key < s.keys; key += ITEMS) {
      const float4 four = m->of.products[r][key];
      const long at = row_start(p.mask, t.batch, t.head, t.row) + (long)(s.first_key + key) * p.mask.column;
      const float score = scale * (four.x + four.y + (four.z + four.w)) + mask_term(mask, at, p.mask_kind, type);
      m->scores[r][key] = s.first_key + key < KEYS_SEEN(p, t.row) ? score : -INFINITY;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  if (item < ROWS * LEADERS) {
    float top = -INFINITY;
    for (int key = item % LEADERS; key < s.keys; key += LEADERS) top = fmax(top, m->scores[item / LEADERS][key]);
    m->tops[item / LEADERS][item % LEADERS] = top;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  EACH(r, ROWS) {
    tops[r] = -INFINITY;
    EACH(i, LEADERS) tops[r] = fmax(tops[r], m->tops[r][i]);
    for (int key = item; key < s.keys; key += ITEMS) m->scores[r][key] = exp(m->scores[r][key] - SHIFT_FOR(tops[r]));
  }
}

// A split's part of a query is its sums, its total weight and its largest score.
INLINE uint part_of(AttentionShape p, QueryTile t, int splits, int split) {
  return (((t.batch * p.heads + t.head) * p.q_len + t.row) * splits + split) * (p.v_width + 2);
}

INLINE void store_output(global void *o, AttentionShape p, QueryTile t, int column, int type, float sum, float total) {
  store(o, row_start(p.o, t.batch, t.head, t.row) + (long)column * p.o.column, type, total == 0 ? 0 : sum / total);
}

// `across` work-items lie along a row of v, from the column `left` on, and ITEMS / across share each piece's keys.
INLINE void add_values(local Memory *m, const float *tops, global const void *v, global void *o, global float *parts,
                       AttentionShape p, Share s, int splits, int across, int left, Form form) {
  const int item = get_local_id(0), slices = ITEMS / across, column = min(left + item % across * form.size, p.v_width - form.size);
  const uint first = row_start(p.v, s.batch, s.kv_head, s.first_key) + column * p.v.column;
  float sums[ROWS][8] = {{0}}, totals[ROWS] = {0};
  for (int key = item / across; key < s.keys; key += 2 * IN_FLIGHT * slices) {
    float elements[2 * IN_FLIGHT][8];
    EACH(j, 2 * IN_FLIGHT) load_piece(elements[j], v, first + min(key + j * slices, s.keys - 1) * p.v.row, form);
    EACH(j, 2 * IN_FLIGHT) EACH(r, ROWS) {
      const float weight = key + j * slices < s.keys ? m->scores[r][key + j * slices] : 0;
      totals[r] += weight;
      EACH_IN(i, form) sums[r][i] += weight * elements[j][i];
    }
  }
  EACH(r, ROWS) {
    EACH_IN(i, form) m->of.sums[i][item] = sums[r][i];
    m->of.sums[8][item] = totals[r];
    barrier(CLK_LOCAL_MEM_FENCE);
    const QueryTile t = query_of(p, s, r);
    const int count = s.first_query + r < p.sharing * p.q_len ? min(across * form.size, p.v_width - left) : 0;
    for (int i = item; i < count; i += ITEMS) {
      float sum = 0, total = 0;
      for (int from = i / form.size; from < ITEMS; from += across) sum += m->of.sums[i % form.size][from], total += m->of.sums[8][from];
      global float *part = parts + part_of(p, t, splits, s.split);
      if (splits == 1) store_output(o, p, t, left + i, form.type, sum, total);
      else part[left + i] = sum;
      if (splits > 1 && left + i == 0) part[p.v_width] = total, part[p.v_width + 1] = tops[r];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}

INLINE void attend(ATTENTION_ARGUMENTS, global float *parts, int splits, int across, Form form, local Memory *m) {
  const uint bands = CEIL_DIV(p.sharing * p.q_len, ROWS), kv_heads = p.heads / p.sharing, group = get_group_id(0);
  Share s = {group / bands / splits / kv_heads, group / bands / splits % kv_heads, group % bands * ROWS, group / bands % splits};
  s.first_key = s.split * KEYS, s.keys = min(KEYS, p.k_len - s.first_key);
  EACH(r, ROWS) {
    const QueryTile t = query_of(p, s, r);
    for (int i = get_local_id(0); i < p.width; i += ITEMS)
      ((local float *)m->queries[r])[i] = load(q, row_start(p.q, t.batch, t.head, t.row) + (long)i * p.q.column, form.type);
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  find_products(m, k, p, s, form);
  barrier(CLK_LOCAL_MEM_FENCE);
  float tops[ROWS];
  weigh(m, tops, mask, p, scale, s, form.type);
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int left = 0; left < p.v_width; left += across * form.size) add_values(m, tops, v, o, parts, p, s, splits, across, left, form);
}

#define ATTENTION(name, form)                                                                                      \
  kernel GROUP_OF(ITEMS) void split_##name(ATTENTION_ARGUMENTS, int type, global float *parts, int splits, int across) { \
    local Memory memory;                                                                                           \
    attend(q, k, v, mask, o, p, scale, parts, splits, across, form, &memory);                                      \
  }
EACH_FORM(ATTENTION, type)

// A work-item owns one output.
kernel GROUP_OF(ITEMS) void join(global const float *restrict parts, global void *restrict o, AttentionShape p, int type, int splits) {
  const uint query = get_global_id(0) / p.v_width, column = get_global_id(0) % p.v_width;
  const QueryTile t = {query / p.q_len / p.heads, query / p.q_len % p.heads, query % p.q_len};
  if (t.batch >= p.batch) return;
  float top = -INFINITY, sum = 0, total = 0;
#pragma unroll 8
  for (int split = 0; split < splits; split++) top = fmax(top, parts[part_of(p, t, splits, split) + p.v_width + 1]);
#pragma unroll 8
  for (int split = 0; split < splits; split++) {
    global const float *part = parts + part_of(p, t, splits, split);
    const float kept = exp(part[p.v_width + 1] - SHIFT_FOR(top));
    sum += kept * part[column], total += kept * part[p.v_width];
  }
  store_output(o, p, t, column, type, sum, total);
}
