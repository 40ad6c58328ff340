"""Real numbers as residues: how they are read from pieces and put back, and the arithmetic on them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ptxrw.machine.lanes import Flags, distinct
from ptxrw.machine.reals.bounds import INPUT, NOTHING, Complexity, PolynomialBounds, ValueBounds, joined
from ptxrw.machine.reals.constants import constants_of
from ptxrw.machine.reals.field import PrimeField, Residues, Trial
from ptxrw.machine.reals.flags import unless_empty
from ptxrw.machine.reals.values import BOUNDS_SHIFT, EXPONENT, KIND_MASK, KIND_OF, RESIDUE, TAG, Kind, Pieces
from ptxrw.terms.evaluation import WORD
from ptxrw.terms.floats import BF16, F32, Format
from ptxrw.undecided import UndecidedError

_BYTE_MASK = 7  # the bits of a tag that say at which byte a piece starts
_UPPER_HALF = 2
_REMEMBERED = 8  # instructions


Contraction: TypeAlias = Callable[[PrimeField, Residues, Residues, Residues], Residues]


class Reals(NamedTuple):
    """A real number in each lane."""

    residues: Residues
    exponents: Residues | None  # the residues modulo q, if the value may be an exponent
    bounds: ValueBounds
    known: Flags | None = None  # the lanes that were read from known bits, if there are any
    unreal: Flags | None = None  # the lanes that hold no real number, if there are any. Their residues mean nothing


class _Choice(NamedTuple):
    """Where the condition is 1, the result of a select is that arm."""

    condition: Residues
    result: Residues
    arm: Reals


class Algebra:
    """The arithmetic of one run. A result is the image of the exact one, so equal expressions get equal residues."""

    def __init__(self, trial: Trial, *, has_exponentials: bool) -> None:
        self.trial = trial
        self.has_exponentials = has_exponentials
        self.fields = EXPONENT + has_exponentials
        self.complexity = Complexity()
        self.reciprocals: set[int] = set()  # each n for which a constant was read as 1/n
        self.has_widened_bf16 = False  # that was rounded first, which no conversion shows since widening only shifts
        self._p, self._q = trial.values, trial.exponents
        self.recent_exponents: deque[Reals] = deque(maxlen=_REMEMBERED)
        self._recent_choices: deque[_Choice] = deque(maxlen=_REMEMBERED)
        self._bounds = [NOTHING]
        self._numbers = {NOTHING: 0}
        self._constant = lru_cache(1 << 12)(lambda form, bits: self._constants(form, np.array([bits])))

    # Tags

    def tag(self, kind: int, bounds: ValueBounds) -> int:
        number = self._numbers.setdefault(bounds, len(self._bounds))
        if number == len(self._bounds):
            self._bounds.append(bounds)
        return number << BOUNDS_SHIFT | kind

    def _all_bounds(self, tags: Residues) -> list[ValueBounds]:
        numbers = tags.ravel() >> BOUNDS_SHIFT
        highest = int(numbers.max(initial=0))
        others = numbers[(numbers != highest) & (numbers != 0)]
        return [self._bounds[number] for number in (highest, *(distinct(others).tolist() if len(others) else ()))]

    def bounds_of(self, tags: Residues) -> ValueBounds:
        return joined(self._all_bounds(tags))

    def are_alike(self, rows: Pieces) -> bool:
        """Says whether the rows have the same constants, or one bound for all of them loses nothing that matters."""
        if rows.data.shape[1] == 1:
            return not np.count_nonzero(rows.data != rows.data[:, :, :1])
        return len({bounds.character for bounds in self._all_bounds(rows.data[:, TAG])}) == 1

    def variables(self, name: Hashable, words: Sequence[Residues], bounds: ValueBounds) -> Reals:
        """Returns the results of a random function of some words."""
        exponents = self._q.reduced(self.trial.hash((name, "modulo q"), *words)) if self.has_exponentials else None
        return Reals(self.trial.hash(name, *words), exponents, bounds)

    def undefined(self, width: int) -> Pieces:
        data = np.zeros((-(-width // WORD), self.fields, 1), np.int64)
        data[:, TAG] = Kind.UNDEFINED
        return Pieces(data, width)

    # Pieces

    def pieces(self, reals: Reals, kind: int, width: int) -> Pieces:
        data = np.empty((1, self.fields, *reals.residues.shape), np.int64)
        data[0, RESIDUE], data[0, TAG] = reals.residues, self.tag(kind, reals.bounds)
        if self.has_exponentials:
            data[0, EXPONENT] = 0 if reals.exponents is None else reals.exponents
        if reals.unreal is not None:
            np.copyto(data[0, TAG], Kind.UNDEFINED, where=reals.unreal)
        return Pieces(data, width)

    def whole(self, value: Pieces) -> Residues:
        """Returns the fields of the value as one piece. Pieces that do not belong together give an opaque one."""
        data = value.data
        if value.width > WORD:
            raise UndecidedError(f"arithmetic on {value.width} bits of data is not modelled over the reals")
        if len(data) == 1:
            return value.cut(value.width, self.fields)[0]  # type: ignore[no-any-return]
        data = value.cut(value.grain, self.fields)
        residues, tags = data[:, RESIDUE], data[:, TAG]
        steps = np.arange(0, value.width // 8, value.grain // 8).reshape(-1, *[1] * len(value.shape))
        belong = ((tags == tags[0] + steps) & (residues == residues[0])).all(axis=0) & (tags[0] != 0)
        if belong.all():
            return data[0]  # type: ignore[no-any-return]
        whole: Residues = data[0].copy()
        is_known, is_lost = ~tags.any(axis=0), is_undefined(tags).any(axis=0)
        np.copyto(whole[RESIDUE], value.known_bits().view(np.int64), where=is_known)
        np.copyto(whole[TAG], Kind.UNDEFINED, where=is_lost)
        is_mixed = ~(belong | is_known | is_lost)
        if is_mixed.any() and value.width == F32.width:
            is_mixed &= ~self._widen_bf16(value, whole)
        if is_mixed.any():
            np.copyto(whole, self.opaque(("pieces", value.grain), list(data), Kind.OPAQUE), where=is_mixed)
        return whole

    def _widen_bf16(self, value: Pieces, whole: Residues) -> Flags:
        """Puts in the f32 of each lane that has zeros below a bf16 or the upper half of an f32. Returns those lanes."""
        low, high = (self.whole(value.bits(start, BF16.width)) for start in (0, BF16.width))
        kinds = high[TAG] & KIND_MASK
        is_widened: Flags = ~low[:EXPONENT].any(axis=0) & np.isin(kinds, (KIND_OF[BF16], KIND_OF[F32] + _UPPER_HALF))
        if is_widened.any() and not self.has_widened_bf16:
            is_cut = (kinds[is_widened] != KIND_OF[BF16]).any()
            self.has_widened_bf16 = bool(is_cut) or not self.bounds_of(high[TAG]).is_input
        np.copyto(whole, high, where=is_widened)
        np.copyto(whole[TAG], high[TAG] - kinds + KIND_OF[F32], where=is_widened)
        return is_widened

    def identity(self, whole: Residues) -> Residues:
        """Returns a word that tells a piece from all others of its width."""
        return whole[RESIDUE] ^ self.trial.hash("kind", whole[TAG] & KIND_MASK)  # type: ignore[no-any-return]

    def opaque(self, name: Hashable, wholes: list[Residues], kind: int, *, commutes: bool = False) -> Residues:
        """Returns the fields of what a random function makes of whole pieces."""
        words = [self.identity(whole) for whole in wholes]
        if commutes:
            words[:2] = np.minimum(words[0], words[1]), np.maximum(words[0], words[1])
        bounds = joined(self.hashed(whole[TAG]) for whole in wholes)
        result: Residues = self.pieces(self.variables(name, words, bounds), kind, WORD).data[0]
        for whole in wholes:
            np.copyto(result[TAG], Kind.UNDEFINED, where=is_undefined(whole[TAG]))
        return result

    def hashed(self, tags: Residues) -> ValueBounds:
        """Returns the bounds of a hash of pieces. A chain of hashes adds no depth, since it has no terms to cancel."""
        bounds, kinds = self.bounds_of(tags), tags & KIND_MASK
        if (is_real := kinds >= Kind.CONDITION).any():
            atom = self.complexity.atom(self.bounds_of(tags[is_real]), tags.size, is_hashed_once=True)
            return atom._replace(depth=max(atom.depth, bounds.depth))
        self.complexity.hashes += 1
        return ValueBounds(INPUT.numerator, atoms=1.0, depth=bounds.depth, is_hashed_once=True)

    def read(self, form: Format, value: Pieces) -> Reals:
        """Reads the bits as floats of that format."""
        if (numbers := value.numbers()) is not None:
            is_scalar = numbers.ndim == 1 and not np.count_nonzero(numbers != numbers[0])
            return self._constant(form, numbers.item(0)) if is_scalar else self._constants(form, numbers)
        whole = self.whole(value)
        tags, wanted = whole[TAG], KIND_OF[form]
        first = tags.item(0)
        if first & KIND_MASK == wanted and (tags.size == 1 or not np.count_nonzero(tags != first)):
            return self._held(whole, self._bounds[first >> BOUNDS_SHIFT])
        kinds = tags & KIND_MASK
        is_real = kinds == wanted
        is_zero = (tags | whole[RESIDUE]) == 0
        if (is_real | is_zero).all():
            return self._held(whole, self.bounds_of(tags))._replace(known=unless_empty(is_zero))
        if form is F32 or form is BF16:
            is_real |= (
                (kinds == Kind.UNIT) | (kinds == Kind.SCALE) if form is F32 else kinds == KIND_OF[F32] + _UPPER_HALF
            )
        reals = self._held(whole, self.bounds_of(tags))
        if (is_finite := kinds & ~_BYTE_MASK == Kind.FINITE).any():
            self.complexity.hashes += 1
            words = [whole[RESIDUE], kinds, *whole[EXPONENT:]]
            reals = chosen(is_finite, self.variables(form, words, reals.bounds), reals)
        known = kinds == Kind.KNOWN
        unreal = ~(is_real | is_finite | known)
        if not known.any():
            return reals._replace(unreal=unless_empty(unreal))
        bits = whole[RESIDUE] * known
        constants = self._constants(form, bits.view(np.uint64)) if bits.any() else self._constant(form, 0)
        unreal = unreal if constants.unreal is None else unreal | constants.unreal
        return chosen(known, constants, reals)._replace(known=known, unreal=unless_empty(unreal))

    def condition(self, value: Pieces) -> Reals:
        """Reads a predicate as a number."""
        whole = self.whole(value)
        known, reals = whole[TAG] == 0, self._held(whole, self.bounds_of(whole[TAG]))
        exponents = None if reals.exponents is None else np.where(known, reals.residues, reals.exponents)
        return Reals(
            reals.residues, exponents, reals.bounds, unless_empty(known), unless_empty(is_undefined(whole[TAG]))
        )

    def _held(self, whole: Residues, bounds: ValueBounds) -> Reals:
        has_exponents = self.has_exponentials and not bounds.has_exponential
        return Reals(whole[RESIDUE], whole[EXPONENT] if has_exponents else None, bounds)

    def _constants(self, form: Format, bits: Residues) -> Reals:
        constants = constants_of(form, bits)
        self.reciprocals |= constants.reciprocals
        self.complexity.divisors |= constants.reciprocals
        exponents = constants.residues(self._q) if self.has_exponentials else None
        known = np.ones(bits.shape, np.bool_)
        return Reals(
            constants.residues(self._p), exponents, constants.bounds, known, unless_empty(~constants.is_finite)
        )

    def number(self, value: float) -> Reals:
        """Returns a number that an f32 holds exactly."""
        return self._constant(F32, F32.nearest(abs(value)) | F32.sign_bit * (value < 0))

    # Arithmetic

    def add(self, a: Reals, b: Reals) -> Reals:
        exponents = None if a.exponents is None or b.exponents is None else self._q.reduced(a.exponents + b.exponents)
        return Reals(self._p.reduced(a.residues + b.residues), exponents, a.bounds.plus(b.bounds))

    def negate(self, a: Reals) -> Reals:
        exponents = None if a.exponents is None else self._q.reduced(-a.exponents)
        return Reals(self._p.reduced(-a.residues), exponents, a.bounds._replace(extreme="", is_positive=False))

    def subtract(self, a: Reals, b: Reals) -> Reals:
        return self.add(a, self.negate(b))

    def multiply(self, a: Reals, b: Reals) -> Reals:
        exponents = None if a.exponents is None or b.exponents is None else self._q.multiply(a.exponents, b.exponents)
        return Reals(self._p.multiply(a.residues, b.residues), exponents, a.bounds.times(b.bounds))

    def fma(self, a: Reals, b: Reals, c: Reals) -> Reals:
        exponents = None
        if a.exponents is not None and b.exponents is not None and c.exponents is not None:
            exponents = self._q.multiply(a.exponents, b.exponents, c.exponents)
        residues = self._p.multiply(a.residues, b.residues, c.residues)
        return Reals(residues, exponents, a.bounds.times(b.bounds).plus(c.bounds))

    def sum_of_products(self, how: Contraction, depth: int, left: Reals, right: Reals, addend: Reals) -> Reals:
        exponents = None
        if left.exponents is not None and right.exponents is not None and addend.exponents is not None:
            exponents = how(self._q, left.exponents, right.exponents, addend.exponents)
        bounds = left.bounds.times(right.bounds).summed(depth).plus(addend.bounds)
        residues = how(self._p, left.residues, right.residues, addend.residues)
        may_be_zero = left.known is not None or right.known is not None
        return Reals(residues, exponents, bounds._replace(is_positive=False) if may_be_zero else bounds)

    def inverse(self, a: Reals) -> Reals:
        """The lanes that are zero come out as no real number."""
        residues = self._p.inverse(a.residues)
        exponents = None if a.exponents is None else self._q.inverse(a.exponents)
        is_zero = residues == 0 if exponents is None else (residues == 0) | (exponents == 0)
        return Reals(residues, exponents, a.bounds.inverse(), unreal=unless_empty(is_zero))

    def atom(self, name: object, *operands: Reals) -> Reals:
        """Applies a function of which nothing is known."""
        words, bounds = words_of(operands), joined(each.bounds for each in operands)
        lanes = max(word.size for word in words)
        return self.variables(
            name, words, self.complexity.atom(bounds, lanes, is_hashed_once=len(words) == len(operands))
        )

    def exp2(self, a: Reals) -> Reals:
        if a.exponents is None:
            atom = self.atom("exp2", a)
            return atom._replace(bounds=atom.bounds._replace(is_positive=True))
        self.complexity.exponents = self.complexity.exponents.join(a.bounds)
        degree = 1 + a.bounds.numerator.degree + a.bounds.denominator.degree
        bounds = ValueBounds(
            PolynomialBounds(degree),
            atoms=a.bounds.atoms,
            depth=a.bounds.depth,
            members=a.bounds.members,
            is_hashed_once=a.bounds.is_hashed_once,
        )
        return Reals(self.trial.exp2(a.exponents), None, bounds._replace(has_exponential=True, is_positive=True))

    def logarithm(self, power: Reals, lanes: Flags) -> Reals | None:
        """Returns the exponents, if in those lanes the values are powers of two with `recent_exponents`."""
        found, exponent = ~np.broadcast_to(lanes, power.residues.shape), self.number(0)
        for operand in reversed(self.recent_exponents):
            if operand.exponents is None:
                continue
            powers = self.trial.exp2(operand.exponents)
            order = np.argsort(powers, axis=None)
            places = order.take(np.searchsorted(powers.take(order), power.residues), mode="clip")
            if (matches := (powers.take(places) == power.residues) & ~found).any():
                match = Reals(operand.residues.take(places), operand.exponents.take(places), operand.bounds)
                found, exponent = found | matches, chosen(matches, match, exponent)
            if found.all():
                return exponent
        return None

    def remember_choice(self, condition: Reals, result: Reals, arm: Reals) -> None:
        self._recent_choices.append(_Choice(condition.residues, result.residues, arm))

    def assuming(self, condition: Reals, value: Reals) -> Reals:
        """Returns the value for where the condition holds: the arm, if a recent select on that has given it."""
        for choice in self._recent_choices:
            if choice.result.shape == value.residues.shape and choice.condition.shape == condition.residues.shape:
                is_chosen = (choice.result == value.residues) & (choice.condition == condition.residues)
                value = chosen(is_chosen, choice.arm, value) if is_chosen.any() else value
        return value

    def extreme(self, name: str, a: Reals, b: Reals) -> Reals:
        """Returns the "max" or the "min". The latter is the negated maximum of the negated operands."""
        words = words_of([a, b] if name == "max" else [self.negate(a), self.negate(b)])
        ours, theirs, is_hashed_once = words[::2], words[1::2], len(words) == 2
        residues, *exponents = self.trial.union(ours, theirs)
        if is_hashed_once and self.has_exponentials:
            exponents = [self._q.reduced(self.trial.hash("maximum modulo q", residues))]
        bounds = self.as_extreme(name, a.bounds, residues.size, is_hashed_once=is_hashed_once)
        bounds = bounds.join(self.as_extreme(name, b.bounds, 0, is_hashed_once=is_hashed_once))
        result = Reals(residues, exponents[0] if exponents else None, bounds)
        result = result if name == "max" else self.negate(result)
        if (are_same := are_equal(a, b)).any():
            result = chosen(are_same, a, result)
        return result._replace(bounds=bounds._replace(members=a.bounds.members + b.bounds.members))

    def as_extreme(self, name: str, operand: ValueBounds, lanes: int, *, is_hashed_once: bool) -> ValueBounds:
        """Returns bounds that hold for an operand of a "max" or a "min", and for the result too."""
        if operand.extreme == name and operand.is_hashed_once == is_hashed_once:
            self.complexity.count(lanes)
            return operand
        atom = self.complexity.atom(operand, lanes, is_hashed_once=is_hashed_once)
        return atom.join(operand)._replace(extreme=name, is_positive=False)


def words_of(operands: Sequence[Reals]) -> list[Residues]:
    """Returns what an atom is keyed by: the residues modulo p, then those modulo q if they are a second test."""
    exponents = [each.exponents for each in operands if each.exponents is not None and not each.bounds.is_hashed_once]
    return [*(each.residues for each in operands), *(exponents if len(exponents) == len(operands) else ())]


def are_equal(a: Reals, b: Reals) -> Flags:
    equal: Flags = a.residues == b.residues
    return equal if a.exponents is None or b.exponents is None else equal & (a.exponents == b.exponents)


def chosen(holds: Flags, if_true: Reals, otherwise: Reals) -> Reals:
    exponents = None
    if if_true.exponents is not None and otherwise.exponents is not None:
        exponents = np.where(holds, if_true.exponents, otherwise.exponents)
    return Reals(
        np.where(holds, if_true.residues, otherwise.residues), exponents, if_true.bounds.join(otherwise.bounds)
    )


def is_undefined(tags: Residues) -> Flags:
    flags: Flags = tags & KIND_MASK & ~_BYTE_MASK == Kind.UNDEFINED
    return flags
