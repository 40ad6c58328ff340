// C = A * B for square matrices, with a thread for each element of C and tiles in shared memory.
constexpr int TILE = 16;

extern "C" __global__ void sgemm(const float* a, const float* b, float* c, int n) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    const int x = threadIdx.x, y = threadIdx.y;
    const int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float total = 0;
    for (int first = 0; first < n; first += TILE) {
        left[y][x] = a[row * n + first + x];
        right[y][x] = b[(first + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; ++k) total += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = total;
}
