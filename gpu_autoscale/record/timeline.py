"""What happened, in order: `history`."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import IN_SERVICE, ON_ITS_WAY, Stage
from gpu_autoscale.model.text import count, format_time, span
from gpu_autoscale.record.entries import MachineLife, PodRun, Record
from gpu_autoscale.record.totals import sum_of, totals_of

NODE, POOL = "Node", "GPUPool"


class Happening(Frozen, frozen=True, order=True):
    time: str
    kind: str  # Pod, Machine, or nothing for a gap
    namespace: str
    name: str
    reason: str
    message: str


class History(Frozen, frozen=True, kw_only=True, rename="camel"):
    start: str
    end: str
    items: list[Happening]
    gpu_hours: float  # that these pods held
    cost: float | None  # of those hours at their nodes' prices
    notes: list[str]


def runs_of(record: Record, kind: str, name: str, namespace: str) -> list[PodRun]:
    """Oldest first. An empty name or namespace stands for any; a pod's name also finds the workload of that name."""

    def is_meant(run: PodRun) -> bool:
        if kind in (NODE, POOL):
            return name == (run.node if kind == NODE else run.pool)
        owners = (each.partition("/") for each in run.owners)
        owned = any(own == name and kind.lower() in ("pod", of.lower(), f"{of.lower()}s") for of, _, own in owners)
        return namespace in ("", run.namespace) and (not name or owned or (kind, name) == ("Pod", run.name))

    return sorted(filter(is_meant, record.pods), key=lambda run: run.start)


def history(record: Record, kind: str, name: str, namespace: str, start: float, end: float) -> History:
    lives = [
        each
        for each in record.machines
        if (kind == POOL and name in (each.pool, each.node_group))
        or (kind == NODE and name in (each.name, each.node))
        or not (name or namespace)
    ]
    if kind == NODE and lives:
        name = lives[-1].node or name
    runs = runs_of(record, kind, name, namespace)
    found = [(at, "Machine", "", life.name, why, what) for life in lives for at, why, what in _of_machine(life)]
    found += [(at, "Pod", run.namespace, run.name, why, what) for run in runs for at, why, what in _of_pod(run)]
    gaps = [(max(since, start), until - since) for since, until in record.gaps if until > start]
    found += [(at, "", "", "", "Gap", f"no leader recorded for {span(length)}") for at, length in gaps]
    in_time = sorted((each for each in found if start <= each[0] <= end), key=lambda each: each[0])
    totals = [each for each in record.totals if not name and each.namespace and namespace in ("", each.namespace)]
    held = sum_of(totals_of(record._replace(machines=(), pods=runs, totals=totals), start, end))
    return History(
        start=format_time(start),
        end=format_time(end),
        items=[Happening(format_time(at), *rest) for at, *rest in in_time],
        gpu_hours=round(held.gpu_hours, 3),
        cost=round(held.cost, 2) or None,
        notes=list(limits_of(record, start)),
    )


def limits_of(record: Record, start: float) -> Iterator[str]:
    if start < record.since:
        yield f"The record begins at {format_time(record.since)}."
    if max(start, record.since) < record.whole_since:
        yield f"Before {format_time(record.whole_since)}, some of the record has only daily totals."


def waits_of(run: PodRun, until: float) -> Sequence[str]:
    """Each reason with how long it lasted."""
    edges = pairwise((*(each.at for each in run.waits), run.placed_at or run.end or until))
    lengths = (f", for {span(end - at)}" if end - at >= 1 else "" for at, end in edges)
    return [
        f"At {format_time(each.at)}{length}: {each.message}" for each, length in zip(run.waits, lengths, strict=True)
    ]


def _of_pod(run: PodRun) -> Iterator[tuple[float, str, str]]:
    for wait in run.waits:
        yield wait.at, wait.reason, wait.message
    if run.placed_at:
        waited = "was already running" if run.was_running else f"started after {span(run.placed_at - run.start)}"
        yield run.placed_at, "Started", f"{waited}, on node {run.node} with {count(round(run.gpus, 2), 'GPU')}"
    if run.end and run.placed_at:
        yield run.end, run.outcome or "Ended", f"ran for {span(run.end - run.placed_at)}"
    elif run.end:
        yield run.end, "Deleted", f"never got a node, in {span(run.end - run.start)}"


def _of_machine(life: MachineLife) -> Iterator[tuple[float, str, str]]:
    price = life.rates[0].price if life.rates else None
    where = f"{life.node_group} of pool {life.pool}" + ("" if price is None else f", at {price:g} an hour")
    if life.is_first and life.asked_by:
        purpose = f" for {life.asked_for}" if life.asked_for else ""
        yield life.start, "Added", f"{life.asked_by} added it to {where}{',' * bool(purpose and price)}{purpose}"
    elif life.is_first:
        yield life.start, "Found", f"it was already in {where}"
    for index, ((since, before), (at, stage)) in enumerate(pairwise(life.stages)):
        if stage == Stage.FAILED:
            yield at, stage, life.failure
        elif stage == Stage.DELETING:
            yield at, stage, life.went_because
        elif before in ON_ITS_WAY and stage in IN_SERVICE:
            steps = (f"{name} {span(end - start)}" for (start, name), (end, _) in pairwise(life.stages[: index + 2]))
            yield at, "Usable", f"usable after {span(at - life.start)} ({', '.join(steps)})"
        elif Stage.DEGRADED in (before, stage):
            yield (
                at,
                stage,
                "its GPUs are not usable" if before != Stage.DEGRADED else f"usable again after {span(at - since)}",
            )
    if life.failure and life.stages[0][1] == Stage.FAILED:
        yield life.start, Stage.FAILED.value, life.failure
    if life.end and life.is_last:
        yield (
            life.end,
            "Gone",
            f"it lasted {span(life.end - life.start)}" + ("" if life.used else ", and never ran a GPU pod"),
        )
