"""The instruction set: spellings, operands, floors, effects and meanings."""
