/* Enqueueing a plan. An argument is set only if the kernel does not have it already. */
#include <stdlib.h>
#include <string.h>

#include "host.h"

/* Shared kernel objects make a first call quick, and a plan's own make a repeated one so.
 * Returns KP_UNSUPPORTED if the plan cannot run on this device. */
kp_status kp_find_kernels(kp_library *library, Plan *plan, int own) {
  Program *program = library->programs + plan->build;
  KP_TRY(kp_load(library, plan->build));
  for (size_t at = 0; at < plan->step_count; at++) {
    Step *step = plan->steps + at;
    Kernel *kernel = own ? NULL : program->kernels, **list = own ? &plan->kernels : &program->kernels;
    while (kernel && strcmp(kernel->name, step->name)) kernel = kernel->next;
    if (!kernel) {
      KP_TRY(kp_kernel(library, program->handle, step->name, list));
      kernel = *list;
    }
    if (kernel->argument_count != step->count)
      return kp_fail(KP_INVALID, "%s takes %u arguments, not %zu.", step->name, kernel->argument_count, step->count);
    size_t items = 1;
    for (cl_uint axis = 0; axis < step->rank; axis++) items *= step->local[axis];
    if (items > kernel->largest_group)
      return kp_fail(KP_UNSUPPORTED, "%s has work-groups of %zu items, and as built here it allows %zu.", step->name,
                     items, kernel->largest_group);
    step->kernel = kernel, step->id = ++library->steps;
  }
  return KP_OK;
}

void kp_release_lane(Lane *lane) {
  for (size_t at = 0; at < lane->count; at++) kp_drop(lane->scratch + at);
  free(lane->scratch);
  if (lane->queue) clReleaseCommandQueue(lane->queue);
  memset(lane, 0, sizeof *lane);
}

static kp_status lane_of(kp_library *library, cl_command_queue queue, Lane **found) {
  for (*found = library->lanes; *found < library->lanes + KP_LANES; ++*found)
    if ((*found)->queue == queue) return KP_OK;
  cl_context context;
  cl_device_id device;
  cl_command_queue_properties properties;
  KP_CL(clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
  KP_CL(clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof device, &device, NULL);
  KP_CL(clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL);
  if (context != library->context || device != library->device)
    return kp_fail(KP_INVALID, "The queue has another context or device than the library. Open one for it.");
  KP_CL(clRetainCommandQueue, queue);
  kp_release_lane(*found = library->lanes + library->next_lane++ % KP_LANES);
  (*found)->queue = queue, (*found)->in_order = !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  return KP_OK;
}

/* On an out-of-order queue, barriers keep each command after all earlier work and before all later work. */
static kp_status separate(Stream *stream) {
  if (!stream->lane->in_order) KP_CL(clEnqueueBarrierWithWaitList, stream->lane->queue, 0, NULL, NULL);
  return KP_OK;
}

static kp_status enqueued(Stream *stream, cl_event *event) {
  stream->waits = 0, stream->wait_list = NULL;
  const kp_status status = separate(stream);
  if (status < 0 && event) clReleaseEvent(*event), *event = NULL;
  return status;
}

kp_status kp_begin(kp_library *library, cl_command_queue queue, cl_uint waits, const cl_event *wait_list, Stream *stream) {
  if (!library->context) return kp_fail(KP_INVALID, "The library was opened with no device, so it runs nothing.");
  if (!queue) return kp_fail(KP_INVALID, "The queue is NULL.");
  if (waits && !wait_list) return kp_fail(KP_INVALID, "The wait list is NULL, but has %u events.", waits);
  *stream = (Stream){NULL, waits, waits ? wait_list : NULL};
  KP_TRY(lane_of(library, queue, &stream->lane));
  return separate(stream);
}

kp_status kp_lend_scratch(kp_library *library, Lane *lane, size_t rank, size_t bytes, Buffer *buffer) {
  if (rank >= lane->count) {
    Buffer *more = realloc(lane->scratch, (rank + 1) * sizeof *more);
    if (!more) return kp_driver(CL_OUT_OF_HOST_MEMORY, "realloc");
    for (lane->scratch = more; lane->count <= rank; lane->count++) more[lane->count].handle = NULL;
  }
  KP_TRY(kp_grow(library, bytes, 0, lane->scratch + rank));
  *buffer = lane->scratch[rank];
  return KP_OK;
}

kp_status kp_copy(Stream *stream, cl_mem to, cl_mem from, size_t bytes) {
  KP_CL(clEnqueueCopyBuffer, stream->lane->queue, from, to, 0, 0, bytes, stream->waits, stream->wait_list, NULL);
  return enqueued(stream, NULL);
}

static kp_status set_arguments(kp_library *library, const Plan *plan, Step *step) {
  const cl_kernel kernel = step->kernel->handle;
  const int afresh = step->kernel->user != step->id;
  step->kernel->user = 0;
  for (cl_uint at = 0; at < step->count; at++) {
    Argument *argument = step->arguments + at;
    const Buffer *buffer = plan->buffers + argument->slot;
    if (argument->kind < BUFFER) {
      if (afresh) KP_CL(clSetKernelArg, kernel, at, argument->size, argument->data);
    } else if (afresh || argument->serial != buffer->serial) {
      TensorMap map;
      if (argument->kind == MAP) KP_TRY(kp_tensor_map(library, buffer, argument->data, &map, &argument->holder));
      if (argument->kind == MAP && !argument->holder) KP_CL(clSetKernelArg, kernel, at, sizeof map, &map);
      else KP_CL(clSetKernelArg, kernel, at, sizeof(cl_mem), argument->holder ? &argument->holder : &buffer->handle);
      argument->serial = buffer->serial;
    }
  }
  step->kernel->user = step->id;
  return KP_OK;
}

kp_status kp_launch(kp_library *library, Stream *stream, Plan *plan, size_t first, size_t end, cl_event *event) {
  const cl_command_queue queue = stream->lane->queue;
  if (first == end && event) KP_CL(clEnqueueMarkerWithWaitList, queue, stream->waits, stream->wait_list, event);
  for (size_t at = first; at < end; at++) {
    Step *step = plan->steps + at;
    cl_event *own = at + 1 == end ? event : NULL;
    KP_TRY(set_arguments(library, plan, step));
    KP_CL(clEnqueueNDRangeKernel, queue, step->kernel->handle, step->rank, NULL, step->global,
          step->local[0] ? step->local : NULL, stream->waits, stream->wait_list, own);
    KP_TRY(enqueued(stream, own));
  }
  return KP_OK;
}
