"""The provers. Each reduces its question to claims about terms, which `ladder` decides.

    edit/            an edited routine refines the original
    per_thread/      two kernels are equivalent for all launches, thread by thread
    per_launch/      two kernels are equivalent for one launch, by symbolic execution
    counterexample/  finds, shrinks and explains inputs on which two kernels differ
    machine_code/    the choices that an assembler has made, where B is its code
    gate             the only way from a proof about two kernels to the verdict "equivalent"
    solver/          the decision procedures behind the ladder

A claim is proved, refuted or undecided. Every refutation is confirmed by evaluation, and undecided is never a pass.
"""
