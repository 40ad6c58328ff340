"""Rewrites the results of float operations so that what the ISA leaves open in them is unknown to a proof."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias
from zlib import crc32

from ptxrw.analysis.fusion import ProductFlow, ProductRead, ResidueOf, cores_in
from ptxrw.analysis.nan_flow import NanFlow
from ptxrw.ir.effects import Effect, Trait
from ptxrw.ir.ghosts import RoutineRewrite
from ptxrw.ir.program import Operation, Routine
from ptxrw.ir.symbols import content
from ptxrw.ir.types import Type, TypeKind, lane_type
from ptxrw.terms.floats.arithmetic import without_payloads
from ptxrw.terms.floats.cores import HardwareNan, OpenNan, OpenPayload
from ptxrw.terms.floats.formats import BF16, F16, F32, F64, Format
from ptxrw.terms.floats.fusion import OpenProduct, open_sum
from ptxrw.terms.operators import WIRING, Operator
from ptxrw.terms.term import Term, concat, constant
from ptxrw.terms.walk import Substitution, is_input, replaced, subterms

# Maps a sum to the product that it is fused with, or to None if it is not fused. A sum that is left out stays open.
Reading: TypeAlias = Mapping[Operation, Operation | None]

_FORMATS = {form.name: form for form in (F16, BF16, F32, F64)}
_MULTIPLIER = 31
_OF_MEMORY = Effect.READS_MEMORY | Effect.WRITES_MEMORY


def may_give_any_nan(operation: Operation) -> bool:
    """A matrix product is left out, since a proof knows none of its bits anyway. No integer converts to a NaN."""
    if Trait.COMPUTES_FLOAT not in operation.traits or Trait.MATRIX_PRODUCT in operation.traits:
        return False
    return operation.types[-1].kind is TypeKind.FLOAT and lane_type(operation.types[0]).name in _FORMATS


def open_nans(rewrite: RoutineRewrite, routine: Routine) -> None:
    """Opens the NaNs of one routine, of whose callers and callees nothing is known."""
    _open_results({routine: rewrite}, may_give_any_nan, is_whole=False)


def open_all_nans(rewrites: Mapping[Routine, RoutineRewrite]) -> None:
    """Opens the NaNs of a kernel and of all that it calls, those of atomics too."""
    _open_results(rewrites, may_give_any_nan, is_whole=True)


def open_nans_beside_machine_code(rewrites: Mapping[Routine, RoutineRewrite]) -> None:
    """Machine code has one NaN for each format but f64, and the PTX takes that too.

    In f64 the payload follows the order of the operands, which ptxas changes at will, so it is open on both sides.
    """
    _open_results(rewrites, _computes_double, is_whole=True, formats=[F64])
    for routine, rewrite in rewrites.items():
        for operation in routine.operations_where(lambda each: may_give_any_nan(each) and not _computes_double(each)):
            rewrite.change(operation, partial(_with_hardware_nans, operation.types[0]))


def _computes_double(operation: Operation) -> bool:
    types = operation.types
    only_moves = operation.traits & (Trait.REPACKS | Trait.MATRIX_PRODUCT) or operation.effects & ~Effect.READS_MEMORY
    is_double = bool(types) and types[0].name == F64.name and types[-1].kind is TypeKind.FLOAT
    return is_double and not only_moves


def _with_hardware_nans(packed: Type, result: Term) -> Term:
    if _is_copy(result) or result.width < packed.width:
        return result
    form = _format_of(packed)
    return concat(map(HardwareNan(form), result.bits(0, packed.width).split(form.width))).resized(result.width)


def _open_results(
    rewrites: Mapping[Routine, RoutineRewrite],
    is_open: Callable[[Operation], bool],
    *,
    is_whole: bool,
    formats: Sequence[Format] = tuple(_FORMATS.values()),
) -> None:
    """Opens the results of those operations, and in a whole kernel what atomics leave in those formats."""
    tests = is_open, _is_float_atomic
    origins = [each for routine in rewrites for test in tests for each in routine.operations_where(test)]
    apart = NanFlow(list(rewrites), origins, is_whole=is_whole).meeting if origins else set()
    for routine, rewrite in rewrites.items():
        for operation in routine.operations_where(is_open):
            rewrite.change(operation, partial(_with_open_nans, operation, has_own_nan=operation in apart))
        for operation in routine.operations_where(_is_float_atomic) if is_whole else ():
            if _format_of(operation.types[0]) in formats:
                rewrite.change_update(operation, partial(_with_open_nans, operation, has_own_nan=operation in apart))


def _is_copy(result: Term) -> bool:
    return result.value is None and all(term.operator in WIRING or is_input(term) for term in subterms([result]))


def _is_float_atomic(operation: Operation) -> bool:
    updates_memory = _OF_MEMORY in operation.effects
    return updates_memory and any(lane_type(each).name in _FORMATS for each in operation.types[:1])


def _format_of(packed: Type) -> Format:
    return _FORMATS[lane_type(packed).name]


def _with_open_nans(operation: Operation, result: Term, *, has_own_nan: bool) -> Term:
    packed = operation.types[0]
    if result.operator is Operator.EXTRACT and result.operands[0].width == packed.width:  # one of a pair of registers
        whole = _with_open_nans(operation, result.operands[0], has_own_nan=has_own_nan)
        return whole.bits(result.attribute, result.width)
    if _is_copy(result) or result.width < packed.width:
        return result
    form = _format_of(packed)

    def opened(lane: Term) -> Term:
        value = without_payloads(form, lane)
        if not has_own_nan:
            return OpenNan(form)(value)
        return OpenPayload(form)(value, lane if form.keeps_payloads else _checksum(operation, lane))

    return concat(map(opened, result.bits(0, packed.width).split(form.width))).resized(result.width)


def _checksum(operation: Operation, lane: Term) -> Term:
    """Returns bits that tell this result from those of other operations and operands, where the NaN itself does not."""
    leaves = [term for term in subterms([lane]) if not term.operands]
    # The order of the leaves is not fixed, so constants are summed, and registers are taken as the operation has them.
    literals = sum(leaf.value or 0 for leaf in leaves)
    total = constant(crc32(f"{operation.kind} {literals}".encode()), lane.width)
    for value in (each for each in map(content, operation.sources) if each in leaves):
        for part in value.resized(value.width + -value.width % lane.width).split(lane.width):
            total = total * _MULTIPLIER + part
    return total


def open_sums(rewrite: RoutineRewrite, flow: ProductFlow, sums: Sequence[Operation]) -> None:
    """Makes those sums depend on the residues of their operands, and keeps the residues in ghost registers."""
    origins = {origin for total in sums for origin in flow.open_sums[total]}
    reads = {read for origin in origins for read in flow.reads_of(origin)}
    parameters = flow.definitions.parameters if flow.definitions.flow.entry in origins else ()

    def residue_at(operation: Operation, leaf: Term) -> Term:
        if not isinstance(key := leaf.attribute, ResidueOf):
            return leaf
        if key.register in parameters:
            return constant(-1, leaf.width)
        is_carried = ProductRead(operation, key.register) in reads
        return content(rewrite.ghost(key.register, "residue")) if is_carried else constant(0, leaf.width)

    for register in sorted({read.register for read in reads}, key=lambda register: register.index):
        for writer in flow.definitions.writers[register]:
            if (residue := flow.residues_after(writer).get(register)) is None:
                continue  # an opaque operation, whose result no proof takes for a product
            if writer in origins and not writer.traits & Trait.COMPUTES_FLOAT:
                residue = constant(-1, residue.width)  # it may bring back a product that has escaped
            rewrite.assign(
                writer, rewrite.ghost(register, "residue"), Substitution(partial(residue_at, writer))(residue)
            )
    for total in sums:
        at_the_sum = Substitution(partial(residue_at, total))
        cores = {core: open_sum(core, list(map(at_the_sum, pair))) for core, pair in flow.residues_in(total).items()}
        rewrite.change(total, partial(replaced, replacements=cores))


def open_products(rewrite: RoutineRewrite, flow: ProductFlow) -> None:
    """Makes the value of each product that escapes stand for its residue too."""
    for product in flow.escaping:
        cores = {core: OpenProduct(core.attribute)(*core.operands) for core in cores_in(product)}
        rewrite.change(product, partial(replaced, replacements=cores))
