"""Checks the registers that a warpgroup's product holds from its issue to the wait for its group.

Until then its accumulators must be left alone, and its factors must not be overwritten. A fence must lie between any
other write of those registers and the product.

Compilers copy such registers freely, and ptxas gives both ends of the copy one register. So a copy is no access, and
its target takes over the state of its source. Compilers also move arithmetic down past a fence, and ptxas copes. So a
write that comes after a fence, with no wait between them, counts only if it is a load. In machine code a copy is an
access like any other.

A run without data does not know which way a branch on data goes, so there both arms count.
"""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.slicing import AccessSlice
from ptxrw.ir.effects import Effect
from ptxrw.ir.matrices import Fragment, MatMul
from ptxrw.ir.program import Operation
from ptxrw.ir.steps import Async, Commit, Queue, RegisterFence, Step, Wait
from ptxrw.ir.symbols import Register
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.lanes import Flags, Indices, first
from ptxrw.machine.observer import InstructionView, Observer
from ptxrw.machine.sync.mbarrier import Mbarrier
from ptxrw.machine.threads import Threads
from ptxrw.sanitizer.defects import Defect, DefectKind
from ptxrw.terms.operators import Operator
from ptxrw.terms.walk import inputs, subterms

_COPYING = (Operator.SYMBOL, Operator.CONCAT, Operator.EXTRACT)
_NONE = -1

# A register's state has a column for each warp. It gives the group in which a product writes the register, and that in
# which one reads it, each with the product's position. Then come the last other write, and the fences before it.
_WRITTEN_IN, _WRITER, _READ_IN, _READER, _CHANGER, _FENCES_BEFORE = _ROWS = range(6)
_Changes: TypeAlias = dict[int, Indices | int]  # by row


class _Use(NamedTuple):
    """A use of a register, and the rows that say which product it must wait for."""

    action: str
    group_row: int
    product_row: int


_READING = _Use("reads the accumulator", _WRITTEN_IN, _WRITER)
_OVERWRITING_SUM = _Use("overwrites the accumulator", _WRITTEN_IN, _WRITER)
_OVERWRITING_FACTOR = _Use("overwrites the operand", _READ_IN, _READER)


class _Instance(NamedTuple):
    """An operation, with the lanes that run it or may."""

    operation: Operation
    lanes: Indices
    threads: Threads
    flow: ControlFlow


@dataclass
class _Progress:
    """How far each warp of a batch has come. Groups are numbered from zero."""

    commits: Indices
    completed: Indices  # the number of groups
    fences: Indices
    is_armed: Flags  # a fence has come since the last wait
    last_group: Indices  # that has a product
    last_products: dict[int, Operation] = field(default_factory=dict)


@dataclass
class _FrameState:
    """The registers of one call. Those that are used alike share one array, so an array is never changed."""

    watched: frozenset[Register]
    registers: dict[Register, Indices] = field(default_factory=dict)


