"""What the rules about undefined registers share."""

from collections.abc import Iterable, Iterator
from functools import partial

from ptxrw.analysis.definedness import Taint, taint_of
from ptxrw.ir.symbols import CARRY, Register
from ptxrw.rewrite.passes import Remedy, Subject
from ptxrw.syntax import tree
from ptxrw.syntax.edits import insert_after

from ._executed import own_launch
from ._witnesses import Launches, given_launch


def taint(subject: Subject) -> Taint:
    return taint_of(subject.definitions)


def users_launch(subject: Subject) -> list[Launches]:
    launch = own_launch(subject)
    return [] if launch is None else [partial(given_launch, launch)]


def zeroing(subject: Subject, registers: Iterable[Register]) -> tuple[Remedy, ...]:
    """Zeroes them where they are declared. Just before a load would lose what an earlier iteration left."""
    declared = sorted(set(registers) - {CARRY}, key=lambda register: register.index)
    anchors = subject.shared(_ends_of_declarations)
    edits = tuple(
        insert_after(subject.source, anchors[declaration.start], _zero(register))
        for register in declared
        if (declaration := subject.routine.declarations[register.index]) and declaration.start in anchors
    )
    names = ", ".join(register.name for register in declared)
    return (Remedy(f"set {names} to zero at the start", edits),) if edits else ()


def _zero(register: Register) -> str:
    width = register.type.width
    if width == 8:
        return f"cvt.u8.u16 {register.name}, 0;"  # there is no mov.b8
    if width == 128:
        return f"mov.b128 {register.name}, {{0, 0}};"
    return f"mov.{'pred' if width == 1 else f'b{width}'} {register.name}, 0;"


def _ends_of_declarations(subject: Subject) -> dict[int, tree.Declaration]:
    """For the offset of each declaration, the last of the run of declarations that it stands in."""
    ends = {}
    for scope in _scopes(subject.routine.function.body):
        last = None
        for statement in reversed(scope.statements):
            last = (last or statement) if isinstance(statement, tree.Declaration) else None
            if last is not None:
                ends[statement.start] = last
    return ends


def _scopes(statement: tree.Statement | None) -> Iterator[tree.Scope]:
    if isinstance(statement, tree.Scope):
        yield statement
        for inner in statement.statements:
            yield from _scopes(inner)
