"""The PTX front end: resolves names, selects each instruction's form from a table, and lowers it to the IR.

An instruction is defined once, in `families`, with its spellings, operands, minimum versions, effects and meaning.
Binding accepts illegal code, which `legality` reports. An instruction with no meaning is opaque and has its declared
effects, and one that fits no form has every effect, so a gap in the table can cost a proof but cannot yield one.
"""
