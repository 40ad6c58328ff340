"""`ptxrw-ptxas`, which a build calls in the place of ptxas, and the hooks for the steps that run no ptxas.

A call must cost little more than Python's start. So it loads nothing but `os` and its like: not even `dataclasses`,
`pathlib` or `json`. The analysis (`jobs`) runs in another process, where a crash or a hang cannot stop the build:
a warm worker of `server` under `ptxrw exec`, and else a child that `isolation` starts. Only those import more.
"""
