"""Turns a call of a Triton kernel into its PTX, its cubin and a `Launch`, and launches nothing.

The decorators are followed as a launch would follow them (`decorators`), Triton's own binder specialises the arguments
and its compiler makes the code (`compiling`), and the arguments are laid out as its launcher lays them out
(`launcher`). That layout is private to Triton, so only releases that have been compared with it are taken (`releases`).

`arrays` and `memory` know nothing of Triton: they copy the arrays of any library, and keep their overlaps.
No other package imports `triton`, and none imports torch or CuPy.
"""
