/* wgmma and the copy engine from OpenCL. kernelpipe/backends/hopper.py says what this rests on.
 *
 * libcuda is loaded when a variant first needs it, and only to make tensor maps.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

#define DEVICE_UUID 0x106A /* of cl_khr_device_uuid */
#define KEPT_MAPS 1024
#define UINT16_ELEMENTS 1
#define FORM 0, 3, 2, 0 /* no interleave, the 128-byte swizzle, 128-byte fetches into L2, zeros past the edges */

static const char ADDRESS[] = "kernel void address(global uchar *of, global ulong *to) { *to = (ulong)of; }";

typedef struct {
  int (*init)(unsigned);
  int (*count)(int *);
  int (*device)(int *, int);
  int (*uuid[2])(char *, int);
  int (*retain)(void **, int);
  int (*release)(int);
  int (*push)(void *);
  int (*pop)(void **);
  int (*tiled)(void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const int *, const int *, int, int, int, int);
  int (*im2col)(void *, int, uint32_t, void *, const uint64_t *, const uint64_t *, const int *, const int *, uint32_t,
                uint32_t, const int *, int, int, int, int);
} Cuda;

struct Hopper {
  Cuda cuda;
  int card;
  void *context;
  cl_command_queue queue; /* apart from the caller's, so that none of the caller's work is awaited */
  cl_program program;
  Kernel *address;
  Buffer cell;
  int ready, tried;
  char defect[400];
  struct { Map map; TensorMap made; cl_mem holder; } kept[KEPT_MAPS];
};

static kp_status cuda(int code, const char *call) {
  return code ? kp_fail(KP_DRIVER_ERROR, "%s returned CUDA error %d.", call, code) : KP_OK;
}

/* It stays loaded, as the OpenCL driver shares it. */
static kp_status load_cuda(Cuda *c) {
  const struct { void *place; const char *name; } wanted[] = {
      {&c->init, "cuInit"}, {&c->count, "cuDeviceGetCount"}, {&c->device, "cuDeviceGet"},
      {c->uuid, "cuDeviceGetUuid_v2"}, {c->uuid + 1, "cuDeviceGetUuid"},
      {&c->retain, "cuDevicePrimaryCtxRetain"}, {&c->release, "cuDevicePrimaryCtxRelease_v2"},
      {&c->push, "cuCtxPushCurrent_v2"}, {&c->pop, "cuCtxPopCurrent_v2"},
      {&c->tiled, "cuTensorMapEncodeTiled"}, {&c->im2col, "cuTensorMapEncodeIm2col"}};
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return kp_fail(KP_UNSUPPORTED, "%s.", dlerror());
  for (size_t at = 0; at < KP_COUNT(wanted); at++) {
    void *function = dlsym(library, wanted[at].name);
    if (!function) return kp_fail(KP_UNSUPPORTED, "libcuda has no %s. Install a newer driver.", wanted[at].name);
    memcpy(wanted[at].place, &function, sizeof function);
  }
  return cuda(c->init(0), "cuInit");
}

static kp_status find_card(Hopper *h, cl_device_id device) {
  char wanted[16], found[16];
  int count;
  if (clGetDeviceInfo(device, DEVICE_UUID, sizeof wanted, wanted, NULL))
    return kp_fail(KP_UNSUPPORTED, "The driver gives no UUID for the device.");
  KP_TRY(cuda(h->cuda.count(&count), "cuDeviceGetCount"));
  /* The two differ on a partitioned card: one names the partition, and the other the whole. */
  for (int at = 0; at < 2 * count; at++) {
    KP_TRY(cuda(h->cuda.device(&h->card, at % count), "cuDeviceGet"));
    KP_TRY(cuda(h->cuda.uuid[at / count](found, h->card), "cuDeviceGetUuid"));
    if (!memcmp(found, wanted, sizeof found)) return cuda(h->cuda.retain(&h->context, h->card), "cuDevicePrimaryCtxRetain");
  }
  return kp_fail(KP_UNSUPPORTED, "The device is not among CUDA's %d cards. Check CUDA_VISIBLE_DEVICES.", count);
}

