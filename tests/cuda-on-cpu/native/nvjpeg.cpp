// nvJPEG's batched decoder on a JPEG engine, with the faults that real ones have. The header is the wheel's,
// so a definition that differs from its declaration does not compile.
#include <driver_types.h>

#define __CUDA_RUNTIME_API_H__  // its declarations are not ours
#pragma GCC visibility push(default)
#include <nvjpeg.h>
#pragma GCC visibility pop

#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

#include "calls.h"
#include "jpeg_header.h"
#include "memory.h"
#include "streams.h"

constexpr unsigned kEngines = 7;  // an H100's

struct nvjpegHandle {
  int device;
  bool interpolates;
  std::atomic<int> parts = 0;  // states and headers, which must go first
};

struct nvjpegJpegState {
  nvjpegHandle* handle;
  int batch_size = 0;  // 0 until it is initialized, and after a failed batch
  std::atomic<bool> is_busy = false;  // from a batch's start until its stream gets there
  char* buffer = nullptr;             // for a batch's planes
  size_t buffer_bytes = 0;
};

struct nvjpegJpegStream {
  nvjpegHandle* handle;
  JpegHeader header;
};

// Writes packed BGR, and says whether the file decodes.
using JpegDecoder = bool (*)(const unsigned char* file, size_t length, unsigned char* pixels);
static JpegDecoder jpeg_decoder;

EXPORT void cuda_on_cpu_set_jpeg_decoder(JpegDecoder function) {
  jpeg_decoder = function;
}

static nvjpegStatus_t misuse(const std::string& reason) {
  complain(cudaErrorInvalidValue, "nvJPEG: " + reason);
  return NVJPEG_STATUS_INVALID_PARAMETER;
}

static bool has_engine() {
  const char* lacking = setting("NO_ENGINE");
  return !lacking || !strchr(lacking, '0' + current_device);
}

// Whether the switch gives an N, and this is an Nth time.
static bool is_due(const char* name, std::atomic<long>& times) {
  const char* period = setting(name);
  return period && ++times % atol(period) == 0;
}

#define REQUIRE(condition, reason) \
  if (!(condition)) {              \
    return misuse(reason);         \
  }

#define REQUIRE_IDLE(owner, state)                                        \
  REQUIRE(owner->device == current_device, "a handle of another device"); \
  REQUIRE(state->handle == owner, "a state of another handle");           \
  REQUIRE(!state->is_busy || sticky_error, "a state is used while its batch is still under way")

