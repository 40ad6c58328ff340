"""Finds the sinks at which a value becomes observable: stored data, an address or a branch."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from ptxrw.analysis.byte_flow import stored_bits
from ptxrw.analysis.values import OperationResult, Values
from ptxrw.ir.effects import Effect
from ptxrw.ir.spaces import Window
from ptxrw.ir.steps import Access, Atomic, Copy, Jump, MemoryLoad, MemoryStore, Step, TensorCopy
from ptxrw.ir.structure import flattened
from ptxrw.ir.symbols import Register, Variable
from ptxrw.isa.accesses import space_of
from ptxrw.isa.operands import Address, atoms
from ptxrw.isa.program import PtxOperation, as_ptx
from ptxrw.terms.free import is_free_application
from ptxrw.terms.term import Term
from ptxrw.terms.walk import inputs, subterms

_OBSERVABLE = Effect.READS_MEMORY | Effect.WRITES_MEMORY | Effect.CONTROL


class Use(StrEnum):
    GLOBAL_STORE = "a value stored to global memory"
    OTHER_STORE = "a stored value"
    ADDRESS = "an address"
    BRANCH = "a branch"


class ObservableUse(NamedTuple):
    use: Use
    value: Term
    when: Term


def may_be_sink(operation: PtxOperation) -> bool:
    return bool(operation.effects & _OBSERVABLE)


def observed_registers(operation: PtxOperation) -> Iterable[Register]:
    """Returns the registers of a sink that matter. Data stored to shared or local memory does not."""
    if space_of(operation.spelling) in ("global", "generic"):
        return operation.reads
    addresses = (operand for operand in operation.operands if isinstance(operand, Address))
    return [atom for address in addresses for atom in atoms(address) if isinstance(atom, Register)]


def is_reached_by_launch_alone(values: Values, operation: PtxOperation) -> bool:
    """Whether only ids, arguments and global memory decide that a thread reaches the operation."""
    keys = (leaf.attribute for leaf in inputs([values.reaches(values.flow.block_of(operation))]))
    producers = {as_ptx(key.operation) for key in keys if isinstance(key, OperationResult)}
    return all(producer.opcode == "ld" and space_of(producer.spelling) in ("param", "global") for producer in producers)


def sinks_of(values: Values, operation: PtxOperation) -> Iterator[ObservableUse]:
    steps = values.steps(operation) or ()
    reached, guard = values.reaches(values.flow.block_of(operation)), values.guard(operation)
    sinks = [sink for step in flattened(steps) for sink in _sinks_in(step, reached & guard)]
    is_decisive = Effect.CONTROL in operation.effects or any(sink.use is Use.GLOBAL_STORE for sink in sinks)
    if steps and is_decisive:
        yield ObservableUse(Use.BRANCH, guard, reached)
    yield from sinks


def _sinks_in(step: Step, runs: Term) -> Iterator[ObservableUse]:
    if isinstance(step, Jump):
        yield ObservableUse(Use.BRANCH, step.index, runs)
    elif isinstance(step, Copy):
        yield ObservableUse(Use.ADDRESS, step.source.address, runs & step.source.when & ~step.copied.equals(0))
        yield ObservableUse(Use.ADDRESS, step.target.address, runs & step.target.when)
    elif isinstance(step, TensorCopy):
        for place in (step.tile.address, *step.coordinates):
            yield ObservableUse(Use.ADDRESS, place, runs & step.tile.when)
    elif isinstance(step, MemoryLoad | MemoryStore | Atomic):
        when = runs & step.access.when
        yield ObservableUse(Use.ADDRESS, step.access.address, when)
        if not isinstance(step, MemoryLoad):
            yield ObservableUse(
                Use.GLOBAL_STORE if _is_global(step.access) else Use.OTHER_STORE, stored_bits(step), when
            )


def _is_global(access: Access) -> bool:
    """Whether the access is global. A generic address is if it comes from an argument and from no other space."""
    if access.space != "generic":
        return access.space == "global"
    terms = subterms([access.address])
    keys = [term.attribute for term in terms]
    if any(isinstance(key, Window) or (isinstance(key, Variable) and key.space in ("shared", "local")) for key in keys):
        return False
    return any(is_free_application(term) and term.width == access.address.width for term in terms)
