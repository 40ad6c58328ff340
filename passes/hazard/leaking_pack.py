from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from ptxrw.analysis.definedness import undefined_when
from ptxrw.analysis.sinks import ObservableUse, Use, may_be_sink, sinks_of
from ptxrw.analysis.values import Values
from ptxrw.findings import Category, Severity
from ptxrw.ir.symbols import Register
from ptxrw.isa.program import PtxOperation
from ptxrw.rewrite.passes import Diagnosis, Remedy, Subject, rule
from ptxrw.syntax.edits import replace
from ptxrw.terms.operators import Operator
from ptxrw.terms.term import FALSE, Term, select, undefined
from ptxrw.terms.walk import inputs

from ._influence import Influence, Tracer
from ._packs import Pack, PackFinder
from ._undefined import taint, users_launch, zeroing
from ._witnesses import modest_launches


@rule("leaking-pack", Category.HAZARD)
def leaking_pack(subject: Subject) -> Iterator[Diagnosis]:
    """A half or a byte that may be undefined is packed so that it can corrupt its valid neighbour.

        @%p1 ld.global.b16 %rs1, [%rd1];    // skipped: %rs1 is undefined
        cvt.u32.u16 %r1, %rs1;
        shl.b32 %r2, %r3, 16;
        or.b32 %r4, %r2, %r1;               // stale bits of %rs1's register land in the high half

    By the ISA the high half of `%r4` is sound. But ptxas drops the `cvt`, and an `and` with 0xffff too, because the
    load would have cleared the upper bits of the 32-bit register. Where the load is skipped they hold whatever was
    there, and `or`, `xor`, `add` and `mad` merge them into the neighbour. Releases from 12.0 to 13.5 do this at -O3.
    Packing with `mov.b32 {a, b}`, `prmt` or `bfi` is safe, and so is a register that was set before the load.

    It is an error when there is an input on which the load is skipped while the neighbour is valid, and the
    neighbour goes on to a store, an address or a branch. A skipped `and` that narrows a value counts as a load.
    It is a warning when that input also rests on shared memory, on a caller or on an earlier loop, and when the value
    passes through a sign extension, `bfe`, `selp`, a guarded `mov` or 64 bits, where ptxas 13.0 did no harm.

    The fix sets the registers to zero where they are declared, or else packs with `bfi`.
    """
    packs = _packs_by_operation(subject)
    if not packs:
        return
    launches = [*users_launch(subject), modest_launches]
    tracer = Tracer(subject.definitions, _is_stale, launches, subject.deadline, partial(_with_stale_bits, packs))
    reported: set[PtxOperation] = set()

    def is_new(stale: Term) -> bool:
        return stale.attribute.field.origin not in reported

    for operation in filter(subject.shared(taint).operations.__contains__, subject.flow.operations):
        if may_be_sink(operation):
            for found in tracer.influences(operation, partial(sinks_of, operation=operation), is_new):
                if is_new(found.source):
                    reported.add(found.source.attribute.field.origin)
                    yield _diagnosis(subject, tracer, found)
    subject.gaps += tracer.undecided


def _packs_by_operation(subject: Subject) -> dict[PtxOperation, list[Pack]]:
    packs = defaultdict(list)
    if subject.shared(taint).operations:
        for pack in PackFinder(subject.values, subject.shared(taint)).packs():
            packs[pack.operation].append(pack)
    return packs


def _is_stale(leaf: Term) -> bool:
    return isinstance(leaf.attribute, Pack)


def _with_stale_bits(
    packs: Mapping[PtxOperation, Sequence[Pack]], values: Values, operation: PtxOperation, result: Term
) -> Term:
    """What ptxas may make of a pack. Only harm to a valid neighbour counts."""
    for pack in packs.get(operation, ()):
        neighbours = pack.neighbours(values)
        harms = FALSE if neighbours is None else undefined_when(pack.own_value(values)) & ~undefined_when(neighbours)
        result ^= select(harms, undefined(pack, result.width) & pack.at_risk, 0)
    return result


def _diagnosis(subject: Subject, tracer: Tracer, found: Influence) -> Diagnosis:
    pack: Pack = found.source.attribute
    merge, origin = pack.operation, pack.field.origin

    def packed(values: Values) -> list[ObservableUse]:
        return [ObservableUse(Use.OTHER_STORE, values.after(merge, merge.writes[0]), values.runs(merge))]

    at_the_pack = tracer.influences(merge, packed, lambda stale: stale is found.source)
    shown = found if found.shown else next((harm for harm in at_the_pack if harm.shown), None)
    part = "byte" if pack.field.bits.bit_count() == 8 else "half"
    step, register = "mask" if origin.opcode == "and" else "load", origin.writes[0]
    example = shown.example if shown else ""
    message = (
        f"this pack can corrupt a valid {part}. Where the {step} of {register} is skipped, ptxas may leave stale "
        f"upper bits in its register, and `{merge.opcode}` merges them into the {part} beside it.{example}"
    )
    related = (
        (origin, f"{register} is undefined where this {step} is skipped"),
        (found.operation, f"the corrupted bits reach {found.use}"),
    )
    leaves = inputs([packed(tracer.widest_walk)[0].value])
    unset = [leaf.attribute for leaf in leaves if leaf.operator is Operator.UNDEFINED and not _is_stale(leaf)]
    remedies = (*zeroing(subject, (key for key in unset if isinstance(key, Register))), *_insertion(subject, pack))
    severity = Severity.ERROR if shown and pack.field.usual_way else Severity.WARNING
    return Diagnosis(severity, merge, message, related, remedies, shown.witness if shown else ())


def _insertion(subject: Subject, pack: Pack) -> Iterator[Remedy]:
    merge, field = pack.operation, pack.field
    result, *sources = merge.operands
    others = [source for source in sources if source is not field.register]
    if merge.guard is None and field.bits & 1 and len(others) == 1 and isinstance(others[0], Register):
        operands = f"{result}, {field.register}, {others[0]}, 0, {field.bits.bit_length()}"
        edit = replace(subject.source, merge.instruction, f"bfi.b{field.register.type.width} {operands};")
        yield Remedy("pack with bfi, which reads no upper bits", (edit,))
