"""Compares a kernel's results with those of another kernel or with saved arrays. This tests, and never proves."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from ptxrw.confirmation.verdicts import KernelResults
from ptxrw.errors import InputError
from ptxrw.launch import Launch
from ptxrw.launch.comparison import EXACT, BufferComparison, Elements, Tolerance, compare_elements, compare_runs
from ptxrw.launch.datafiles import bits_of
from ptxrw.launch.differences import Buffers
from ptxrw.launch.origin import suggestion
from ptxrw.records import record


@record
class OutputComparison:
    """A comparison on one device, under the first launch on which the sides differ, or else are farthest apart."""

    actual: str  # the path of a module
    expected: str  # that of another, or of the arrays
    ran_on: str
    launch: Launch
    buffers: tuple[BufferComparison, ...]
    launches: int = 1  # how many were compared

    @property
    def agrees(self) -> bool:
        return all(buffer.agrees for buffer in self.buffers)

    @property
    def largest_ulp(self) -> int:
        return max((buffer.largest_ulp for buffer in self.buffers), default=0)


def load_arrays(path: str | os.PathLike[str]) -> dict[str, NDArray[Any]]:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:  # noqa: PTH123 - any path-like
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
    except OSError as error:
        raise InputError(str(path), f"cannot be read: {error.strerror}") from error
    except (BadZipFile, ValueError, EOFError) as error:
        raise InputError(str(path), f"is not a readable .npz archive: {error}") from error
    if not arrays:
        raise InputError(str(path), "holds no arrays")
    return arrays


def load_expected(path: str | os.PathLike[str], launch: Launch) -> dict[str, Elements]:
    """Returns the bits of the arrays in an `.npz` file, each of which is named after a buffer of the launch."""
    arrays, expected, buffers = load_arrays(path), {}, launch.buffers
    for name, array in arrays.items():
        if name not in buffers:
            raise InputError(str(path), f"the launch has no buffer '{name}'; {suggestion(name, list(buffers))}")
        if array.size != buffers[name].count:
            raise InputError(str(path), f"{name} has {array.size:,} elements, and its buffer {buffers[name].count:,}")
        try:
            expected[name] = bits_of(array, buffers[name].type)
        except ValueError as error:
            raise InputError(str(path), f"{name} {error}") from error
    return expected


def match_arrays(
    record: KernelResults, path: str, expected: Mapping[str, Elements], tolerance: Tolerance
) -> list[OutputComparison]:
    """Compares the results of the first launch, which is the given one, with the arrays."""

    def compared(name: str, actual: Buffers) -> BufferComparison:
        element = actual[name].type
        sides = expected[name].astype(element.bits_dtype), actual[name].to_array().view(element.bits_dtype)
        return replace(compare_elements(name, element, *sides, tolerance), views=actual[name].initial.views)

    return [
        OutputComparison(record.report.path, path, ran_on, launch, tuple(compared(name, buffers) for name in expected))
        for launch, results in record.results[:1]
        for ran_on, buffers in results.items()
    ]


def match_kernels(first: KernelResults, second: KernelResults, tolerance: Tolerance) -> list[OutputComparison]:
    """Compares on the inputs that both ran. With a tolerance, edge values are left out, since they overflow."""
    matches = defaultdict(list)
    for (launch, expected), (other, actual) in product(first.results, second.results):
        is_given = launch is first.results[0][0] and other is second.results[0][0] and not first.bases
        is_comparable = tolerance == EXACT or launch.random != "edges"
        if is_given or (is_comparable and _inputs_of(launch, first) == _inputs_of(other, first)):
            for ran_on in (each for each in expected if each in actual):
                buffers = compare_runs(expected[ran_on], actual[ran_on], tolerance)
                matches[ran_on].append(OutputComparison(second.report.path, first.report.path, ran_on, launch, buffers))
    return [replace(max(found, key=_severity), launches=len(found)) for found in matches.values()]


def _inputs_of(launch: Launch, first: KernelResults) -> object:
    """Returns what two launches must share to be compared. Given ones may differ in shape, and inferred ones not."""
    return replace(launch, kernel=None) if first.bases else (launch.buffers, launch.seed, launch.random)


def _severity(match: OutputComparison) -> float:
    return match.largest_ulp if match.agrees else math.inf
