// C = A * transpose(B), in tiles of 64x16. A producer warp fills a ring of STAGES stages by TMA, and a warpgroup
// consumes them with wgmma. The maps have f16 boxes of 32 elements of K, with the 64-byte swizzle.
#include "hopper.cuh"

constexpr unsigned CONSUMERS = 128;

struct alignas(512) Stage {
    unsigned short a[64][32], b[16][32];
};

extern "C" __global__ void __launch_bounds__(CONSUMERS + 32)
    wgmma_specialised(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, float *c,
                      unsigned columns, unsigned depth) {
    __shared__ Stage stages[STAGES];
    __shared__ Mbarrier full[STAGES], empty[STAGES];
    if (threadIdx.x == 0) {
        for (unsigned stage = 0; stage < STAGES; stage++) full[stage].init(1), empty[stage].init(CONSUMERS);
        fence_async_proxy();
    }
    __syncthreads();
    unsigned steps = (depth + 31) / 32;
    if (threadIdx.x == CONSUMERS) {
#pragma unroll 1
        for (unsigned step = 0; step < steps; step++) {
            unsigned stage = step % STAGES;
            empty[stage].wait(step / STAGES % 2 ^ 1);
            full[stage].arrive_and_expect(sizeof(Stage));
            load_box(stages[stage].a, a, step * 32, blockIdx.x * 64, full[stage]);
            load_box(stages[stage].b, b, step * 32, blockIdx.y * 16, full[stage]);
        }
    } else if (threadIdx.x < CONSUMERS) {
        Accumulator tile;
#pragma unroll 1
        for (unsigned step = 0; step < steps; step++) {
            unsigned stage = step % STAGES;
            full[stage].wait(step / STAGES % 2);
            tile.fence();
            for (int k = 0; k < 32; k += 16)
                tile.add_product(descriptor(&stages[stage].a[0][k], 16, 512, SWIZZLE_64),
                                 descriptor(&stages[stage].b[0][k], 16, 512, SWIZZLE_64));
            tile.wait();
            empty[stage].arrive();
        }
        tile.store(c, columns);
    }
}
