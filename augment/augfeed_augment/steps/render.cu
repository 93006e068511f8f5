// The CUDA renderer of step recipes: one thread for each output pixel, which paints its job's layers in order.
// It reads the same jobs and layers as cpu.py.

// JOB and PLACED_LAYER in placing.py. Pairs are (x, y).
struct Job {
  unsigned char* output;
  int first, end, out_width, out_height;
};

struct Layer {
  const unsigned char* image;
  long long first_byte;
  double inverse[9], bands[4][3];
  float values[6], reach[2];
  int bounds[4], crop[4], taps[2], source_size[2];
  int kind, depth, source, view, rotated, projective, grid, first_mean, end_mean;
};

// As in layers.py.
enum {
  NONE, SOURCE, FILL, MEAN_FILL, MIX, BRIGHTNESS, CONTRAST, SATURATION, HSV, GAMMA, SHUFFLE, NOISE, HSV_GAIN, PADDING,
  STENCIL, LINEAR
};
constexpr int DEPTHS = 4;  // MAX_MIX_DEPTH + 1

static __device__ float clamp(float value, float low, float high) { return fminf(fmaxf(value, low), high); }
static __device__ float level(float value) { return floorf(clamp(value, 0.f, 255.f)); }

static __device__ bool covers(const Layer& layer, int x, int y) {
  if (x < layer.bounds[0] || y < layer.bounds[1] || x >= layer.bounds[2] || y >= layer.bounds[3]) return false;
  for (int band = 0; band < 2 * (layer.rotated + layer.projective); ++band) {
    const double shift = layer.bands[band][2] * y;
    if (x < layer.bands[band][0] + shift - 0.5 || x >= layer.bands[band][1] + shift - 0.5) return false;
  }
  return true;
}

// For a pixel within a stencil's bounds. stencils.py has the layout.
static __device__ bool is_open(const Layer& layer, int x, int y) {
  const int column = x - layer.bounds[0], stride = (layer.bounds[2] - layer.bounds[0] + 7) >> 3;
  return layer.image[(y - layer.bounds[1]) * stride + (column >> 3)] & 0x80 >> (column & 7);
}

// An output pixel's first tap on one of the source's axes, and how far that lies from the pixel's centre.
static __device__ int first_tap(const Layer& layer, int axis, int x, int y, float* offset) {
  const int low = layer.crop[axis], high = layer.crop[axis + 2];
  const double* m = layer.inverse + 3 * axis;
  double centre = (m[0] != 0. ? m[0] * (x + 0.5) : m[1] * (y + 0.5)) + m[2] - 0.5;
  centre = fmin(fmax(centre, (double)low), high - 1.0);
  const int first = min(max((int)floor(centre - layer.reach[axis]) + 1, low), high - layer.taps[axis]);
  *offset = (float)(first - centre);
  return first;
}

static __device__ void sample_upright(const Layer& layer, int x, int y, float* pixel) {
  float left_offset, top_offset, total = 0.f, sum[3] = {0.f, 0.f, 0.f};
  const int left = first_tap(layer, 0, x, y, &left_offset), top = first_tap(layer, 1, x, y, &top_offset);
  for (int down = 0; down < layer.taps[1]; ++down) {
    const unsigned char* source = layer.image + 3 * ((long long)(top + down) * layer.source_size[0] + left);
    const float row_weight = fmaxf(layer.reach[1] - fabsf(top_offset + down), 0.f);
    for (int across = 0; across < layer.taps[0]; ++across) {
      const float weight = row_weight * fmaxf(layer.reach[0] - fabsf(left_offset + across), 0.f);
      for (int c = 0; c < 3; ++c) sum[c] = fmaf(weight, source[3 * across + c], sum[c]);
      total += weight;
    }
  }
  for (int c = 0; c < 3; ++c) pixel[c] = floorf(sum[c] / total + 0.5f);
}

