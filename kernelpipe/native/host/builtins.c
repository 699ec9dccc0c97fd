/* The words of kernelpipe/solver/plans/vocabulary.py and of native/stand_ins.py. Iterators are lists. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "values.h"

#define ANY SIZE_MAX
#define UNUSED __attribute__((unused))
#define DEFINE(symbol, title, least, most, named, tag)                                            \
  static Value run_##symbol(Planner *, const Value *, size_t, Value);                             \
  const Function kp_##symbol = {.name = title, .positional = least, .count = most,                \
                                .keywords = named, .makes = tag, .builtin = run_##symbol};        \
  static Value run_##symbol(UNUSED Planner *p, UNUSED const Value *args, UNUSED size_t count,     \
                            UNUSED Value keywords)
#define WORD(name, least, most) DEFINE(word_##name, #name, least, most, 0, ABSENT)
#define WORD_WITH_KEYWORDS(name, least, most) DEFINE(word_##name, #name, least, most, 1, ABSENT)
#define TYPE(name, tag) DEFINE(word_##name, #name, 0, 1, tag == DICT, tag)
#define METHOD(name, least, most) DEFINE(method_##name, #name, least + 1, most + 1, 0, ABSENT)
#define EACH(item, list) for (const Value *item = (list)->items; item < (list)->items + (list)->count; item++)

static Value option(Planner *p, Value keywords, const char *name, Value otherwise) {
  const Value *found = keywords.tag == DICT ? kp_lookup(keywords, kp_text_from(p, name, strlen(name))) : NULL;
  return found ? *found : otherwise;
}

static Value keyed(Planner *p, Value key, Value item) { return key.tag == NONE ? item : kp_call(p, key, 1, &item, kp_none()); }
static Value new_list(Planner *p) { return kp_make(p, LIST, 0, NULL); }

static Value filled(Planner *p, Tag tag, const Value *args, size_t count) {
  const Value made = kp_make(p, tag, 0, NULL);
  if (count) kp_spread(p, made, args[0]);
  return made;
}

/* ---- Numbers ---- */

static Value whole(Planner *p, Value value, double (*rounding)(double)) {
  if (!kp_is_real(value)) return kp_int(kp_as_int(p, value));
  if (!(fabs(value.as.real) < 0x1p63)) kp_cannot(p, "make an integer of this number");
  return kp_int((int64_t)rounding(value.as.real));
}

TYPE(int, INT) { return count ? whole(p, args[0], trunc) : kp_int(0); }
TYPE(bool, BOOL) { return kp_bool(count && kp_truth(args[0])); }
TYPE(float, REAL) { return kp_float(count ? kp_as_real(p, args[0]) : 0); }
WORD(ceil, 1, 1) { return whole(p, args[0], ceil); }
WORD(floor, 1, 1) { return whole(p, args[0], floor); }
WORD(round, 1, 1) { return whole(p, args[0], nearbyint); }
WORD(sqrt, 1, 1) { return kp_float(sqrt(kp_as_real(p, args[0]))); }
WORD(log2, 1, 1) { return kp_float(log2(kp_as_real(p, args[0]))); }
WORD(abs, 1, 1) { return kp_as_real(p, args[0]) < 0 ? kp_neg(p, args[0]) : kp_add(p, args[0], kp_int(0)); }
WORD(divmod, 2, 2) { return kp_make(p, TUPLE, 2, (Value[]){kp_floordiv(p, args[0], args[1]), kp_mod(p, args[0], args[1])}); }

static int64_t magnitude(Planner *p, Value value) { return kp_as_int(p, run_word_abs(p, &value, 1, kp_none())); }

WORD(isqrt, 1, 1) {
  const int64_t square = kp_as_int(p, args[0]);
  if (square < 0) kp_cannot(p, "take the root of a negative number");
  int64_t root = (int64_t)sqrt((double)square) + 1;
  while (root && root > square / root) root--;
  return kp_int(root);
}

WORD(gcd, 0, ANY) {
  int64_t a = 0;
  for (size_t at = 0; at < count; at++)
    for (int64_t b = magnitude(p, args[at]), rest; b; a = b, b = rest) rest = a % b;
  return kp_int(a);
}

METHOD(bit_length, 0, 0) { return kp_int(kp_truth(args[0]) ? 64 - __builtin_clzll((uint64_t)magnitude(p, args[0])) : 0); }
METHOD(bit_count, 0, 0) { return kp_int(__builtin_popcountll((uint64_t)magnitude(p, args[0]))); }

