"""Blackwell's tensor memory and the steps that use it.

`allocation` says which columns each block holds. `cells` is the storage, which checks each access against that and
tells the observers. `moves` and `multiplication` are the handlers, and `descriptors` decodes their operands.

None of this is held against a GPU. It follows the ISA and, where that gives a layout only as a picture, CUTLASS.
"""