static __device__ void sample_rotated(const Layer& layer, int x, int y, float* pixel) {
  const double* m = layer.inverse;
  const int grid = layer.grid;
  float sum[3] = {0.f, 0.f, 0.f};
  for (int point = 0; point < grid * grid; ++point) {
    const double at_x = x + (point % grid + 0.5f) / grid, at_y = y + (point / grid + 0.5f) / grid;
    const double scale = layer.projective ? 1. / (m[6] * at_x + m[7] * at_y + m[8]) : 1.;
    const double own_x = (m[0] * at_x + m[1] * at_y + m[2]) * scale, own_y = (m[3] * at_x + m[4] * at_y + m[5]) * scale;
    const float u = clamp((float)(own_x - 0.5), layer.crop[0], layer.crop[2] - 1);
    const float v = clamp((float)(own_y - 0.5), layer.crop[1], layer.crop[3] - 1);
    const int left = (int)u, top = (int)v, width = layer.source_size[0];
    const unsigned char* upper = layer.image + 3 * ((long long)top * width + left);
    const unsigned char* lower = upper + (top + 1 < layer.source_size[1] ? 3 * width : 0);
    const int next = left + 1 < width ? 3 : 0;
    for (int c = 0; c < 3; ++c) {
      const float above = fmaf(u - left, upper[next + c] - upper[c], upper[c]);
      const float below = fmaf(u - left, lower[next + c] - lower[c], lower[c]);
      sum[c] += floorf(fmaf(v - top, below - above, above) + 0.5f);
    }
  }
  for (int c = 0; c < 3; ++c) pixel[c] = floorf(sum[c] / (grid * grid) + 0.5f);
}

static __device__ float mean_of(const Layer& layer, const float* means, int channel) {
  float sum = 0.f;
  for (int probe = layer.first_mean; probe < layer.end_mean; ++probe) sum += means[3 * probe + channel];
  return sum;
}

static __device__ void blend(const Layer& layer, const float* means, float* pixel) {
  float start = 0.f;
  if (layer.kind == SATURATION) {
    start = floorf((pixel[2] * 19595.f + pixel[1] * 38470.f + pixel[0] * 7471.f + 32768.f) * 0x1p-16f);
  } else if (layer.kind == CONTRAST) {
    const float grey =
        mean_of(layer, means, 2) * 0.299f + mean_of(layer, means, 1) * 0.587f + mean_of(layer, means, 0) * 0.114f;
    start = floorf(grey / (layer.end_mean - layer.first_mean) + 0.5f);
  }
  for (int c = 0; c < 3; ++c) pixel[c] = level(start + (pixel[c] - start) * layer.values[0]);
}

// H in sixths of a turn, S in 0..1, and V.
static __device__ void to_hsv(float* pixel) {
  const float b = pixel[0], g = pixel[1], r = pixel[2];
  const float least = fminf(fminf(b, g), r), value = fmaxf(fmaxf(b, g), r), chroma = value - least;
  const float arc_from_red = g + b - r + chroma - least;
  pixel[0] = (g < b ? 6.f * chroma - arc_from_red : arc_from_red) / fmaxf(chroma, 1.f);
  pixel[1] = chroma / fmaxf(value, 1.f);
  pixel[2] = value;
}

// Its arithmetic is that of cpu_hsv.py.
static __device__ void gain_hsv(const float* values, float* pixel) {
  to_hsv(pixel);
  const int sixth = 10923, own_hues[3] = {43691, 21845, 0};
  int hue = (int)fmaf(pixel[0], 30.f, 0.5001f) * 364;
  hue += (hue >> 12) + (int)values[0];
  const unsigned saturation = min((int)(floorf(fmaf(pixel[1], 255.f, 0.5001f)) * values[1]), 255);
  const int value = min((int)(pixel[2] * values[2]), 255), drop = value * (6u << 5) * (saturation * 257) >> 16;
  for (int c = 0; c < 3; ++c) {
    const int way = (hue - own_hues[c]) & 0xFFFF, arc = min(way, 0x10000 - way);
    pixel[c] = ((value << 5) + 16 - (drop * min(max(arc - sixth, 0), sixth) >> 16)) >> 5;
  }
}