static Value scalar(Planner *p, Value value, Scalar type, int64_t least, int64_t most) {
  const int64_t integer = whole(p, value, trunc).as.integer;
  if (integer < least || integer > most)
    kp_raise(p, KP_UNSUPPORTED, "%" PRId64 " does not fit the type of a kernel's argument.", integer);
  return (Value){SCALAR, type, {.integer = integer}};
}

WORD(int8, 1, 1) { return scalar(p, args[0], INT8, INT8_MIN, INT8_MAX); }
WORD(int16, 1, 1) { return scalar(p, args[0], INT16, INT16_MIN, INT16_MAX); }
WORD(int32, 1, 1) { return scalar(p, args[0], INT32, INT32_MIN, INT32_MAX); }
WORD(int64, 1, 1) { return scalar(p, args[0], INT64, INT64_MIN, INT64_MAX); }
WORD(uint8, 1, 1) { return scalar(p, args[0], UINT8, 0, UINT8_MAX); }
WORD(uint16, 1, 1) { return scalar(p, args[0], UINT16, 0, UINT16_MAX); }
WORD(uint32, 1, 1) { return scalar(p, args[0], UINT32, 0, UINT32_MAX); }
WORD(uint64, 1, 1) { return scalar(p, args[0], UINT64, 0, INT64_MAX); }
WORD(float32, 1, 1) { return (Value){SCALAR, FLOAT32, {.real = (float)kp_as_real(p, args[0])}}; }
WORD(float64, 1, 1) { return (Value){SCALAR, FLOAT64, {.real = kp_as_real(p, args[0])}}; }

/* ---- Folds ---- */

static Value folded(Planner *p, Value items, Value start, Binary *combine) {
  const Items *all = kp_unordered(p, items);
  EACH(item, all) start = combine(p, start, *item);
  return start;
}

static Value either(UNUSED Planner *p, Value a, Value b) { return kp_bool(kp_truth(a) || kp_truth(b)); }
static Value both(UNUSED Planner *p, Value a, Value b) { return kp_bool(kp_truth(a) && kp_truth(b)); }
WORD(any, 1, 1) { return folded(p, args[0], kp_bool(0), either); }
WORD(all, 1, 1) { return folded(p, args[0], kp_bool(1), both); }
WORD(prod, 1, 1) { return folded(p, args[0], kp_int(1), kp_mul); }
WORD(sum, 1, 2) { return folded(p, args[0], count > 1 ? args[1] : kp_int(0), kp_add); }

static Value extreme(Planner *p, const Value *args, size_t count, Value keywords, int sign) {
  const Value key = option(p, keywords, "key", kp_none());
  if (count == 1) {
    const Items *items = key.tag == NONE ? kp_unordered(p, args[0]) : kp_items(p, args[0]);
    args = items->items, count = items->count;
  }
  Value best = option(p, keywords, "default", (Value)KP_ABSENT), best_key = best;
  for (size_t at = 0; at < count; at++) {
    const Value own = keyed(p, key, args[at]);
    if (!at || sign * kp_compare(p, own, best_key) > 0) best = args[at], best_key = own;
  }
  if (best.tag == ABSENT) kp_cannot(p, "take the least or the largest of nothing");
  return best;
}

WORD_WITH_KEYWORDS(min, 1, ANY) { return extreme(p, args, count, keywords, -1); }
WORD_WITH_KEYWORDS(max, 1, ANY) { return extreme(p, args, count, keywords, 1); }

WORD(next, 1, 2) {
  if (!kp_truth(args[0]) && count < 2) kp_cannot(p, "take the first of nothing");
  return kp_truth(args[0]) ? kp_items(p, args[0])->items[0] : args[1];
}

/* ---- Containers ---- */

TYPE(list, LIST) { return filled(p, LIST, args, count); }
TYPE(tuple, TUPLE) { return filled(p, TUPLE, args, count); }
TYPE(set, SET) { return filled(p, SET, args, count); }
TYPE(str, TEXT) { return kp_joined(p, count, args); }
WORD(len, 1, 1) { return kp_int((int64_t)kp_unordered(p, args[0])->count); }
WORD(reversed, 1, 1) { return kp_slice(p, filled(p, LIST, args, 1), kp_none(), kp_none(), kp_int(-1)); }

TYPE(dict, DICT) {
  const Value made = kp_make(p, DICT, 0, NULL);
  if (count && args[0].tag == DICT) kp_ior(p, made, args[0]);
  else if (count) {
    const Items *pairs = kp_items(p, args[0]);
    EACH(pair, pairs) kp_store(p, made, kp_unpack(p, *pair, -1, 2)[0], kp_unpack(p, *pair, -1, 2)[1]);
  }
  return keywords.tag == DICT ? kp_ior(p, made, keywords) : made;
}

