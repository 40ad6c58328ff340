"""Arithmetic modulo a prime on arrays of int64, and the random choices of one trial."""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property
from hashlib import blake2b
from random import Random
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Residues: TypeAlias = NDArray[np.int64]

HASH_BITS = 55  # p has one bit more, and q as many
SAFE_PRIMES = 2.0**43  # there are more than this many to choose p from

_UNION_BITS = HASH_BITS - 1  # so that the hash of a multiset is a residue modulo q
_UNION_MASK = (1 << _UNION_BITS) - 1
_LIMB_BITS, _LIMBS = 19, 3  # a double holds the sum of 2^15 products of limbs exactly
_UNREDUCED = 64  # residues, whose sum fits in an int64
_WINDOW_BITS = 11
_FEW = 128  # lanes, for which the number of numpy calls matters more than their speed
_WITNESSES = (2, 3, 5, 7, 11, 13, 17, 19, 23)  # they decide Miller and Rabin's test below 2^61
_MULTIPLIERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0x9E3779B97F4A7C15)
_ROUNDS = [(each & _UNION_MASK, pow(each, -1, 1 << _UNION_BITS)) for each in _MULTIPLIERS]


class PrimeField:
    """The residues modulo a prime below 2^56."""

    def __init__(self, prime: int) -> None:
        self.prime = prime
        self._modulus = np.array(prime, np.int64)
        self._reciprocal = np.array(1 / prime)

    def reduced(self, numbers: Residues) -> Residues:
        if numbers.size < _FEW:
            return numbers % self._modulus
        return numbers - numbers // self.prime * self._modulus  # numpy divides quickly only in `//`

    def multiply(self, a: Residues, b: Residues, addend: Residues | None = None) -> Residues:
        """A quotient in doubles is off by less than 64, so the remainder fits in the 64 bits that wrap."""
        remainder = a * b - (a * self._reciprocal * b).astype(np.int64) * self._modulus
        return self.reduced(remainder if addend is None else remainder + addend)

    def dot(self, left: Residues, right: Residues, addend: Residues) -> Residues:
        """Sums the products along the second axis."""
        for start in range(0, left.shape[1], _UNREDUCED):
            part = slice(start, start + _UNREDUCED)
            addend = self.reduced(addend + self.multiply(left[:, part], right[:, part]).sum(axis=1))
        return addend

    def inverse(self, values: Residues) -> Residues:
        """Returns the inverses, and zero for zero."""
        values = self.reduced(values)
        return np.where(values == 0, 0, self._inverse(values + (values == 0)))

    def _inverse(self, values: Residues) -> Residues:
        """This is Montgomery's trick, on a tree of products."""
        flat = values.ravel()
        if len(flat) <= _FEW // 8:
            return np.array([pow(each, -1, self.prime) for each in flat.tolist()], np.int64).reshape(values.shape)
        pairs = np.append(flat, np.ones(len(flat) % 2, np.int64)).reshape(2, -1)
        inverses = self.multiply(pairs[::-1], self._inverse(self.multiply(pairs[0], pairs[1])))
        return inverses.ravel()[: len(flat)].reshape(values.shape)

    def matmul(self, rows: Residues, columns: Residues, addend: Residues) -> Residues:
        """Multiplies stacks of matrices exactly, limb by limb in doubles. Both have their depth last."""
        weights = [1 << _LIMB_BITS * limb for limb in range(_LIMBS)]
        left = np.concatenate(_limbs(rows), axis=-1)
        right = np.concatenate([self.multiply(columns, np.array(weight)) for weight in weights], axis=-1)
        low, middle, high = (left @ limb.swapaxes(-1, -2) for limb in _limbs(right))
        quotient = (high * (weights[2] / self.prime)).astype(np.int64)
        total = addend + low.astype(np.int64) - quotient * self._modulus
        total += (
            middle.astype(np.int64) * weights[1] - (middle * (weights[1] / self.prime)).astype(np.int64) * self.prime
        )
        total += high.astype(np.int64) * weights[2]
        return self.reduced(total)

    def powers(self, base: int, count: int) -> Residues:
        """Returns the first so many powers of a number, from the zeroth on."""
        powers = np.ones(1, np.int64)
        while len(powers) < count:
            powers = np.append(powers, self.multiply(powers, np.array(pow(base, len(powers), self.prime))))
        return powers[:count]

    def of_doubles(self, numbers: NDArray[np.float64]) -> Residues:
        """Returns the residues of finite doubles, each of which is a fraction with a power of two below."""
        fractions, exponents = np.frexp(numbers)
        significands = self.reduced(np.ldexp(fractions, 53).astype(np.int64))
        return self.multiply(significands, self._powers_of_two[exponents + 1074])

    @cached_property
    def _powers_of_two(self) -> Residues:
        return self.multiply(self.powers(2, 2100), np.array(pow(2, -1074 - 53, self.prime)))


