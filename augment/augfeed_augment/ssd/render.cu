// SSD's renderer for CUDA: one thread for each output pixel, many samples in a launch.
// It reads the same jobs and tap tables as cpu.py.

// JOB in jobs.py. Pairs are in (x, y) order.
struct Job {
  const unsigned char* image;
  unsigned char* output;
  long long table[2];
  int taps[2], first[2], end[2];
  int source_width, out_width, out_height, channels, adjusts_levels, adjusts_hsv;
  float brightness, contrast_before, saturation, hue, contrast_after;
  int channel_order[3];
  float fill[3], pad[3];
};

// The columns of a tap table, as in taps.py.
enum { FIRST, COVER, PADDED, WEIGHTS };

static __device__ float to_range(float value) { return fminf(fmaxf(value, 0.f), 255.f); }

// How far a channel lies below the brightest, as a share of the chroma. Hues are in sixths of a turn.
static __device__ float dip(float hue, float channel_hue) {
  const float distance = fabsf(hue - channel_hue);
  return fminf(fmaxf(fminf(distance, 6.f - distance) - 1.f, 0.f), 1.f);
}

static __device__ void adjust_hsv(const Job& job, float* pixel) {
  const float b = pixel[0], g = pixel[1], r = pixel[2];
  const float value = fmaxf(fmaxf(b, g), r);
  float chroma = value - fminf(fminf(b, g), r);
  const float rise = value == r ? g - b : value == g ? b - r : r - g;
  const float sector = value == r ? 0.f : value == g ? 2.f : 4.f;
  float hue = sector + rise / fmaxf(chroma, 1e-6f) + job.hue;
  hue -= 6.f * floorf(hue / 6.f);
  chroma = fminf(chroma * job.saturation, value);
  for (int c = 0; c < 3; ++c) {
    pixel[c] = fminf((value - chroma * dip(hue, 4.f - 2.f * c)) * job.contrast_after, 255.f);
  }
}

static __device__ void resample(const Job& job, const float* column, const float* row, float* pixel) {
  for (int down = 0; down < job.taps[1]; ++down) {
    const long long line = (long long)row[FIRST] + down;
    const unsigned char* source = job.image + 3 * (line * job.source_width + (int)column[FIRST]);
    float sum[3] = {0.f, 0.f, 0.f};
    for (int across = 0; across < job.taps[0]; ++across) {
      for (int c = 0; c < 3; ++c) sum[c] = fmaf(column[WEIGHTS + across], source[3 * across + c], sum[c]);
    }
    for (int c = 0; c < 3; ++c) pixel[c] = fmaf(row[WEIGHTS + down], sum[c], pixel[c]);
  }
}

extern "C" __global__ void render_image(const Job* __restrict__ jobs, const float* __restrict__ tables) {
  const Job& job = jobs[blockIdx.z];
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= job.out_width || y >= job.out_height) return;

  const float* column = tables + job.table[0] + x * (WEIGHTS + job.taps[0]);
  const float* row = tables + job.table[1] + y * (WEIGHTS + job.taps[1]);
  const float cover = column[COVER] * row[COVER];
  float pixel[3] = {0.f, 0.f, 0.f};
  if (cover != 0.f) {
    resample(job, column, row, pixel);
    if (job.adjusts_levels) {
      for (int c = 0; c < 3; ++c) {
        pixel[c] = fminf(to_range(to_range(pixel[c]) + job.brightness) * job.contrast_before, 255.f);
      }
    }
    if (job.adjusts_hsv) adjust_hsv(job, pixel);
  }

  const bool padded = column[PADDED] != 0.f || row[PADDED] != 0.f;
  for (int c = 0; c < job.channels; ++c) {
    // Selecting, not indexing, keeps `pixel` in registers.
    const int from = job.channel_order[c];
    const float value = from == 0 ? pixel[0] : from == 1 ? pixel[1] : pixel[2];
    const float background = padded ? job.pad[c] : job.fill[c];
    const long long at = ((long long)c * job.out_height + y) * job.out_width + x;
    job.output[at] = (unsigned char)(to_range(background + cover * (value - background)) + 0.5f);
  }
}
