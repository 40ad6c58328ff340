// A tree reduction in shared memory, for blocks of 128 threads.
extern "C" __global__ void __launch_bounds__(128) block_sum(const unsigned *in, unsigned *sums) {
    __shared__ unsigned partial[128];
    partial[threadIdx.x] = in[blockIdx.x * 128 + threadIdx.x];
    for (unsigned active = 64; active > 0; active /= 2) {
        __syncthreads();
        if (threadIdx.x < active) partial[threadIdx.x] += partial[threadIdx.x + active];
    }
    if (threadIdx.x == 0) sums[blockIdx.x] = partial[0];
}
