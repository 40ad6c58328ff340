// Each block adds up `count` tiles of 256 integers, which cp.async brings through a ring of stages.
#include "hopper.cuh"

constexpr unsigned STAGES = 3, THREADS = 64;

extern "C" __global__ void __launch_bounds__(THREADS) cp_async_sum(const uint4 *tiles, uint4 *sums, unsigned count) {
    __shared__ uint4 stages[STAGES][THREADS];
    const uint4 *mine = tiles + blockIdx.x * count * THREADS + threadIdx.x;
    auto fetch = [&](unsigned tile) {
        if (tile < count) copy_16_bytes(&stages[tile % STAGES][threadIdx.x], mine + tile * THREADS);
        commit_copies();
    };
    for (unsigned tile = 0; tile < STAGES - 1; tile++) fetch(tile);
    uint4 sum = {};
    unsigned mirrored = THREADS - 1 - threadIdx.x;
#pragma unroll 1
    for (unsigned tile = 0; tile < count; tile++) {
        wait_for_copies<STAGES - 2>();
        __syncthreads();
        fetch(tile + STAGES - 1);
        uint4 next = stages[tile % STAGES][mirrored];
        sum = {sum.x + next.x, sum.y + next.y, sum.z + next.z, sum.w + next.w};
    }
    sums[blockIdx.x * THREADS + mirrored] = sum;
}
