"""ptxrw finds hazards in PTX, rewrites them and proves the rewrite."""

__version__ = "0.1.0"
