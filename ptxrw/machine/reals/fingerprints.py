"""Runs a launch over the reals, and gives the fingerprint of each element that it leaves in memory."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ptxrw.budget import UNLIMITED, Budget
from ptxrw.ir.program import Operation, Program, Routine, parameters_of
from ptxrw.ir.steps import Access, Call, CancelCluster, Exchange, Jump, Leave, MemoryLoad, MemoryStore
from ptxrw.ir.structure import flattened, terms_in
from ptxrw.launch import Launch
from ptxrw.launch.contents import Contents
from ptxrw.launch.elements import FloatType
from ptxrw.launch.model import argument_name
from ptxrw.machine.decoding import DecodedOperation
from ptxrw.machine.faults import FaultError
from ptxrw.machine.lanes import Flags, Indices
from ptxrw.machine.memory.regions import Region
from ptxrw.machine.nondeterminism import Nondeterminism, nondeterminism_in
from ptxrw.machine.observer import Observer
from ptxrw.machine.reals import bounds
from ptxrw.machine.reals.algebra import Algebra, is_undefined
from ptxrw.machine.reals.domain import RealDomain
from ptxrw.machine.reals.evaluation import Restriction
from ptxrw.machine.reals.execution import RealGrid
from ptxrw.machine.reals.field import HASH_BITS, Residues, Trial
from ptxrw.machine.reals.storage import PieceStorage
from ptxrw.machine.reals.values import TAG, as_pieces
from ptxrw.machine.settings import Settings
from ptxrw.terms.evaluation import WORD, Lanes
from ptxrw.terms.floats import Format
from ptxrw.terms.floats.cores import Approximation
from ptxrw.terms.walk import subterms
from ptxrw.undecided import Cause, UndecidedError

GREATEST_CHANCE = 2.0**-40  # of error, that a proof may have
UNDEFINED = -1  # the fingerprint of an element that may hold anything

_MOST_TRIALS = 12
_BATCH_THREADS = 1 << 13  # the arrays of larger batches do not fit in the cache
_UNREAL = 1 << HASH_BITS + 1  # is set in the fingerprint of what is no real number
_CHUNK = 1 << 16  # elements that are read at once


class Fingerprints:
    """The final contents of a buffer or a variable. The elements of a variable are words."""

    def __init__(self, domain: RealDomain, storage: PieceStorage, form: Format | None) -> None:
        self._algebra, self._storage, self._format = domain.algebra, storage, form

    @property
    def written(self) -> Indices:
        """The indices of the elements that were stored to, in order."""
        return self._storage.written

    def at(self, indices: Indices) -> Residues:
        """Returns the fingerprints of some elements. Equal ones stand for equal values, unless they are `UNDEFINED`."""
        chunks = [self._of(indices[start : start + _CHUNK]) for start in range(0, len(indices), _CHUNK)]
        return np.concatenate([np.zeros(0, np.int64), *chunks])

    def _of(self, indices: Indices) -> Residues:
        algebra, size = self._algebra, self._storage.element_size
        value = self._storage.load(indices * size, size)
        whole = algebra.whole(value)
        complexity, bounds = algebra.complexity, algebra.bounds_of(whole[TAG])
        fingerprints = algebra.trial.hash("element", algebra.identity(whole)) | _UNREAL
        if self._format is not None:
            reals = algebra.read(self._format, value)
            bounds = bounds.join(reals.bounds)
            fingerprints = (
                reals.residues if reals.unreal is None else np.where(reals.unreal, fingerprints, reals.residues)
            )
        complexity.results = complexity.results.join(bounds)
        return np.where(is_undefined(whole[TAG]), UNDEFINED, fingerprints)

    def differences(self, other: Fingerprints) -> Indices:
        """Returns the indices of the elements that either run has written, and that are not shown to be equal."""
        indices = np.union1d(self.written, other.written)
        ours = self.at(indices)
        differs: Flags = (ours != other.at(indices)) | (ours == UNDEFINED)
        return indices[differs]


@dataclass(frozen=True)
class RealRun:
    buffers: Mapping[str, Fingerprints]  # by their names in `Launch.buffers`
    variables: Mapping[str, Fingerprints]  # those of the module that were written
    rounded: Mapping[Format, int]  # the formats that hold intermediate results, each with a line that uses one
    exact: tuple[str, ...]  # what was taken as exact, beyond arithmetic and conversions, in words
    restricted: Mapping[Restriction, list[Residues]]  # the data that must not be zero, and that must not be negative
    is_sequential: bool  # it is one thread of plain code, in which the run has checked all that the sanitizer would
    complexity: bounds.Complexity  # it covers the fingerprints that have been asked for

    @property
    def narrowest(self) -> Format | None:
        """The least precise format that holds an intermediate result."""
        return min(self.rounded, key=lambda form: form.fraction_bits, default=None)

    def restricts_more_than(self, other: RealRun) -> bool:
        """Says whether it divides by some data, or takes a root or logarithm of some, that the other run does not."""
        return any(
            kind not in other.restricted
            or not np.isin(np.concatenate(own), np.concatenate(other.restricted[kind])).all()
            for kind, own in self.restricted.items()
        )


def run_over_reals(
    program: Program,
    kernel: Routine,
    launch: Launch,
    trial: Trial,
    budget: Budget = UNLIMITED,
    *,
    names: Mapping[str, str] | None = None,
    bit_exact: bool = False,
) -> RealRun:
    """Runs the launch, or its `only_blocks`, for all values that it leaves free. It must have no race.

    Inputs are the same in two runs if they have the same names, and `names` renames buffers and arguments to that end.
    With `bit_exact`, every float operation is uninterpreted; whether ptxas fuses a `mul` and an `add` is not modelled.
    Raises `UndecidedError` if the run cannot stand for all inputs and schedules.
    """
    domain = domain_for(program, kernel, trial, names, bit_exact=bit_exact)
    grid = run_watched(program, kernel, launch, domain, budget)
    _check_schedule(grid.reached, rereads=grid.rereads)

    def fingerprints(region: Region) -> Fingerprints:
        storage, element = (
            grid.memory.storage(region),
            isinstance(region.initial, Contents) and region.initial.buffer.type,
        )
        assert isinstance(storage, PieceStorage)
        return Fingerprints(
            domain, storage, element.format if isinstance(element, FloatType) and not bit_exact else None
        )

    layout, extents = grid.memory.layout, grid.memory.extents
    written = {
        name: region for name, region in layout.variables.items() if region in extents and extents[region].written
    }
    return RealRun(
        buffers={name: fingerprints(region) for name, region in layout.buffers.items()},
        variables={name: fingerprints(region) for name, region in written.items()},
        rounded=domain.reals.rounded,
        restricted=domain.reals.restricted,
        exact=_taken_as_exact(domain),
        is_sequential=launch.grid.volume * launch.block.volume == 1
        and not grid.rereads
        and all(map(_is_plain, grid.reached)),
        complexity=domain.algebra.complexity,
    )


def domain_for(
    program: Program, kernel: Routine, trial: Trial, names: Mapping[str, str] | None = None, *, bit_exact: bool = False
) -> RealDomain:
    names = dict(names or {})
    for position, parameter in enumerate(parameters_of(kernel)):
        names[parameter.name] = names.get(argument_name(position), argument_name(position))
    routines = program.routines_of(kernel)
    has_exponentials = not bit_exact and any(routine.signatures_where(_is_exponential) for routine in routines)
    return RealDomain(Algebra(trial, has_exponentials=has_exponentials), names, bit_exact=bit_exact)


def run_watched(
    program: Program, kernel: Routine, launch: Launch, domain: RealDomain, budget: Budget, *observers: Observer
) -> RealGrid:
    settings = Settings(deadline=budget, batch_threads=_BATCH_THREADS, observers=observers)
    grid = RealGrid(program, kernel, launch, settings, domain)
    try:
        grid.run()
    except FaultError as error:
        raise UndecidedError(f"a run may fault: {error.fault.message}", error.fault.line) from None
    return grid


def fingerprints_of_store(domain: RealDomain, elements: Sequence[Lanes]) -> Lanes:
    """Returns one number for all that each lane stores. The chance of error covers these numbers too."""
    algebra, words = domain.algebra, []
    for element in map(as_pieces, elements):
        for low in range(0, element.width, WORD):
            whole = algebra.whole(element.bits(low, min(element.width, WORD)))
            algebra.complexity.results = algebra.complexity.results.join(algebra.bounds_of(whole[TAG]))
            words.append(np.where(is_undefined(whole[TAG]), UNDEFINED, algebra.identity(whole)))
    return algebra.trial.hash("store", *words).view(np.uint64)


def chance_of_error(runs: Iterable[RealRun]) -> float:
    """Bounds the chance that one trial gives equal fingerprints to elements that differ. Ask after comparing them."""
    return bounds.chance_of_error(run.complexity for run in runs)


def trials_needed(chance: float) -> int:
    """Returns how many trials, each with that chance of error, bring it below `GREATEST_CHANCE`."""
    if chance**_MOST_TRIALS >= GREATEST_CHANCE:
        reason = "the results are too deeply nested to bound the chance that a random test errs"
        raise UndecidedError(reason, kind=Cause.NOT_PROVED)
    return math.floor(math.log(GREATEST_CHANCE, chance)) + 1


def _is_exponential(operation: Operation) -> bool:
    terms = subterms(term for _, term in terms_in(operation.steps()))
    return any(isinstance(term.attribute, Approximation) and term.attribute.operation == "ex2" for term in terms)


def _is_plain(decoded: DecodedOperation) -> bool:
    """Says whether all that can go wrong in the operation is a fault of the run, or gives undefined bits."""
    only_converts_addresses = all(each.space == "global" for each in decoded.requirements)
    steps = (MemoryLoad, MemoryStore, Jump, Call, Leave)
    return only_converts_addresses and all(isinstance(step, steps) for step in decoded.effects or ())


def _check_schedule(reached: tuple[DecodedOperation, ...], *, rereads: bool) -> None:
    """Refuses what may go otherwise under another schedule, though it is no race."""
    for source, operation in nondeterminism_in(each for each in reached if each.effects or each.assignments).items():
        if source in (Nondeterminism.CLOCK, Nondeterminism.PLACEMENT):
            raise UndecidedError(f"one run does not stand for all, as {source}", operation.line)
    for decoded in reached:
        for step in flattened(decoded.effects):
            is_polling = isinstance(step, MemoryLoad) and _may_meet_a_store(step.access, rereads=rereads)
            if isinstance(step, MemoryStore) and _may_meet_a_store(step.access, rereads=True):
                raise UndecidedError("the schedule may decide whether this store is the last", decoded.line)
            if is_polling or isinstance(step, CancelCluster) or (isinstance(step, Exchange) and step.members is None):
                raise UndecidedError("what this instruction gives depends on the schedule", decoded.line)


def _may_meet_a_store(access: Access, *, rereads: bool) -> bool:
    """Says whether an access may meet a store of another thread with no race. A shared `volatile` does race."""
    if access.order == "weak":
        return False
    return (rereads and access.space != "shared") or (access.order != "volatile" and access.space != "global")


def _taken_as_exact(domain: RealDomain) -> tuple[str, ...]:
    notes = []
    if names := sorted(domain.reals.functions & {"ex2", "rcp", "sqrt", "rsqrt", "div.full"}):
        notes.append(f"the results of {', '.join(names)}")
    if domain.reals.expansions.has_met_expf:
        notes.append("the f32 nearest to log2(e), by which `expf` multiplies")
    if divisors := sorted(domain.algebra.reciprocals):
        listed = ", ".join(f"1/{divisor}" for divisor in divisors[:3])
        notes.append(f"the floats nearest to {listed}{' and others' if divisors[3:] else ''}, as those fractions")
    return tuple(notes)
