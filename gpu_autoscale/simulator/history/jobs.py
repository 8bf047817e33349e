"""A history of GPU jobs, and its CSV file."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.simulator.history import cells
from gpu_autoscale.simulator.history.table import Layout, Row, parse_table, read_file

COLUMNS = ("name", "submit_seconds", "run_seconds", "gpus", "cpu_milli", "memory_mib")
REQUIRED = ("submit_seconds", "run_seconds", "gpus")
FIRST_TIMESTAMP = 500_000_000  # 1985. Smaller times count from the start of the history.
SAMPLE = Path(__file__).with_name("made-up-jobs.csv")  # from a random number generator: it describes no real cluster
MAX_JOBS, MAX_SECONDS = 1_000_000, 10 * 365 * 86_400

_ALIASES = {"job": "name", "submit": "submit_seconds", "submit_time": "submit_seconds", "run": "run_seconds"}
_LARGEST = {"submit_seconds": 5e9, "run_seconds": MAX_SECONDS, "gpus": 1e6, "cpu_milli": 1e9, "memory_mib": 1e10}
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_LAYOUT = Layout(COLUMNS, REQUIRED, _ALIASES, if_too_large="Replay a shorter period.")


class Job(Frozen, frozen=True, kw_only=True, order=True):
    submit: float  # seconds from the start of the history, or since the epoch
    name: str
    run: float
    gpus: int
    cpu_milli: int = 0
    memory_mib: int = 0


def write_history(jobs: Iterable[Job]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    for job in jobs:
        name = f"'{job.name}" if _FORMULA.match(job.name) else job.name  # the quote stops a formula from running
        times = (f"{seconds:.3f}".rstrip("0").rstrip(".") for seconds in (job.submit, job.run))
        writer.writerow((name, *times, job.gpus, job.cpu_milli, job.memory_mib))
    return text.getvalue()


def read_history(path: Path) -> list[Job]:
    """The file's jobs in order of submission, whatever the order of its rows."""
    return read_file(path, "jobs", parse_history)


def parse_history(data: bytes) -> list[Job]:
    found, delimiter = parse_table(data, _LAYOUT)
    rows = [_normalized(row) for row in islice(found, MAX_JOBS + 1)]
    if len(rows) > MAX_JOBS:
        raise UserError(f"it has more than {MAX_JOBS:,} jobs.", "Replay a shorter period.")
    if not rows:
        raise UserError("it has a header and no jobs.", "Add a row for each job.")
    readers = _readers(rows, delimiter)
    if _is_total(rows, readers["gpus"]):
        rows.pop()
    jobs = sorted(_job(row, readers) for row in rows)
    if jobs[-1].submit - jobs[0].submit > MAX_SECONDS:
        raise UserError("its jobs span more than 10 years.", "Check that submit_seconds is in seconds in every row.")
    return jobs


def _normalized(row: Row) -> Row:
    return Row(row.line, {name: cell if name == "name" else cells.normalize(cell) for name, cell in row.cells.items()})


def _readers(rows: Sequence[Row], delimiter: str) -> dict[str, Callable[[str], float]]:
    """How to read each column."""
    numbers = (cell for row in rows for name, cell in row.cells.items() if name != "name")
    mark = cells.decimal_mark(numbers) or ("." if delimiter == "," else _mark_by_whole_numbers(rows))
    readers: dict[str, Callable[[str], float]] = dict.fromkeys(_LARGEST, partial(cells.number, mark=mark))
    readers["run_seconds"] = partial(cells.length, mark=mark)
    submits = [row.cells["submit_seconds"] for row in rows]
    numeric = [cell for cell in submits if cells.is_number(cell)]
    if len(numeric) <= len(submits) / 2 and not cells.is_number(submits[0]):
        readers["submit_seconds"] = partial(cells.timestamp, day_first=cells.is_day_first(submits))
    elif all(re.fullmatch(r"[45][0-9]{4}([.,][0-9]+)?", cell) for cell in submits) and max(map(len, submits)) > 10:
        cause = f"line {rows[0].line}: submit_seconds {submits[0][:40]!r} looks like a spreadsheet's day number."
        raise UserError(cause, "Format the column as dates and times or, if it is seconds, as whole numbers.")
    return readers


def _mark_by_whole_numbers(rows: Sequence[Row]) -> str:
    """Millicores and mebibytes are whole, so the mark in `32.768` groups thousands."""
    for row in rows:
        for name in ("cpu_milli", "memory_mib"):
            if found := re.fullmatch(r"[0-9]{1,3}([.,])(?!000)[0-9]{3}", row.cells.get(name, "")):
                return "," if found[1] == "." else "."
    return ""


def _is_total(rows: Sequence[Row], read: Callable[[str], float]) -> bool:
    """Is the last row a spreadsheet's sum of the others?"""
    last = rows[-1].cells
    if len(rows) < 2 or not any(cell.lower().rstrip(":") in ("total", "totals", "sum") for cell in last.values()):
        return False
    try:
        return not last["gpus"] or read(last["gpus"]) == sum(read(row.cells["gpus"]) for row in rows[:-1])
    except ValueError:
        return False


def _job(row: Row, readers: dict[str, Callable[[str], float]]) -> Job:
    def value(column: str) -> float:
        cell = row.cells.get(column, "")
        try:
            result = readers[column](cell) if cell or column in REQUIRED else 0
            if not 0 <= result <= _LARGEST[column]:
                raise ValueError("is out of range; check its unit")
        except ValueError as error:
            problem = f"{cell[:40]!r} {error}" if cell else "is empty"
            raise UserError(f"line {row.line}: {column} {problem}.", "Correct the row, or remove it.") from None
        return result

    name = row.cells.get("name", "")
    return Job(
        name=name.removeprefix("'") if _FORMULA.match(name) else name,
        submit=value("submit_seconds"),
        run=value("run_seconds"),
        gpus=math.ceil(value("gpus")),  # part of a GPU takes a whole one
        cpu_milli=math.ceil(value("cpu_milli")),
        memory_mib=math.ceil(value("memory_mib")),
    )
