/* A problem's variant and launches in JSON. kernelpipe/native/explained.py writes the same of Python's. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

typedef struct {
  kp_library *library;
  const char *op;
  const kp_arg *args;
  size_t count;
  Plan plan;
  char *json;
  size_t length, room;
} Writer;

static KP_FORMAT(3) void put(Planner *p, Writer *w, const char *format, ...) {
  if (w->room - w->length < 512) { /* which holds any one piece */
    char *larger = realloc(w->json, w->room = 2 * w->room + 1024);
    if (!larger) kp_jump(p, kp_driver(CL_OUT_OF_HOST_MEMORY, "realloc"));
    w->json = larger;
  }
  va_list args;
  va_start(args, format);
  w->length += (size_t)vsnprintf(w->json + w->length, w->room - w->length, format, args);
  va_end(args);
}

static void put_text(Planner *p, Writer *w, const char *before, const char *text) {
  put(p, w, "%s\"", before);
  for (; *text; text++) put(p, w, (unsigned char)*text < ' ' || strchr("\"\\", *text) ? "\\u%04x" : "%c", *text);
  put(p, w, "\"");
}

static void put_argument(Planner *p, Writer *w, const Argument *argument) {
  static const char *const MAKERS[] = {"boxes_argument", "windows_argument", "map_of_boxes", "map_of_windows"};
  const Map *map = argument->data;
  if (argument->kind == LOCAL) put(p, w, "{\"local\": %zu", argument->size);
  if (argument->kind >= BUFFER) put_text(p, w, "{\"buffer\": ", w->plan.slots[argument->slot].name);
  if (argument->kind == BYTES) {
    put(p, w, "{\"bytes\": \"");
    for (size_t at = 0; at < argument->size; at++) put(p, w, "%02x", ((const unsigned char *)argument->data)[at]);
    put(p, w, "\"");
  }
  if (argument->kind == MAP) {
    put(p, w, ", \"%s\": [", MAKERS[2 * map->in_buffer + map->windows]);
    for (int64_t at = 0; at < map->count; at++) put(p, w, "%s%" PRId64, at ? ", " : "", map->numbers[at]);
    put(p, w, "], \"offset\": %" PRId64, map->offset);
  }
  put(p, w, "}");
}

static void put_step(Planner *p, Writer *w, const Step *step) {
  put_text(p, w, "{\"kernel\": ", step->name);
  put(p, w, ", \"prepare\": %s, \"global_size\": [", step->prepare ? "true" : "false");
  for (cl_uint axis = 0; axis < step->rank; axis++) put(p, w, "%s%zu", axis ? ", " : "", step->global[axis]);
  put(p, w, "], \"local_size\": [");
  for (cl_uint axis = 0; step->local[0] && axis < step->rank; axis++) put(p, w, "%s%zu", axis ? ", " : "", step->local[axis]);
  put(p, w, "], \"args\": [");
  for (size_t at = 0; at < step->count; at++) put(p, w, "%s", at ? ", " : ""), put_argument(p, w, step->arguments + at);
  put(p, w, "]}");
}

static void explain(Planner *p, void *data) {
  static const char *const BASES[] = {"measured", "predicted", "fallback"};
  Writer *w = data;
  const Problem problem = kp_problem(p, w->library, w->op, w->args, w->count);
  const Choice choice = kp_choose(p, w->library, &problem, NULL);
  kp_plan_for(p, &w->plan, &problem, &choice);
  put_text(p, w, "{\"variant\": ", choice.variant->name);
  const double picoseconds = choice.seconds < 0 ? 0 : choice.seconds < 1e200 ? choice.seconds * 1e12 : 1e212;
  put(p, w, ", \"basis\": \"%s\", \"picoseconds\": %.0f, \"buffers\": {", BASES[choice.basis], picoseconds);
  for (size_t at = 0; at < w->plan.slot_count; at++)
    put_text(p, w, at ? ", " : "", w->plan.slots[at].name), put(p, w, ": %zu", w->plan.slots[at].bytes);
  put(p, w, "}, \"launches\": [");
  for (size_t at = 0; at < w->plan.step_count; at++) put(p, w, "%s", at ? ", " : ""), put_step(p, w, w->plan.steps + at);
  put(p, w, "]}");
}

kp_status kp_explain(kp_library *library, const char *op, const kp_arg *args, size_t count, char **json) {
  if (!json) return kp_fail(KP_INVALID, "kp_explain needs a place for its text.");
  *json = NULL;
  KP_TRY(kp_check_args(library, op, args, count));
  Writer writer = {.library = library, .op = op, .args = args, .count = count};
  pthread_mutex_lock(&library->lock);
  kp_start_afresh(&library->planner);
  const kp_status status = kp_guarded(&library->planner, explain, &writer);
  pthread_mutex_unlock(&library->lock);
  kp_release_plan(&writer.plan);
  if (status < 0) free(writer.json);
  else *json = writer.json;
  return status;
}
