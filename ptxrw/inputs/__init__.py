"""Infers, varies, samples and shrinks launches. Nothing here runs a checker or gives a verdict.

    triton       the metadata that Triton keeps beside a module
    shapes       the blocks, clusters and grids that a kernel may be written for
    guessing     a plausible launch from what a kernel declares and does, with buffers fitted to a run
    planning     a series of such launches that gives a fault a chance to show
    constraints  repairs a launch by local search until it meets the user's assumptions
    variation    the same launch with other contents
    sampling     a few blocks of a large grid
    shrinking    smaller buffers, with fewer elements that are not zero

Every function is deterministic. A launch from here is only a test input, and may be one that the kernel was not
written for. Callers stay sound by running it, and by reporting a fault under it as a guess.
"""
