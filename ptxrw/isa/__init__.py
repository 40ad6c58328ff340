"""The instruction set: spellings, operands, minimum versions, effects and meanings."""
