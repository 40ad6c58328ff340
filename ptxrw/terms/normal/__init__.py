"""Normal forms: terms that differ only by the laws of bit slices, sums and logic become one object."""

from ptxrw.terms.normal.facts import Normaliser
from ptxrw.terms.normal.logic import conjuncts

__all__ = ["Normaliser", "conjuncts"]
