"""Finds, validates, shrinks and explains inputs on which two kernels differ.

A candidate input comes from random testing (`search`) or from the model of a failed proof. `replay` is the only way
from there to the verdict "different":

1. Both kernels run on the CPU (`evidence`). An element of an output must differ, or B must fault where A does not.
2. Neither kernel may race (`races`), and the difference must survive every choice that the ISA leaves open, every
   block that did not run and every other plausible launch (`validation`).
3. Delta debugging makes the input small (`shrinking`), and a dynamic backward slice from the two stores finds the
   first divergence (`first_divergence`, `explanation`).

The verdict is sound because it rests on runs, and never on a solver's model. Whatever fails a check is undecided.
"""
