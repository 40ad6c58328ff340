"""The entries of the table of machine instructions, a family in each file."""
