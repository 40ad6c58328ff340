// Halves the rows of an f16 matrix, two columns a thread, with one packed multiplication.
// The masked accesses and the widening are written as a tile compiler emits them.
#include <cuda_fp16.h>

// The result is undefined past the end of the row.
__device__ unsigned short masked_load(const __half *address, int column, int columns) {
    unsigned short bits;
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %2, %3;\n\t@p ld.global.b16 %0, [%1]; }"
                 : "=h"(bits) : "l"(address), "r"(column), "r"(columns));
    return bits;
}

__device__ void masked_store(__half *address, int column, int columns, __half value) {
    asm volatile("{ .reg .pred p; setp.lt.s32 p, %2, %3;\n\t@p st.global.b16 [%1], %0; }"
                 :: "h"(__half_as_ushort(value)), "l"(address), "r"(column), "r"(columns) : "memory");
}

__device__ unsigned widen(unsigned short bits) {
    unsigned word;
    asm("cvt.u32.u16 %0, %1;" : "=r"(word) : "h"(bits));
    return word;
}

extern "C" __global__ void halve_rows(const __half *in, __half *out, int columns) {
    int left = threadIdx.x, right = left + 128;
    int at = blockIdx.x * columns + left;

    unsigned short high = masked_load(in + at, left, columns);
    unsigned short low = masked_load(in + at + 128, right, columns);
    unsigned pair = widen(high) << 16 | widen(low);

    __half2 halved = __hmul2(reinterpret_cast<__half2 &>(pair), __half2_raw{0x3800, 0x3800});
    masked_store(out + at, left, columns, halved.y);
    masked_store(out + at + 128, right, columns, halved.x);
}
