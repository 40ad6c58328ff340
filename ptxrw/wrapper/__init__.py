"""`ptxrw-ptxas`, which stands in for ptxas.

A repeat call must cost little more than Python's start. So it loads nothing but `os` and its like: not even
`dataclasses`, `pathlib` or `json`. `isolation`, `jobs` and `numbering` are for a first call, and import what they like.
"""