static __device__ void shift_hsv(const float* values, float* pixel) {
  to_hsv(pixel);
  const float turn = values[3], wrap = values[4], bias = values[5] + 1e-4f;
  float hue = floorf(fmaf(pixel[0], turn / 6.f, bias));
  hue += values[0] < 0.f ? values[0] + wrap : values[0];
  if (hue >= wrap) hue -= wrap;
  const float saturation = level(floorf(fmaf(pixel[1], 255.f, bias)) + values[1]), value = level(pixel[2] + values[2]);
  const float drop = value * saturation * (float)(-1. / 255), to_sixths = 6.f / turn;
  const float shares[3] = {fabsf(fmaf(hue, to_sixths, -4.f)) - 1.f, fabsf(fmaf(hue, to_sixths, -2.f)) - 1.f,
                           2.f - fabsf(fmaf(hue, to_sixths, -3.f))};
  for (int c = 0; c < 3; ++c) pixel[c] = floorf(fmaf(drop, clamp(shares[c], 0.f, 1.f), value + 0.5f));
}

static __device__ unsigned hash32(unsigned word) {
  word = (word ^ (word >> 16)) * 0x85EBCA6Bu;
  word = (word ^ (word >> 13)) * 0xC2B2AE35u;
  return word ^ (word >> 16);
}

// The sum of a hash's four bytes, less its mean and over its deviation.
static __device__ float noise(const Layer& layer, int channel, int x, int y) {
  const unsigned start = (unsigned)layer.values[1] + (((layer.view * 3u + channel) << 14) + y) * 0x8003u;
  unsigned word = hash32(hash32(start + x) ^ (unsigned)layer.values[2]);
  word = (word & 0x00FF00FFu) + (word >> 8 & 0x00FF00FFu);
  return ((float)((word & 0xFFFFu) + (word >> 16)) - 510.f) * (layer.values[0] * (float)(1 / 147.80054127099805));
}

// The pixel of the next depth follows `pixel`.
static __device__ void paint(const Layer& layer, const float* means, int x, int y, float* pixel) {
  const float* values = layer.values;
  if (layer.kind == SOURCE) return layer.rotated ? sample_rotated(layer, x, y, pixel) : sample_upright(layer, x, y, pixel);
  if (layer.kind >= BRIGHTNESS && layer.kind <= SATURATION) return blend(layer, means, pixel);
  if (layer.kind == HSV) return shift_hsv(values, pixel);
  if (layer.kind == HSV_GAIN) return gain_hsv(values, pixel);
  if (layer.kind == STENCIL && !is_open(layer, x, y)) return;
  const float old[3] = {pixel[0], pixel[1], pixel[2]};
  for (int c = 0; c < 3; ++c) {
    if (layer.kind == FILL || layer.kind == PADDING) pixel[c] = values[c];
    if (layer.kind == STENCIL) pixel[c] = pixel[c + 3];
    if (layer.kind == MEAN_FILL) pixel[c] = floorf(mean_of(layer, means, c) / (layer.end_mean - layer.first_mean));
    if (layer.kind == MIX) pixel[c] = floorf(old[c] + (pixel[c + 3] - old[c]) * values[0]);
    if (layer.kind == GAMMA) pixel[c] = level(powf(old[c] / 255.f, values[0]) * (255.999f * values[1 + c]));
    if (layer.kind == LINEAR) pixel[c] = level(fmaf(old[c], values[0], values[1]));
    if (layer.kind == SHUFFLE) pixel[c] = values[c] == 0.f ? old[0] : values[c] == 1.f ? old[1] : old[2];
    if (layer.kind == NOISE) pixel[c] = level(old[c] + noise(layer, c, x, y) + 0.5f);
  }
}

