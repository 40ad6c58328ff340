"""The rule `index-overflow`."""

from collections.abc import Callable, Iterator

from ptxrw.findings import Severity
from ptxrw.ir.symbols import Special
from ptxrw.isa.accesses import space_of
from ptxrw.isa.operands import Operand
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Subject
from ptxrw.sanitizer.defects import DefectKind

from ._executed import diagnoses, executed_rule


@executed_rule("index-overflow")
def index_overflow(subject: Subject) -> Iterator[Diagnosis]:
    """A 32-bit index wraps before it is widened into an address.

        mul.lo.s32 %r3, %row, %stride;
        cvt.s64.s32 %rd4, %r3;          // too late: use `mul.wide.s32 %rd4, %row, %stride`

    The kernel works until a tensor passes 2^31 elements, and then accesses the wrong place. Only a wrapped value that
    reaches an access which really happens is reported. Of a large grid, the corners, the second block and the middle
    one are watched. With no launch, each product of a block's id and an argument that goes this way is a note.
    """
    yield from diagnoses(subject, DefectKind.INDEX_OVERFLOW)
    if subject.options.launch is None:
        yield from _risky_products(subject)


def _risky_products(subject: Subject) -> Iterator[Diagnosis]:
    operations, definitions = subject.flow.operations, subject.definitions

    def derived_from(is_source: Callable[[PtxOperation], bool]) -> set[Operand]:
        sources = list(filter(is_source, operations))
        return {register for each in definitions.downstream(sources).union(sources) for register in each.writes}

    by_block, by_argument = derived_from(_reads_a_block_id), derived_from(_loads_an_argument)
    addressing = definitions.upstream(each for each in operations if _accesses_global_memory(each))
    for product in filter(_is_narrow_product, operations):
        a, b = product.operands[1:3]
        if (a in by_block and b in by_argument) or (b in by_block and a in by_argument):
            widenings = filter(_widens, definitions.downstream([product]) & addressing)
            if widening := min(widenings, key=lambda each: each.position, default=None):
                message = "this 32-bit index may overflow before it is widened. A launch would show whether it does."
                yield Diagnosis(Severity.NOTE, product, message, ((widening, "widened here"),))


def _reads_a_block_id(operation: PtxOperation) -> bool:
    return any(isinstance(operand, Special) and operand.name.startswith("%ctaid") for operand in operation.operands)


def _loads_an_argument(operation: PtxOperation) -> bool:
    return operation.opcode == "ld" and space_of(operation.spelling) == "param"


def _accesses_global_memory(operation: PtxOperation) -> bool:
    return operation.opcode in ("ld", "st", "atom", "red") and space_of(operation.spelling) in ("global", "generic")


def _is_narrow_product(operation: PtxOperation) -> bool:
    is_product = operation.opcode in ("mul", "mad") and "lo" in operation.spelling and operation.form is not None
    return is_product and operation.spelling.type.width == 32


def _widens(operation: PtxOperation) -> bool:
    widths = [each.width for each in operation.spelling.types]
    return widths == [64, 32] or (widths == [32] and "wide" in operation.spelling)
