"""The language of `.rules` files: reading, compiling, matching and proving peepholes."""
