// Attention with a warp for each query, which rescales at every key. It equals hopper/attention over the reals.
#include <cuda_fp16.h>

extern "C" __global__ void attention(const half2 *queries, const half2 *keys, const half2 *values, half2 *out,
                                     int length, float scale) {
  int head = blockIdx.y * length * 32 + threadIdx.x, mine = head + (blockIdx.x * blockDim.y + threadIdx.y) * 32;
  float2 query = __half22float2(queries[mine]), sums = {};
  float peak = -INFINITY, total = 0;
#pragma unroll 1
  for (int i = 0; i < length; i++) {
    float2 key = __half22float2(keys[head + i * 32]), value = __half22float2(values[head + i * 32]);
    float score = query.x * key.x + query.y * key.y;
    for (int step = 16; step; step /= 2) score += __shfl_xor_sync(~0u, score, step);
    float higher = fmaxf(peak, score * scale), decay = __expf(peak - higher), weight = __expf(score * scale - higher);
    sums = {sums.x * decay + weight * value.x, sums.y * decay + weight * value.y};
    peak = higher, total = total * decay + weight;
  }
  out[mine] = __floats2half2_rn(sums.x / total, sums.y / total);
}
