// A loop of unknown length, which the compiler unrolls, inside a grid-stride loop.
extern "C" __global__ void row_hash(const unsigned char *rows, unsigned *hashes, int count, int width) {
    for (int row = blockIdx.x * blockDim.x + threadIdx.x; row < count; row += gridDim.x * blockDim.x) {
        unsigned hash = 5381;
        for (int column = 0; column < width; ++column) hash = hash * 33 ^ rows[row * width + column];
        hashes[row] = hash;
    }
}
