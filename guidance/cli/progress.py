"""Progress bars and remarks. They go to stderr, and bars appear only on a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextmanager
def bar(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """Yields `advance(steps=1, total=None)`. The bar pulses for as long as the total is unknown."""
    if not sys.stderr.isatty():
        yield lambda steps=1, total=None: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=total)
        yield lambda steps=1, total=None: progress.update(task, advance=steps, total=total)


def counted(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    with bar(description, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance()
