// Softmax in three passes, with a warp for each row. It equals hopper/softmax over the reals.
extern "C" __global__ void softmax(const float *rows, float *out, int width) {
  rows += blockIdx.x * width;
  out += blockIdx.x * width;
  float peak = -INFINITY, total = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < width; i += 32) peak = fmaxf(peak, rows[i]);
  for (int step = 16; step; step /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, step));
#pragma unroll 1
  for (int i = threadIdx.x; i < width; i += 32) total += expf(rows[i] - peak);
  for (int step = 16; step; step /= 2) total += __shfl_xor_sync(~0u, total, step);
  float scale = 1 / total;
#pragma unroll 1
  for (int i = threadIdx.x; i < width; i += 32) out[i] = __expf(rows[i] - peak) * scale;
}
