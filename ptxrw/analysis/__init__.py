"""Static analyses of one routine. They read only the IR, and each is computed when it is first asked for.

    control_flow   basic blocks, dominators, post-dominators, control dependence and natural loops
    definitions    reaching definitions, as static single assignment built for one register at a time
    liveness       live registers, as a backward problem for the iterative solver in `dataflow`
    values         gated single assignment: any register at any operation, as a term
    definedness    reads of registers that may not have been written
    bit_sources    bit-level dependence of a term on its inputs
    launch_facts   what holds on every launch

These over-approximate, so proofs may rest on them. An unknown operation reads and writes every register that it names,
a guarded write does not kill the earlier value, and whatever is not modelled becomes a fresh symbol.

`pointers` and `byte_flow` are heuristics. They guide guessed launches, warnings and pictures.
"""
