"""Copies through tensor maps (TMA).

The hardware moves a tile in units of 16 bytes. `boxes` works out where each unit lies in the tensor and in the tile,
for all lanes that use equal layouts at once. `copies` moves the units, through the ordinary reads and writes, so that
observers see every byte. It never looks into a value: a fill or a conversion is a term, which the domain evaluates.
"""
