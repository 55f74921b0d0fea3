// Modules, and the kernels of package gpukernel written again in C. No PTX is run.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

struct CUfunc_st {
  const char *name;
  // prepare makes a job of a launch with that many threads.
  CUresult (*prepare)(CUstream stream, uint64_t threads, void **params, Job *job);
};

static CUresult prepare_spin(CUstream stream, uint64_t threads, void **params, Job *job) {
  (void)stream, (void)threads;
  job->nanoseconds = *(uint64_t *)params[0];
  return CUDA_SUCCESS;
}

static void run_fold(Job *job) {
  uint32_t *weights = job->to, *batch = job->from;
  for (size_t i = 0; i < job->size / sizeof *weights; i++) weights[i] = weights[i] * 31 + batch[i];
}

static CUresult prepare_fold(CUstream stream, uint64_t threads, void **params, Job *job) {
  CUdeviceptr weights = *(CUdeviceptr *)params[0], batch = *(CUdeviceptr *)params[1];
  uint32_t count = *(uint32_t *)params[2];
  size_t size = (count < threads ? count : threads) * sizeof(uint32_t);
  *job = (Job){.nanoseconds = 100000, .run = run_fold, .size = size};
  TRY(use("the kernel fold", stream, (Access){.address = weights, .size = size, .writes = true}, false, &job->to));
  return use("the kernel fold", stream, (Access){.address = batch, .size = size}, false, &job->from);
}

static struct CUfunc_st kernels[] = {{"spin", prepare_spin}, {"fold", prepare_fold}};

enum { KERNELS = sizeof kernels / sizeof *kernels };

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  ENTER;
  *module = malloc(sizeof **module);
  **module = (struct CUmod_st){ctx->modules, strdup(image)};
  ctx->modules = *module;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
  ENTER;
  FIND(link, ctx->modules, *link == module);
  if (!*link) return breach(__func__, "this context has no such module");
  *link = module->next;
  free(module->ptx);
  free(module);
  return CUDA_SUCCESS;
}

void end_modules(const char *call, CUcontext ctx) {
  for (CUmodule module; (module = ctx->modules); free(module)) {
    breach(call, "a module has leaked");
    ctx->modules = module->next;
    free(module->ptx);
  }
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  ENTER;
  FIND(link, ctx->modules, *link == module);
  if (!*link) return breach(__func__, "this context has no such module");
  char entry[128];
  snprintf(entry, sizeof entry, ".entry %s(", name);
  if (!strstr(module->ptx, entry)) return CUDA_ERROR_NOT_FOUND;
  for (*function = kernels; *function < kernels + KERNELS; ++*function) {
    if (strcmp((*function)->name, name) == 0) return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **params,
                        void **extra) {
  ENTER;
  TRY(find_stream(__func__, ctx, &stream));
  if (!ctx->modules || function < kernels || function >= kernels + KERNELS) {
    return breach(__func__, "this context has no such kernel");
  }
  if (grid_x == 0 || block_x == 0 || block_x > 1024) return CUDA_ERROR_INVALID_VALUE;
  if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || shared_bytes || extra) return CUDA_ERROR_NOT_SUPPORTED;
  Job job = {0};
  TRY(function->prepare(stream, (uint64_t)grid_x * block_x, params, &job));
  enqueue(stream, job);
  return CUDA_SUCCESS;
}
