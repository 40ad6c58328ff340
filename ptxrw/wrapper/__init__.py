"""`ptxrw-ptxas`, which a build calls in the place of ptxas.

A repeat call must cost little more than Python's start. So it loads nothing but `os` and its like: not even
`dataclasses`, `pathlib` or `json`. `isolation` and `jobs` serve only a first call, and may import anything.
"""
