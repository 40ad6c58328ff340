"""Reads what a module declares beside its instructions, and leaves out the directives that are known to be harmless."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile

from ptxrw.ir.program import Header
from ptxrw.isa.operands import PtxVariable
from ptxrw.syntax import tree

# The binder gives these a meaning, which is compared in their place.
_BOUND = ("version", "target", "address_size", "alias", "branchtargets", "calltargets")
_CALLING_CONVENTIONS = ("noreturn", "abi_preserve", "abi_preserve_control")
_BOUND_PRAGMAS = ("used_bytes_mask",)
_LAUNCH_BOUNDS = ("reqntid", "maxntid", "reqnctapercluster", "maxclusterrank", "explicitcluster", "blocksareclusters")
# These change only debugging information, speed or the use of resources.
_HARMLESS = ("file", "loc", "language", "minnctapersm", "maxnctapersm", "maxnreg", "local_maxnreg")
_HARMLESS_PRAGMAS = ("nounroll", "frequency", "enable_smem_spilling", "mma_throughput")
_HARMLESS_TARGET_OPTIONS = ("sm_", "compute_", "debug", "texmode_unified")
# nvcc gives a `__device__` variable no linkage, and the host finds it by name. So only a name that no source can spell
# marks a variable as private: a compiler's own, a function's static, or the text of one of Triton's asserts or prints.
_PRIVATE_NAME = re.compile(r"\$|^__|^_ZZ|_INTERNAL_|^(assert(Message|File|Func)|printf(Format|Prefix))_\d+$")
_KNOWN_TO_THE_HOST = ("global", "const", "tex")


def module_directives(module: tree.Module) -> frozenset[str]:
    directives = [statement for statement in module.statements if isinstance(statement, tree.Directive)]
    options = (word for directive in directives if directive.name == "target" for word in directive.arguments)
    unusual = (f".target {option}" for option in options if not option.startswith(_HARMLESS_TARGET_OPTIONS))
    return _significant(directives).union(unusual)


def header_of_variable(variable: PtxVariable, line: int) -> Header:
    is_named = variable.space in _KNOWN_TO_THE_HOST and not _PRIVATE_NAME.search(variable.name)
    is_exported = not variable.is_extern and (variable.linkage is not None or is_named)
    return Header(line, variable.linkage, is_exported, _significant(variable.declaration.attributes))


def header_of_function(function: tree.Function, line: int, module: tree.Module) -> Header:
    inner = list(_statements_in(function.body)) if function.body else []
    directives = _significant([*function.directives, *(each for each in inner if isinstance(each, tree.Directive))])
    limits = frozenset[str]()
    if any(isinstance(each, tree.Instruction) and each.spelling.startswith("setmaxnreg") for each in inner):
        # Whether `setmaxnreg` ends depends on how many registers the kernel starts with.
        limits |= {_spelled(each) for each in function.directives if each.name in ("maxnreg", "minnctapersm")}
    # Whoever uses a weak function has a copy of it, and `nvcc -G` makes every function visible.
    is_incidental = function.linkage == "weak" or (function.linkage == "visible" and "debug" in _target_options(module))
    is_exported = function.linkage in ("visible", "weak")
    return Header(line, function.linkage, is_exported, directives | limits, is_incidental, limits)


def _target_options(module: tree.Module) -> Iterator[str]:
    """Yields the words of `.target`, which stands before all declarations."""
    header = takewhile(lambda statement: isinstance(statement, tree.Directive), module.statements)
    return (
        word for each in header if isinstance(each, tree.Directive) and each.name == "target" for word in each.arguments
    )


def _statements_in(scope: tree.Scope) -> Iterator[tree.Statement]:
    for statement in scope.statements:
        yield from _statements_in(statement) if isinstance(statement, tree.Scope) else [statement]


def _significant(directives: Iterable[tree.Directive]) -> frozenset[str]:
    return frozenset(_spelled(directive) for directive in directives if not _is_harmless(directive))


def _is_harmless(directive: tree.Directive) -> bool:
    if directive.name == "pragma":
        return all(text.strip('"').startswith(_BOUND_PRAGMAS + _HARMLESS_PRAGMAS) for text in directive.arguments)
    return directive.name in (*_BOUND, *_CALLING_CONVENTIONS, *_LAUNCH_BOUNDS, *_HARMLESS)


def _spelled(directive: tree.Directive) -> str:
    return f".{directive.name} {', '.join(directive.arguments)}".strip()