static kp_status make_room(kp_library *library) {
  if (!library->hopper) library->hopper = calloc(1, sizeof(Hopper));
  return library->hopper ? KP_OK : kp_driver(CL_OUT_OF_HOST_MEMORY, "calloc");
}

static kp_status set_up(kp_library *library) {
  KP_TRY(make_room(library));
  Hopper *h = library->hopper;
  cl_int code = CL_SUCCESS;
  if (h->ready) return KP_OK;
  KP_TRY(load_cuda(&h->cuda));
  if (!h->context) KP_TRY(find_card(h, library->device));
  if (!h->queue) h->queue = clCreateCommandQueue(library->context, library->device, 0, &code);
  KP_TRY(kp_driver(code, "clCreateCommandQueue"));
  if (!h->program) KP_TRY(kp_compile(library, "", &(Blob){ADDRESS, sizeof ADDRESS - 1}, "", &h->program));
  KP_TRY(kp_kernel(library, h->program, "address", &h->address));
  KP_TRY(kp_grow(library, sizeof(uint64_t), 1, &h->cell));
  h->ready = 1;
  return KP_OK;
}

void kp_close_hopper(Hopper *h) {
  if (!h) return;
  for (size_t at = 0; at < KEPT_MAPS; at++)
    if (h->kept[at].holder) clReleaseMemObject(h->kept[at].holder);
  kp_drop(&h->cell);
  kp_release_kernels(h->address);
  if (h->program) clReleaseProgram(h->program);
  if (h->queue) clReleaseCommandQueue(h->queue);
  if (h->context) h->cuda.release(h->card);
  free(h);
}

static kp_status address_of(Hopper *h, cl_mem handle, uint64_t *address) {
  Buffer buffer;
  KP_TRY(kp_inspect(handle, &buffer));
  if (!buffer.address) {
    KP_CL(clSetKernelArg, h->address->handle, 0, sizeof handle, &handle);
    KP_CL(clSetKernelArg, h->address->handle, 1, sizeof handle, &h->cell.handle);
    KP_CL(clEnqueueNDRangeKernel, h->queue, h->address->handle, 1, NULL, &(size_t){1}, NULL, 0, NULL, NULL);
    KP_CL(clEnqueueReadBuffer, h->queue, h->cell.handle, CL_TRUE, 0, sizeof *address, &buffer.address, 0, NULL, NULL);
    kp_note_address(&buffer);
  }
  *address = buffer.address;
  return KP_OK;
}

/* Writes the map's 128 bytes, and then the address that it describes. */
static kp_status encode(Hopper *h, uint64_t address, const Map *map, uint64_t *encoded) {
  const int rank = (int)map->rank, inner = rank - 2;
  uint64_t sizes[5], strides[5] = {0};
  int rest[KP_COUNT(map->numbers)], steps[5] = {1, 1, 1, 1, 1};
  for (int at = 0; at < map->count; at++) {
    if (at < rank) sizes[at] = (uint64_t)map->numbers[at];
    else if (at < 2 * rank - 1) strides[at - rank] = 2 * (uint64_t)map->numbers[at];
    else rest[at - 2 * rank + 1] = (int)map->numbers[at];
  }
  for (int at = 0; map->windows && at < inner; at++) steps[at + 1] = rest[2 * inner + at];
  void *const start = (void *)(uintptr_t)(address + 2 * (uint64_t)map->offset);
  KP_TRY(cuda(h->cuda.push(h->context), "cuCtxPushCurrent"));
  const int code = map->windows
      ? h->cuda.im2col(encoded, UINT16_ELEMENTS, (uint32_t)rank, start, sizes, strides, rest, rest + inner,
                       (uint32_t)rest[3 * inner], (uint32_t)rest[3 * inner + 1], steps, FORM)
      : h->cuda.tiled(encoded, UINT16_ELEMENTS, (uint32_t)rank, start, sizes, strides, rest, steps, FORM);
  h->cuda.pop(NULL);
  encoded[16] = address;
  return cuda(code, "cuTensorMapEncode");
}

