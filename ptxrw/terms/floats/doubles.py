"""Error-free transformations: what numpy's round-to-nearest doubles lose, found with those doubles themselves."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Floats: TypeAlias = npt.NDArray[np.floating[Any]]

# Below this, the error of a product may underflow.
_LEAST_SAFE = 2.0**-900


def two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded sum and its exact error (Knuth)."""
    total = a + b
    part_of_b = total - a
    return total, (a - (total - part_of_b)) + (b - part_of_b)


def _halves(value: Floats) -> tuple[Floats, Floats]:
    spread = value * (2**27 + 1)
    high = spread - (spread - value)
    return high, value - high


def two_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """The rounded product and its exact error (Dekker). The error is not finite where it cannot be had."""
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product = a * b
    error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return product, np.where((np.abs(product) > _LEAST_SAFE) | (a == 0) | (b == 0), error, np.nan)


def sum_to_odd(a: Floats, b: Floats) -> Floats:
    """An inexact sum becomes its odd neighbour, which any narrower format rounds as it would the exact sum."""
    total, error = two_sum(a, b)
    inexact = np.abs(error) > 0
    overshot = inexact & (np.signbit(error) != np.signbit(total))
    odd: Floats = (total.view(np.int64) - overshot | inexact).view(np.float64)
    return odd


def _fused(a: Floats, b: Floats, c: Floats) -> tuple[Floats, Floats]:
    """The result is found as by Boldo and Melquiond."""
    product, product_error = two_product(a, b)
    total, total_error = two_sum(c, product)
    errors, leftover = two_sum(total_error, product_error)
    fused = np.where(errors == 0, total, total + sum_to_odd(total_error, product_error))
    near, near_error = two_sum(total, errors)
    return fused, near - fused + near_error + leftover


def _shortfall(value: Floats, a: Floats, b: Floats) -> Floats:
    """`value - a * b`, where the two are close."""
    product, error = two_product(a, b)
    return value - product - error


def _quotient(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    quotient = a / b
    return quotient, _shortfall(a, quotient, b) * np.sign(b)


def _root(a: Floats) -> tuple[Floats, Floats]:
    root = np.sqrt(a)
    return root, _shortfall(a, root, root)


# The nearest result, and a number with the sign of what the exact one exceeds it by: not finite if neither is sure.
NEAREST_AND_EXCESS: dict[str, Callable[..., tuple[Floats, Floats]]] = {
    "add": two_sum,
    "mul": two_product,
    "fma": _fused,
    "div": _quotient,
    "sqrt": _root,
}
