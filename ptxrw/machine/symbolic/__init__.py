"""Symbolic execution with path merging: the executor runs a launch with terms for its free inputs.

`execution.SymbolicGrid` is the way in. Thread indices are numbers and the data is unknown, so most of the control flow
is concrete. At a branch on data, each arm runs under its path condition up to the immediate post-dominator, where the
registers are merged with `select`. An access at an unknown address happens at each possible address, under a condition.

    values      a value, which is a number or a term, and memory that holds values
    inputs      from a launch to terms, and from a model of those terms back to a launch
    paths       path conditions, and the solver queries that decide guards and bound offsets
    domain      evaluation over terms, with addresses as unknowns too
    races       the race checker
    phases      that barriers and mbarriers synchronise alike under every schedule
    polling     that a failed test of an mbarrier only delays its thread
    warpgroups  the protocol of a warpgroup's products and registers
    tiles       that descriptors and swizzles work wherever a variable lies
    context     what the step handlers share, and the side conditions that they record
    accesses    loads, stores and atomics
    observation preconditions, and the events that the checkers are told of
    supported   the steps that are refused
    execution   forking and merging

One run stands for every input, schedule and memory layout, except for the inputs on which one of its `SideConditions`
holds. The caller must rule those out. This is sound because:

- A guard is decided, and a path dropped, only by a proof. Where the solver gives up, both arms run.
- Every schedule synchronises alike, and every pair of conflicting accesses is ordered by that or recorded. So no other
  schedule gives another result.
- The address of each buffer and variable is an unknown, and an access must be one such address plus an offset.
- A step whose result may depend on the schedule or on the world outside the launch raises `UndecidedError`. So does a
  precondition that may be violated.
"""
