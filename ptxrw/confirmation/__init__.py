"""Differential testing of assemblers against the CPU executor, which decides who is to blame for a wrong result.

For each launch (`launches`), the kernel first runs on the CPU (`cpu_check`). The code of each assembler then runs on
the GPU (`assemblers`), and the `detector` compares the results. `confirmation` drives all this, and `matching` compares
the results with those of a second kernel or with saved arrays. Last comes a grid that fills the GPU (`large_grids`).

An assembler is blamed only if all of these hold:

- The kernel shows no undefined behaviour on the CPU, under any schedule that is tried, and `verify` reports no
  hazard in it under that launch.
- No choice that the ISA leaves open explains the difference (`allowances`).
- The difference shows again in another run.
- Where the CPU can only sample the open choices, the same assembler gets those elements right at -O0.

Any other difference is inconclusive. A kernel that may hang or fault is never launched. Agreement is a test result for
the launches that ran, and never a proof. It does not count if the results are degenerate (`degeneracy`).
"""
