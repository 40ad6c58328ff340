"""What the provers need beyond two programs where B is the machine code of A: translation validation.

The PTX leaves choices to the assembler, and the machine code has made them. These modules find out which, so that the
provers meet two kernels that compute alike.

    fusion          which sums the assembler has fused, as a run of both kernels shows
    nearest         the runs of both kernels with all those choices made alike
    layout          where the assembler has put the shared variables
    matching        which instructions of B together are one division, root or approximation of A
    sequences       the kernel in which they are replaced by that
    computations    what instructions and the branches among them compute, as terms
    testing         whether such a term agrees with an instruction of A

A choice for A is only a guess: any that the ISA allows is sound, and a wrong one merely fails to prove. A sequence
starts from an approximation whose exact bits no solver knows, so unless its divisor is a constant it is tested and not
proved. The verdict says so.
"""
