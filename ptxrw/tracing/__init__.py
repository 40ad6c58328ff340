"""Explains one element of a result by a dynamic backward slice.

`recording` notes what the blocks that store the element do in a run. `slicing` then walks that record backwards, as a
liveness analysis walks code: it keeps the bytes of registers and of memory that are *demanded*, and each step that
gave one demands its own operands in turn. What is still demanded at the start is input, or was never written.

The slice follows dependence, and not influence: both operands of a maximum are in it. It never silently loses a
dependence, since a step that it cannot follow is listed as a gap. `ranges` and `references` work on whole tensors.
"""
