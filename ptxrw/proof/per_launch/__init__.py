"""The proof under a launch: translation validation by symbolic execution of all the threads of both kernels.

Both runs share their unknowns, and the memories that they leave are compared element by element. So the kernels may
divide the work among threads in different ways. `proof.prove_launched` discharges these obligations, in this order:

1. On some input A does not fault. The rest is proved only for such inputs, so this rules out a vacuous proof.
2. B does not fault, and it traps or fails an assert exactly where A does.
3. No other side condition of either run holds: no access leaves its variable, and no two accesses conflict.
4. Every element that either kernel writes ends up equal, unless A leaves only undefined bits there.
5. B's accesses order no less than A's, and require no more alignment or coherence (`requirements`).

The third makes each run stand for every schedule, which is why the proof is sound. A model that refutes the second or
the fourth is only a candidate, which the caller replays.

`by_templates` proves the same at a fraction of the cost where the data decides no access, and so no fault either.
"""
