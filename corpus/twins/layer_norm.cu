// Layer norm in one pass, from the mean of the squares. It equals hopper/layer_norm over the reals, but cancels badly.
extern "C" __global__ void layer_norm(const float *rows, const float *weights, const float *biases, float *out,
                                      int width, float epsilon) {
  rows += blockIdx.x * width;
  out += blockIdx.x * width;
  float sum = 0, squares = 0;
#pragma unroll 1
  for (int i = threadIdx.x; i < width; i += 32) sum += rows[i], squares += rows[i] * rows[i];
  for (int step = 16; step; step /= 2) {
    sum += __shfl_xor_sync(~0u, sum, step);
    squares += __shfl_xor_sync(~0u, squares, step);
  }
  float mean = sum / width, deviation = sqrtf(squares / width - mean * mean + epsilon);
#pragma unroll 1
  for (int i = threadIdx.x; i < width; i += 32) out[i] = (rows[i] - mean) / deviation * weights[i] + biases[i];
}
