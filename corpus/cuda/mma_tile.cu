// One warp multiplies a 16x16 f16 matrix by the transpose of an 8x16 one, on the tensor cores.
extern "C" __global__ void __launch_bounds__(32) mma_tile(const unsigned *a, const unsigned *b, float2 *product) {
    int row = threadIdx.x / 4, pair = threadIdx.x % 4;
    int at = row * 8 + pair;
    float2 upper, lower;
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %10, %10, %10};"
        : "=f"(upper.x), "=f"(upper.y), "=f"(lower.x), "=f"(lower.y)
        : "r"(a[at]), "r"(a[at + 64]), "r"(a[at + 4]), "r"(a[at + 68]), "r"(b[at]), "r"(b[at + 4]), "f"(0.0f));
    product[threadIdx.x] = upper;
    product[threadIdx.x + 32] = lower;
}
