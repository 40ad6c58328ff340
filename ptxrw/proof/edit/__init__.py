"""Proves that an edited routine does nothing that the original could not."""

from ptxrw.proof.edit.check import check_refinement

__all__ = ["check_refinement"]
