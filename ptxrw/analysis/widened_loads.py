"""Narrows the vector loads of machine code to the words that are used.

A compiler may widen a load over bytes that the source never reads, which another thread may be writing, or which lie
past the end of a buffer. PTX marks those with a pragma. In machine code they show only as registers that are dead.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ptxrw.analysis.control_flow import ControlFlow
from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.program import Operation, Program, Routine
from ptxrw.ir.steps import Assign, MemoryLoad, Step
from ptxrw.terms.term import undefined


def with_narrowed_loads(program: Program, kernel: Routine) -> Program:
    """What an unknown operation reads is not known, so a kernel that has one stays as it is."""
    flow = ControlFlow(kernel)
    loads = [operation for operation in flow.operations if _is_vector_load(operation)]
    if not loads or not all(operation.is_known for operation in flow.operations):
        return program
    definitions, operations = Definitions(flow), list(kernel.operations)
    for load in loads:
        is_used = [number == 0 or bool(definitions.users(load, word)) for number, word in enumerate(load.writes)]
        if not all(is_used):
            operations[load.position] = load.with_steps(partial(tuple, list(_narrowed(load, is_used))), (), ())
    return program.with_routines({kernel.name: replace(kernel, operations=tuple(operations))})


def _is_vector_load(operation: Operation) -> bool:
    match operation.steps() if operation.loads_its_results else None:
        case [MemoryLoad(_, words), *assignments] if len(words) > 1:
            return [each.value for each in assignments if isinstance(each, Assign)] == list(words)
    return False


def _narrowed(load: Operation, is_used: list[bool]) -> Iterator[Step]:
    """The first word is always loaded, and asks for the alignment of the whole."""
    whole = (load.steps() or ())[0]
    assert isinstance(whole, MemoryLoad)
    size = whole.access.size // len(whole.results)
    for number, (register, word) in enumerate(zip(load.writes, whole.results, strict=True)):
        if is_used[number]:
            address, alignment = whole.access.address + number * size, size if number else whole.access.alignment
            yield MemoryLoad(replace(whole.access, address=address, size=size, alignment=alignment), (word,))
        yield Assign(register, word if is_used[number] else undefined(word.attribute, word.width))
