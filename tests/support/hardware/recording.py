"""A GPU's results on disk: JSON, compressed with xz.

    {"device": ..., "ptxas": ..., "groups": [{"operands": [column, ...], "results": {statement: [column, ...]}}]}

A column is a string of hex words. There is one for each register that is read, in the order of the operands and with
the carry last, and one for each that is written. A result is `?` where -O0 and -O3 disagreed.
"""

import json
import lzma

import numpy as np
from support.kernels import CORPUS

RECORDING = CORPUS / "hardware" / "sm_90.json.xz"


def to_text(column, agreed=True):
    return " ".join(np.where(agreed, [f"{word:x}" for word in column.tolist()], "?"))


def from_text(text):
    """The words, and in which lanes they are known."""
    words = text.split()
    known = np.array([word != "?" for word in words])
    return np.array([int(word, 16) if word != "?" else 0 for word in words], np.uint64), known


def save(recording, path):
    path.write_bytes(lzma.compress(json.dumps(recording, indent=1).encode()))


def load():
    return json.loads(lzma.decompress(RECORDING.read_bytes()))