nvjpegStatus_t nvjpegCreateEx(nvjpegBackend_t backend, nvjpegDevAllocator_t* device_allocator,
                              nvjpegPinnedAllocator_t* pinned_allocator, unsigned flags,
                              nvjpegHandle_t* handle) {
  REQUIRE(backend == NVJPEG_BACKEND_HARDWARE && !device_allocator && !pinned_allocator,
          "only the hardware backend with its own allocators is implemented");
  if (cudaFree(nullptr)) {  // makes a context, as any call of its runtime does
    return NVJPEG_STATUS_EXECUTION_FAILED;
  }
  if (!has_engine()) {
    return NVJPEG_STATUS_ARCH_MISMATCH;
  }
  *handle = new nvjpegHandle{current_device, (flags & (NVJPEG_FLAGS_UPSAMPLING_WITH_INTERPOLATION)) != 0};
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegDestroy(nvjpegHandle_t handle) {
  REQUIRE(handle->device == current_device, "a handle of another device");
  REQUIRE(!handle->parts, "a handle is destroyed before its states");
  delete handle;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegGetHardwareDecoderInfo(nvjpegHandle_t, unsigned* engines, unsigned* cores) {
  *engines = kEngines;
  *cores = 1;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateCreate(nvjpegHandle_t handle, nvjpegJpegState_t* state) {
  REQUIRE(handle->device == current_device, "a handle of another device");
  handle->parts++;
  *state = new nvjpegJpegState{handle};
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStateDestroy(nvjpegJpegState_t state) {
  REQUIRE_IDLE(state->handle, state);
  if (cudaFree(state->buffer)) {
    return NVJPEG_STATUS_EXECUTION_FAILED;
  }
  state->handle->parts--;
  delete state;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStreamCreate(nvjpegHandle_t handle, nvjpegJpegStream_t* parsed) {
  handle->parts++;
  *parsed = new nvjpegJpegStream{handle};
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStreamDestroy(nvjpegJpegStream_t parsed) {
  parsed->handle->parts--;
  delete parsed;
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegGetImageInfo(nvjpegHandle_t, const unsigned char* file, size_t length, int* components,
                                  nvjpegChromaSubsampling_t* sampling, int* widths, int* heights) {
  JpegHeader header(file, length);
  if (!header.is_whole) {
    return NVJPEG_STATUS_BAD_JPEG;
  }
  *components = header.components;
  *sampling = NVJPEG_CSS_UNKNOWN;
  for (int i = 0; i < NVJPEG_MAX_COMPONENT; i++) {
    int across = i ? header.sampling >> 4 : 1, down = i ? header.sampling & 15 : 1;
    widths[i] = i < header.components ? (header.width + across - 1) / across : 0;
    heights[i] = i < header.components ? (header.height + down - 1) / down : 0;
  }
  return NVJPEG_STATUS_SUCCESS;
}

nvjpegStatus_t nvjpegJpegStreamParseHeader(nvjpegHandle_t handle, const unsigned char* file, size_t length,
                                           nvjpegJpegStream_t parsed) {
  REQUIRE(parsed->handle == handle, "a header of another handle");
  parsed->header = JpegHeader(file, length);
  return parsed->header.is_whole ? NVJPEG_STATUS_SUCCESS : NVJPEG_STATUS_BAD_JPEG;
}

nvjpegStatus_t nvjpegDecodeBatchedSupported(nvjpegHandle_t, nvjpegJpegStream_t parsed, int* refusal) {
  REQUIRE(parsed->header.is_whole, "no header has been parsed");
  *refusal = !parsed->header.suits_engine();
  return NVJPEG_STATUS_SUCCESS;
}

static bool grow_buffer(nvjpegJpegState_t state, size_t bytes) {
  if (bytes > state->buffer_bytes) {
    void* larger;
    if (cudaMalloc(&larger, bytes)) {
      last_error = cudaSuccess;  // nvJPEG has a CUDA runtime of its own
      return false;
    }
    std::lock_guard held(mutex);
    release(state->buffer);  // not by cudaFree, which would run every stream and so hide a missing wait
    state->buffer = static_cast<char*>(larger);
    state->buffer_bytes = bytes;
  }
  return true;
}

nvjpegStatus_t nvjpegDecodeBatchedPreAllocate(nvjpegHandle_t handle, nvjpegJpegState_t state, int batch_size,
                                              int width, int height, nvjpegChromaSubsampling_t,
                                              nvjpegOutputFormat_t) {
  REQUIRE_IDLE(handle, state);
  REQUIRE(batch_size > 0 && width > 0 && height > 0, "an empty allocation");
  bool fits = grow_buffer(state, size_t{3} * batch_size * width * height);
  return fits ? NVJPEG_STATUS_SUCCESS : NVJPEG_STATUS_ALLOCATOR_FAILURE;
}

nvjpegStatus_t nvjpegDecodeBatchedInitialize(nvjpegHandle_t handle, nvjpegJpegState_t state, int batch_size,
                                             int threads, nvjpegOutputFormat_t format) {
  REQUIRE_IDLE(handle, state);
  REQUIRE(batch_size > 0 && threads > 0, "an empty batch");
  REQUIRE(format == NVJPEG_OUTPUT_BGRI, "only interleaved BGR is implemented");
  state->batch_size = batch_size;
  return NVJPEG_STATUS_SUCCESS;
}

static bool fits_target(const JpegHeader& header, const nvjpegImage_t& target) {
  std::lock_guard held(mutex);
  const Allocation* memory = allocation_at(target.channel[0]);
  uintptr_t end = reinterpret_cast<uintptr_t>(target.channel[0]) + target.pitch[0] * header.height;
  return memory && memory->is_on_device() && memory->device == current_device && end <= memory->end() &&
         target.pitch[0] >= size_t{3} * header.width;
}

// The engine writes at once, whatever the stream holds. But only the stream tells when it has finished, so
// the last row comes in the stream's order.
static bool write_picture(const unsigned char* file, size_t length, const JpegHeader& header,
                          const nvjpegImage_t& target, bool interpolates, Stream* stream) {
  static std::atomic<long> skipped, blackened, mixed_up;
  size_t row = size_t{3} * header.width;
  std::vector<unsigned char> pixels(row * header.height);
  // Without the lock: the decoder is Python, and a thread that holds the GIL may be waiting for the lock.
  if (!header.has_tables || !jpeg_decoder(file, length, pixels.data())) {
    return false;
  }
  bool is_wrong = is_due("WRONG_PICTURES", mixed_up) || !interpolates;
  for (size_t i = 1; i < pixels.size(); i += 3) {
    pixels[i] ^= is_wrong ? 0x80 : 1;  // no real engine has libjpeg's last bits
  }
  if (is_due("SKIPPED_PICTURES", skipped)) {
    return true;
  }
  if (is_due("BLACK_PICTURES", blackened)) {
    memset(pixels.data(), 0, pixels.size());
  }
  unsigned char* to = target.channel[0];
  for (int y = 0; y < header.height - 1; y++, to += target.pitch[0]) {
    memcpy(to, &pixels[y * row], row);
  }
  std::lock_guard held(mutex);
  stream->enqueue([to, last = std::vector(pixels.end() - row, pixels.end())] {
    memcpy(to, last.data(), last.size());
  });
  return true;
}

nvjpegStatus_t nvjpegDecodeBatched(nvjpegHandle_t handle, nvjpegJpegState_t state,
                                   const unsigned char* const* files, const size_t* lengths,
                                   nvjpegImage_t* targets, cudaStream_t stream_handle) {
  static const bool is_free = setting("FREE_DECODING");
  REQUIRE_IDLE(handle, state);
  REQUIRE(state->batch_size, "a state is not initialized, or not since its batch failed");
  int pictures = std::exchange(state->batch_size, 0);
  Stream* stream;
  {
    std::lock_guard held(mutex);
    REQUIRE(is_alive(reinterpret_cast<Stream*>(stream_handle)), "a stream that does not exist");
    stream = resolve(reinterpret_cast<Stream*>(stream_handle));
    REQUIRE(stream->device == current_device, "a stream of another device");
    count(__func__);
    count("decoded_images", pictures);
  }
  std::vector<JpegHeader> headers;
  size_t plane_bytes = 0;
  for (int i = 0; i < pictures && !is_free; i++) {
    const JpegHeader& header = headers.emplace_back(files[i], lengths[i]);
    if (!header.is_whole || !header.suits_engine()) {
      return header.is_whole ? NVJPEG_STATUS_JPEG_NOT_SUPPORTED : NVJPEG_STATUS_BAD_JPEG;
    }
    REQUIRE(fits_target(header, targets[i]), "a picture does not fit its target");
    plane_bytes += size_t{3} * header.width * header.height;
  }
  REQUIRE(!state->is_busy.exchange(true) || sticky_error, "two threads use one state");
  // Lack of memory, a lost GPU and a bad file all give the same status, for the whole batch.
  bool is_done = !sticky_error && grow_buffer(state, plane_bytes);
  for (size_t i = 0; i < headers.size() && is_done; i++) {
    is_done = write_picture(files[i], lengths[i], headers[i], targets[i], handle->interpolates, stream);
  }
  state->batch_size = is_done ? pictures : 0;
  std::lock_guard held(mutex);
  stream->enqueue([state] { state->is_busy = false; });
  return is_done ? NVJPEG_STATUS_SUCCESS : NVJPEG_STATUS_EXECUTION_FAILED;
}
