"""Random kernels for `bin/random-kernels`: each is assembled, and its machine code is validated."""
