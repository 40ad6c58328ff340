"""Launches of matrix products and of attention, at any size."""

import json
from pathlib import Path

from support.kernels import CORPUS

import ptxrw

SGEMM_TILE, TRITON_TILE, HEAD = 16, 64, 64


def sgemm_module(_):
    return ptxrw.as_source(Path(__file__).with_name("sgemm.cu"), "sm_80").text


def sgemm(size):
    arguments = [*_buffers(3, "f32", size * size), size]
    return {"grid": [size // SGEMM_TILE] * 2, "block": [SGEMM_TILE] * 2, "args": arguments}


def matmul(kernel, size):
    return _resized(kernel, [size // TRITON_TILE] * 2, [*_buffers(3, "f16", size * size), size, size])


def attention(heads, length):
    arguments = [*_buffers(4, "f16", heads * length * HEAD), length, HEAD**-0.5]
    return _resized("attention", [length // TRITON_TILE, heads], arguments)


def _resized(kernel, grid, arguments):
    return json.loads((CORPUS / f"hopper/{kernel}.json").read_text()) | {"grid": grid, "args": arguments}


def _buffers(number, element, count):
    return [{"buffer": element, "count": count}] * number
