// An inclusive prefix sum within each warp, and a vote on the inputs that are odd.
extern "C" __global__ void warp_scan(const unsigned *in, unsigned *sums, unsigned *odd_lanes) {
    unsigned at = blockIdx.x * blockDim.x + threadIdx.x, lane = threadIdx.x % 32;
    unsigned sum = in[at];
    unsigned odd = __ballot_sync(~0u, sum & 1);
    for (unsigned distance = 1; distance < 32; distance *= 2) {
        unsigned below = __shfl_up_sync(~0u, sum, distance);
        if (lane >= distance) sum += below;
    }
    sums[at] = sum;
    if (lane == 0) odd_lanes[at / 32] = odd;
}
