// A strict stand-in for libcuda.so.1, for tests on machines without a GPU.
//
// Each stream is a thread that does its work late and slowly. Beside that, vector
// clocks track which work is known to come before which, so that a missing wait is
// caught even when the timing happens to be kind.
//
// The first breach of a rule is kept. From then on calls fail with
// CUDA_ERROR_ILLEGAL_STATE, whose text describes it, up to and including the last
// release of the context. So a program whose last release succeeds broke no rule.
#pragma once

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#define INTERNAL __attribute__((visibility("hidden")))

enum { MAX_STREAMS = 64 }; // in the life of a context; slots are not reused

// A clock counts, for each stream, the jobs that come before some moment.
typedef struct {
  uint64_t jobs[MAX_STREAMS];
} Clock;

// A job is a copy or a kernel in a stream's queue.
typedef struct Job {
  struct Job *next;
  Clock after;               // what must be done before it starts
  uint64_t nanoseconds;      // how long it takes
  void (*run)(struct Job *); // its effect, which comes late in that time; may be NULL
  void *to, *from;
  size_t size;
  const void *watched; // size bytes that the host must leave alone, or NULL
  uint64_t digest;     // of those, when the job was queued
} Job;

struct CUstream_st {
  CUcontext context;
  bool live;
  Clock clock;   // what its next job comes after
  uint64_t done; // the number of its jobs that have ended
  Job *first, *last;
  pthread_t thread;
};

struct CUevent_st {
  CUevent next;
  Clock clock;
};

struct CUmod_st {
  CUmodule next;
  char *ptx;
};

// A block is an allocation. A device's addresses are no host addresses, and none
// is given out twice.
typedef struct Block {
  struct Block *next;
  bool pinned;
  uint64_t address;
  size_t size;
  char *bytes;
} Block;

// An access is a job's use of memory. It is forgotten once the host has seen the
// job end.
typedef struct Access {
  struct Access *next;
  uint64_t address;
  size_t size;
  bool writes;
  int stream;
  uint64_t job;
  const char *call;
} Access;

struct CUctx_st {
  int references, pushes;
  bool ending;
  Clock seen; // what the host has waited for, or found to be done
  int stream_count;
  struct CUstream_st streams[MAX_STREAMS]; // the first is the default one
  CUevent events;
  CUmodule modules;
  Block *blocks;
  size_t allocated[2]; // by Block.pinned
  Access *accesses;
};

// What tests can set.
typedef struct {
  int gpus;
  size_t memory;   // of each GPU, and of the pinned memory beside it
  bool held;       // no job ends meanwhile
  bool capturing;  // some thread captures a graph, in the global mode
  int64_t fail_in; // calls until one fails, if positive
  bool lasting;    // and all after it
} Settings;

// One lock guards everything, and one condition tells of any change.
INTERNAL extern pthread_mutex_t lock;
INTERNAL extern pthread_cond_t changed;
INTERNAL extern Settings settings;

static inline void unlock(int *unused) {
  (void)unused;
  pthread_mutex_unlock(&lock);
}

// LOCK holds the lock to the end of the function.
#define LOCK __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock)

#define TRY(expression)                        \
  do {                                         \
    CUresult result = (expression);            \
    if (result != CUDA_SUCCESS) return result; \
  } while (0)

// ENTER begins a call that needs a current context, and names that ctx.
#define ENTER    \
  LOCK;          \
  CUcontext ctx; \
  TRY(enter(__func__, &ctx))

// FIND points link at the link to the first node of a list that meets a condition,
// or at the list's end.
#define FIND(link, list, condition) \
  __auto_type link = &(list);       \
  while (*link && !(condition)) link = &(*link)->next

// errors.c
INTERNAL CUresult breach(const char *call, const char *format, ...) __attribute__((format(printf, 2, 3)));
INTERNAL CUresult health(void);
INTERNAL CUresult injected(bool in_context);
INTERNAL CUresult recover(void);

// context.c
INTERNAL CUresult enter(const char *call, CUcontext *ctx);

// stream.c
INTERNAL CUresult start_stream(CUcontext ctx, CUstream *stream);
INTERNAL CUresult find_stream(const char *call, CUcontext ctx, CUstream *stream);
INTERNAL void enqueue(CUstream stream, Job job);
INTERNAL void end_streams(const char *call, CUcontext ctx);

// memory.c
INTERNAL CUresult use(const char *call, CUstream stream, Access access, bool pinned, void **bytes);
INTERNAL void end_memory(const char *call, CUcontext ctx);

// kernel.c
INTERNAL void end_modules(const char *call, CUcontext ctx);
