// Streams, events, and the threads that do the jobs.
#include <errno.h>
#include <stdlib.h>
#include <time.h>

#include "driver.h"

static void join(Clock *clock, const Clock *other) {
  for (int i = 0; i < MAX_STREAMS; i++) {
    if (clock->jobs[i] < other->jobs[i]) clock->jobs[i] = other->jobs[i];
  }
}

static bool reached(CUcontext ctx, const Clock *clock) {
  for (int i = 0; i < ctx->stream_count; i++) {
    if (ctx->streams[i].done < clock->jobs[i]) return false;
  }
  return true;
}

// sleep_until leaves the lock to others until that long after a start.
static void sleep_until(struct timespec start, uint64_t nanoseconds) {
  nanoseconds += start.tv_nsec;
  struct timespec end = {start.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
  pthread_mutex_unlock(&lock);
  while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &end, NULL) == EINTR) continue;
  pthread_mutex_lock(&lock);
}

static void *work(void *argument) {
  CUstream stream = argument;
  CUcontext ctx = stream->context;
  LOCK;
  while (stream->first || !ctx->ending) {
    Job *job = stream->first;
    if (!job || !reached(ctx, &job->after)) {
      pthread_cond_wait(&changed, &lock);
      continue;
    }
    // The effect comes late, but with time to spare for the work that it takes here.
    struct timespec start;
    clock_gettime(CLOCK_MONOTONIC, &start);
    sleep_until(start, job->nanoseconds * 2 / 3);
    while (settings.held && !ctx->ending) pthread_cond_wait(&changed, &lock);
    if (job->run) job->run(job);
    sleep_until(start, job->nanoseconds);
    stream->first = job->next;
    stream->done++;
    free(job);
    pthread_cond_broadcast(&changed);
  }
  return NULL;
}

CUresult start_stream(CUcontext ctx, CUstream *out) {
  if (ctx->stream_count == MAX_STREAMS) return CUDA_ERROR_OUT_OF_MEMORY;
  CUstream stream = &ctx->streams[ctx->stream_count];
  *stream = (struct CUstream_st){.context = ctx, .live = true};
  if (pthread_create(&stream->thread, NULL, work, stream) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
  ctx->stream_count++;
  *out = stream;
  return CUDA_SUCCESS;
}

// find_stream checks a handle, and replaces NULL by the default stream.
CUresult find_stream(const char *call, CUcontext ctx, CUstream *stream) {
  if (*stream == NULL) *stream = ctx->streams;
  if (*stream < ctx->streams || *stream >= ctx->streams + ctx->stream_count || !(*stream)->live) {
    return breach(call, "this context has no such stream");
  }
  // Whatever is queued from now on comes after all that the host has seen end.
  join(&(*stream)->clock, &ctx->seen);
  return CUDA_SUCCESS;
}

void enqueue(CUstream stream, Job job) {
  Job *queued = malloc(sizeof *queued);
  *queued = job;
  queued->after = stream->clock;
  stream->clock.jobs[stream - stream->context->streams]++;
  *(stream->first ? &stream->last->next : &stream->first) = queued;
  stream->last = queued;
  pthread_cond_broadcast(&changed);
}

// wait_for takes a copy of the clock, which may move on meanwhile.
static CUresult wait_for(CUcontext ctx, Clock clock) {
  while (!reached(ctx, &clock)) pthread_cond_wait(&changed, &lock);
  join(&ctx->seen, &clock);
  return health();
}

void end_streams(const char *call, CUcontext ctx) {
  ctx->ending = true;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  for (int i = 0; i < ctx->stream_count; i++) pthread_join(ctx->streams[i].thread, NULL);
  pthread_mutex_lock(&lock);

  for (int i = 1; i < ctx->stream_count; i++) {
    if (ctx->streams[i].live) breach(call, "a stream has leaked");
  }
  for (CUevent event; (event = ctx->events); free(event)) {
    breach(call, "an event has leaked");
    ctx->events = event->next;
  }
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  ENTER;
  if (flags != CU_STREAM_NON_BLOCKING) return breach(__func__, "the stream would take turns with the default one");
  return start_stream(ctx, stream);
}

CUresult cuStreamDestroy(CUstream stream) {
  ENTER;
  if (!stream) return breach(__func__, "that is the default stream");
  TRY(find_stream(__func__, ctx, &stream));
  stream->live = false;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  ENTER;
  TRY(find_stream(__func__, ctx, &stream));
  return wait_for(ctx, stream->clock);
}

static CUresult find_event(const char *call, CUcontext ctx, CUevent event) {
  FIND(link, ctx->events, *link == event);
  return *link ? CUDA_SUCCESS : breach(call, "this context has no such event");
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  ENTER;
  if (flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING)) return CUDA_ERROR_NOT_SUPPORTED;
  *event = calloc(1, sizeof **event);
  (*event)->next = ctx->events;
  ctx->events = *event;
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  ENTER;
  TRY(find_event(__func__, ctx, event));
  FIND(link, ctx->events, *link == event);
  *link = event->next;
  free(event);
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  ENTER;
  TRY(find_event(__func__, ctx, event));
  TRY(find_stream(__func__, ctx, &stream));
  event->clock = stream->clock;
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
  ENTER;
  if (flags != CU_EVENT_WAIT_DEFAULT) return CUDA_ERROR_NOT_SUPPORTED;
  TRY(find_event(__func__, ctx, event));
  TRY(find_stream(__func__, ctx, &stream));
  join(&stream->clock, &event->clock);
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  ENTER;
  TRY(find_event(__func__, ctx, event));
  return reached(ctx, &event->clock) ? wait_for(ctx, event->clock) : CUDA_ERROR_NOT_READY;
}

CUresult cuEventSynchronize(CUevent event) {
  ENTER;
  TRY(find_event(__func__, ctx, event));
  return wait_for(ctx, event->clock);
}
