"""The rule `undefined-value`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from ptxrw.analysis.definedness import early_reads
from ptxrw.analysis.values import Values
from ptxrw.findings import Category, Severity
from ptxrw.ir.effects import Effect
from ptxrw.ir.program import Operation
from ptxrw.ir.symbols import Register
from ptxrw.isa.accesses import space_of
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Subject, rule
from ptxrw.terms.term import FALSE, Term

from ._async_work import multiplies
from ._executed import budget_of_a_launch, own_launch
from ._sinks import ObservableUse, Use, is_reached_by_launch_alone, may_be_sink, observed_registers, sinks_of
from ._undefined import GuardedDefinedness, accumulates, taint, zeroing_remedies
from ._undefined_flow import UndefinedFlow, UndefinedFlowSearch, typical_launches, users_launch

if TYPE_CHECKING:
    from ptxrw.sanitizer.undefined_registers import UndefinedRegisterUse

_WRITES_SHOWN = 2


@rule("undefined-value", Category.HAZARD)
def undefined_value(subject: Subject) -> Iterator[Diagnosis]:
    """A register that was never written reaches a global store, an address or a branch.

    A load that a predicate or a branch skips leaves its register as it was. If nothing wrote the register before,
    it holds whatever an earlier kernel left, so the fault comes and goes.

        @%p1 ld.global.u32 %r1, [%rd1];
        redux.sync.add.u32 %r2, %r1, 0xffffffff;    // sums the lanes that skipped the load too
        st.global.u32 [%rd2], %r2;

    It is an error when the undefined bits change the outcome under the launch that is given, or in the first block
    of a launch with sizes from 1 to 32,767 (in its first warp, if the kernel declares no block size). Further out,
    a witness may break a rule between the arguments and the grid that every caller keeps. It is a note when the
    witness also rests on shared memory, on a caller or on later iterations of a loop. A launch that is given is also
    run, with junk in the register and without, which follows the bits through all of these.

    Undefined bits that are only stored to shared or local memory, or that a mask keeps from the store, are no
    finding. Code to which only shared memory or other threads can lead is not searched.

    The fix sets the register to zero where it is declared, and is unsafe. It makes the result repeatable, but only the
    kernel's author can say whether zero is the right value: for a maximum it is not.
    """
    flows = []
    for found in _flows(subject):
        if found.is_certain:
            yield _diagnosis(subject, found)
        flows.append(found)
    possible = [found for found in flows if not found.is_certain]
    if len(possible) == len(flows) and (use := _shown_by_running(subject)):
        yield _error(subject, use.register, use.store, Use.GLOBAL_STORE, " That happens under the given launch.")
    else:
        yield from (_diagnosis(subject, found) for found in possible)


def deciding_results(subject: Subject, registers: Sequence[Register]) -> set[Register]:
    """Returns those of the registers whose undefined bits may reach a result. No safe fix gives them a value."""
    deciding = subject.shared(_sources_of_flows).intersection(registers)
    if own_launch(subject) is None:
        deciding |= subject.shared(_sources_staged_in_memory).intersection(registers)
    while use := _shown_by_running(subject, [register for register in registers if register not in deciding]):
        deciding.add(use.register)
    return deciding


def _sources_of_flows(subject: Subject) -> set[Register]:
    return {found.source.attribute for found in _flows(subject)}


def _sources_staged_in_memory(subject: Subject) -> set[Register]:
    """Returns the registers whose undefined bits are stored to shared or local memory that the routine may read."""
    operations = subject.flow.operations
    read = {space_of(each.spelling) for each in operations if Effect.READS_MEMORY in each.effects}
    if read.isdisjoint(("shared", "local", "generic")):
        return set()
    search = UndefinedFlowSearch(
        subject.definitions, lambda leaf: isinstance(leaf.attribute, Register), [typical_launches], subject.deadline
    )
    staged: set[Term] = set()
    for store in filter(subject.shared(taint).operations.__contains__, operations):
        if Effect.WRITES_MEMORY in store.effects:
            for found in search.flows_to(store, partial(sinks_of, operation=store), lambda leaf: leaf not in staged):
                staged.add(found.source)
    return set(early_reads(subject.definitions)) if search.undecided else {leaf.attribute for leaf in staged}


def _flows(subject: Subject) -> Iterator[UndefinedFlow]:
    """Yields one flow for each register, and the certain ones first."""
    suspects = list(_suspect_sinks(subject))
    if not suspects:
        return
    launches = [*users_launch(subject), typical_launches]
    search = UndefinedFlowSearch(
        subject.definitions, lambda leaf: isinstance(leaf.attribute, Register), launches, subject.deadline
    )
    shown: set[Term] = set()
    possible: dict[Term, UndefinedFlow] = {}
    for operation in suspects:
        for found in search.flows_to(operation, partial(_reported_sinks, operation), lambda leaf: leaf not in shown):
            if found.is_certain:
                shown.add(found.source)
                yield found
            else:
                possible.setdefault(found.source, found)
    yield from (found for source, found in possible.items() if source not in shown)
    subject.gaps += search.undecided


def _shown_by_running(subject: Subject, among: Sequence[Register] | None = None) -> UndefinedRegisterUse | None:
    launch = own_launch(subject)
    if launch is None or not (suspects := list(_read_early(subject) if among is None else among)):
        return None
    # Only now is numpy needed.
    from ptxrw.sanitizer.undefined_registers import UndefinedRegisterSearch

    search = UndefinedRegisterSearch(subject.program, subject.routine, launch, budget_of_a_launch(subject))
    return search.among(suspects)


def _read_early(subject: Subject) -> Iterator[Register]:
    """Leaves out the accumulators that a product names only to overwrite them."""

    def overwrites(reader: PtxOperation, register: Register) -> bool:
        is_accumulator = multiplies(reader) and register in reader.writes and subject.flow.is_reducible
        return is_accumulator and accumulates(subject.values, reader) is FALSE

    for register, readers in early_reads(subject.definitions).items():
        if not all(overwrites(reader, register) for reader in readers):
            yield register


def _suspect_sinks(subject: Subject) -> Iterator[PtxOperation]:
    """Yields the sinks that the quick tests cannot clear, and that a launch alone can bring a thread to."""
    sinks = sorted(filter(may_be_sink, subject.shared(taint).operations), key=lambda operation: operation.position)
    if sinks:
        definedness = GuardedDefinedness(subject.values, subject.shared(taint))
        for sink in sinks:
            if definedness.may_be_undefined(sink, observed_registers(sink)) and is_reached_by_launch_alone(
                subject.values, sink
            ):
                yield sink


def _reported_sinks(operation: PtxOperation, values: Values) -> Iterator[ObservableUse]:
    return (sink for sink in sinks_of(values, operation) if sink.use is not Use.OTHER_STORE)


def _diagnosis(subject: Subject, found: UndefinedFlow) -> Diagnosis:
    register: Register = found.source.attribute
    if found.is_certain:
        return replace(_error(subject, register, found.operation, found.use, found.example), witness=found.witness)
    message = f"{register} may be undefined and reach {found.use}"
    return Diagnosis(Severity.NOTE, found.operation, message, _writes(subject, register))


def _error(subject: Subject, register: Register, sink: Operation, use: Use, example: str) -> Diagnosis:
    writes = _writes(subject, register)
    state = "has not been written" if writes else "is never written"
    message = f"undefined bits reach {use}. {register} {state}, so it holds what was left there.{example}"
    readers = early_reads(subject.definitions).get(register, [])[:1]
    first_read = [(reader, f"{register} is first read here") for reader in readers if reader is not sink]
    remedies = zeroing_remedies(subject, [register], safe=False)
    return Diagnosis(Severity.ERROR, sink, message, (*writes, *first_read), remedies)


def _writes(subject: Subject, register: Register) -> tuple[tuple[PtxOperation, str], ...]:
    writers = subject.definitions.writers[register][:_WRITES_SHOWN]
    return tuple((writer, f"{register} is written here, but not always") for writer in writers)
