"""Shrinks a module while a condition holds: `moves` propose, `conditions` judge, and `search` keeps the best."""
