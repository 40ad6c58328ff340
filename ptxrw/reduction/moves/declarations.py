"""Moves on all that is not an instruction. A name counts as used wherever it stands in the text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import PureWindowsPath

from ptxrw.isa.legality.names import statements_in
from ptxrw.reduction.changes import Change
from ptxrw.reduction.specimen import Specimen
from ptxrw.syntax.tree import Declaration, Directive, Function, Label, Node, Scope, Section, Statement

_WORD = re.compile(r"[%$\w]+")
_DEBUG_DIRECTIVES = ("file", "loc", "@@DWARF")
_LABELLED_LISTS = ("branchtargets", "calltargets")


def debug_data(specimen: Specimen) -> Iterator[Change]:
    """All of it; failing that the DWARF sections, and the folders of the source files."""
    statements = specimen.program.module.statements
    everywhere = [*statements, *(each for function in _functions(specimen) for each in statements_in(function.body))]
    sections = [each for each in statements if isinstance(each, Section)]
    directives = [each for each in everywhere if isinstance(each, Directive)]
    targets = [
        Change.replacing(each, replace(each, arguments=tuple(word for word in each.arguments if word != "debug")))
        for each in directives
        if each.name == "target"
    ]
    places = [each for each in directives if each.name in _DEBUG_DIRECTIVES]
    yield Change.of_all([*targets, Change.deleting(*sections, *places)])
    yield Change.of_all([*targets, Change.deleting(*(each for each in sections if each.name != "debug_str"))])
    yield Change.of_all([_without_folder(each) for each in places if each.name == "file"])


def _without_folder(file: Directive) -> Change:
    index, path, *_ = file.arguments
    name = PureWindowsPath(path.strip('"')).name  # it knows both kinds of slash
    return Change.replacing(file, replace(file, arguments=(index, f'"{name}"')))


def unused_in_module(specimen: Specimen) -> Iterator[Change]:
    """Functions and variables that nothing else names, but for the kernel of the launch."""
    statements = specimen.program.module.statements
    words = _words(specimen, *statements)
    functions = defaultdict(list)
    for statement in statements:
        if isinstance(statement, Function):
            functions[statement.name].append(statement)
    for name, declared in functions.items():
        is_launched = specimen.launch is not None and specimen.launch.kernel == name
        if words[name] == _words(specimen, *declared)[name] and not is_launched:
            yield Change.deleting(*declared)
    yield from _unused_declarators(statements, words)


def unused_in_bodies(specimen: Specimen) -> Iterator[Change]:
    sections = (each for each in specimen.program.module.statements if isinstance(each, Section))
    debug_words = _words(specimen, *sections)
    for function in _functions(specimen):
        for scope in _scopes_from(function.body):
            words = _words(specimen, scope)
            yield from _unused_declarators(scope.statements, words)
            for label, following in pairwise([*scope.statements, None]):
                if isinstance(label, Label) and words[label.name] == 1 and label.name not in debug_words:
                    yield Change.deleting(label, *([following] if following and _needs_label(following) else []))


def _needs_label(statement: Statement) -> bool:
    if isinstance(statement, Function):
        return statement.kind == "callprototype"
    return isinstance(statement, Directive) and statement.name in _LABELLED_LISTS


def _unused_declarators(statements: tuple[Statement, ...], words: Counter[str]) -> Iterator[Change]:
    prefixes = {word.rstrip("0123456789") for word in words if word[-1].isdigit()}
    for declaration in statements:
        if isinstance(declaration, Declaration):
            used = tuple(
                each
                for each in declaration.declarators
                if (words[each.name] > 1 if each.count is None else each.name in prefixes)
            )
            if used != declaration.declarators:
                yield Change.replacing(declaration, *([replace(declaration, declarators=used)] if used else []))


def unused_parameters(specimen: Specimen) -> Iterator[Change]:
    for function in _functions(specimen):
        words = _words(specimen, function)
        for parameter in reversed([*function.results, *function.parameters]):
            if words[parameter.declarators[0].name] == 1:
                yield Change.deleting(parameter)


def directives(specimen: Specimen) -> Iterator[Change]:
    """Those that only advise or describe: `.maxntid` and its like, `.pragma`, `.loc` and `.alias`."""
    statements = list(specimen.program.module.statements)
    for function in _functions(specimen):
        yield from map(Change.deleting, function.directives)
        statements += statements_in(function.body)
    found = [each for each in statements if isinstance(each, Directive) and each.name in ("pragma", "loc", "alias")]
    # ptxas wants a `.loc` for each place that another one is inlined at.
    inlining_places = {each.arguments[-3:] for each in found if "inlined_at" in each.arguments}
    yield from (Change.deleting(each) for each in found if each.arguments[:3] not in inlining_places)


def scopes(specimen: Specimen) -> Iterator[Change]:
    """Braces go, and what is in them stays."""
    for function in _functions(specimen):
        _, *inner = _scopes_from(function.body)
        yield from (Change.replacing(scope, *scope.statements) for scope in inner)


def _functions(specimen: Specimen) -> list[Function]:
    return [routine.function for routine in specimen.program.routines.values()]


def _scopes_from(body: Scope | None) -> list[Scope]:
    found = [body] if body else []
    for scope in found:
        found.extend(statement for statement in scope.statements if isinstance(statement, Scope))
    return found


def _words(specimen: Specimen, *nodes: Node) -> Counter[str]:
    return Counter(word for node in nodes for word in _WORD.findall(specimen.text, node.start, node.end))
