"""A progress line on standard error, drawn on a terminal only and wiped at the end."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ptxrw.api.printing.escaping import inert

_QUIET_SECONDS = 0.5  # quicker work shows nothing, and does not pay for importing rich
_REDRAW_SECONDS = 0.1


@dataclass(slots=True)
class Progress:
    """What the line shows. Its methods are made to be handed to the API as callbacks."""

    description: str
    total: int | None = None
    done: int = 0

    def describe(self, description: str) -> None:
        self.description = description

    def count(self, done: int, total: int) -> None:
        self.done, self.total = done, total


@contextmanager
def progress(description: str) -> Iterator[Progress]:
    """A spinner, and a bar once `count` is called. Print nothing inside the block."""
    state = Progress(description)
    if not sys.stderr.isatty():
        yield state
        return
    finished = threading.Event()
    painter = threading.Thread(target=_paint, args=(state, finished), daemon=True)
    painter.start()
    try:
        yield state
    finally:
        finished.set()
        painter.join()


def _paint(state: Progress, finished: threading.Event) -> None:
    if finished.wait(_QUIET_SECONDS):
        return
    from rich import console
    from rich import progress as widgets

    display = widgets.Progress(
        widgets.SpinnerColumn(),
        widgets.TextColumn("{task.description}", markup=False),
        widgets.BarColumn(),
        widgets.TaskProgressColumn("{task.completed}/{task.total}"),
        widgets.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with display:
        display.console.show_cursor()  # a hidden cursor would stay hidden if this process were killed
        task = display.add_task("", total=None)
        while not finished.wait(_REDRAW_SECONDS):
            display.update(
                task, description=inert(state.description), completed=state.done, total=state.total, refresh=True
            )
