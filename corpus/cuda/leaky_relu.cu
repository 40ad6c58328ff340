// One element a thread, with a bounds check.
extern "C" __global__ void leaky_relu(const float *in, float *out, float slope, int count) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at < count) out[at] = in[at] > 0 ? in[at] : slope * in[at];
}
