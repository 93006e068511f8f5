// Finds the images that a JPEG engine calls decoded, but has skipped or filled with one colour.
// Each kernel has one block of 32 x 8 threads for an image. The server's gpu_jpeg.py launches them.

// _JOB in gpu_jpeg.py. An image is packed BGR of at least 64 x 64 pixels, and starts at a multiple of 8.
struct Job {
  unsigned char* image;
  long long pixels;
};

enum { THREADS = 256, PROBES = 1024 };
// No JPEG decodes to these bytes at a marked place, but by a chance too small to count.
#define MARK 0x9E01F37A05C8FE2BULL

static __device__ int thread_number() {
  return threadIdx.y * blockDim.x + threadIdx.x;
}

// The marks are spread evenly, from the image's first word to its last.
static __device__ unsigned long long* marked_word(const Job& job) {
  const long long last = 3 * job.pixels / 8 - 1;
  return (unsigned long long*)job.image + last * thread_number() / (THREADS - 1);
}

static __device__ bool is_flat(const Job& job) {
  const unsigned char* first = job.image;
  for (long long probe = 1; probe < PROBES; probe++) {
    // Steps of a large prime fall on no pattern of rows or columns.
    const unsigned char* pixel = first + 3 * (probe * 2654435761LL % job.pixels);
    if (pixel[0] != first[0] || pixel[1] != first[1] || pixel[2] != first[2]) return false;
  }
  return true;
}

extern "C" __global__ void mark_images(const Job* jobs) {
  *marked_word(jobs[blockIdx.z]) = MARK;
}

// Sets an image's flag, which starts as 0. Threads that race all write the same value.
extern "C" __global__ void find_blank_images(const Job* jobs, unsigned char* is_blank) {
  const Job job = jobs[blockIdx.z];
  if (*marked_word(job) == MARK || (thread_number() == 0 && is_flat(job))) is_blank[blockIdx.z] = 1;
}