/* A map that is `in_buffer` also replaces `*holder`, which is NULL or a reference of the caller's. */
kp_status kp_tensor_map(kp_library *library, const Buffer *buffer, const Map *map, TensorMap *made, cl_mem *holder) {
  KP_TRY(set_up(library));
  Hopper *h = library->hopper;
  uint64_t address, hash;
  KP_TRY(address_of(h, buffer->handle, &address));
  hash = address + (uint64_t)map->offset;
  for (int at = 0; at <= map->count; at++) hash = (hash ^ hash >> 29 ^ (uint64_t)map->numbers[at]) * UINT64_C(0x9e3779b97f4a7c15);
  const size_t at = (size_t)(hash >> 32) % KEPT_MAPS;
  if (h->kept[at].made.words[16] != address || memcmp(&h->kept[at].map, map, sizeof *map)) {
    TensorMap encoded __attribute__((aligned(64))) = {{0}};
    KP_TRY(encode(h, address, map, encoded.words));
    Buffer fresh = {.handle = NULL};
    if (map->in_buffer) KP_TRY(kp_create(library, sizeof encoded, &encoded, &fresh));
    if (h->kept[at].holder) clReleaseMemObject(h->kept[at].holder);
    h->kept[at].map = *map, h->kept[at].made = encoded, h->kept[at].holder = fresh.handle;
  }
  *made = h->kept[at].made;
  if (!map->in_buffer) return KP_OK;
  KP_CL(clRetainMemObject, h->kept[at].holder);
  if (*holder) clReleaseMemObject(*holder);
  *holder = h->kept[at].holder;
  return KP_OK;
}

static int starts_with_word(const char *text, const char *word) {
  const size_t length = strlen(word);
  if (strncmp(text, word, length)) return 0;
  const char next = text[length];
  return next != '_' && !(next >= '0' && next <= '9') && !((next | 32) >= 'a' && (next | 32) <= 'z');
}

/* Writes the PTX for sm_90a, with the lines that start with `//90a` made instructions. `to` needs twice the room. */
size_t kp_retargeted(const Blob *ptx, char *to) {
  char *next = to;
  int targets = 0;
  for (const char *from = ptx->bytes; from < ptx->bytes + ptx->size;) {
    if (starts_with_word(from, ".target sm_90")) next += sprintf(next, ".target sm_90a"), from += 13, targets++;
    else if (starts_with_word(from, ".version 8.0") || starts_with_word(from, ".version 8.1") || starts_with_word(from, ".version 8.2"))
      next += sprintf(next, ".version 8.3"), from += 12; /* the first that has them all */
    else if (!strncmp(from, "//90a ", 6)) from += 6;
    else *next++ = *from++;
  }
  *next = 0;
  return targets ? (size_t)(next - to) : 0;
}

static kp_status reload(kp_library *library, cl_program built, const char *options, cl_program *made) {
  cl_device_id devices[64];
  size_t sizes[KP_COUNT(devices)], bytes, at = 0;
  char *places[KP_COUNT(devices)] = {NULL};
  KP_CL(clGetProgramInfo, built, CL_PROGRAM_DEVICES, sizeof devices, devices, &bytes);
  KP_CL(clGetProgramInfo, built, CL_PROGRAM_BINARY_SIZES, sizeof sizes, sizes, NULL);
  while (at + 1 < bytes / sizeof *devices && devices[at] != library->device) at++;
  char *ptx = places[at] = calloc(3 * sizes[at] + 2, 1);
  if (!ptx) return kp_driver(CL_OUT_OF_HOST_MEMORY, "calloc");
  char *changed = ptx + sizes[at] + 1;
  kp_status status = kp_driver(clGetProgramInfo(built, CL_PROGRAM_BINARIES, bytes, places, NULL), "clGetProgramInfo");
  const Blob binary = {changed, kp_retargeted(&(Blob){ptx, sizes[at]}, changed)};
  if (status == KP_OK)
    status = binary.size ? kp_load_binary(library, &binary, options, made)
                         : kp_fail(KP_UNSUPPORTED, "The driver's binary is not PTX for sm_90.");
  free(ptx);
  return status;
}

kp_status kp_retarget(kp_library *library, cl_program *program, const char *options) {
  const cl_program built = *program;
  *program = NULL;
  const kp_status status = reload(library, built, options, program);
  clReleaseProgram(built);
  return status;
}

