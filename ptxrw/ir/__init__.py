"""The intermediate representation that every engine reads. It knows nothing of PTX text.

A front end turns a file into a `Program` of `Routine`s, each a flat list of `Operation`s on `symbols`. The meaning of
an operation is a short list of `steps` over terms, with the preconditions under which it is defined. What the engines
need to know beyond that is in its `Effect`s and `Trait`s, so none of them tests an opcode.

Invariants that a front end keeps:

- `reads` and `writes` list every register that the steps use, and `effects` covers all that the steps do.
- An operation with no steps is *opaque*. It has its declared effects, and no engine claims anything through it.
- Operations with equal signatures have the same kind, effects and traits.
"""
