"""Why a spelling fits no form, and the nearest one that does."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, lru_cache
from itertools import product, takewhile

from ptxrw.ir.types import TYPES
from ptxrw.isa.forms import Form, ModifierSlot, Spelling
from ptxrw.isa.legality.declarations import DECLARABLE_TYPES
from ptxrw.isa.legality.problems import suggestion
from ptxrw.isa.matching import forms_spelled
from ptxrw.isa.table import forms_by_opcode
from ptxrw.syntax.tokens import quoted
from ptxrw.wording import either

_MOST_MODIFIERS = 24  # beyond this, nothing legal is near
_FORMS_TRIED = 3

# ptxas reads each of these as one name, so no other modifier can come before or between its parts.
_LONG_NAMES = """
    bar.{cta}.{red|arrive} bar.warp barrier.{cta}.{red|arrive} barrier.cluster.arrive|wait brx.idx
    clmad|dp2a|mad24|madc|mul24.lo|hi mad|mul.lo|hi|wide div.full shf.l|r cvta.to
    clusterlaunchcontrol.query_cancel clusterlaunchcontrol.try_cancel.async createpolicy.cvt|fractional|range
    cp.async.{wait_all|wait_group|commit_group} cp.async.mbarrier.arrive
    cp.async.bulk.{commit_group|wait_group|prefetch} cp.reduce.async.bulk red|st.async st.bulk
    fence|membar.proxy pmevent.mask setmaxnreg.inc|dec
    mbarrier.arrive|arrive_drop.{expect_tx} mbarrier.test_wait|try_wait.{parity}
    mbarrier.init|inval|expect_tx|complete_tx|pending_count|check_layout
    wgmma.mma_async|fence|commit_group|wait_group wmma.mma wmma.load|store.a|b|c|d
