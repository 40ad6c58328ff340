from collections.abc import Iterator
from functools import partial

from ptxrw.analysis.exposure import Exposure
from ptxrw.analysis.sinks import Sink, Use, launch_decides, may_be_sink, sinks_of, watched_registers
from ptxrw.analysis.values import Values
from ptxrw.findings import Category, Severity
from ptxrw.isa.operands import Register
from ptxrw.isa.program import Operation
from ptxrw.proof.influence import Influence, Tracer
from ptxrw.proof.witnesses import cautious_launches
from ptxrw.rewrite.passes import Diagnosis, Subject, rule
from ptxrw.terms.term import Term

from ._undefined import taint, users_launch, zeroing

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
    witness also rests on shared memory, on a caller or on later iterations of a loop.

    Undefined bits that are only stored to shared or local memory, or that a mask keeps from the store, are no
    finding. Code to which only shared memory or other threads can lead is not searched.

    The fix sets the register to zero where it is declared. That makes the result repeatable; whether zero is the
    right value (for a maximum it is not) is for the kernel's author to say.
    """
    suspects = list(_suspect_sinks(subject))
    if not suspects:
        return
    launches = [*users_launch(subject), cautious_launches]
    tracer = Tracer(subject.definitions, lambda leaf: isinstance(leaf.attribute, Register), launches, subject.deadline)
    shown: set[Term] = set()
    possible: dict[Term, Influence] = {}
    for operation in suspects:
        for found in tracer.influences(operation, partial(_harmful, operation), lambda leaf: leaf not in shown):
            if found.shown:
                shown.add(found.source)
                yield _diagnosis(subject, found)
            else:
                possible.setdefault(found.source, found)
    yield from (_diagnosis(subject, found) for source, found in possible.items() if source not in shown)
    subject.gaps += tracer.undecided


def _suspect_sinks(subject: Subject) -> Iterator[Operation]:
    """Those that cheap means cannot clear, and that a launch alone can bring a thread to."""
    sinks = sorted(filter(may_be_sink, subject.shared(taint).operations), key=lambda operation: operation.position)
    if sinks:
        exposure = Exposure(subject.values, subject.shared(taint))
        for sink in sinks:
            if exposure.may_be_undefined(sink, watched_registers(sink)) and launch_decides(subject.values, sink):
                yield sink


def _harmful(operation: Operation, values: Values) -> Iterator[Sink]:
    return (sink for sink in sinks_of(values, operation) if sink.use is not Use.OTHER_STORE)


def _diagnosis(subject: Subject, found: Influence) -> Diagnosis:
    register: Register = found.source.attribute
    writers = subject.definitions.writers[register]
    related = tuple((writer, f"{register} is written here, but not always") for writer in writers[:_WRITES_SHOWN])
    state = "has not been written" if writers else "is never written"
    if not found.shown:
        return Diagnosis(Severity.NOTE, found.operation, f"{register} may be undefined and reach {found.use}", related)
    example = f" That happens with {found.example}." if found.example else ""
    message = f"undefined bits reach {found.use}. {register} {state}, so it holds what was left there.{example}"
    return Diagnosis(Severity.ERROR, found.operation, message, related, zeroing(subject, [register]))
