"""Tests the provers with damaged kernels of the corpus: see docs/mutants.md."""
