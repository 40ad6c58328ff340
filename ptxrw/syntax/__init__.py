"""PTX as text: the parser, its immutable tree, the printer and text edits.

A scanner cuts the text into statements, and a memoised PEG grammar reads each one. Every node keeps its offsets in the
source, so an edit leaves all other bytes as they are.
"""
