"""Operations that nothing depends on."""

from collections.abc import Container

from ptxrw.analysis.definitions import Definitions
from ptxrw.ir.effects import Effect
from ptxrw.ir.symbols import registers_of
from ptxrw.isa.program import PtxOperation

_FLEETING = Effect.READS_CARRY | Effect.WRITES_CARRY | Effect.READS_MEMORY | Effect.EXCHANGES


def has_effect(operation: PtxOperation) -> bool:
    """Whether it does more than to give its results."""
    return not operation.writes or bool(operation.effects & ~_FLEETING)


def dead_operations(definitions: Definitions, spared: Container[int] = ()) -> list[PtxOperation]:
    """Those that cannot be reached or feed no effect. One that starts at a `spared` offset counts as an effect."""
    flow = definitions.flow
    results = set(registers_of(flow.routine.results))
    pending = [
        operation
        for operation in flow.operations
        if has_effect(operation) or operation.instruction.start in spared or results.intersection(operation.writes)
    ]
    needed = set(pending)
    while pending:
        new = set(feeders_of(pending.pop(), definitions)) - needed
        needed |= new
        pending += new
    return [each for each in flow.routine.operations if each not in needed and each.instruction.start not in spared]


def feeders_of(reader: PtxOperation, definitions: Definitions) -> list[PtxOperation]:
    """The operations whose results it may read."""
    sources = (source for register in reader.reads for source in definitions.reaching(reader, register))
    return [source for source in sources if isinstance(source, PtxOperation)]
