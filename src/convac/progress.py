"""Progress bars for long work: on standard error, and only in a terminal or a notebook."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

_DELAY = 0.5
"""Work that ends within so many seconds shows nothing."""
_screen = threading.Lock()
"""Held by the one bar that may show. Work inside or beside it stays silent."""


@contextmanager
def progress(
    description: str, total: float | None, show: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes how much of `total` is done so far."""
    console = Console(stderr=True)
    if not (show and (console.is_terminal or console.is_jupyter) and _screen.acquire(False)):
        yield lambda done: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    bar = Progress(
        *columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=False
    )
    task = bar.add_task(description, total=total)

    def update(done: float) -> None:
        bar.update(task, completed=done)
        if (bar.tasks[0].elapsed or 0) > _DELAY:
            bar.start()

    try:
        yield update
    finally:
        _screen.release()
        if bar.live.is_started:
            bar.stop()