class HeldRegisterChecker(Observer):
    access_price = 0.0

    def __init__(self, access_slice: AccessSlice | None, *, follows_copies: bool) -> None:
        self._slice = access_slice  # of a run without data
        self._follows_copies = follows_copies
        self._found: dict[Hashable, Defect] = {}
        self._progress: dict[Threads, _Progress] = {}
        self._frames: WeakKeyDictionary[Hashable, _FrameState] = WeakKeyDictionary()
        self._meanings: dict[Operation, tuple[MatMul | None, dict[Register, list[Register]] | None]] = {}

    @property
    def defects(self) -> list[Defect]:
        return list(self._found.values())

    def started(self, threads: Threads) -> None:
        commits, completed, fences = np.zeros((3, threads.warp_count), np.int64)
        self._progress[threads] = _Progress(commits, completed, fences, fences != 0, fences + _NONE)

    def ended(self, threads: Threads, mbarriers: Collection[Mbarrier]) -> None:
        progress = self._progress.pop(threads)
        if (is_running := progress.last_group >= progress.completed).any():
            product, thread = progress.last_products[first(is_running)], first(threads.warp == first(is_running))
            message = (
                f"a warpgroup exits while this wgmma may still be running. In {threads.identify(thread)}, no wait "
                "covers it, so it may read shared memory that another block has been given."
            )
            if not any(product in defect.operations for defect in self._found.values()):
                self._found[product] = Defect(DefectKind.REGISTER_IN_USE, product, message, is_certain=False)

    def stepping(self, view: InstructionView, step: Step) -> None:
        progress = self._progress[view.threads]
        match step:
            case RegisterFence():
                warps = _warps(view)
                progress.fences[warps] += 1
                progress.is_armed[warps] = True
            case Async(Queue.MATRIX):
                warps = _warps(view)
                progress.last_group[warps] = progress.commits[warps]
            case Commit(Queue.MATRIX):
                progress.commits[_warps(view)] += 1
            case Wait(Queue.MATRIX, pending):
                warps = _warps(view)
                progress.completed[warps] = np.maximum(progress.completed[warps], progress.commits[warps] - pending)
                progress.is_armed[warps] = False

    def issued(self, view: InstructionView) -> None:
        if self._slice and view.operation.targets and view.operation not in self._slice.operations:
            for operation in self._slice.arms(view.operation):
                self._follow(view, operation)

    def completed(self, view: InstructionView) -> None:
        self._follow(view, view.operation)

    def _follow(self, view: InstructionView, operation: Operation) -> None:
        if (state := self._frames.get(view.frame)) is None:
            state = self._frames[view.frame] = _FrameState(view.flow.routine.held_registers)
        followed = state.registers.keys()
        if followed.isdisjoint((*operation.reads, *operation.writes)) and state.watched.isdisjoint(operation.writes):
            return
        if operation not in self._meanings:
            decoded = DecodedOperation.of(operation)  # the view's may have been stripped of its data
            self._meanings[operation] = _product_in(decoded), _copied_by(decoded)
        product, copies = self._meanings[operation]
        instance = _Instance(operation, view.lanes, view.threads, view.flow)
        if product is not None:
            self._issue(instance, state, product)
        elif copies is not None and self._follows_copies:
            self._copy(instance, state, copies)
        else:
            self._access(instance, state)

    def _copy(self, view: _Instance, state: _FrameState, copies: dict[Register, list[Register]]) -> None:
        warps, known = _warps(view), state.registers
        for target, sources in copies.items():
            states = [known[source] for source in sources if source in known]
            if states or target in known:
                copied = np.maximum.reduce(states) if len(states) > 1 else states[0] if states else _blank(view)
                if len(warps) < view.threads.warp_count:
                    copied = _with(known.get(target, _blank(view)), warps, dict(enumerate(copied[:, warps])))
                known[target] = copied

    def _access(self, view: _Instance, state: _FrameState) -> None:
        operation, warps, progress = view.operation, _warps(view), self._progress[view.threads]
        held = [register for register in operation.writes if register in state.watched]
        self._check_idle(view, state, operation.reads, _READING)
        self._check_idle(view, state, held, _OVERWRITING_SUM)
        self._check_idle(view, state, held, _OVERWRITING_FACTOR)
        is_harmless = progress.is_armed[warps] & (Effect.READS_MEMORY not in operation.effects)
        fences = np.where(is_harmless, _NONE, progress.fences[warps])
        changes: _Changes = {
            _WRITTEN_IN: _NONE,
            _WRITER: _NONE,
            _READ_IN: _NONE,
            _CHANGER: operation.position,
            _FENCES_BEFORE: fences,
        }
        _update(view, state, (each for each in operation.writes if each in state.registers or each in held), changes)

    def _issue(self, view: _Instance, state: _FrameState, product: MatMul) -> None:
        operation, warps, progress = view.operation, _warps(view), self._progress[view.threads]
        cells = product.left.values if isinstance(product.left, Fragment) else ()
        factors = [leaf.attribute for leaf in inputs(cells) if isinstance(leaf.attribute, Register)]
        self._check_idle(view, state, factors, _READING)
        self._check_idle(view, state, operation.writes, _OVERWRITING_FACTOR)
        self._check_fenced(view, state, factors)
        group = progress.last_group[warps]
        progress.last_products.update(dict.fromkeys(warps.tolist(), operation))
        _update(view, state, factors, {_READ_IN: group, _READER: operation.position})
        written: _Changes = {_WRITTEN_IN: group, _WRITER: operation.position, _FENCES_BEFORE: progress.fences[warps]}
        _update(view, state, operation.writes, written | {_CHANGER: operation.position})

    def _check_idle(self, view: _Instance, state: _FrameState, registers: Iterable[Register], use: _Use) -> None:
        warps, progress = _warps(view), self._progress[view.threads]
        for register, known in _distinct(state, registers):
            if (is_busy := known[use.group_row, warps] >= progress.completed[warps]).any():
                warp = warps[first(is_busy)]
                product = view.flow.routine.operations[known[use.product_row, warp]]
                # A copy may be overwritten, since ptxas then gives it a register of its own.
                if use is _READING or register in product.held_registers:
                    is_committed = known[use.group_row, warp] < progress.commits[warp]
                    cause = "no wait has covered its group" if is_committed else "it has not even been committed"
                    message = f"this {use.action} {register} of a wgmma that may still be running."
                    message += f" In {_thread(view, warp)}, {cause}."
                    defect = Defect(DefectKind.REGISTER_IN_USE, view.operation, message, ((product, "started here"),))
                    self._found.setdefault(product, defect)

    def _check_fenced(self, view: _Instance, state: _FrameState, factors: list[Register]) -> None:
        warps, operations = _warps(view), view.flow.routine.operations
        fences = self._progress[view.threads].fences[warps]
        for register, known in _distinct(state, (*view.operation.writes, *factors)):
            for position in np.unique(known[_CHANGER, warps][known[_FENCES_BEFORE, warps] == fences]).tolist():
                writer = operations[position]
                # Products of one shape follow each other through their accumulators with no fence.
                if not (writer.held_registers and register not in factors and _shape(writer) == _shape(view.operation)):
                    warp = warps[first(known[_CHANGER, warps] == position)]
                    self._report_unfenced(view, warp, f"this wgmma and the write of {register}", writer)
        if not fences.all():
            self._report_unfenced(view, warps[first(fences == 0)], "the start of the kernel and this wgmma")

    def _report_unfenced(self, view: _Instance, warp: int, span: str, *writers: Operation) -> None:
        message = f"no wgmma.fence comes between {span}. In {_thread(view, warp)}, it may read its registers too early."
        related = tuple((writer, "one of its registers is written here") for writer in writers)
        key = DefectKind.MISSING_REGISTER_FENCE
        # One fence would serve all the products that follow it.
        self._found.setdefault(key, Defect(key, view.operation, message, related))


