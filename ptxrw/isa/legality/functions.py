"""The headers of kernels and functions."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from ptxrw.isa.legality.minimum_versions import MinimumVersion
from ptxrw.isa.legality.problems import suggestion
from ptxrw.isa.scopes import variables_of
from ptxrw.syntax import tree
from ptxrw.syntax.tokens import quoted

_CLUSTERS = "7.8 sm_90"
_KERNEL_DIRECTIVES = {
    "maxntid": "1.3",
    "reqntid": "2.1",
    "maxnreg": "1.3",
    "minnctapersm": "2.0",
    "reqnctapercluster": _CLUSTERS,
    "explicitcluster": _CLUSTERS,
    "maxclusterrank": _CLUSTERS,
    "blocksareclusters": "9.0 sm_90",
    "minperctamemory": "9.4 sm_80",
}
_FUNCTION_DIRECTIVES = {"noreturn": "6.4 sm_30", "abi_preserve": "9.0 sm_80", "abi_preserve_control": "9.0 sm_80"}
_SHARED_DIRECTIVES = {"pragma": "2.0", "attribute": "8.0 sm_90", "local_maxnreg": "8.8", "language": "9.2"}
_DIRECTIVES = _KERNEL_DIRECTIVES | _FUNCTION_DIRECTIVES | _SHARED_DIRECTIVES
_COUNTS = {"maxntid": 3, "reqntid": 3, "reqnctapercluster": 3, "maxnreg": 1, "minnctapersm": 1}
_RIVALS = (("maxntid", "reqntid"), ("reqnctapercluster", "maxclusterrank"))

_PARAMETER_BYTES_BEFORE_8_1 = 4352
_MOST_PARAMETER_BYTES = 32764


def why_unknown(directive: tree.Directive) -> str | None:
    if directive.name in _DIRECTIVES:
        return None
    name = f".{directive.name}"
    return f"there is no directive {quoted(name)}" + suggestion(name, (f".{known}" for known in _DIRECTIVES))


def header_violations(function: tree.Function) -> Iterator[tuple[tree.Node, str]]:
    is_kernel = function.kind == "entry"
    by_name = {directive.name: directive for directive in function.directives}
    for name, directive in by_name.items():
        if name in (_FUNCTION_DIRECTIVES if is_kernel else _KERNEL_DIRECTIVES):
            yield directive, f"`.{name}` is only for {'a `.func`' if is_kernel else 'a kernel'}"
        elif name in _COUNTS and not (0 < len(directive.arguments) <= _COUNTS[name] and "0" not in directive.arguments):
            wanted = "one to three positive numbers" if _COUNTS[name] > 1 else "one positive number"
            yield directive, f"`.{name}` takes {wanted}"
    for first, second in _RIVALS:
        if first in by_name and second in by_name:
            yield by_name[second], f"`.{first}` and `.{second}` exclude each other"
    if "blocksareclusters" in by_name and not {"reqntid", "reqnctapercluster"} <= by_name.keys():
        yield by_name["blocksareclusters"], "`.blocksareclusters` needs `.reqntid` and `.reqnctapercluster`"
    if function.body and function.linkage == "extern":
        yield function, f"{quoted(function.name)} is `.extern`, so it cannot have a body"
    if is_kernel and (size := _parameter_bytes(function)) > _MOST_PARAMETER_BYTES:
        yield function, f"the parameters take {size} bytes, and a kernel has room for {_MOST_PARAMETER_BYTES}"


def header_needs(function: tree.Function) -> Iterator[tuple[tree.Node, MinimumVersion]]:
    for directive in function.directives:
        if directive.name in _DIRECTIVES:
            yield directive, MinimumVersion(f"`.{directive.name}`", _DIRECTIVES[directive.name])
    if function.kind == "entry" and _parameter_bytes(function) > _PARAMETER_BYTES_BEFORE_8_1:
        yield function, MinimumVersion(f"a parameter list of over {_PARAMETER_BYTES_BEFORE_8_1} bytes", "8.1 sm_70")


def _parameter_bytes(function: tree.Function) -> int:
    end = 0
    for declaration in function.parameters:
        for variable in variables_of(declaration, declaration.declarators[0]):
            end += -end % variable.alignment + (variable.size or 0)
    return end


def why_redeclared(first: tree.Statement, second: tree.Statement) -> str | None:
    """Whether two statements at module scope may declare the same name."""
    match first, second:
        case tree.Function(body=None) as earlier, tree.Function() as later:
            if _prototype(earlier) != _prototype(later):
                return "is declared again with other parameters"
            return "is defined here, so it cannot be `.extern`" if earlier.linkage == "extern" and later.body else None
        case tree.Declaration() as earlier, tree.Declaration() as later if "extern" in (earlier.linkage, later.linkage):
            return None if earlier.type == later.type else "is declared again with another type"
    return "is declared twice"


def _prototype(function: tree.Function) -> list[list[Hashable]]:
    return [
        [(declaration.type, declaration.declarators[0].dimensions) for declaration in declarations]
        for declarations in (function.results, function.parameters)
    ]
