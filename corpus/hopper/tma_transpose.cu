// Transposes a matrix of 32-bit elements in boxes of 8x8. TMA fills and clips the boxes at the edges.
#include "hopper.cuh"

constexpr unsigned SIDE = 8;

extern "C" __global__ void __launch_bounds__(SIDE *SIDE)
    tma_transpose(const __grid_constant__ CUtensorMap matrix, const __grid_constant__ CUtensorMap transposed) {
    __shared__ alignas(128) unsigned loaded[SIDE][SIDE], turned[SIDE][SIDE];
    __shared__ Mbarrier full;
    if (threadIdx.x == 0) {
        full.init(1);
        fence_async_proxy();
        full.arrive_and_expect(sizeof loaded);
        load_box(loaded, matrix, blockIdx.x * SIDE, blockIdx.y * SIDE, full);
    }
    __syncthreads();
    full.wait(0);
    turned[threadIdx.x / SIDE][threadIdx.x % SIDE] = loaded[threadIdx.x % SIDE][threadIdx.x / SIDE];
    fence_async_proxy();
    __syncthreads();
    if (threadIdx.x == 0) store_box(transposed, blockIdx.y * SIDE, blockIdx.x * SIDE, turned);
}
