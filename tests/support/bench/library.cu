// A large module of real library code: each call brings in several of CUB's kernels.
#include <cub/cub.cuh>

template <class Key, class Value>
void sort_pairs(void* scratch, size_t bytes, const Key* keys, Key* sorted, const Value* values, Value* moved, int count) {
  cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted, values, moved, count);
  cub::DeviceScan::InclusiveSum(scratch, bytes, values, moved, count);
  cub::DeviceReduce::Max(scratch, bytes, keys, sorted, count);
}

template void sort_pairs(void*, size_t, const float*, float*, const int*, int*, int);
template void sort_pairs(void*, size_t, const long long*, long long*, const float*, float*, int);
template void sort_pairs(void*, size_t, const short*, short*, const double*, double*, int);
template void sort_pairs(void*, size_t, const unsigned char*, unsigned char*, const int*, int*, int);