WORD(range, 1, 3) {
  const Value made = new_list(p), stop = args[count > 1], step = count > 2 ? args[2] : kp_int(1);
  const int sign = kp_compare(p, kp_int(kp_as_int(p, step)), kp_int(0));
  if (!sign) kp_cannot(p, "count in steps of 0");
  for (Value at = kp_int(count > 1 ? kp_as_int(p, args[0]) : 0); sign * kp_compare(p, at, stop) < 0; at = kp_add(p, at, step))
    kp_append(p, made, at);
  return made;
}

WORD_WITH_KEYWORDS(zip, 1, ANY) {
  const Items **columns = kp_allocate(p, &p->arena, count * sizeof *columns);
  size_t shortest = ANY, longest = 0;
  for (size_t at = 0; at < count; at++) {
    const size_t length = (columns[at] = kp_items(p, args[at]))->count;
    shortest = length < shortest ? length : shortest, longest = length > longest ? length : longest;
  }
  if (shortest != longest && kp_truth(option(p, keywords, "strict", kp_none()))) kp_cannot(p, "zip unequal lengths");
  const Value rows = kp_make(p, LIST, shortest, NULL);
  for (size_t row = 0; row < shortest; row++) {
    Items *cells = kp_inside(kp_inside(rows)->items[row] = kp_make(p, TUPLE, count, NULL));
    for (size_t at = 0; at < count; at++) cells->items[at] = columns[at]->items[row];
  }
  return rows;
}

WORD(map, 2, ANY) {
  const Value made = new_list(p);
  const Items *rows = kp_inside(run_word_zip(p, args + 1, count - 1, kp_none()));
  EACH(row, rows) kp_append(p, made, kp_call(p, args[0], count - 1, kp_inside(*row)->items, kp_none()));
  return made;
}

WORD_WITH_KEYWORDS(enumerate, 1, 2) {
  const Items *items = kp_items(p, args[0]);
  const Value made = new_list(p), start = count > 1 ? args[1] : option(p, keywords, "start", kp_int(0));
  EACH(item, items) kp_append(p, made, kp_make(p, TUPLE, 2, (Value[]){kp_add(p, start, kp_int(item - items->items)), *item}));
  return made;
}

WORD(product, 0, ANY) {
  if (!count) return kp_make(p, LIST, 1, (Value[]){kp_make(p, TUPLE, 0, NULL)});
  const Items *starts = kp_inside(run_word_product(p, args, count - 1, keywords)), *ends = kp_items(p, args[count - 1]);
  const Value made = new_list(p);
  EACH(start, starts) EACH(end, ends) kp_append(p, made, kp_add(p, *start, kp_make(p, TUPLE, 1, end)));
  return made;
}

WORD_WITH_KEYWORDS(sorted, 1, 1) {
  const Value key = option(p, keywords, "key", kp_none());
  const int sign = kp_truth(option(p, keywords, "reverse", kp_none())) ? -1 : 1;
  const Items *given = key.tag == NONE ? kp_unordered(p, args[0]) : kp_items(p, args[0]);
  const Value made = kp_make(p, LIST, given->count, NULL);
  Value *items = kp_inside(made)->items, *keys = kp_allocate(p, &p->arena, given->count * sizeof *keys);
  for (size_t done = 0; done < given->count; done++) {
    const Value own = keyed(p, key, given->items[done]);
    size_t at = done;
    for (; at && sign * kp_compare(p, own, keys[at - 1]) < 0; at--) items[at] = items[at - 1], keys[at] = keys[at - 1];
    items[at] = given->items[done], keys[at] = own;
  }
  return made;
}

METHOD(__getitem__, 1, 1) { return kp_getitem(p, args[0], args[1]); }
METHOD(append, 1, 1) { return kp_changing(p, args[0], LIST), kp_append(p, args[0], args[1]); }
METHOD(extend, 1, 1) { return kp_changing(p, args[0], LIST), kp_spread(p, args[0], args[1]), kp_none(); }

METHOD(count, 1, 1) {
  const Items *items = kp_items(p, args[0]);
  int64_t found = 0;
  EACH(item, items) found += kp_equal(*item, args[1]);
  return kp_int(found);
}

METHOD(index, 1, 1) {
  const Items *items = kp_items(p, args[0]);
  EACH(item, items) if (kp_equal(*item, args[1])) return kp_int(item - items->items);
  kp_cannot(p, "find an item that is not there");
}

