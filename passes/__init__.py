"""The checks and rewrites that ship with ptxrw, one a file."""
