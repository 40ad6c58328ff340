"""The `.version`, `.target` and `.address_size` that open a module."""

from collections.abc import Iterator

from ptxrw.isa.legality.minimum_versions import FIRST_VERSIONS, NEWEST_VERSION, VERSIONS, Architecture, version_text
from ptxrw.isa.legality.problems import NO_32_BITS, Violation, ViolationKind, suggestion
from ptxrw.isa.program import PtxProgram
from ptxrw.syntax.tokens import quoted
from ptxrw.syntax.tree import Directive

_OPTIONS = ("texmode_unified", "texmode_independent", "debug", "map_f64_to_f32")
_HIGHEST_ARCHITECTURE = max(target.number for target in map(Architecture.named, FIRST_VERSIONS) if target)
_UNCHECKED = "so what it adds is taken on trust"


def known_target(program: PtxProgram) -> Architecture | None:
    target = Architecture.named(program.target)
    return target if target and target.first_version else None


def is_beyond_table(program: PtxProgram) -> bool:
    """Whether the module may hold what is legal now, but was not when the table was written."""
    target = Architecture.named(program.target)
    return program.version > NEWEST_VERSION or (target is not None and target.number > _HIGHEST_ARCHITECTURE)


def header_problems(program: PtxProgram) -> Iterator[Violation]:
    statements = program.module.statements
    names = [statement.name if isinstance(statement, Directive) else "" for statement in statements]
    if statements and names[:2] != ["version", "target"]:
        place = statements[1] if names[0] == "version" and statements[1:] else statements[0]
        yield Violation(ViolationKind.DECLARATION, place, "a module must begin with `.version` and then `.target`")
    for index, statement in enumerate(statements):
        match statement:
            case Directive(name="version") if index == 0:
                yield from _version_problems(program, statement)
            case Directive(name="version") if names[0] == "version":
                yield Violation(ViolationKind.DUPLICATE, statement, "a module has only one `.version`")
            case Directive(name="target"):
                yield from _target_problems(program, statement)
            case Directive(name="address_size") if names[index - 1] != "target":
                yield Violation(
                    ViolationKind.DECLARATION, statement, "`.address_size` must come straight after `.target`"
                )
            case Directive(name="address_size", arguments=(size,)) if size.lower() not in ("64", "0x40"):
                cause = NO_32_BITS if size == "32" else "there is no such address size"
                yield Violation(ViolationKind.DECLARATION, statement, f"{cause}. Write `.address_size 64`")


def _version_problems(program: PtxProgram, directive: Directive) -> Iterator[Violation]:
    version = version_text(program.version)
    if program.version > NEWEST_VERSION:
        message = f"PTX {version} is newer than the instruction table ({version_text(NEWEST_VERSION)}), {_UNCHECKED}"
        yield Violation(ViolationKind.BEYOND_TABLE, directive, message)
    elif program.version not in VERSIONS:
        following = version_text(min(known for known in VERSIONS if known > program.version))
        yield Violation(
            ViolationKind.DECLARATION, directive, f"there is no PTX {version}. The next version is {following}"
        )


def _target_problems(program: PtxProgram, directive: Directive) -> Iterator[Violation]:
    if directive.arguments[0] in _OPTIONS and not program.target:
        yield Violation(ViolationKind.DECLARATION, directive, "`.target` must name an architecture, such as sm_90")
    for word in directive.arguments:
        target = Architecture.named(word)
        first = target.first_version if target else None
        if first is not None and program.version < first:
            versions = f"needs .version {version_text(first)}; this module has {version_text(program.version)}"
            yield Violation(ViolationKind.MINIMUM_VERSION, directive, f"`.target {word}` {versions}")
        elif first is None and word not in _OPTIONS:
            yield _unknown_target(program, directive, word)


def _unknown_target(program: PtxProgram, directive: Directive, word: str) -> Violation:
    if is_beyond_table(program):
        message = f"{quoted(word)} is newer than the instruction table, {_UNCHECKED}"
        return Violation(ViolationKind.BEYOND_TABLE, directive, message)
    hint = suggestion(word, [*FIRST_VERSIONS, *_OPTIONS])
    return Violation(ViolationKind.DECLARATION, directive, f"there is no target {quoted(word)}{hint}")