def _limbs(values: Residues) -> list[NDArray[np.float64]]:
    return [(values >> _LIMB_BITS * limb & (1 << _LIMB_BITS) - 1).astype(np.float64) for limb in range(_LIMBS)]


class Trial:
    """All that is random in one test: the primes p = 2q + 1, a number of order q modulo p, and the key of the hashes.

    The runs whose fingerprints are compared must share a trial. It depends on the seed alone.
    """

    def __init__(self, seed: str) -> None:
        random = Random(seed)
        q = _drawn(random, 1 << HASH_BITS - 1, 1 << HASH_BITS, lambda n: _is_prime(n) and _is_prime(2 * n + 1))
        self.values, self.exponents = PrimeField(2 * q + 1), PrimeField(q)
        self._root = pow(random.randrange(2, 2 * q), 2, 2 * q + 1)
        self._union_modulus = _drawn(random, _UNION_MASK - (1 << 16), _UNION_MASK, _is_prime)
        self._round_keys = [random.getrandbits(_UNION_BITS) for _ in range(len(_MULTIPLIERS) + 1)]
        secret = random.randbytes(16)
        self._key_of = cache(lambda name: np.frombuffer(blake2b(repr(name).encode(), key=secret).digest(), np.uint64))

    def hash(self, name: Hashable, *operands: Residues) -> Residues:
        """Applies the random function of that name, whose `repr` must tell it from all others."""
        keys = self._key_of(name)
        state = keys[0]
        for operand in operands:
            state = _mixed(state ^ operand.view(np.uint64)) + keys[1]
        hashes: Residues = (_mixed(state) >> np.uint64(64 - HASH_BITS)).view(np.int64)
        return hashes

    def exp2(self, exponents: Residues) -> Residues:
        """Maps residues modulo q to residues modulo p, and sums to products."""
        factors = [
            table[exponents >> _WINDOW_BITS * index & len(table) - 1] for index, table in enumerate(self._windows)
        ]
        product: Residues = factors.pop()
        for factor in factors:
            product = self.values.multiply(product, factor)
        return product

    @cached_property
    def _windows(self) -> list[Residues]:
        bases = (pow(self._root, 1 << low, self.values.prime) for low in range(0, HASH_BITS, _WINDOW_BITS))
        return [self.values.powers(base, 1 << _WINDOW_BITS) for base in bases]

    def union(self, a: Sequence[Residues], b: Sequence[Residues]) -> list[Residues]:
        """Hashes the union of two multisets: it adds, as seen through a random permutation of one word or two."""
        totals = (ours + theirs for ours, theirs in zip(self._permuted(a), self._permuted(b), strict=True))
        first, *rest = (total - self._union_modulus * (total >= self._union_modulus) for total in totals)
        if not rest:
            return [self._unscrambled(first)]
        first = self._unscrambled(first) ^ rest[0]
        second = self._unscrambled(rest[0]) ^ first
        return [self._unscrambled(first), second]

    def _permuted(self, words: Sequence[Residues]) -> list[Residues]:
        first, *rest = (
            word & _UNION_MASK ^ (word >> _UNION_BITS) * self._round_keys[-1] & _UNION_MASK for word in words
        )
        first = self._scrambled(first)
        if not rest:
            return [first]
        second = self._scrambled(rest[0] ^ first)
        return [self._scrambled(first ^ second), second]

    def _scrambled(self, word: Residues) -> Residues:
        for key, (multiplier, _) in zip(self._round_keys, _ROUNDS, strict=False):
            word = (word ^ key) * multiplier & _UNION_MASK
            word ^= word >> _UNION_BITS // 2
        return word

    def _unscrambled(self, word: Residues) -> Residues:
        for key, (_, inverse) in reversed(list(zip(self._round_keys, _ROUNDS, strict=False))):
            word = ((word ^ word >> _UNION_BITS // 2) * inverse & _UNION_MASK) ^ key
        return word


def _mixed(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The output function of SplitMix64."""
    words = (words ^ words >> np.uint64(30)) * np.uint64(_MULTIPLIERS[0])
    words = (words ^ words >> np.uint64(27)) * np.uint64(_MULTIPLIERS[1])
    return words ^ words >> np.uint64(31)


def _drawn(random: Random, start: int, stop: int, is_wanted: Callable[[int], bool]) -> int:
    while not is_wanted(number := random.randrange(start, stop)):
        pass
    return number


def _is_prime(number: int) -> bool:
    if any(number % witness == 0 for witness in _WITNESSES):
        return False
    twos = ((number - 1) & (1 - number)).bit_length() - 1
    for witness in _WITNESSES:
        power = pow(witness, number - 1 >> twos, number)
        if power != 1 and all(pow(power, 1 << step, number) != number - 1 for step in range(twos)):
            return False
    return True
