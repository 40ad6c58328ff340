"""Runs kernels on the CPU, the threads of a block in lock step."""