extern "C" __global__ void paint_layers(const Job* __restrict__ jobs, const Layer* __restrict__ layers, const float* means) {
  const Job& job = jobs[blockIdx.z];
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= job.out_width || y >= job.out_height) return;

  float stack[3 * DEPTHS] = {};
  for (int index = job.first; index < job.end; ++index) {
    if (covers(layers[index], x, y)) paint(layers[index], means, x, y, stack + 3 * layers[index].depth);
  }
  for (int c = 0; c < 3; ++c) {
    job.output[((long long)c * job.out_height + y) * job.out_width + x] = (unsigned char)level(stack[c]);
  }
}

// One thread for each channel of each probe. Probes are small.
extern "C" __global__ void average_probes(const Job* __restrict__ jobs, float* __restrict__ means) {
  const Job& job = jobs[blockIdx.z];
  const int channel = blockIdx.x * blockDim.x + threadIdx.x, pixels = job.out_width * job.out_height;
  if (channel >= 3 || blockIdx.y || threadIdx.y || !pixels) return;

  int total = 0;
  for (int n = 0; n < pixels; ++n) total += job.output[channel * pixels + n];
  means[3 * blockIdx.z + channel] = (float)total / pixels;
}

// PLANE_JOB in planes.py.
struct PlaneJob {
  unsigned char* output;
  int first, end, out_width, out_height;
  bool* valid;
  unsigned int fill;
  int value_bytes;
};

// Its arithmetic is that of cpu_planes.py, operation for operation.
static __device__ unsigned int nearest_value(const PlaneJob& job, const Layer& layer, int x, int y) {
  const double tiny = 1e-6;  // TINY in layers.py
  const double* m = layer.inverse;
  const int* crop = layer.crop;
  double u = m[0] * (x + 0.5) + (m[1] * (y + 0.5) + m[2] + tiny);
  double v = m[3] * (x + 0.5) + (m[4] * (y + 0.5) + m[5] + tiny);
  if (layer.projective) {
    const double divisor = m[6] * (x + 0.5) + (m[7] * (y + 0.5) + m[8]);
    u /= divisor, v /= divisor;
  }
  if (!(u >= crop[0] && u <= crop[2] + 2 * tiny && v >= crop[1] && v <= crop[3] + 2 * tiny)) return job.fill;
  const long long row = min((int)floor(v), crop[3] - 1), column = min((int)floor(u), crop[2] - 1);
  const unsigned char* source = layer.image + (row * layer.source_size[0] + column) * job.value_bytes;
  unsigned int value = 0;
  for (int n = 0; n < job.value_bytes; ++n) value |= (unsigned int)source[n] << 8 * n;
  return layer.values[0] ? __float_as_int(__int_as_float(value) * layer.values[0]) : value;
}

extern "C" __global__ void move_plane(const PlaneJob* __restrict__ jobs, const Layer* __restrict__ layers) {
  const PlaneJob& job = jobs[blockIdx.z];
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  if (x >= job.out_width || y >= job.out_height) return;

  unsigned int stack[DEPTHS] = {job.fill, job.fill, job.fill, job.fill};
  for (int index = job.first; index < job.end; ++index) {
    const Layer& layer = layers[index];
    if (!covers(layer, x, y)) continue;
    if (layer.kind == SOURCE) stack[layer.depth] = layer.image ? nearest_value(job, layer, x, y) : job.fill;
    if (layer.kind == PADDING) stack[layer.depth] = job.fill;
    const bool shows_deeper = layer.kind == MIX ? layer.values[0] > 0.5f : layer.kind == STENCIL && is_open(layer, x, y);
    if (shows_deeper) stack[layer.depth] = stack[layer.depth + 1];
  }
  const unsigned int value = stack[0];
  const long long at = (long long)y * job.out_width + x;
  for (int n = 0; n < job.value_bytes; ++n) job.output[at * job.value_bytes + n] = value >> 8 * n;
  if (job.valid) job.valid[at] = value != job.fill;
}