METHOD(insert, 2, 2) {
  Items *items = kp_changing(p, args[0], LIST);
  const size_t at = kp_inside(kp_slice(p, args[0], kp_none(), args[1], kp_none()))->count;
  kp_append(p, args[0], args[2]);
  memmove(items->items + at + 1, items->items + at, (items->count - 1 - at) * sizeof(Value));
  items->items[at] = args[2];
  return kp_none();
}

static void cut(Items *items, Value *first, size_t count) {
  items->count -= count;
  memmove(first, first + count, (items->count - (size_t)(first - items->items)) * sizeof *first);
}

METHOD(pop, 0, 2) {
  Items *items = kp_changing(p, args[0], args[0].tag == DICT ? DICT : LIST);
  const Value key = count > 1 ? args[1] : kp_int(-1);
  if (args[0].tag == DICT && count > 2 && !kp_lookup(args[0], key)) return args[2];
  const Value found = kp_getitem(p, args[0], key);
  if (args[0].tag == DICT) cut(items, kp_lookup(args[0], key) - 1, 2);
  else cut(items, items->items + (key.as.integer < 0 ? (int64_t)items->count : 0) + key.as.integer, 1);
  return found;
}

METHOD(remove, 1, 1) {
  run_method_pop(p, (Value[]){args[0], run_method_index(p, args, 2, keywords)}, 2, keywords);
  return kp_none();
}

static Value entries(Planner *p, Value dict, size_t first, size_t count) {
  if (dict.tag != DICT) kp_cannot(p, "take this value for a dict");
  const Value made = new_list(p);
  for (size_t at = first; at < kp_inside(dict)->count; at += 2)
    kp_append(p, made, count == 1 ? kp_inside(dict)->items[at] : kp_make(p, TUPLE, 2, kp_inside(dict)->items + at));
  return made;
}

METHOD(keys, 0, 0) { return entries(p, args[0], 0, 1); }
METHOD(values, 0, 0) { return entries(p, args[0], 1, 1); }
METHOD(items, 0, 0) { return entries(p, args[0], 0, 2); }

METHOD(popitem, 0, 0) {
  const Value last = kp_getitem(p, entries(p, args[0], 0, 2), kp_int(-1));
  kp_changing(p, args[0], DICT)->count -= 2;
  return last;
}

METHOD(get, 1, 2) {
  if (args[0].tag != DICT) kp_cannot(p, "take this value for a dict");
  const Value *found = kp_lookup(args[0], args[1]);
  return found ? *found : count > 2 ? args[2] : kp_none();
}

/* ---- Texts ---- */

static Value recased(Planner *p, Value value, char from, char to) {
  const Value made = kp_joined(p, 1, (Value[]){kp_object(TEXT, kp_as_text(p, value))});
  for (char *each = (char *)kp_as_text(p, made)->bytes; *each; each++)
    if (*each >= from && *each < from + 26) *each = (char)(*each - from + to);
  return made;
}

METHOD(lower, 0, 0) { return recased(p, args[0], 'A', 'a'); }
METHOD(upper, 0, 0) { return recased(p, args[0], 'a', 'A'); }

METHOD(startswith, 1, 1) {
  return kp_bool(!strncmp(kp_as_text(p, args[0])->bytes, kp_as_text(p, args[1])->bytes, kp_as_text(p, args[1])->length));
}

METHOD(join, 1, 1) {
  const Items *items = kp_items(p, args[1]);
  const Value parts = new_list(p);
  EACH(item, items) {
    if (item > items->items) kp_append(p, parts, args[0]);
    kp_append(p, parts, *item);
  }
  return kp_joined(p, kp_inside(parts)->count, kp_inside(parts)->items);
}

/* ---- Records ---- */

static const Class *class_of(Planner *p, Value value) {
  if (value.tag != RECORD) kp_cannot(p, "take this value for a record");
  return kp_inside(value)->kind;
}

static const Member *member_named(Planner *p, Value whole, Value name) {
  const Class *kind = whole.tag == CLASS ? whole.as.pointer : class_of(p, whole);
  const Text *text = kp_as_text(p, name);
  for (const Member *each = kind->members; each < kind->members + kind->member_count; each++)
    if (each->name->length == text->length && kp_same_text(each->name, text)) return each;
  return NULL;
}

WORD(type, 1, 1) { return kp_object(CLASS, class_of(p, args[0])); }
WORD(hasattr, 2, 2) { return kp_bool(member_named(p, args[0], args[1]) != NULL); }

WORD(getattr, 2, 3) {
  const Member *member = member_named(p, args[0], args[1]);
  if (!member && count < 3) kp_raise(p, KP_UNSUPPORTED, "Planning in C cannot read '%s'.", kp_as_text(p, args[1])->bytes);
  return member ? kp_member(p, args[0], member) : args[2];
}

