// Breaches, injected failures, and the words for results.
#include <stdarg.h>
#include <stdio.h>

#include "driver.h"

static bool breached, failed;
static char description[512];

// breach notes a broken rule, unless an earlier one may be its cause.
CUresult breach(const char *call, const char *format, ...) {
  if (health() != CUDA_SUCCESS) return health();
  breached = true;
  int n = snprintf(description, sizeof description, "the test driver caught %s: ", call);
  va_list args;
  va_start(args, format);
  vsnprintf(description + n, sizeof description - n, format, args);
  va_end(args);
  return health();
}

// health is the error that every call fails with, if there is one.
CUresult health(void) {
  return breached ? CUDA_ERROR_ILLEGAL_STATE : failed ? CUDA_ERROR_ECC_UNCORRECTABLE : CUDA_SUCCESS;
}

// injected counts a call, and fails it if a test has asked for that. Only in a
// context can the failure last.
CUresult injected(bool in_context) {
  if (settings.fail_in <= 0 || --settings.fail_in > 0) return CUDA_SUCCESS;
  failed = in_context && settings.lasting;
  return CUDA_ERROR_ECC_UNCORRECTABLE;
}

// recover returns health for the last time.
CUresult recover(void) {
  CUresult result = health();
  breached = failed = false;
  return result;
}

#define WORDS(result, text) {result, #result, text}

static const struct {
  CUresult result;
  const char *name, *text;
} words[] = {
    WORDS(CUDA_SUCCESS, "no error"),
    WORDS(CUDA_ERROR_INVALID_VALUE, "an argument is invalid"),
    WORDS(CUDA_ERROR_OUT_OF_MEMORY, "there is no room"),
    WORDS(CUDA_ERROR_NOT_INITIALIZED, "cuInit has not been called"),
    WORDS(CUDA_ERROR_NO_DEVICE, "there is no GPU"),
    WORDS(CUDA_ERROR_INVALID_DEVICE, "there is no such GPU"),
    WORDS(CUDA_ERROR_ECC_UNCORRECTABLE, "a test has asked for this failure"),
    WORDS(CUDA_ERROR_NOT_FOUND, "there is no such kernel"),
    WORDS(CUDA_ERROR_NOT_READY, "the work has not ended"),
    WORDS(CUDA_ERROR_NOT_SUPPORTED, "the test driver cannot do this"),
    WORDS(CUDA_ERROR_ILLEGAL_STATE, description),
};

static CUresult look_up(CUresult result, bool name, const char **out) {
  *out = NULL;
  for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
    if (words[i].result == result) *out = name ? words[i].name : words[i].text;
  }
  return *out ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorName(CUresult result, const char **name) { return look_up(result, true, name); }

CUresult cuGetErrorString(CUresult result, const char **text) { return look_up(result, false, text); }
