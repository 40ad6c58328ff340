"""The differential test of `verify A B`, on generated pairs of kernels."""
