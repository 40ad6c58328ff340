"""Guesses a launch from what a kernel declares and does. A defect under a guessed launch may be the guess's fault."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ptxrw.analysis.pointers import ParameterField, ParameterUses
from ptxrw.budget import UNLIMITED, Budget
from ptxrw.dimensions import WARP_SIZE
from ptxrw.inputs.shrinking import fitted
from ptxrw.ir.program import Program, Routine, parameters_of
from ptxrw.ir.symbols import Special, Variable
from ptxrw.ir.types import Type, TypeKind
from ptxrw.launch import ELEMENT_TYPES, Argument, Buffer, Dimensions, ElementType, Launch, Scalar, Struct
from ptxrw.launch.elements import FloatType
from ptxrw.machine.grid import Run, run_grid
from ptxrw.machine.memory.regions import LARGEST_CLUSTER
from ptxrw.machine.settings import Settings, StandIn
from ptxrw.records import record
from ptxrw.undecided import Cause, UndecidedError

_GUESSED_BUFFER_SIZE = 1 << 30  # bytes; only those that are touched cost anything
_GUESSED_SHARED_SIZE = 227 << 10
_USUAL_BLOCK = 128
_PLAIN_FLOAT = 0.75
_SIZE_STEP = 256  # bytes, to which a fitted buffer is rounded up
STEP_LIMIT = 50_000
_RAMP_LENGTH = 1 << 16


@record
class _Strategy:
    integer: int  # for every integer parameter
    has_ramps: bool  # integer buffers count upwards, so that they can serve as indices


# The first sizes leave some lanes masked off: an odd one, then a multiple of 16, which vector accesses may need.
_STRATEGIES = tuple(_Strategy(integer, has_ramps) for integer in (171, 176, 64, 5, 1) for has_ramps in (False, True))


def ramp(buffer: Buffer) -> Buffer:
    """Fills a free buffer of integers with 0, 1, 2 and so on. Any other buffer is returned as it is."""
    if not buffer.is_free or isinstance(buffer.type, FloatType):
        return buffer
    return replace(buffer, repeated=tuple(range(min(buffer.count, _RAMP_LENGTH, 1 << buffer.type.width))))


def candidate_launches(kernel: Routine, scalars: Mapping[int, Argument] | None = None) -> Iterator[Launch]:
    """Yields launches with oversized buffers, the likeliest first. `scalars` fixes arguments by position."""
    parameters, block, cluster = ParameterUses(kernel), _block_of(kernel), kernel.bounds.required_cluster
    if cluster and cluster.volume > LARGEST_CLUSTER:
        raise UndecidedError("no GPU runs a cluster of the shape that .reqnctapercluster asks for")
    grid = cluster or Dimensions(2)
    seen = set()
    for strategy in _STRATEGIES:
        guessed = [_argument(parameter, parameters, strategy) for parameter in parameters_of(kernel)]
        arguments = tuple((scalars or {}).get(position, argument) for position, argument in enumerate(guessed))
        if arguments not in seen:
            seen.add(arguments)
            yield Launch(grid, block, arguments, kernel.name, shared=_GUESSED_SHARED_SIZE)


def fitted_launches(
    program: Program,
    candidates: Iterable[Launch],
    budget: Budget = UNLIMITED,
    stand_in: StandIn | None = None,
    step_limit: int = STEP_LIMIT,
) -> Iterator[Launch]:
    """Yields the candidates under which the kernel runs without a fault, with buffers cut to what it accesses.

    Launches that write nothing come last. Raises `UndecidedError` if all fault, or if a run cannot finish.
    """
    without_writes, faults, has_any_finished = [], [], False
    for launch in candidates:
        run = run_grid(program, launch, Settings(deadline=budget, step_limit=step_limit, stand_in=stand_in))
        if run.fault:
            faults.append(run.fault)
            continue
        has_any_finished = True
        if any(extent.written for extent in run.extents.values()):
            yield _fitted(launch, run)
        else:
            without_writes.append(_fitted(launch, run))
    if not has_any_finished:
        reason = f"no launch could be guessed, as each ends in a fault; the first at {faults[0]}"
        raise UndecidedError(reason, kind=Cause.NEEDS_INPUT)
    yield from without_writes


def _fitted(launch: Launch, run: Run) -> Launch:
    return fitted(launch, lambda name: (run.dynamic_shared if name is None else run.extents[name]).end, _SIZE_STEP)


def _block_of(kernel: Routine) -> Dimensions:
    if shape := kernel.bounds.required_block or kernel.bounds.largest_block:
        if shape.volume == kernel.bounds.most_threads:
            return shape
        if kernel.bounds.required_block:
            raise UndecidedError("no GPU runs a block of the shape that .reqntid asks for")
        return Dimensions(kernel.bounds.most_threads)
    symbols = (symbol for operation in kernel.operations for symbol in operation.symbols())
    has_rows = any(isinstance(symbol, Special) and symbol.name == "%tid.y" for symbol in symbols)
    return Dimensions(WARP_SIZE, _USUAL_BLOCK // WARP_SIZE) if has_rows else Dimensions(_USUAL_BLOCK)


def _argument(parameter: Variable, parameters: ParameterUses, strategy: _Strategy) -> Argument:
    size = parameter.size or 0
    if parameter.type.size == size and parameter.type.name in ELEMENT_TYPES:
        whole = ParameterField(parameter, 0, size)
        if whole not in parameters.types:
            return Scalar(0)
        return _field(whole, parameters, strategy)
    parts = {part.offset: part for part in parameters.types if part.parameter is parameter}
    fields: list[Scalar | Buffer] = []
    offset = 0
    while offset <= max(parts, default=0) and offset < size:
        part = parts.get(offset)
        fits = part is not None and offset % part.size == 0 and offset + part.size <= size and part.size <= 8
        fields.append(_field(part, parameters, strategy) if part and fits else Scalar(0, ELEMENT_TYPES["b8"]))
        offset += part.size if part and fits else 1
    return Struct(tuple(fields))


def _field(part: ParameterField, parameters: ParameterUses, strategy: _Strategy) -> Scalar | Buffer:
    if part in parameters.pointees:
        element = _likeliest_element(parameters.pointees[part])
        buffer = Buffer(element, _GUESSED_BUFFER_SIZE // element.size)
        return ramp(buffer) if strategy.has_ramps else buffer
    used = parameters.types[part]
    if used.kind is TypeKind.FLOAT and used.size == part.size and used.name in ELEMENT_TYPES:
        return Scalar(_PLAIN_FLOAT, ELEMENT_TYPES[used.name])
    return Scalar(strategy.integer if part.size > 1 else 1, ELEMENT_TYPES[f"u{8 * part.size}"])


def _likeliest_element(types: Counter[Type]) -> ElementType:
    known = [each for each in types if each.name in ELEMENT_TYPES]
    best = max(known, key=lambda each: (each.kind is TypeKind.FLOAT, types[each], each.name), default=None)
    return ELEMENT_TYPES["u32" if best is None else f"u{best.width}" if best.kind is TypeKind.BITS else best.name]
