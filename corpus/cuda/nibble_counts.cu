// A histogram through atomics, first in shared memory and then in global memory.
extern "C" __global__ void nibble_counts(const unsigned char *in, unsigned *counts, int count) {
    __shared__ unsigned bins[16];
    if (threadIdx.x < 16) bins[threadIdx.x] = 0;
    __syncthreads();
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) atomicAdd(&bins[in[at] & 15], 1);
    __syncthreads();
    if (threadIdx.x < 16) atomicAdd(&counts[threadIdx.x], bins[threadIdx.x]);
}
