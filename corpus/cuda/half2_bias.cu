// Packed f16 arithmetic with a bias for each pair of columns, and a conversion to f32.
#include <cuda_fp16.h>

extern "C" __global__ void half2_bias(const __half2 *in, const __half2 *bias, float2 *out) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    __half2 biased = __hadd2(in[at], bias[threadIdx.x]);
    out[at] = __half22float2(__hmax2(biased, __float2half2_rn(0)));
}
