"""The language of `.rules` files: `reading`, `compiling`, `matching` and `proving` peephole rules.

A pattern is matched from its last instruction backwards along reaching definitions. `proving` checks a rule once, for
all values. Each rewrite is still validated like any other fix, so soundness does not depend on the matcher.
"""
