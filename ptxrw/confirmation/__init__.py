"""Whose fault is a wrong result: that of the PTX, or that of an assembler? `judge.Judge` decides for one launch."""