"""


@dataclass
class _Misfit:
    """How a spelling falls into the slots of one form."""

    form: Form
    kept: dict[int, str] = field(default_factory=dict)  # by slot
    wrong_types: dict[int, str] = field(default_factory=dict)  # by slot
    extra: list[str] = field(default_factory=list)

    @property
    def missing(self) -> list[ModifierSlot]:
        taken = self.kept | self.wrong_types
        return [slot for index, slot in enumerate(self.form.slots) if not slot.optional and index not in taken]

    @property
    def distance(self) -> int:
        """A writer is surer of types than of other modifiers, and a modifier in place of another is one mistake."""
        extra_types = sum(modifier in TYPES for modifier in self.extra)
        return 3 * len(self.wrong_types) + 2 * max(len(self.extra), len(self.missing)) + 2 * extra_types


def _misfit(form: Form, spelling: Spelling) -> _Misfit:
    misfit = _Misfit(form)
    slots = list(enumerate(form.slots))
    type_slots = ((index, slot) for index, slot in slots if slot.holds_type)  # used up, as types come in order
    for modifier in spelling.modifiers:
        if modifier in TYPES:
            places = (index for index, slot in type_slots if modifier in slot.choices or not slot.optional)
        else:
            places = (index for index, slot in slots if modifier in slot.choices and index not in misfit.kept)
        place = next(places, None)
        if place is None:
            misfit.extra.append(modifier)
        elif modifier in form.slots[place].choices:
            misfit.kept[place] = modifier
        else:
            misfit.wrong_types[place] = modifier
    return misfit


@cache
def _vocabulary(opcode: str) -> frozenset[str]:
    return frozenset(choice for form in forms_by_opcode()[opcode] for slot in form.slots for choice in slot.choices)


@lru_cache(maxsize=4096)
def may_be_legal(spelling: Spelling) -> bool:
    """Whether the spelling falls among instructions of which the table has only approximate forms."""
    forms = forms_by_opcode().get(spelling.opcode, ())
    loose = [form for form in forms if form.approximate]
    if len(loose) == len(forms):
        return bool(forms)
    names = (takewhile(lambda slot: len(slot.choices) == 1 and not slot.optional, form.slots) for form in loose)
    return any(all(slot.choices[0] in spelling for slot in name) for name in names)


def has_new_word(spelling: Spelling) -> bool:
    """Whether the opcode is unknown, or has a modifier that none of its forms has and that is no basic type."""
    if spelling.opcode not in forms_by_opcode():
        return True
    return not set(spelling.modifiers) <= _vocabulary(spelling.opcode).union(DECLARABLE_TYPES)


def is_incomplete(spelling: Spelling) -> bool:
    """Whether the spelling is a legal one with a required modifier left out."""
    misfits = (_misfit(form, spelling) for form in forms_by_opcode()[spelling.opcode])
    return any(misfit.missing and not misfit.extra and not misfit.wrong_types for misfit in misfits)


@cache
def _long_names(opcode: str) -> list[tuple[str, ...]]:
    """Returns what follows the opcode in each of its compound names, the longest first."""
    names = []
    for pattern in _LONG_NAMES.split():
        opcodes, *parts = pattern.split(".")
        if opcode in opcodes.split("|"):
            choices = (part.replace("{", "|").removesuffix("}").split("|") for part in parts)  # `{a}` is nothing or a
            names += [tuple(filter(None, chosen)) for chosen in product(*choices)]
    return sorted(names, key=len, reverse=True)


def _with_name_first(spelling: Spelling) -> str:
    parts = next((name for name in _long_names(spelling.opcode) if set(name) <= set(spelling.modifiers)), ())
    return ".".join((spelling.opcode, *parts, *(modifier for modifier in spelling.modifiers if modifier not in parts)))


def misplaced_modifier(spelling: Spelling) -> str | None:
    corrected = _with_name_first(spelling)
    if corrected == str(spelling):
        return None
    return f"`{spelling}` has a modifier in the middle of the instruction's name. Write `{corrected}`"


@lru_cache(maxsize=4096)
def why_misspelled(spelling: Spelling) -> str:
    forms = forms_by_opcode().get(spelling.opcode)
    if forms is None:
        hint = suggestion(spelling.opcode.lower(), forms_by_opcode())
        return f"there is no instruction {quoted(spelling.opcode)}{hint}"
    misfits = sorted((_misfit(form, spelling) for form in forms), key=lambda misfit: misfit.distance)
    cause = _cause(spelling, misfits)
    if len(spelling.modifiers) > _MOST_MODIFIERS:
        return cause
    nearest = _nearest(spelling, misfits[:_FORMS_TRIED])
    return cause if nearest is None else f"{cause}. The nearest legal spelling is `{nearest}`"


def _nearest(spelling: Spelling, misfits: list[_Misfit]) -> str | None:
    candidates = (candidate for misfit in misfits for candidate in _corrections(spelling, misfit))
    nearest = next(filter(forms_spelled, candidates), None)
    return None if nearest is None else _with_name_first(nearest)


def _cause(spelling: Spelling, misfits: list[_Misfit]) -> str:
    opcode, best = spelling.opcode, misfits[0]
    for modifier in spelling.modifiers:
        if modifier not in _vocabulary(opcode):
            return f"`{opcode}` has no {'type' if modifier in TYPES else 'modifier'} {quoted(f'.{modifier}')}"
    if best.extra:
        return _why_extra(spelling, best)
    if best.wrong_types:
        return f"`{spelling}` cannot have {_any_of(best.wrong_types.values())} in that place"
    if best.missing:
        alike = [misfit for misfit in misfits if misfit.distance == best.distance and not misfit.extra]
        choices = dict.fromkeys(choice for misfit in alike for slot in misfit.missing[:1] for choice in slot.choices)
        return f"`{spelling}` needs {'a type' if best.missing[0].holds_type else _any_of(choices)}"
    cause = best.form.constraint and best.form.constraint(spelling)
    return cause or f"the types of `{spelling}` are out of order"


def _any_of(modifiers: Iterable[str]) -> str:
    return either(f".{modifier}" for modifier in modifiers)


def _why_extra(spelling: Spelling, misfit: _Misfit) -> str:
    extra = misfit.extra[0]
    if extra in TYPES:
        return f"{quoted(str(spelling))} has a type too many"
    rival = next((kept for index, kept in misfit.kept.items() if extra in misfit.form.slots[index].choices), None)
    if rival is not None:
        return f".{extra} is written twice" if rival == extra else f".{rival} and .{extra} exclude each other"
    rest = ".".join((spelling.opcode, *(modifier for modifier in spelling.modifiers if modifier != extra)))
    return f".{extra} does not go with `{rest}`"


def _corrections(spelling: Spelling, misfit: _Misfit) -> Iterator[Spelling]:
    for variant in _variants(_filled(misfit), misfit.form.slots):
        modifiers = (variant[index] for index in sorted(variant))
        yield Spelling.of(".".join((spelling.opcode, *modifiers)))


def _filled(misfit: _Misfit) -> dict[int, str]:
    """Returns, for each slot of the form, the nearest modifier that fills it."""
    filled = dict(misfit.kept)
    typos = [modifier for modifier in misfit.extra if modifier not in _vocabulary(misfit.form.opcode)]
    for index, slot in enumerate(misfit.form.slots):
        if index in misfit.wrong_types:
            filled[index] = _nearest_type(misfit.wrong_types[index], slot)
        elif index not in filled:
            meant = [choice for typo in typos for choice in get_close_matches(typo[:80], slot.choices, n=1, cutoff=0.7)]
            if meant or not slot.optional:
                filled[index] = (meant or slot.choices)[0]
    return filled


def _variants(filled: dict[int, str], slots: Sequence[ModifierSlot]) -> Iterator[dict[int, str]]:
    """Yields the modifiers, then variants in case a constraint fails: one dropped, one changed, or no optional one."""
    yield filled
    for dropped in reversed(filled):
        if slots[dropped].optional:
            yield {index: modifier for index, modifier in filled.items() if index != dropped}
    for index, slot in enumerate(slots):
        if not slot.holds_type:
            yield from (filled | {index: choice} for choice in slot.choices)
    yield {index: modifier for index, modifier in filled.items() if not slots[index].optional}


def _nearest_type(name: str, slot: ModifierSlot) -> str:
    given = TYPES[name]

    def distance(choice: str) -> tuple[bool, int, bool]:
        other = TYPES.get(choice, given)
        return other.width < given.width, abs(other.width - given.width), other.kind is not given.kind

    return min(slot.choices, key=distance)
