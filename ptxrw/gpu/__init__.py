"""Runs kernels on a GPU through cuda-python.

`runner.Gpu` assembles a module and sends each launch to a worker process, which owns the CUDA context. The worker puts
guard zones around every buffer, fills the registers and shared memory with a poison value, and polls for the end.

A crash, a fault or a hang is returned as a value, and a worker that has failed is never used again, so no run can
corrupt a later one. This package reports what happened and never judges whether it was right.
"""
