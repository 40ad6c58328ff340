"""Symmetry reduction: sorts the clusters of a launch into classes that behave alike, without running each of them.

`classes.classify` is the way in. It interprets the kernel's `AccessSlice` for a *group* of clusters at once, over
`values` that are affine in the cluster: those of the group's first cluster, plus one shift for each of the others. An
instruction then costs the threads of one cluster plus the number of clusters, and not their product. What has no such
form is computed for every thread, so each value is exact. Where the clusters of a group differ in more than a global
address, the `interpreter` has the `walk` split the group.

Two clusters are in one class if each thread runs the same operations of the slice, with the same guards, masks and
counts, on the same addresses of shared and local memory. In a region of global memory that the grid writes, their
addresses must differ by one constant. Every global access of every cluster is checked against its region, and
`footprints` finds the clusters that meet in one.

This holds under every schedule and for all data, because the slice may depend only on the launch, on memory that the
grid never writes, and on exchanges at which all members are present. With anything else in it there is no result, nor
if a thread uses what a strong read gives. So if no clusters meet, the accesses and the happens-before order of one
cluster are those of its whole class. `replicas` shows which stores collide only with equal values.

A proof needs more, namely that the clusters of a class compute the same. `congruence` gives those finer classes.
"""
