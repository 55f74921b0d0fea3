// Allocations, copies, and the rules on who may use memory when.
#include <stdlib.h>
#include <string.h>

#include "driver.h"

// A copy takes a fixed time, and moves 256 MiB a second.
static uint64_t copy_nanoseconds(size_t size) { return 100000 + size * UINT64_C(1000000000) / (256 << 20); }

enum { ALIGNMENT = 256, GARBAGE = 0xa5 };

static const char *kind(bool pinned) { return pinned ? "pinned" : "device"; }

static CUresult allocate(CUcontext ctx, size_t size, bool pinned, uint64_t *address) {
  static uint64_t next_address = UINT64_C(1) << 60;
  if (size == 0) return CUDA_ERROR_INVALID_VALUE;
  if (size > settings.memory || ctx->allocated[pinned] > settings.memory - size) return CUDA_ERROR_OUT_OF_MEMORY;
  void *bytes;
  if (posix_memalign(&bytes, ALIGNMENT, size) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  memset(bytes, GARBAGE, size);
  *address = pinned ? (uintptr_t)bytes : next_address;
  next_address += (size / ALIGNMENT + 2) * ALIGNMENT;

  Block *block = malloc(sizeof *block);
  *block = (Block){ctx->blocks, pinned, *address, size, bytes};
  ctx->blocks = block;
  ctx->allocated[pinned] += size;
  return CUDA_SUCCESS;
}

// conflict returns an access that does not come before the clock, and that the given
// one would race with.
static Access *conflict(CUcontext ctx, const Clock *clock, Access access) {
  for (Access **link = &ctx->accesses, *other; (other = *link);) {
    if (other->job <= ctx->seen.jobs[other->stream]) {
      *link = other->next;
      free(other);
      continue;
    }
    bool overlaps = access.address < other->address + other->size && other->address < access.address + access.size;
    if (overlaps && (access.writes || other->writes) && other->job > clock->jobs[other->stream]) return other;
    link = &other->next;
  }
  return NULL;
}

static CUresult release(const char *call, CUcontext ctx, uint64_t address, bool pinned) {
  FIND(link, ctx->blocks, (*link)->address == address && (*link)->pinned == pinned);
  Block *block = *link;
  if (!block) return breach(call, "that is no allocation of %s memory", kind(pinned));
  Access *other = conflict(ctx, &ctx->seen, (Access){.address = address, .size = block->size, .writes = true});
  if (other) return breach(call, "%s memory is freed while %s may be using it", kind(pinned), other->call);
  *link = block->next;
  ctx->allocated[pinned] -= block->size;
  free(block->bytes);
  free(block);
  return CUDA_SUCCESS;
}

void end_memory(const char *call, CUcontext ctx) {
  for (Block *block; (block = ctx->blocks); free(block)) {
    breach(call, "%zu bytes of %s memory have leaked", block->size, kind(block->pinned));
    ctx->blocks = block->next;
    free(block->bytes);
  }
  for (Access *access; (access = ctx->accesses); free(access)) ctx->accesses = access->next;
}

// use checks and notes an access by the stream's next job, and finds its bytes.
CUresult use(const char *call, CUstream stream, Access access, bool pinned, void **bytes) {
  CUcontext ctx = stream->context;
  FIND(link, ctx->blocks, (*link)->pinned == pinned && access.address - (*link)->address < (*link)->size);
  Block *block = *link;
  if (!block) return breach(call, pinned ? "the host memory is pageable" : "the device address is not allocated");
  size_t offset = access.address - block->address;
  if (access.size > block->size - offset) return breach(call, "it runs over the end of %s memory", kind(pinned));
  Access *other = conflict(ctx, &stream->clock, access);
  if (other) return breach(call, "it races with %s on another stream for %s memory", other->call, kind(pinned));

  access.next = ctx->accesses;
  access.stream = stream - ctx->streams;
  access.job = stream->clock.jobs[access.stream] + 1;
  access.call = call;
  ctx->accesses = malloc(sizeof access);
  *ctx->accesses = access;
  *bytes = block->bytes + offset;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *p, size_t size) {
  ENTER;
  uint64_t address;
  TRY(allocate(ctx, size, false, &address));
  *p = address;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **p, size_t size, unsigned flags) {
  ENTER;
  if (flags & ~CU_MEMHOSTALLOC_PORTABLE) return CUDA_ERROR_NOT_SUPPORTED;
  uint64_t address;
  TRY(allocate(ctx, size, true, &address));
  *p = (void *)address;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr p) {
  ENTER;
  return release(__func__, ctx, p, false);
}

CUresult cuMemFreeHost(void *p) {
  ENTER;
  return release(__func__, ctx, (uintptr_t)p, true);
}

static uint64_t digest(const char *bytes, size_t size) {
  uint64_t sum = 0, word;
  for (; size >= sizeof word; bytes += sizeof word, size -= sizeof word) {
    memcpy(&word, bytes, sizeof word);
    sum = (sum << 5 | sum >> 59) * 9 + word;
  }
  while (size-- > 0) sum = sum * 257 + *bytes++;
  return sum;
}

static void run_copy(Job *job) {
  if (job->watched && digest(job->watched, job->size) != job->digest) {
    breach("a copy", "the host changed pinned memory that was in flight");
  }
  memcpy(job->to, job->from, job->size);
}

static CUresult copy(const char *call, CUcontext ctx, CUstream stream, CUdeviceptr p, const void *host, size_t size, bool up) {
  TRY(find_stream(call, ctx, &stream));
  if (size == 0) return breach(call, "it copies nothing");
  // The host's bytes must stay as they are, unless an earlier download is to set them.
  bool settled = !conflict(ctx, &ctx->seen, (Access){.address = (uintptr_t)host, .size = size});

  Job job = {.nanoseconds = copy_nanoseconds(size), .run = run_copy, .size = size};
  TRY(use(call, stream, (Access){.address = (uintptr_t)host, .size = size, .writes = !up}, true, up ? &job.from : &job.to));
  TRY(use(call, stream, (Access){.address = p, .size = size, .writes = up}, false, up ? &job.to : &job.from));
  if (settled) {
    job.watched = host;
    job.digest = digest(host, size);
  }
  enqueue(stream, job);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) {
  ENTER;
  return copy(__func__, ctx, stream, to, from, size, true);
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) {
  ENTER;
  return copy(__func__, ctx, stream, from, to, size, false);
}
