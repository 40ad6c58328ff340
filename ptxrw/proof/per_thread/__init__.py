"""Proves equivalence for any launch, by symbolic execution of the product program of one thread of A and of B.

Each side runs over terms, merging its paths, up to a *cut point*: a loop, or an *event*, which is an operation that
other threads or the hardware take part in. The cut points of the two sides are paired. Paired events must have equal
operands and equal memory before them, and then get the same fresh results. Paired loops are proved by induction:
*loop summaries* suggest candidate invariants, and Houdini drops those that are not inductive.

It is sound because no other thread can tell the two sides apart. They take part in the same events with the same
values, and each access of B lies within one of A between the same events. So B has no race or fault unless A has, and
by induction over the events every thread sees the same memory. They trap on the same inputs. What one thread cannot
show, that threads which meet in A meet in B too, is checked separately.

Invariants:

- The states of one side have mutually exclusive paths, and together they cover every execution that is not excluded.
- Loop summaries, tactics and candidate invariants are only guesses. Nothing rests on one before it is proved.
- An address keeps the provenance of the pointer that it is derived from. When an optimistic belief about memory turns
  out false, the proof restarts without it.
- A failed goal is no difference. Its model only suggests an input to replay.

    code, state, thread, worklist       symbolic execution of one side
    regions, memory_model, contents     what an address points into, and what a read finds there
    product, events                     pairing of the cut points
    summary, invariants, induction      loops
    context                             the facts, and the calls to the solver
    comparison, coverage, uniformity    the goals: equal values, safe accesses, convergence
    proof, failures, candidates         the tactics, and inputs to replay where they fail
    demands                             what B needs and A does not
"""
