#include "capture.h"

#include <set>
#include <utility>

#include "calls.h"

static auto& capturing = *new std::set<Stream*>;
static thread_local int thread_mode = cudaStreamCaptureModeGlobal;

int check_capture(const char* call, Hazard hazard) {
  if (capturing.empty() || (hazard == Hazard::kUnlessRelaxed && thread_mode == cudaStreamCaptureModeRelaxed)) {
    return cudaSuccess;
  }
  return complain(cudaErrorStreamCaptureUnsupported, std::string(call) + " during a capture");
}

bool is_capturing(Stream* stream) {
  return capturing.count(stream);
}

EXPORT int cudaStreamBeginCapture(Stream* stream, int) {
  BEGIN_CALL();
  REQUIRE_ALIVE(stream);
  capturing.insert(resolve(stream));
  return cudaSuccess;
}

EXPORT int cudaStreamEndCapture(Stream* stream, void** graph) {
  BEGIN_CALL();
  REQUIRE_ALIVE(stream);
  *graph = nullptr;
  return capturing.erase(resolve(stream)) ? cudaSuccess : fail(cudaErrorIllegalState);
}

EXPORT int cudaStreamIsCapturing(Stream* stream, int* status) {
  BEGIN_CALL();
  REQUIRE_ALIVE(stream);
  *status = is_capturing(resolve(stream)) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

EXPORT int cuStreamIsCapturing(Stream* stream, int* status) {
  REQUIRE_CONTEXT();
  return cudaStreamIsCapturing(stream, status);
}

EXPORT int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}
