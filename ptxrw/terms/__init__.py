"""Hash-consed bit-vector and float terms: the one language in which meanings are written.

Terms are immutable, and two with the same structure are one object. An operand is older than its user, so sorting by
`serial` is a topological order. Every constructor and every rewrite rule keeps the value of a term on all inputs.
Only evaluation needs numpy.
"""
