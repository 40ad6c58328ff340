"""Finds hazards by watching runs. `search.Search` is the way in, and `defects` can be imported without numpy."""
