"""Progress of long work, on standard error. Short work shows none."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

QUIET_SECONDS = 2
SECONDS_BETWEEN_LINES = 10  # in a log, which cannot redraw one


@contextmanager
def progress_on_stderr(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each amount of work that has been done."""
    done, due, terminal = 0.0, time.monotonic() + QUIET_SECONDS, sys.stderr.isatty()

    def advance(amount: float) -> None:
        nonlocal done, due
        done += amount
        if time.monotonic() >= due:
            due = time.monotonic() + (0.2 if terminal else SECONDS_BETWEEN_LINES)
            click.echo(f"{label}: {done / total:.0%}" + ("\r" if terminal else "\n"), nl=False, err=True)

    try:
        yield advance
    finally:
        if terminal:
            click.echo(" " * len(f"{label}: 100%") + "\r", nl=False, err=True)