typedef struct {
  cl_program program;
  Kernel *kernel;
  Buffer box, sums;
  TensorMap map;
} Probe;

static int element(int row, int column) { return (row * row * 3 + column * (row + 5) + column / 3) % 7 - 3; }

/* Multiplies the first 16 columns of a 64×64 box by those of its first 8 rows. */
static kp_status multiply(kp_library *library, Probe *t) {
  static const uint16_t HALVES[] = {0xc200, 0xc000, 0xbc00, 0, 0x3c00, 0x4000, 0x4200}; /* from -3 to 3 */
  static const Map BOXES = {0, 2, 5, 0, {64, 64, 64, 64, 64}, 0};
  static const Map WINDOWS = {1, 4, 15, 0, {64, 8, 8, 1, 8, 128, 1024, 0, 0, 0, 0, 1, 1, 64, 64}, 0};
  uint16_t box[64][64];
  float sums[512] = {0};
  for (int at = 0; at < 64 * 64; at++) box[at / 64][at % 64] = HALVES[element(at / 64, at % 64) + 3];
  KP_TRY(set_up(library));
  KP_TRY(kp_compile(library, "", &kp_probe_source, "", &t->program));
  KP_TRY(kp_retarget(library, &t->program, ""));
  KP_TRY(kp_kernel(library, t->program, "probe", &t->kernel));
  KP_TRY(kp_create(library, sizeof box, box, &t->box));
  KP_TRY(kp_create(library, sizeof sums, sums, &t->sums));
  KP_TRY(kp_tensor_map(library, &t->box, &WINDOWS, &t->map, NULL));
  KP_TRY(kp_tensor_map(library, &t->box, &BOXES, &t->map, NULL));
  const cl_command_queue queue = library->hopper->queue;
  KP_CL(clSetKernelArg, t->kernel->handle, 0, sizeof(cl_mem), &t->box.handle);
  KP_CL(clSetKernelArg, t->kernel->handle, 1, sizeof t->map, &t->map);
  KP_CL(clSetKernelArg, t->kernel->handle, 2, sizeof(cl_mem), &t->sums.handle);
  KP_CL(clEnqueueNDRangeKernel, queue, t->kernel->handle, 1, NULL, &(size_t){128}, &(size_t){128}, 0, NULL, NULL);
  KP_CL(clEnqueueReadBuffer, queue, t->sums.handle, CL_TRUE, 0, sizeof sums, sums, 0, NULL, NULL);
  for (int at = 0; at < 512; at++) {
    const int item = at / 4, row = item / 32 * 16 + at / 2 % 2 * 8 + item / 4 % 8, column = item % 4 * 2 + at % 2;
    int sum = 0;
    for (int step = 0; step < 16; step++) sum += element(row, step) * element(column, step);
    if (sums[at] != (float)sum) return kp_fail(KP_UNSUPPORTED, "They give wrong values.");
  }
  return KP_OK;
}

/* The trial has a context of its own, which a fault may ruin. */
static kp_status try_apart(cl_device_id device) {
  cl_int code;
  kp_library *apart;
  const cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &code);
  KP_TRY(kp_driver(code, "clCreateContext"));
  kp_status status = kp_open(context, device, &apart);
  clReleaseContext(context);
  KP_TRY(status);
  Probe probe = {.program = NULL};
  status = multiply(apart, &probe);
  kp_drop(&probe.box), kp_drop(&probe.sums);
  kp_release_kernels(probe.kernel);
  if (probe.program) clReleaseProgram(probe.program);
  kp_close(apart);
  return status;
}

kp_status kp_try_hopper(kp_library *library) {
  KP_TRY(make_room(library));
  Hopper *h = library->hopper;
  if (!h->tried && (set_up(library) < 0 || try_apart(library->device) < 0))
    snprintf(h->defect, sizeof h->defect, "wgmma and TMA do not work with this driver. %.300s", kp_message());
  h->tried = 1;
  return *h->defect ? kp_fail(KP_UNSUPPORTED, "%s", h->defect) : KP_OK;
}
