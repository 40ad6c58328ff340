"""Translation validation: proves that an edited routine refines the original, by a simulation of one thread.

A routine is a sequence of *events* (memory accesses, barriers, calls, opaque operations, starts of loop iterations)
with pure computation between them. The events of the two versions are paired in order, and induction over that sequence
shows that each pair runs under the same condition and with the same operands. The loop invariants are equalities of
registers. One is assumed only where a goal uses it, and then its base case and its step become goals too.

The proof is sound whatever the pairing: paired events have one shape and keep their order, an unpaired event must be
shown never to run unless it is an old one that has no effect, and a value without a counterpart is arbitrary.
"""

from ptxrw.proof.edit.check import check_refinement, check_simulation

__all__ = ["check_refinement", "check_simulation"]
