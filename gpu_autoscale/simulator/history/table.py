"""A CSV file as people save it: any delimiter, a title above the header, and columns in any order."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple, TypeVar

from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.quantities import MIB
from gpu_autoscale.model.text import decode_text

MAX_BYTES = 100 * MIB
Parsed = TypeVar("Parsed")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


class Layout(NamedTuple):
    columns: Sequence[str]
    required: Sequence[str]
    aliases: Mapping[str, str]
    if_too_large: str

    def column(self, title: str) -> str:
        name = "_".join(re.findall("[a-z0-9]+", title.lower()))
        return self.aliases.get(name, name)


def read_file(path: Path, what: str, parse: Callable[[bytes], Parsed]) -> Parsed:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.", f"Give the path of a CSV file of {what}.") from None
    try:
        return parse(data)
    except UserError as error:
        raise UserError(f"{path}: {error.cause}", error.cure) from None


def parse_table(data: bytes, layout: Layout) -> tuple[Iterator[Row], str]:
    """The rows, with the cells of the layout's columns, and the delimiter."""
    if len(data) > MAX_BYTES:
        raise UserError(f"it is larger than {MAX_BYTES // MIB} MiB.", layout.if_too_large)
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise UserError("it is a workbook or an archive.", "Save it as CSV.")
    lines = io.StringIO(decode_text(data), newline=None).readlines()
    header_line, delimiter, header = _find_header(lines, layout)
    return _rows(lines, header_line, delimiter, header, layout), delimiter


def _find_header(lines: Sequence[str], layout: Layout) -> tuple[int, str, list[str]]:
    """The line that names the most columns, so that a title above it does no harm."""
    candidates = [
        (number, delimiter, _titles(line[:10_000], delimiter, layout))
        for number, line in enumerate(lines[:100], 1)
        for delimiter in ",;\t|"
    ]

    def columns_named(candidate: tuple[int, str, list[str]]) -> int:
        _, _, titles = candidate
        return len(set(titles) & set(layout.columns))

    number, delimiter, header = max(candidates, key=columns_named, default=(0, "", []))
    cure = f"Its header should be: {','.join(layout.columns)}"
    if missing := [name for name in layout.required if name not in header]:
        raise UserError(f"it has no column {', '.join(missing)}." if lines else "it is empty.", cure)
    if twice := [name for name in layout.columns if header.count(name) > 1]:
        raise UserError(f"line {number} names the column {twice[0]} twice.", cure)
    return number, delimiter, header


def _titles(line: str, delimiter: str, layout: Layout) -> list[str]:
    try:
        return [layout.column(title) for title in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:  # whatever this line is, it is not the header
        return []


def _rows(lines: Sequence[str], header_line: int, delimiter: str, header: list[str], layout: Layout) -> Iterator[Row]:
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
    width = max(index for index, name in enumerate(header) if name) + 1
    try:
        for values in reader:
            line = header_line + reader.line_num
            if any(value.strip() for value in values[len(header) :]):
                cause = f"line {line} has {len(values)} cells, and the header has {width}."
                raise UserError(cause, f"Put quotes around a cell that holds {delimiter!r}.")
            if "".join(values).strip().strip("`"):
                cells = zip_longest(header, values, fillvalue="")  # a row may be shorter than the header
                yield Row(line, {column: value.strip() for column, value in cells if column in layout.columns})
    except csv.Error as error:
        raise UserError(f"line {header_line + reader.line_num}: {error}.", "Look for an unclosed quote.") from None
