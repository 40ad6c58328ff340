"""Dynamic analysis: finds a kernel's defects by running it on the CPU under checkers.

`driver.sanitize` is the way in, and `checked_runs` gives the defects of one launch, unrated. Each checker is an
`Observer` of the executor: `races` (happens-before by vector clocks, over shadow memory), `barrier_phases`,
`mbarriers`, `lifetimes`, `dependent_launch`, `convergence`, `preconditions`, `uninitialised` and `overflow`. `faults`
words what ends a run. The classes of `machine.symmetry`, or else a `survey`, extend the checkers to a large grid, and
`schedules` to other orders. This module and `defects` can be imported without numpy.

`execution` reruns a launch with each choice that the ISA leaves open made differently, `sensitivity` says which outputs
then move, and `undefined_behaviour` finds the first fault of a launch whose inputs are taken as they are.

The sanitizer may miss a defect, and must never invent one:

- A defect is reported only if a run has shown it. A checker that is short of memory or of facts stays silent.
- A defect is an error only under the user's launch, and only if the values that the run made up are not to blame:
  `influences` (a taint analysis) shows that they cannot matter, or the defect recurs with other values.
- Under a guessed launch it is a warning, unless `guessed` finds a launch that is free of it and exercises as much of
  the kernel (`coverage`).
- Whatever stops a run early is a gap in the report, so a kernel is never called clean on the strength of half a run.
"""
