// The asynchronous instructions of sm_90a, as the kernels of this folder use them.
#include <cuda.h>

__device__ inline unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

__device__ inline void copy_16_bytes(void *shared, const void *global) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)), "l"(global) : "memory");
}

__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> __device__ inline void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

__device__ inline void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

struct Mbarrier {
    unsigned long long state;

    __device__ void init(unsigned count) {
        asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(count) : "memory");
    }

    __device__ void arrive() {
        asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
    }

    __device__ void arrive_and_expect(unsigned bytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                     : "memory");
    }

    __device__ void wait(unsigned parity) {
        asm volatile("{\n\t.reg .pred done;\nAGAIN:\n\tmbarrier.try_wait.parity.shared.b64 done, [%0], %1;\n"
                     "\t@!done bra AGAIN;\n\t}" ::"r"(shared_address(this)), "r"(parity) : "memory");
    }
};

__device__ inline void load_box(void *shared, const CUtensorMap &map, int column, int row, Mbarrier &full) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];"
                 ::"r"(shared_address(shared)), "l"(&map), "r"(column), "r"(row), "r"(shared_address(&full)) : "memory");
}

// Returns when the box has been written.
__device__ inline void store_box(const CUtensorMap &map, int column, int row, const void *shared) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
                 "\tcp.async.bulk.commit_group;\n\tcp.async.bulk.wait_group 0;"
                 ::"l"(&map), "r"(column), "r"(row), "r"(shared_address(shared)) : "memory");
}

enum Swizzle : unsigned long long { NO_SWIZZLE = 0, SWIZZLE_64 = 2 };

// `leading` and `stride` are the bytes from one core matrix to the next along K, and along M or N.
__device__ inline unsigned long long descriptor(const void *shared, unsigned leading, unsigned stride, Swizzle swizzle) {
    return swizzle << 62 | (unsigned long long)(stride / 16) << 32 | leading / 16 << 16 | shared_address(shared) % 0x40000 / 16;
}

// A warpgroup's 64x16 tile of a product.
struct Accumulator {
    float sums[8] = {};

    __device__ void fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

    __device__ void add_product(unsigned long long a, unsigned long long b) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, 0, 0;"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]),
                       "+f"(sums[6]), "+f"(sums[7])
                     : "l"(a), "l"(b) : "memory");
    }

    __device__ void wait() {
        asm volatile("wgmma.commit_group.sync.aligned;\n\twgmma.wait_group.sync.aligned 0;"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]),
                       "+f"(sums[6]), "+f"(sums[7])
                     :: "memory");
    }

    // Writes the block's tile of a row-major matrix with `columns` columns.
    __device__ void store(float *matrix, unsigned columns) const {
        unsigned row = blockIdx.x * 64 + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
        float *upper = matrix + row * columns + blockIdx.y * 16 + threadIdx.x % 4 * 2, *lower = upper + 8 * columns;
        for (int half = 0; half < 2; half++) {
            *(float2 *)(upper + 8 * half) = {sums[4 * half], sums[4 * half + 1]};
            *(float2 *)(lower + 8 * half) = {sums[4 * half + 2], sums[4 * half + 3]};
        }
    }
};
