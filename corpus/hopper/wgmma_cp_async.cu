// C = A * transpose(B), in tiles of 64x16. cp.async fills one stage while wgmma reads the other.
// A and B are f16 with rows of `depth` elements, a multiple of 16.
#include "hopper.cuh"

// Core matrices of 8 rows of 16 bytes, two to each 16 elements of K.
template <int ROWS> using Tile = uint4[ROWS / 8][2][8];

extern "C" __global__ void __launch_bounds__(128)
    wgmma_cp_async(const uint4 *a, const uint4 *b, float *c, unsigned columns, unsigned depth) {
    __shared__ alignas(128) Tile<64> a_stages[2];
    __shared__ alignas(128) Tile<16> b_stages[2];
    unsigned row = threadIdx.x / 2, half = threadIdx.x % 2, steps = depth / 16;
    auto fetch = [&](unsigned step) {
        copy_16_bytes(&a_stages[step % 2][row / 8][half][row % 8], a + ((blockIdx.x * 64 + row) * steps + step) * 2 + half);
        if (row < 16)
            copy_16_bytes(&b_stages[step % 2][row / 8][half][row % 8], b + ((blockIdx.y * 16 + row) * steps + step) * 2 + half);
        commit_copies();
    };
    Accumulator tile;
    fetch(0);
#pragma unroll 1
    for (unsigned step = 0; step < steps; step++) {
        wait_for_copies<0>();
        fence_async_proxy();
        __syncthreads();
        if (step + 1 < steps) fetch(step + 1);
        tile.fence();
        tile.add_product(descriptor(a_stages[step % 2], 128, 256, NO_SWIZZLE), descriptor(b_stages[step % 2], 128, 256, NO_SWIZZLE));
        tile.wait();
    }
    tile.store(c, columns);
}
