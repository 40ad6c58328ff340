"""The decision procedures behind the ladder. Only this package imports Z3.

A query asks whether a condition is satisfiable. It goes to random simulation, exhaustive evaluation, and Z3 over the
integers, bit-vectors and IEEE floats, in rounds of growing effort. Large queries are first cut down to the cone in
which two sides differ, and simplified by SAT sweeping.

Every abstraction and every lowering over-approximates: it keeps all the models of its query. So "unsatisfiable" holds
for the original, while a model is only a candidate until evaluation confirms it.

Samples are seeded, and all work is charged to the budget by counts, so an answer does not depend on the machine's load.
"""
