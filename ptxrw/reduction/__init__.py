"""Test-case reduction: shrinks a module and its launch while a condition holds, and writes a bug report.

The algorithm is delta debugging over domain-specific transformations, as in C-Reduce. Each move in `moves` proposes
changes; `search` tries them in chunks of decreasing size, and repeats the moves until none helps. A `Condition` is the
interestingness test.

A move need not preserve meaning. The result is valid because every accepted candidate has met the condition itself and
has no problem that its predecessor lacked. The search ends because every accepted candidate is strictly smaller.
"""
