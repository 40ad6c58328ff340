// Calls: a recursive function, and a struct that is returned by value.
struct Division {
    unsigned quotient, remainder;
};

__device__ __noinline__ Division divide(unsigned dividend, unsigned divisor) {
    return {dividend / divisor, dividend % divisor};
}

__device__ __noinline__ unsigned sum_of_digits(unsigned number, unsigned base) {
    if (number < base) return number;
    Division split = divide(number, base);
    return split.remainder + sum_of_digits(split.quotient, base);
}

extern "C" __global__ void digit_sum(const unsigned *in, unsigned *out, unsigned base) {
    out[threadIdx.x] = sum_of_digits(in[threadIdx.x], base);
}
