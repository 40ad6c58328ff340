"""Tests a kernel on a grid so large that blocks share a multiprocessor, since some miscompiles show only then.

The GPU runs every block. The sanitizer must have covered them all too, so that none can hang, fault or disturb another.
But the CPU computes the results of only as many blocks as it can afford, and only what those change is compared.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ptxrw.budget import SECOND, Budget
from ptxrw.confirmation.cpu_check import STEP_LIMIT, CpuCheck, Reference, check_on_cpu
from ptxrw.confirmation.degeneracy import why_degenerate
from ptxrw.gpu.driver import Device
from ptxrw.ir.program import Program
from ptxrw.ir.steps import TensorCopy
from ptxrw.ir.structure import accesses_in, flattened
from ptxrw.ir.symbols import Special
from ptxrw.isa.program import PtxProgram
from ptxrw.launch import Buffer, Dimensions, Launch
from ptxrw.launch.differences import differences
from ptxrw.launch.model import with_buffers
from ptxrw.machine.kernels import cluster_of, kernel_named
from ptxrw.machine.threads import Geometry
from ptxrw.sanitizer.checked_runs import run_checked
from ptxrw.undecided import UndecidedError

_BLOCKS_PER_PROCESSOR = 4
_MOST_BYTES = 1 << 28
_FEWEST_COMPARED = 2  # clusters
_WORK_FOR_THE_GRID = 30 * SECOND
_MOST_WORK_IN_FULL = 10 * SECOND
_WORK_FOR_RESULTS = 2 * SECOND
_BLOCK_INDICES = ("%ctaid", "%nctaid", "%clusterid", "%nclusterid")
_AXES = "xyz"


def fills(device: Device, launch: Launch) -> bool:
    """Says whether the launch has several blocks for each multiprocessor."""
    return launch.only_blocks is None and launch.grid.volume >= _BLOCKS_PER_PROCESSOR * device.processors


def check_filling_grid(base: Reference, device: Device) -> CpuCheck:
    """Enlarges a launch that has passed. Raises `UndecidedError` unless the larger one is shown to be well defined.

    The grid is extended if the new blocks then do work of their own, and otherwise it is repeated.
    """
    factor = -(-_BLOCKS_PER_PROCESSOR * device.processors // base.launch.grid.volume)
    _reject_communication(base.program)
    read = _axes_read(base.program)
    failure = UndecidedError("the blocks that would be added have nothing to do")
    for axis in (*read[:1], *sorted(set(_AXES).difference(read))[-1:]):
        try:
            return (_check_extended if axis in read else _check_repeated)(base, axis, factor)
        except UndecidedError as error:
            base.budget.check()
            failure = error
    raise UndecidedError(failure.reason, failure.line)


def check_if_large(program: PtxProgram, launch: Launch, budget: Budget) -> CpuCheck | None:
    """Checks by a sample a launch that would outlast the executor. Returns None if it is small, or does not pass."""
    if launch.only_blocks is None and _work_of(program, launch, budget) > _MOST_WORK_IN_FULL:
        with suppress(UndecidedError):
            return _check_by_sample(program, launch, budget)
    return None


def _work_of(program: PtxProgram, launch: Launch, budget: Budget) -> float:
    """Estimates the work of one run from that of one cluster and of two. It is 0 if those cannot be run."""
    geometry = Geometry(launch, cluster_of(kernel_named(program, launch.kernel), launch))
    if geometry.clusters.volume <= 2 * _FEWEST_COMPARED:
        return 0
    one, two = parts = budget.part(math.inf), budget.part(math.inf)
    try:
        for count, part in enumerate(parts, 1):
            if Reference.of(program, _spread(geometry, count), part).plain.fault:
                return 0
    except UndecidedError:
        return 0
    return (two.spent - one.spent) * geometry.clusters.volume


def _check_by_sample(program: PtxProgram, launch: Launch, budget: Budget) -> CpuCheck:
    """Checks a whole grid, and computes some of its blocks. Raises `UndecidedError` unless the launch passes."""
    _reject_communication(program)
    kernel = kernel_named(program, launch.kernel)
    geometry, probe = Geometry(launch, cluster_of(kernel, launch)), budget.part(math.inf)
    check = _passed(program, _spread(geometry, _FEWEST_COMPARED), probe)
    affordable = int(_FEWEST_COMPARED * _WORK_FOR_RESULTS / max(probe.spent, 1))
    checked = run_checked(program, kernel, launch, budget.part(_WORK_FOR_THE_GRID))
    budget.check()
    for defect in checked.defects:
        if not defect.is_customary:
            raise UndecidedError(defect.message, defect.operation.line)
    for gap in checked.gaps:
        raise UndecidedError(gap.reason, gap.line)
    if affordable >= 2 * _FEWEST_COMPARED:
        check = _passed(program, _spread(geometry, affordable), budget)
    return replace(check, whole_launch=launch) if check.reference.launch.only_blocks else check


def _check_extended(base: Reference, axis: str, factor: int) -> CpuCheck:
    """Grows each buffer that the last block uses beyond its end."""
    launch = _multiplied(base.launch, axis, factor)

    def grown(_: str, buffer: Buffer) -> Buffer:
        return replace(buffer, count=factor * buffer.count, file=None)

    last_block = Dimensions(*(side - 1 for side in launch.grid))
    last = base.under(replace(with_buffers(launch, grown), only_blocks=(last_block,))).plain
    if last.fault or why_degenerate(base.kernel, last.buffers):
        raise UndecidedError("the blocks that would be added fault, or have nothing to do")
    launch = with_buffers(launch, lambda name, each: grown(name, each) if last.used_size(name) > each.size else each)
    if sum(buffer.size for buffer in launch.buffers.values()) > _MOST_BYTES:
        raise UndecidedError(f"the buffers would take more than {_MOST_BYTES >> 20} MiB")
    return _check_by_sample(base.program, launch, base.budget)


def _check_repeated(base: Reference, axis: str, factor: int) -> CpuCheck:
    """The copies of the grid cannot tell themselves apart, so if two do not race with each other then none do."""
    launch, twice = (_multiplied(base.launch, axis, each) for each in (factor, min(factor, 2)))
    geometry = Geometry(twice, cluster_of(base.kernel, twice))
    blocks = geometry.first_blocks(list(geometry.cluster_numbers))
    check = _passed(base.program, twice, base.budget)
    for gap in check.reference.checked.gaps:
        raise UndecidedError(gap.reason, gap.line)
    if differences(base.plain.buffers, check.reference.plain.buffers):
        raise UndecidedError("a second copy of the grid changes the results")
    return replace(check, reference=check.reference.under(replace(launch, only_blocks=blocks)), whole_launch=launch)


def _passed(program: PtxProgram, launch: Launch, budget: Budget) -> CpuCheck:
    check = check_on_cpu(program, launch, budget, STEP_LIMIT)
    if check.without_executor or check.kernel_fault or check.doubt:
        raise UndecidedError(check.without_executor or check.why_failed)
    return check


def _multiplied(launch: Launch, axis: str, factor: int) -> Launch:
    sides = (side * factor if own == axis else side for own, side in zip(_AXES, launch.grid, strict=True))
    return replace(launch, grid=Dimensions(*sides))


def _spread(geometry: Geometry, count: int) -> Launch:
    """Returns the launch cut down to so many clusters, from the first to the last."""
    if count >= geometry.clusters.volume:
        return geometry.launch
    numbers = np.linspace(0, geometry.clusters.volume - 1, count).round().astype(int)
    return replace(geometry.launch, only_blocks=geometry.first_blocks(numbers.tolist()))


def _axes_read(program: Program) -> list[str]:
    """Returns the axes along which blocks can tell where they are."""
    read: set[str] = set()
    for name in _specials_in(program):
        register, _, axis = name.partition(".")
        read.update(axis or _AXES if register in _BLOCK_INDICES else ())
    return sorted(read.intersection(_AXES))


def _specials_in(program: Program) -> Iterator[str]:
    symbols = (symbol for operation in program.operations() for symbol in operation.symbols())
    return (symbol.name for symbol in symbols if isinstance(symbol, Special))


def _reject_communication(program: Program) -> None:
    """Blocks that meet in global memory may change each other's results, or wait for one that has not started."""
    for operation in program.operations():
        steps = list(flattened(operation.steps()))
        accesses = (access for step in steps for access in accesses_in(step))
        reduces = any(isinstance(step, TensorCopy) and step.reduction for step in steps)
        if reduces or any(access.space in ("global", "generic") and access.order != "weak" for access in accesses):
            raise UndecidedError("blocks may communicate through this access", operation.line)