WORD(isinstance, 2, 2) {
  const Value value = args[0];
  const Class *own = value.tag == RECORD ? kp_inside(value)->kind : NULL;
  const Items *types = kp_items(p, args[1]);
  EACH(type, types) {
    const Tag tag = type->tag == FUNCTION ? ((const Function *)type->as.pointer)->makes : ABSENT;
    if (type->tag != CLASS && tag == ABSENT) kp_cannot(p, "test for this type");
    if (tag == value.tag || (tag == INT && value.tag == BOOL) || (tag == TUPLE && own && own->is_tuple)) return kp_bool(1);
    for (const Class *kind = own; kind; kind = kind->base)
      if (kind == type->as.pointer) return kp_bool(1);
  }
  return kp_bool(0);
}

WORD_WITH_KEYWORDS(replace, 1, 1) {
  const Class *kind = class_of(p, args[0]);
  const Value copy = kp_make(p, RECORD, kind->count, kp_inside(args[0])->items);
  kp_inside(copy)->kind = kind;
  for (size_t at = 0; keywords.tag == DICT && at < kp_inside(keywords)->count; at += 2) {
    const Value *pair = kp_inside(keywords)->items + at;
    kp_inside(copy)->items[kp_field_at(p, kind, kp_as_text(p, pair[0]))] = pair[1];
  }
  return kp_initialised(p, copy);
}

DEFINE(method__replace, "_replace", 1, 1, 1, ABSENT) { return run_word_replace(p, args, count, keywords); }

/* ---- Problems ---- */

WORD(settle, 3, 3) {
  Items *record = kp_changing(p, args[0], RECORD);
  record->items[kp_field_at(p, record->kind, kp_as_text(p, args[1]))] = args[2];
  record->memo = NULL;
  return kp_none();
}

WORD(become, 2, 2) { return kp_changing(p, args[0], RECORD)->kind = args[1].as.pointer, kp_none(); }

WORD(fields_of, 2, 2) {
  const Class *kind = class_of(p, args[0]);
  const Value made = kp_make(p, DICT, 0, NULL), *values = kp_inside(args[0])->items;
  for (size_t at = 0; at < kind->count; at++)
    if (kp_truth(args[1]) || !kp_equal(values[at], kind->defaults[at]))
      kp_append(p, made, kp_object(TEXT, kind->names[at])), kp_append(p, made, values[at]);
  return made;
}

/* As `coerced` of kernelpipe/ops/fields.py. */
static Value coerced(Planner *p, const char *name, Value value, char kind) {
  const double number = kp_is_number(value) ? kp_as_real(p, value) : NAN;
  const char *wanted = NULL;
  if (kind == 'I') {
    if (number == floor(number) && fabs(number) <= INT32_MAX) return kp_int((int64_t)number);
    wanted = "a whole number up to 2147483647";
  } else if (kind == 'B') {
    if (number == 0 || number == 1) return kp_bool(number == 1);
    wanted = "0 or 1";
  } else if (kind == 'F' || (kind == 'O' && value.tag != NONE)) {
    if (fabs(number) <= FLT_MAX) return kp_float(number + 0.0);
    wanted = "a finite number, such as 0.5";
  } else if (kind == 'S') {
    if (value.tag == TEXT) return strpbrk(kp_as_text(p, value)->bytes, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") ? recased(p, value, 'A', 'a') : value;
    wanted = "a word";
  } else if (kind == 'T') {
    if (value.tag == TUPLE || value.tag == LIST) {
      const Value made = kp_make(p, TUPLE, 0, NULL);
      EACH(item, kp_inside(value)) kp_append(p, made, coerced(p, name, *item, 'I'));
      return made;
    }
    wanted = "a list of whole numbers";
  }
  if (wanted) kp_raise(p, KP_INVALID, "%s is %s, but must be %s.", name, kp_as_text(p, kp_joined(p, 1, &value))->bytes, wanted);
  return value;
}

WORD(coerce, 1, 1) {
  Items *record = kp_changing(p, args[0], RECORD);
  for (size_t at = 0; at < record->count; at++)
    record->items[at] = coerced(p, record->kind->names[at]->bytes, record->items[at], record->kind->kinds[at]);
  return kp_none();
}

/* Only their addresses are used, as a Computed's `make`. */
WORD(boxes_argument, 0, 0) { kp_cannot(p, "call a map's function"); }
WORD(windows_argument, 0, 0) { kp_cannot(p, "call a map's function"); }
WORD(map_of_boxes, 0, 0) { kp_cannot(p, "call a map's function"); }
WORD(map_of_windows, 0, 0) { kp_cannot(p, "call a map's function"); }
