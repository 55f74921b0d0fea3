// GPUs, their primary contexts, and the functions by which tests set them up.
#include <stdio.h>
#include <string.h>

#include "driver.h"

enum { MAX_GPUS = 8, MAX_DEPTH = 16 };

#define DEFAULTS {.gpus = 1, .memory = (size_t)1 << 30}

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
Settings settings = DEFAULTS;

static bool initialized;
static struct CUctx_st contexts[MAX_GPUS];
static __thread CUcontext stack[MAX_DEPTH];
static __thread int depth;
static __thread CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static bool disturbs_capture(const char *call) {
  return strstr(call, "Alloc") || strstr(call, "Free") || strstr(call, "Query") || strstr(call, "Synchronize");
}

CUresult enter(const char *call, CUcontext *ctx) {
  if (depth == 0) return breach(call, "no context is current on this thread");
  *ctx = stack[depth - 1];
  if ((*ctx)->references == 0) return breach(call, "the current context was released");
  if (settings.capturing && mode == CU_STREAM_CAPTURE_MODE_GLOBAL && disturbs_capture(call)) {
    return breach(call, "it has invalidated the capture of a graph");
  }
  TRY(health());
  return injected(true);
}

CUresult cuInit(unsigned flags) {
  LOCK;
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  if (settings.gpus == 0) return CUDA_ERROR_NO_DEVICE;
  TRY(injected(false));
  initialized = true;
  return CUDA_SUCCESS;
}

static CUresult check_gpu(int ordinal) {
  if (!initialized) return CUDA_ERROR_NOT_INITIALIZED;
  if (ordinal < 0 || ordinal >= settings.gpus) return CUDA_ERROR_INVALID_DEVICE;
  return injected(false);
}

CUresult cuDeviceGetCount(int *count) {
  LOCK;
  TRY(check_gpu(0));
  *count = settings.gpus;
  return CUDA_SUCCESS;
}

// A GPU's handle differs from its ordinal, so that one cannot pass for the other.
enum { FIRST_HANDLE = 100 };

CUresult cuDeviceGet(CUdevice *gpu, int ordinal) {
  LOCK;
  TRY(check_gpu(ordinal));
  *gpu = FIRST_HANDLE + ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice gpu) {
  LOCK;
  TRY(check_gpu(gpu - FIRST_HANDLE));
  snprintf(name, size, "simulated GPU %d", gpu - FIRST_HANDLE);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice gpu) {
  LOCK;
  TRY(check_gpu(gpu - FIRST_HANDLE));
  CUcontext ctx = &contexts[gpu - FIRST_HANDLE];
  while (ctx->ending) pthread_cond_wait(&changed, &lock);
  CUstream unused;
  if (ctx->references == 0) TRY(start_stream(ctx, &unused));
  ctx->references++;
  *out = ctx;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice gpu) {
  LOCK;
  if (gpu < FIRST_HANDLE || gpu >= FIRST_HANDLE + MAX_GPUS) return CUDA_ERROR_INVALID_DEVICE;
  CUcontext ctx = &contexts[gpu - FIRST_HANDLE];
  if (ctx->references == 0) return breach(__func__, "the context is not retained");
  if (--ctx->references > 0) return health();

  if (ctx->pushes > 0) breach(__func__, "the context is still current on a thread");
  end_streams(__func__, ctx);
  end_memory(__func__, ctx);
  end_modules(__func__, ctx);
  memset(ctx, 0, sizeof *ctx);
  pthread_cond_broadcast(&changed);
  return recover();
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  LOCK;
  if (ctx < contexts || ctx >= contexts + MAX_GPUS || ctx->references == 0) {
    return breach(__func__, "the context is not retained");
  }
  if (depth == MAX_DEPTH) return breach(__func__, "contexts pile up on this thread");
  stack[depth++] = ctx;
  ctx->pushes++;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *out) {
  LOCK;
  if (depth == 0) return breach(__func__, "no context is current on this thread");
  CUcontext ctx = stack[--depth];
  if (depth == 0 && mode != CU_STREAM_CAPTURE_MODE_GLOBAL) breach(__func__, "the thread is left in another capture mode");
  if (ctx->references > 0) ctx->pushes--;
  if (out) *out = ctx;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *other) {
  CUstreamCaptureMode was = mode;
  mode = *other;
  *other = was;
  return CUDA_SUCCESS;
}

void testCapture(bool capturing) {
  LOCK;
  settings.capturing = capturing;
}

void testSetGPUs(int count) {
  LOCK;
  settings.gpus = count < MAX_GPUS ? count : MAX_GPUS;
}

void testSetMemory(size_t size) {
  LOCK;
  settings.memory = size;
}

void testHold(bool held) {
  LOCK;
  settings.held = held;
  pthread_cond_broadcast(&changed);
}

void testFail(int64_t call, bool lasting) {
  LOCK;
  settings.fail_in = call;
  settings.lasting = lasting;
}

bool testFailurePending(void) {
  LOCK;
  return settings.fail_in > 0;
}

// testReset undoes all settings, and says what the test has left behind, if anything.
const char *testReset(void) {
  LOCK;
  settings = (Settings)DEFAULTS;
  pthread_cond_broadcast(&changed);
  for (int i = 0; i < MAX_GPUS; i++) {
    if (contexts[i].references > 0) breach(__func__, "the context of GPU %d has leaked", i);
  }
  const char *text = "";
  if (recover() == CUDA_ERROR_ILLEGAL_STATE) cuGetErrorString(CUDA_ERROR_ILLEGAL_STATE, &text);
  return text;
}
