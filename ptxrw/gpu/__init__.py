"""Runs kernels on a GPU through cuda-python."""
