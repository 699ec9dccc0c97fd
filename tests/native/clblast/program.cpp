// A program that knows only CLBlast. It prints a line for each call: its name, its status and a hash of its output.
// Inputs are small integers, so every right result has the same bits.
#define CL_TARGET_OPENCL_VERSION 120
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <clblast.h>
#include <clblast_c.h>

#include <algorithm>
#include <cstdio>
#include <random>
#include <vector>

using namespace clblast;

static cl_context context;
static cl_command_queue queue;
static const Layout ROWS = Layout::kRowMajor, COLUMNS = Layout::kColMajor;
static const Transpose NO = Transpose::kNo, YES = Transpose::kYes;

template <typename T> struct Array {
  std::vector<T> host;
  cl_mem buffer;

  explicit Array(size_t size) : host(size) {
    static std::minstd_rand random;
    for (T &value : host) value = T(int(random() % 7) - 3);
    buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size * sizeof(T), host.data(), nullptr);
  }
  ~Array() { clReleaseMemObject(buffer); }
  operator cl_mem() const { return buffer; }

  template <typename Status> void report(const char *name, Status status) {
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, host.size() * sizeof(T), host.data(), 0, nullptr, nullptr);
    unsigned long hash = 0;
    for (T value : host) hash = 1000003 * hash + long(4 * value);
    std::printf("%s %d %lx\n", name, int(status), hash);
  }
};

static void every_call() {
  Array<float> a(9000), b(9000), c(9000);
  Array<double> x(9000), y(9000), z(9000);
  cl_event done = nullptr;
  for (int turn = 0; turn < 5; turn++)
    c.report("packed", Gemm(ROWS, NO, NO, 40, 48, 56, 1.f, a, 0, 56, b, 0, 48, 0.f, c, 0, 48, &queue));
  c.report("padded", Gemm(COLUMNS, YES, NO, 19, 23, 29, .5f, a, 3, 31, b, 5, 40, -2.f, c, 7, 20, &queue, &done));
  std::printf("event %d\n", clWaitForEvents(1, &done) | clReleaseEvent(done));
  c.report("batched", GemmStridedBatched(ROWS, NO, YES, 9, 10, 11, 1.f, a, 1, 12, 200, b, 2, 11, 0, 1.f, c, 3, 13, 150, 4, &queue));
  c.report("from_c", CLBlastSgemm(CLBlastLayoutRowMajor, CLBlastTransposeConjugate, CLBlastTransposeYes, 5, 6, 7, 2, a, 0, 8, b, 0, 8, 0, c, 0, 8, &queue, nullptr));
  a.report("one_buffer", Gemm(ROWS, NO, NO, 8, 8, 4, -1.f, a, 64, 16, a, 4, 16, 1.f, a, 68, 16, &queue));
  z.report("double", Gemm(COLUMNS, NO, YES, 17, 18, 19, 1., x, 1, 20, y, 0, 18, .25, z, 2, 17, &queue));
  for (KernelMode mode : {KernelMode::kCrossCorrelation, KernelMode::kConvolution})
    for (size_t offset : {0, 3})
      c.report("conv", Convgemm<float>(mode, 3, 9, 8, 3, 2, 1, 0, 2, 1, 1, 2, 4, 2, a, offset, b, 2 * offset, c, offset, &queue));
  c.report("axpy", Axpy<float>(100, 2.f, a, 0, 1, c, 0, 1, &queue));

  c.report("empty", Gemm(ROWS, NO, NO, 0, 4, 4, 1.f, a, 0, 4, b, 0, 4, 0.f, c, 0, 4, &queue));
  c.report("no_batch", Convgemm<float>(KernelMode::kConvolution, 1, 4, 4, 1, 1, 0, 0, 1, 1, 1, 1, 1, 0, a, 0, b, 0, c, 0, &queue));
}

static void wrong_calls() {
  Array<float> a(100), b(100), c(100);
  for (Layout layout : {ROWS, COLUMNS})
    for (size_t i = 0; i < 3; i++) {
      c.report("short_rows", Gemm(layout, NO, NO, 4, 4, 4, 1.f, a, 0, 4 - (i == 0), b, 0, 4 - (i == 1), 0.f, c, 0, 4 - (i == 2), &queue));
      c.report("short_buffer", Gemm(layout, NO, NO, 4, 4, 4, 1.f, a, 84 + (i == 0), 4, b, 84 + (i == 1), 4, 0.f, c, 84 + (i == 2), 4, &queue));
    }
}

// Takes a GPU if there is one.
int main() {
  cl_platform_id platforms[16];
  cl_uint found = 0;
  cl_device_id device = nullptr;
  clGetPlatformIDs(16, platforms, &found);
  for (cl_device_type type : {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_CPU})
    for (cl_uint i = 0; i < std::min(found, 16u) && !device; i++) clGetDeviceIDs(platforms[i], type, 1, &device, nullptr);
  if (!device) return std::fputs("no OpenCL device\n", stderr), 1;
  context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
  queue = clCreateCommandQueue(context, device, 0, nullptr);
  every_call();
  wrong_calls();
}
