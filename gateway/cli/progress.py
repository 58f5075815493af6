"""A progress bar on standard error, when that is a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import Progress


@contextlib.contextmanager
def progress_bar(first_stage: str) -> Iterator[Callable[[str, int, int], None]]:
    """Yields a function of the stage, how much of it is done, and its total."""
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bars:
        task = bars.add_task(first_stage, total=None)

        def show(stage: str, done: int, total: int) -> None:
            if stage != bars.tasks[0].description:
                bars.reset(task, description=stage)
            bars.update(task, completed=done, total=total)

        yield show
