"""Adding entries up, by day or by any other step of time."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from msgspec.structs import replace

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.record.entries import DAY, HOUR, Entry, MachineLife, PodRun, Record, Total

MOST_WORKLOADS = 100  # that a stored day names
FIGURES = Total.__struct_fields__[Total.__struct_fields__.index("gpu_hours") :]
_IDLE = (Stage.IDLE, Stage.FENCED)


class Totals:
    """Of the time from `start` to `end`. An entry that lasts counts up to `until`."""

    def __init__(self, start: float = 0, end: float = math.inf, until: float = math.inf, step: float = DAY) -> None:
        self._start, self._end, self._until, self._step = start, end, min(end, until), step
        self._rows: dict[tuple[float, str, str, str, str], Total] = {}

    def __iter__(self) -> Iterator[Total]:
        return iter(self._rows.values())

    def add(self, entry: Entry) -> None:
        if entry.start < self._end and (not entry.end or entry.end >= self._start):
            if isinstance(entry, MachineLife):
                self._add_machine(entry)
            else:
                self._add_pod(entry)

    def add_total(self, total: Total) -> None:
        """A day that lies partly outside counts in proportion."""
        for at, hours in self._stretches(total.day, total.day + DAY, self._end):
            row = self._row(at, total.pool, total.namespace, total.namespace_uid, total.workload)
            add_to(row, total, hours * HOUR / DAY)

    def _add_machine(self, life: MachineLife) -> None:
        end = life.end or self._until
        for rate, until in zip(life.rates, (*(each.at for each in life.rates[1:]), end), strict=False):
            for at, hours in self._stretches(rate.at, min(until, end), self._until) if rate.running else ():
                row = self._row(at, life.pool)
                row.node_hours += hours
                row.gpu_hours += hours * life.gpus
                row.cost += hours * (rate.price or 0)
                row.unpriced_gpu_hours += hours * life.gpus * (rate.price is None)
        for (since, stage), (until, _) in pairwise((*life.stages, (end, ""))):
            for at, hours in self._stretches(since, until, self._until) if stage in _IDLE else ():
                self._row(at, life.pool).idle_hours += hours
        launched = any(each.running for each in life.rates)
        if life.is_first and life.start >= self._start:
            row = self._row(life.start, life.pool)
            row.machines += launched
            row.failed += not launched and bool(life.end or life.failure)
        if life.is_last and life.end and life.end < self._end and launched and not life.used:
            self._row(life.end, life.pool).never_used += 1

    def _add_pod(self, run: PodRun) -> None:
        names = (run.pool, run.namespace, run.namespace_uid, run.workload)
        for at, hours in self._stretches(run.placed_at, run.end or self._until, self._until) if run.placed_at else ():
            row = self._row(at, *names)
            row.gpu_hours += hours * run.gpus
            row.cost += hours * (run.price or 0)
        if run.placed_at and self._start <= run.placed_at < self._end and not run.was_running:
            row = self._row(run.placed_at, *names)
            row.pods += 1
            row.wait_seconds += run.placed_at - run.start
        if run.scale_up_delay is not None and self._start <= run.unschedulable_at < self._end:
            row = self._row(run.unschedulable_at, *names)
            row.scale_ups += 1
            row.scale_up_seconds += run.scale_up_delay

    def _stretches(self, start: float, end: float, limit: float) -> Iterator[tuple[float, float]]:
        """The start and the hours of each part that lies in one step."""
        start, end = max(start, self._start), min(end, limit)
        while start < end:
            stop = min(end, start - start % self._step + self._step)
            yield start, (stop - start) / HOUR
            start = stop

    def _row(self, at: float, pool: str, namespace: str = "", uid: str = "", workload: str = "") -> Total:
        key = (at - at % self._step, pool, namespace, uid, workload)
        if key not in self._rows:
            self._rows[key] = Total(day=key[0], pool=pool, namespace=namespace, namespace_uid=uid, workload=workload)
        return self._rows[key]


def totals_of(record: Record, start: float, end: float, step: float = DAY) -> list[Total]:
    totals = Totals(start, end, record.until, step)
    for entry in chain[Entry](record.machines, record.pods):
        totals.add(entry)
    for total in record.totals:
        totals.add_total(total)
    return list(totals)


def add_to(row: Total, other: Total, share: float = 1) -> Total:
    for name in FIGURES:
        if amount := getattr(other, name):
            setattr(row, name, getattr(row, name) + amount * share)
    return row


def sum_of(rows: Iterable[Total]) -> Total:
    whole = Total()
    for row in rows:
        add_to(whole, row)
    return whole


def to_store(rows: Iterable[Total], most_workloads: int = MOST_WORKLOADS) -> list[Total]:
    """Merged, with only each day's largest workloads named, and with no more digits than matter."""
    merged, by_day, kept = Totals(), defaultdict(list), Totals()
    for row in rows:
        merged.add_total(row)
    for row in merged:
        by_day[row.day].append(row)
    for of_day in by_day.values():
        for rank, row in enumerate(sorted(of_day, key=lambda each: (not each.workload, -each.gpu_hours))):
            kept.add_total(row if rank < most_workloads else replace(row, workload=""))
    return [replace(row, **{name: round(getattr(row, name), 5) or 0 for name in FIGURES}) for row in kept]
