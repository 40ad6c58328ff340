"""Runs kernels in lock step over numpy lanes. `grid.run_grid` is the way in, and docs/executor.md the manual."""
