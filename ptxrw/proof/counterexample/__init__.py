"""Finds, validates, shrinks and explains inputs on which two kernels differ.

A candidate input comes from random testing (`search`, `trials`) or from the model of a failed proof. `replay` is the
only way from there to the verdict "different":

1. Both kernels run on the CPU (`evidence`). An element must differ, or only one side may fault or abort.
2. The sanitizer must find no defect in A and no race in B. The difference must survive every choice that the ISA leaves
   open and every block that did not run (`validation`), and every other plausible launch (`work_sharing`).
3. Delta debugging makes the input small (`shrinking`), and a dynamic backward slice from the two stores finds the
   first divergence (`first_divergence`, `explanation`).

The verdict is sound because it rests on runs, and never on a solver's model. Whatever fails a check is undecided.
"""
