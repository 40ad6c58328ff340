"""Enclosure arithmetic: a run that encloses what a kernel would compute on one input if it never rounded.

A float is carried as two floats of its own format, between which its real value lies. Each operation computes the
ends from those of its operands and rounds them outwards (`arithmetic`). Both ends are ordinary bits, so packing,
shuffles and memory move them as they move any value (`values`, `domain`).

So if the intervals of two kernels are disjoint, the kernels differ over the reals, however badly either is conditioned.
Cancellation and narrow types only make intervals wide. These rules keep that true:

- A comparison that the intervals do not decide gives an unknown bit, as does all that is undefined. What is computed
  from unknown bits is unknown, and a branch or an address with any stops the run.
- Conversions, `.ftz` and `.approx` are exact. A number with a long fraction may be a rounded constant, such as 1/3 or
  log2(e), and so stands for its neighbours too. Clearing the low bits of a float is taken for rounding as well.
- Other bit logic on an interval (`evaluation`) is taken to keep the order of its ends. That holds where it moves floats
  or their leading bits, as in the expansions of `expf` and `logf`. Products and quotients of such bits are unknown.
"""