def _warps(view: InstructionView | _Instance) -> Indices:
    warps: Indices = view.threads.warp[view.lanes]
    return warps[np.flatnonzero(np.diff(warps, prepend=_NONE))]


def _thread(view: _Instance, warp: int) -> str:
    return str(view.threads.identify(int(view.lanes[first(view.threads.warp[view.lanes] == warp)])))


def _blank(view: _Instance) -> Indices:
    return np.full((len(_ROWS), view.threads.warp_count), _NONE)


def _with(known: Indices, warps: Indices, changes: _Changes) -> Indices:
    changed = known.copy()
    for row, values in changes.items():
        changed[row, warps] = values
    return changed


def _update(view: _Instance, state: _FrameState, registers: Iterable[Register], changes: _Changes) -> None:
    warps, blank = _warps(view), _blank(view)
    before = {register: state.registers.get(register, blank) for register in registers}
    distinct = {id(known): known for known in before.values()}
    # Those that come out equal share an array again.
    changed = {key: _with(known, warps, changes) for key, known in distinct.items()}
    shared = {known.tobytes(): known for known in changed.values()}
    after = {key: shared[known.tobytes()] for key, known in changed.items()}
    state.registers.update({register: after[id(known)] for register, known in before.items()})


def _distinct(state: _FrameState, registers: Iterable[Register]) -> Iterable[tuple[Register, Indices]]:
    """Returns one of the registers for each state that they have."""
    found: dict[int, tuple[Register, Indices]] = {}
    for register in registers:
        if (known := state.registers.get(register)) is not None:
            found.setdefault(id(known), (register, known))
    return found.values()


def _shape(product: Operation) -> tuple[int, ...]:
    """Says where a product keeps its accumulators."""
    return len(product.writes), product.types[0].width


def _product_in(decoded: DecodedOperation) -> MatMul | None:
    started = (step for step in decoded.effects or () if isinstance(step, Async) and step.queue is Queue.MATRIX)
    return next((step for work in started for step in work.steps if isinstance(step, MatMul)), None)


def _copied_by(decoded: DecodedOperation) -> dict[Register, list[Register]] | None:
    """Returns the sources of each register that is written, if the operation only copies or repacks registers."""
    terms = subterms(step.value for step in decoded.assignments)
    is_copy = all(term.operator in _COPYING for term in terms) and decoded.effects == ()
    if not is_copy or not all(isinstance(leaf.attribute, Register) for leaf in inputs(terms)):
        return None
    return {step.register: [leaf.attribute for leaf in inputs([step.value])] for step in decoded.assignments}
