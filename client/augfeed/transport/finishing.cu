// Copies rows out of the feeder's memory and finishes them, to the same bytes as batches/finishing.py.
// The arithmetic is spelled in PTX, since CuPy compiles with denormal numbers flushed to zero, and since
// CUDA's header for half precision may not be installed.

// blockIdx.x counts the output's channels, through all rows. The blocks along y share a channel's pixels.
// A type is given by its size: 1 for uint8, 2 for float16, 4 for float32.
extern "C" __global__ void finish(const unsigned char* const* rows, unsigned char* out, const float* offsets,
                                  const float* factors, long long area, int channels, int reverse,
                                  int offset_per_pixel, int in_size, int out_size) {
  const int channel = blockIdx.x % channels;
  const unsigned char* in =
      rows[blockIdx.x / channels] + (reverse ? channels - 1 - channel : channel) * area * in_size;
  out += blockIdx.x * area * out_size;
#pragma unroll 1
  for (long long at = blockIdx.y * blockDim.x + threadIdx.x; at < area; at += gridDim.y * blockDim.x) {
    if (out_size == 1) {
      out[at] = in[at];
      continue;
    }
    float value = in_size == 1 ? in[at] : reinterpret_cast<const float*>(in)[at];
    if (offsets) {
      const float offset = offsets[offset_per_pixel ? channel * area + at : channel];
      asm("sub.rn.f32 %0, %1, %2;" : "=f"(value) : "f"(value), "f"(offset));
    }
    if (factors) {
      asm("mul.rn.f32 %0, %1, %2;" : "=f"(value) : "f"(value), "f"(factors[channel]));
    }
    if (out_size == 2) {
      unsigned short half;
      asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
      reinterpret_cast<unsigned short*>(out)[at] = half;
    } else {
      reinterpret_cast<float*>(out)[at] = value;
    }
  }
}

// Sets the pixels of masks that are clear. blockIdx.x counts the masks, and `Buffers` describes the table.
// Each warp of the blocks along y takes a span at a time. Spans may overlap, since all write the same value.
extern "C" __global__ void fill_masks(const long long* table, const unsigned short* spans, unsigned char* out,
                                      int height, int width) {
  const long long first = table[2 * blockIdx.x], count = table[2 * blockIdx.x + 1];
  const int warps = blockDim.x / 32;
  out += static_cast<long long>(blockIdx.x) * height * width;
#pragma unroll 1
  for (long long n = blockIdx.y * warps + threadIdx.x / 32; n < count; n += gridDim.y * warps) {
    const unsigned short* span = spans + 3 * (first + n);
    const int y = span[0], end = y < height ? min(span[2], width) : 0;
#pragma unroll 1
    for (int x = span[1] + threadIdx.x % 32; x < end; x += 32) {
      out[static_cast<long long>(y) * width + x] = 1;
    }
  }
}
