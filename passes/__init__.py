"""The checks and rewrites that ship with ptxrw: one rule a file, in a folder for each category.

A module whose name begins with `_` holds what several rules share, and is not searched for rules.
"""
