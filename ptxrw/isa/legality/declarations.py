"""Checks the declarations of registers, variables and functions."""

from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto

from ptxrw.ir.types import TYPES, Type, TypeKind
from ptxrw.isa.legality.minimum_versions import MinimumVersion
from ptxrw.isa.legality.problems import suggestion
from ptxrw.isa.scopes import variables_of
from ptxrw.syntax import tree
from ptxrw.syntax.constants import evaluate
from ptxrw.syntax.tokens import TokenError, quoted, read_number

_INTEGER_TYPES = tuple(f"{kind}{width}" for kind in "bus" for width in (8, 16, 32, 64))
DECLARABLE_TYPES = ("pred", "b128", "f16", "f16x2", "f32", "f64", "texref", "samplerref", "surfref", *_INTEGER_TYPES)
_WIDEST_VECTOR = 128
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
# By their codes. Two are reserved.
_LANGUAGES = (
    "unknown",
    None,
    None,
    "ptx",
    "nvvm",
    "cuda c++",
    "cuda c++ tile",
    "tile ir",
    "python-cutile",
    "fortran",
    "optix",
)
_RIVALS = (("maxntid", "reqntid"), ("reqnctapercluster", "maxclusterrank"))
_PARAMETER_BYTES_BEFORE_8_1 = 4352
_MOST_PARAMETER_BYTES = 32764


class DeclarationSite(Enum):
    MODULE = auto()
    BODY = auto()
    KERNEL_PARAMETERS = auto()
    FUNCTION_PARAMETERS = auto()


_SPACES = {
    DeclarationSite.MODULE: ("global", "const", "shared", "tex"),
    DeclarationSite.BODY: ("reg", "local", "param", "global", "const", "shared"),
    DeclarationSite.KERNEL_PARAMETERS: ("param",),
    DeclarationSite.FUNCTION_PARAMETERS: ("param", "reg"),
}
_WHERE = {
    DeclarationSite.MODULE: "outside a function",
    DeclarationSite.BODY: "inside a function",
    DeclarationSite.KERNEL_PARAMETERS: "among a kernel's parameters",
    DeclarationSite.FUNCTION_PARAMETERS: "among a function's parameters",
}


def why_no_type(declaration: tree.Declaration) -> str | None:
    name = declaration.type
    if name in DECLARABLE_TYPES:
        return None
    if name in TYPES:
        return f".{name} is a type of instructions only. Declare it as .b{max(TYPES[name].width, 8)}"
    hint = suggestion(f".{name}", (f".{known}" for known in DECLARABLE_TYPES))
    return f"there is no type {quoted(f'.{name}')}{hint}"


def why_misdeclared(declaration: tree.Declaration, place: DeclarationSite) -> str | None:
    """Returns what is wrong with a declaration, given that its type exists."""
    space, element, alignment = declaration.space.partition("::")[0], TYPES[declaration.type], declaration.alignment
    if space not in _SPACES[place]:
        return f"`.{space}` cannot be declared {_WHERE[place]}"
    if element.kind is TypeKind.PREDICATE and (space != "reg" or declaration.lanes > 1):
        return "a predicate must be a scalar `.reg`"
    if declaration.lanes > 1 and (declaration.lanes > 4 or declaration.lanes * element.width > _WIDEST_VECTOR):
        return f"a declared vector has at most 4 elements and {_WIDEST_VECTOR} bits"
    if alignment is not None and alignment.bit_count() != 1:
        return f"an alignment must be a power of two, not {alignment}"
    causes = (_declarator_constraint(declaration, declarator, place) for declarator in declaration.declarators)
    return next(filter(None, causes), None)


def _declarator_constraint(
    declaration: tree.Declaration, declarator: tree.Declarator, place: DeclarationSite
) -> str | None:
    name, dimensions, initialiser = quoted(declarator.name), declarator.dimensions, declarator.initialiser
    if declaration.space == "reg" and dimensions:
        return f"{name} cannot be an array of registers. Write `{declarator.name[:40]}<N>`, or use `.local`"
    if initialiser is None:
        may_be_open = declaration.linkage == "extern" or place is DeclarationSite.FUNCTION_PARAMETERS
        return None if all(dimensions) or may_be_open else f"{name} needs a length, an initialiser or `.extern`"
    if declaration.space not in ("global", "const") or declaration.linkage == "extern":
        return f"{name} cannot have an initialiser: only `.global` and `.const` definitions do"
    element = TYPES[declaration.type]
    lengths = (*dimensions, declaration.lanes) if declaration.lanes > 1 else dimensions
    cause = None if element.kind is TypeKind.OPAQUE else _initialiser_constraint(initialiser, lengths, element)
    return cause and f"the initialiser of {name} {cause}"


def _initialiser_constraint(initialiser: tree.Expression, lengths: Sequence[int | None], element: Type) -> str | None:
    values = [initialiser]
    for length in lengths:
        lists = [value for value in values if isinstance(value, tree.Braces)]
        if len(lists) < len(values):
            return "needs braces for each dimension"
        if length and any(len(listed.items) > length for listed in lists):
            return f"has more than {length} elements"
        values = [item for listed in lists for item in listed.items]
    kinds = {type(value if isinstance(value, tree.Integer | tree.Braces) else evaluate(value)) for value in values}
    if tree.Braces in kinds:
        return "has more braces than the variable has dimensions"
    if tree.Integer in kinds and element.name in ("f32", "f64"):
        return f"has an integer, where {element} needs a float such as 1.0"
    if tree.Float in kinds and element.kind in (TypeKind.SIGNED, TypeKind.UNSIGNED):
        return f"has a float, where {element} needs an integer"
    return None


def names_in_initialisers(declaration: tree.Declaration) -> Iterator[str]:
    pending = [declarator.initialiser for declarator in declaration.declarators]
    while pending:
        match pending.pop():
            case tree.Name(text) if text != "WARP_SZ":
                yield text
            case tree.Braces(items):
                pending += [item for item in items if not isinstance(item, tree.Integer | tree.Float)]
            case tree.Applied(_, inner) | tree.Binary("+", inner):
                pending.append(inner)


def why_unknown(directive: tree.Directive) -> str | None:
    if directive.name == "language":
        return next(
            (f"there is no language {quoted(word)}" for word in directive.arguments if not _is_language(word)), None
        )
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


def _is_language(word: str) -> bool:
    if word.startswith('"'):
        return word.strip('"').lower() in _LANGUAGES
    try:
        code = read_number(word)
    except TokenError:
        return False
    return isinstance(code, tree.Integer) and code.value < len(_LANGUAGES)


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
