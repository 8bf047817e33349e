"""Everything that commands print goes through here, so that text from a cluster stays inside our own sentence.

It can neither send an escape code to the terminal nor start a line.

A terminal gets colour and lines wrapped to its width. A pipe gets neither, so that `grep` sees whole sentences,
unless it is standard output and COLUMNS is set.
"""

import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.text import one_line, printable

_STYLES: dict[str, dict[str, Any]] = {
    "good": {"fg": "green"},
    "busy": {"fg": "cyan"},
    "warn": {"fg": "yellow"},
    "bad": {"fg": "red"},
    "bold": {"bold": True},
    "dim": {"dim": True},
}
_GAP = "  "
_NARROWEST_COLUMN = 24
# A line is not wrapped here, or quoted text could be padded so that it looks like the start of our own advice.
_BEFORE_LABEL_OR_COMMAND = re.compile(r" +(?=(?:Next|Fix|error|warning|info|note): |oc |kubectl )")
_NO_BREAK = "\N{NO-BREAK SPACE}"


class Styled(NamedTuple):
    """A table cell or a label with a tone: good, busy, warn, bad, bold or dim."""

    text: str
    tone: str = ""


Cell = str | Styled


def say(text: str = "", tone: str = "", *, indent: int = 0, err: bool = False) -> None:
    """A paragraph. Line breaks in it become spaces."""
    for line in _wrap(text, indent, err):
        click.echo(" " * indent + _paint(line, tone) if line else "", err=err)


def item(label: Cell, text: str, *, indent: int = 0, err: bool = False) -> None:
    """A paragraph that hangs from a bullet or a label."""
    label = _clean(label)
    margin = indent + len(label.text) + 1
    first, *rest = _wrap(text, margin, err)
    click.echo(f"{' ' * indent}{_paint(*label)} {first}".rstrip(), err=err)
    for line in rest:
        click.echo(" " * margin + line, err=err)


def note(text: str) -> None:
    """A remark on standard error, where it stays out of JSON and manifests."""
    item(Styled("note:", "dim"), text, err=True)


def show_notes(notes: Sequence[str]) -> None:
    """The remarks that close a report."""
    if notes:
        say(err=True)
    for text in notes:
        note(text)


def command(text: str, *, indent: int = 0) -> None:
    """A command for the reader to run, always on one line."""
    click.echo(" " * indent + one_line(text))


def verbatim(text: str) -> None:
    """Manifests and charts, whose lines are kept. The caller must have escaped any text from a cluster."""
    click.echo(printable(text).rstrip("\n"))


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, right: Sequence[int] = ()) -> None:
    """Columns as `oc get` prints them; those in `right` are aligned right.

    Nothing is cut off. The last column wraps, or moves below its row where too little room is left.
    """
    cells = [[Styled(heading.upper(), "dim") for heading in headings], *([_clean(c) for c in row] for row in rows)]
    widths = [max(len(row[column].text) for row in cells) for column in range(len(headings))]
    margin = sum(widths[:-1]) + len(_GAP) * (len(widths) - 1)
    room = (width() or sys.maxsize) - margin
    below = room < min(widths[-1], _NARROWEST_COLUMN)
    for row in cells:
        padded = [_pad(cell, widths[column], column in right) for column, cell in enumerate(row)]
        last = row[-1]
        if below:
            click.echo(_GAP.join(padded[:-1]).rstrip())
            if last.text and row is not cells[0]:
                say(*last, indent=4)
        elif len(last.text) <= room:
            click.echo(_GAP.join(padded).rstrip())
        else:
            lines = [_paint(line, last.tone) for line in _wrap(last.text, margin)]
            click.echo(_GAP.join([*padded[:-1], f"\n{' ' * margin}".join(lines)]))


def structured(report: object, output: str | None) -> bool:
    """Prints the report as JSON or YAML where `-o` asks for that, and says whether it did."""
    if output not in ("json", "yaml"):
        return False
    import msgspec

    plain = json.loads(msgspec.json.encode(report))
    # Both writers escape control characters, and everything else outside ASCII.
    if output == "json":
        click.echo(msgspec.json.format(json.dumps(plain), indent=2))  # `json` itself is slow when it indents
    else:
        click.echo(as_yaml([plain]).rstrip("\n"))
    return True


def as_yaml(documents: Iterable[object]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

    return yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, width=1000)


def write_file(path: str, text: str) -> None:
    try:
        Path(path).write_text(text, encoding="utf-8", newline="")
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.", "Choose another place.") from None
    say(f"Wrote {path}.", "dim", err=True)


def width(err: bool = False) -> int | None:
    """The columns to wrap at, or None in a pipe."""
    if (sys.stderr if err else sys.stdout).isatty() or (not err and os.environ.get("COLUMNS", "").isdigit()):
        return max(40, shutil.get_terminal_size().columns)
    return None


def _wrap(text: str, margin: int, err: bool = False) -> list[str]:
    text = one_line(text)
    if not (columns := width(err)):
        return [text]
    wrapper = textwrap.TextWrapper(max(20, columns - margin), break_long_words=False, break_on_hyphens=False)
    lines = wrapper.wrap(_BEFORE_LABEL_OR_COMMAND.sub(_NO_BREAK, text)) or [""]
    return [line.replace(_NO_BREAK, " ") for line in lines]


def _clean(cell: Cell) -> Styled:
    text, tone = cell if isinstance(cell, Styled) else (cell, "")
    return Styled(one_line(text), tone)


def _pad(cell: Styled, size: int, right: bool) -> str:
    padding = " " * (size - len(cell.text))
    return padding + _paint(*cell) if right else _paint(*cell) + padding


def _paint(text: str, tone: str) -> str:
    """Click takes the colour out again where the stream is not a terminal."""
    return click.style(text, **_STYLES[tone]) if text and tone and not os.environ.get("NO_COLOR") else text
