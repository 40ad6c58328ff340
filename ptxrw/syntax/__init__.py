"""PTX as text: the grammar, the tree it builds, the printer and text edits."""
