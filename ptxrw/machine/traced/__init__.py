"""Vectorised symbolic execution: one run of all threads that records each instruction once, and not once a thread.

It covers the kernels in which the data decides no address, and no branch around more than arithmetic. `execution` is
the way in. Indices are computed as numbers. An instruction on unknowns becomes one node of a `values.Trace`, with a row
for each lane, and a value is a node and a row. A branch on data is if-converted.

`templates` then finds, by anti-unification, one term for each set of elements that are computed in the same way. The
cost is that of a concrete run, plus one term for each way.

The run follows one schedule and looks for no races, so its caller must show that there are none. It stands for every
layout of memory, as an address may only have offsets added to it and be used within its own region. Undefined bits are
unknowns like any other. Whatever else is left open raises `UndecidedError`.
"""
