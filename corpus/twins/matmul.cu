// C = A * B through tiles of shared memory, with no tensor core. It equals hopper/matmul_mma over the reals.
#include <cuda_fp16.h>

extern "C" __global__ void matmul(const half *a, const half *b, half *c, int width, int depth) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sums[2] = {};
#pragma unroll 1
  for (int first = 0; first < depth; first += 16) {
    left[y][x] = a[row * depth + first + x];
    right[y][x] = b[(first + y) * width + column];
    __syncthreads();
    for (int k = 0; k < 16; k++) sums[k % 2] += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * width + column] = sums[0] + sums[1];
}
