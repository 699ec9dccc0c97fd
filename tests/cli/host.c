// Runs one problem of an export: `host PROBLEM`, in the export's folder.
// Each buffer starts as the file NAME.in, if there is one, and ends in NAME.out.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The few parts of OpenCL that are used, declared here so that no headers need be installed.
typedef void *handle;
enum { DEVICE_NAME = 0x102B, DRIVER_VERSION = 0x102D, ALL_DEVICES = -1, COPY_HOST_PTR = 32 };
int clGetPlatformIDs(uint32_t, handle *, uint32_t *);
int clGetDeviceIDs(handle, uint64_t, uint32_t, handle *, uint32_t *);
int clGetDeviceInfo(handle, uint32_t, size_t, void *, size_t *);
handle clCreateContext(void *, uint32_t, handle *, void *, void *, int *);
handle clCreateCommandQueue(handle, handle, uint64_t, int *);
handle clCreateProgramWithSource(handle, uint32_t, char **, size_t *, int *);
int clBuildProgram(handle, uint32_t, handle *, const char *, void *, void *);
handle clCreateBuffer(handle, uint64_t, size_t, void *, int *);
handle clCreateKernel(handle, const char *, int *);
int clSetKernelArg(handle, uint32_t, size_t, const void *);
int clEnqueueNDRangeKernel(handle, handle, uint32_t, size_t *, size_t *, size_t *, uint32_t, void *, void *);
int clEnqueueReadBuffer(handle, handle, uint32_t, size_t, size_t, void *, uint32_t, void *, void *);

#define REQUIRE(condition) if (!(condition)) fprintf(stderr, "failed: %s\n", #condition), exit(1)
enum { MOST = 64, TEXT = 1024 };

static char *read_file(const char *name, size_t least) {
  FILE *file = fopen(name, "rb");
  if (!file) return calloc(least + 1, 1);
  fseek(file, 0, SEEK_END);
  size_t size = ftell(file);
  char *content = calloc(size + least + 1, 1);
  rewind(file);
  REQUIRE(fread(content, 1, size, file) == size);
  fclose(file);
  return content;
}

// The manifest's keys come in a fixed order, so this host scans for them. A real one would use a JSON library.
static char *cursor;

static char *find(const char *key) {
  char pattern[TEXT];
  snprintf(pattern, TEXT, "\"%s\": ", key);
  char *found = strstr(cursor, pattern);
  return found ? found + strlen(pattern) : cursor + strlen(cursor);
}

static char *text(const char *key) {
  cursor = find(key);
  REQUIRE(*cursor == '"');
  return strndup(cursor + 1, strcspn(cursor + 1, "\""));
}

static int list(const char *key, size_t *values) {
  int count = 0;
  for (cursor = find(key); *cursor == '[' || *cursor == ',';) values[count++] = strtol(cursor + 1, &cursor, 10);
  return count;
}

static handle find_device(const char *name, const char *driver) {
  handle platforms[MOST], devices[MOST];
  uint32_t platform_count = 0, count;
  clGetPlatformIDs(MOST, platforms, &platform_count);
  for (uint32_t p = 0; p < platform_count; p++) {
    if (clGetDeviceIDs(platforms[p], (uint32_t)ALL_DEVICES, MOST, devices, &count)) continue;
    for (uint32_t d = 0; d < count; d++) {
      char its_name[TEXT], its_driver[TEXT];
      clGetDeviceInfo(devices[d], DEVICE_NAME, TEXT, its_name, NULL);
      clGetDeviceInfo(devices[d], DRIVER_VERSION, TEXT, its_driver, NULL);
      if (strstr(its_name, name) && !strcmp(its_driver, driver)) return devices[d];
    }
  }
  return NULL;
}

static struct { char *name, *content; size_t bytes; handle memory; } buffers[MOST];
static int buffer_count;

static void set_argument(handle kernel, int position) {
  const char *type = text("type");
  if (!strcmp(type, "buffer")) {
    const char *name = text("value");
    for (int b = 0; b < buffer_count; b++)
      if (!strcmp(buffers[b].name, name)) clSetKernelArg(kernel, position, sizeof(handle), &buffers[b].memory);
  } else if (!strcmp(type, "float32")) {
    float value = strtod(find("value"), NULL);
    REQUIRE(!clSetKernelArg(kernel, position, sizeof value, &value));
  } else if (!strcmp(type, "int32")) {
    int32_t value = atoi(find("value"));
    REQUIRE(!clSetKernelArg(kernel, position, sizeof value, &value));
  } else {
    REQUIRE(!strcmp(type, "ints"));
    size_t values[MOST];
    int32_t fields[MOST];
    const int count = list("value", values);
    for (int i = 0; i < count; i++) fields[i] = values[i];
    REQUIRE(!clSetKernelArg(kernel, position, count * sizeof *fields, fields));
  }
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  cursor = read_file("manifest.json", 0);
  const char *name = text("name"), *driver = text("driver");
  handle device = find_device(name, driver);
  REQUIRE(device);
  handle context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  handle queue = clCreateCommandQueue(context, device, 0, NULL);

  while (strcmp(text("problem"), argv[1])) continue;
  char *source = read_file(text("source"), 0), file[TEXT];
  handle program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
  REQUIRE(!clBuildProgram(program, 1, &device, text("options"), NULL, NULL));

  for (int b = 0; find("name") < find("launches"); buffer_count = ++b) {
    buffers[b].name = text("name");
    buffers[b].bytes = atol(find("bytes"));
    snprintf(file, TEXT, "%s.in", buffers[b].name);
    buffers[b].content = read_file(file, buffers[b].bytes);
    buffers[b].memory = clCreateBuffer(context, COPY_HOST_PTR, buffers[b].bytes, buffers[b].content, NULL);
  }
  while (find("kernel") < find("problem")) {
    handle kernel = clCreateKernel(program, text("kernel"), NULL);
    size_t global[3], local[3];
    const int axes = list("global_size", global), grouped = list("local_size", local);
    for (int position = 0; find("type") < find("prepare"); position++) set_argument(kernel, position);
    REQUIRE(!clEnqueueNDRangeKernel(queue, kernel, axes, NULL, global, grouped ? local : NULL, 0, NULL, NULL));
  }
  for (int b = 0; b < buffer_count; b++) {
    REQUIRE(!clEnqueueReadBuffer(queue, buffers[b].memory, 1, 0, buffers[b].bytes, buffers[b].content, 0, NULL, NULL));
    snprintf(file, TEXT, "%s.out", buffers[b].name);
    FILE *out = fopen(file, "wb");
    REQUIRE(out && fwrite(buffers[b].content, 1, buffers[b].bytes, out) == buffers[b].bytes && !fclose(out));
  }
  return 0;
}
