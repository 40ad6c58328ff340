"""Builds a launch from just the parts that a test is about."""

from ptxrw.launch import launch_from_json


def launch(*args, grid=1, block=1, **settings):
    """Arguments and settings are spelled as in a launch file."""
    return launch_from_json({"grid": grid, "block": block, "args": list(args), **settings})


def buffer(element, count, **contents):
    return {"buffer": element, "count": count, **contents}
