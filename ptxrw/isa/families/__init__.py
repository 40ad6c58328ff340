"""The entries of the instruction table, a family to a file."""
