"""Finds hazards by watching runs. `search.Search` is the way in, and `sightings` can be imported without numpy."""
