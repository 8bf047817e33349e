"""Who pays for what, and what changed: `report`. The field names are the JSON's."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.figures import hours
from gpu_autoscale.model.money import PoolUse, Share, share_out
from gpu_autoscale.model.text import count, format_time, span
from gpu_autoscale.record.entries import DAY, HOUR, Record, Total
from gpu_autoscale.record.timeline import limits_of
from gpu_autoscale.record.totals import add_to, sum_of, totals_of

Key = TypeVar("Key", bound=Hashable)
MOST_CHANGES = 10


class Period(NamedTuple):
    start: float
    end: float
    start_before: float  # of the period that it is compared with
    end_before: float


class Row(Frozen, frozen=True, kw_only=True, rename="camel"):
    name: str
    cost: float | None  # None where nothing in it has a price
    gpu_hours: float  # that pods held
    pods: int
    mean_wait_seconds: float | None


class UserRow(Row, frozen=True, kw_only=True):
    used_cost: float | None
    shared_cost: float | None


class PoolRow(Row, frozen=True, kw_only=True):
    billed_gpu_hours: float
    idle_node_hours: float
    machines: int  # that were added
    machines_failed: int  # that never got an instance
    machines_never_used: int
    mean_scale_up_delay_seconds: float | None


class Change(Frozen, frozen=True, kw_only=True, rename="camel"):
    name: str
    cost_before: float
    cost: float
    gpu_hours_before: float
    gpu_hours: float


class Changes(Frozen, frozen=True, kw_only=True, rename="camel"):
    start: str
    end: str
    cost_before: float
    pools: list[Change]
    workloads: list[Change]


class Simulated(Frozen, frozen=True, kw_only=True, rename="camel"):
    """A pool's jobs replayed under our planner, beside what was observed in the same time."""

    pool: str
    jobs: int
    observed_gpu_hours: float
    billed_gpu_hours: float
    saved_cost: float | None
    mean_wait_seconds: float
    message: str


class Statement(Frozen, frozen=True, kw_only=True, rename="camel"):
    start: str
    end: str
    cost: float | None
    unassigned_cost: float | None
    namespaces: list[UserRow]
    teams: list[UserRow]
    pools: list[PoolRow]
    days: list[PoolRow]
    changes: Changes | None  # None where the record has nothing on the period before
    simulated: Sequence[Simulated] = ()
    notes: list[str]


class OverTime(NamedTuple):
    start: float
    end: float
    step: float
    nodes: Mapping[str, list[float]]  # the mean number, by pool
    cost: Mapping[str, list[float]]  # for an hour, by pool
    gpus: Mapping[str, list[float]]  # held, by namespace
    wait_minutes: list[float]  # the mean


def statement(record: Record, period: Period, teams: Mapping[str, str]) -> Statement:
    """`teams` has the team of each namespace that is in one."""
    rows = totals_of(record, period.start, period.end)
    machines = sum_of(each for each in rows if not each.namespace)
    priced = machines.unpriced_gpu_hours < machines.gpu_hours or not machines.gpu_hours
    shares, unassigned = _shares(rows, lambda row: row.namespace)
    by_team = _shares(rows, lambda row: teams.get(row.namespace, row.namespace))[0] if teams else {}
    return Statement(
        start=format_time(period.start),
        end=format_time(period.end),
        cost=round(sum(map(sum, shares.values())) + unassigned, 2) if priced else None,
        unassigned_cost=unassigned if priced else None,
        namespaces=_users(rows, lambda row: row.namespace, shares, priced),
        teams=_users(rows, lambda row: teams.get(row.namespace, row.namespace), by_team, priced) if teams else [],
        pools=_pools([each for each in rows if each.pool], lambda row: row.pool),
        days=_pools(rows, lambda row: format_time(row.day)[:10]),
        changes=_changes(totals_of(record, period.start_before, period.end_before), rows, period)
        if _has_before(record, period)
        else None,
        notes=[*limits_of(record, period.start), *_notes(record, rows, period)],
    )


def over_time(record: Record, start: float, end: float, teams: Mapping[str, str]) -> OverTime:
    step = next((each for each in (60, 600, HOUR, 6 * HOUR) if end - start <= 200 * each), DAY)
    first = start - start % step
    columns = int((end - first) // step) + 1
    nodes, cost, gpus, waits = (defaultdict[str, list[float]](lambda: [0] * columns) for _ in range(4))
    for row in totals_of(record, start, end, step):
        column, length = int((row.day - first) // step), max(min(row.day + step, end) - max(row.day, start), 1) / HOUR
        if row.namespace:
            gpus[teams.get(row.namespace, row.namespace)][column] += row.gpu_hours / length
            waits["seconds"][column] += row.wait_seconds
            waits["pods"][column] += row.pods
        else:
            nodes[row.pool][column] += row.node_hours / length
            cost[row.pool][column] += row.cost / length
    means = [seconds / 60 / (pods or 1) for seconds, pods in zip(waits["seconds"], waits["pods"], strict=True)]
    return OverTime(first, first + columns * step, step, nodes, cost, gpus, means)


def _grouped(rows: Iterable[Total], key: Callable[[Total], Key]) -> dict[Key, Total]:
    found: defaultdict[Key, Total] = defaultdict(Total)
    for row in rows:
        add_to(found[key(row)], row)
    return found


def _shares(rows: Sequence[Total], user: Callable[[Total], str]) -> tuple[dict[str, Share], float]:
    held: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for row in rows:
        if row.namespace and row.gpu_hours:
            held[row.pool][user(row)] += row.gpu_hours
    pools = _grouped((each for each in rows if not each.namespace), lambda row: row.pool)
    return share_out(PoolUse(total.cost, total.gpu_hours, held[pool]) for pool, total in pools.items())


def _users(
    rows: Sequence[Total], user: Callable[[Total], str], shares: Mapping[str, Share], priced: bool
) -> list[UserRow]:
    found = []
    for name, pods in _grouped((each for each in rows if each.namespace), user).items():
        share = shares.get(name, Share(0, 0))
        found.append(
            UserRow(
                name=name,
                cost=round(sum(share), 2) if priced else None,
                used_cost=share.used if priced else None,
                shared_cost=share.shared if priced else None,
                gpu_hours=round(pods.gpu_hours, 3),
                pods=round(pods.pods),
                mean_wait_seconds=_mean(pods.wait_seconds, pods.pods),
            )
        )
    return sorted(found, key=lambda each: (-(each.cost or 0), -each.gpu_hours, each.name))


def _pools(rows: Sequence[Total], key: Callable[[Total], str]) -> list[PoolRow]:
    of_machines, of_pods = (_grouped((e for e in rows if bool(e.namespace) is pods), key) for pods in (False, True))
    found = []
    for name in sorted({*of_machines, *of_pods}):
        machines, pods = of_machines[name], of_pods[name]
        found.append(
            PoolRow(
                name=name,
                cost=None if 0 < machines.gpu_hours <= machines.unpriced_gpu_hours else round(machines.cost, 2),
                billed_gpu_hours=round(machines.gpu_hours, 3),
                gpu_hours=round(pods.gpu_hours, 3),
                idle_node_hours=round(machines.idle_hours, 3),
                machines=round(machines.machines),
                machines_failed=round(machines.failed),
                machines_never_used=round(machines.never_used),
                pods=round(pods.pods),
                mean_wait_seconds=_mean(pods.wait_seconds, pods.pods),
                mean_scale_up_delay_seconds=_mean(pods.scale_up_seconds, pods.scale_ups),
            )
        )
    return found


def _mean(total: float, number: float) -> float | None:
    return round(total / number, 1) if number else None


def _has_before(record: Record, period: Period) -> bool:
    """Less than a tenth of the period before is nothing to compare with."""
    return record.since < period.end_before - (period.end_before - period.start_before) / 10


def _changes(before: Sequence[Total], now: Sequence[Total], period: Period) -> Changes | None:
    if not before:
        return None

    def of_pools(rows: Sequence[Total]) -> Mapping[str, Total]:
        return _grouped((each for each in rows if not each.namespace), lambda row: row.pool)

    def of_workloads(rows: Sequence[Total]) -> Mapping[str, Total]:
        def name(row: Total) -> str:
            return f"{row.namespace} {row.workload or '(others)'}"

        found, shares = _grouped((each for each in rows if each.namespace), name), _shares(rows, name)[0]
        for workload, total in found.items():
            total.cost = sum(shares.get(workload, ()))
        return found

    return Changes(
        start=format_time(period.start_before),
        end=format_time(period.end_before),
        cost_before=round(sum(each.cost for each in before if not each.namespace), 2),
        pools=_largest_changes(of_pools(before), of_pools(now)),
        workloads=_largest_changes(of_workloads(before), of_workloads(now)),
    )


def _largest_changes(before: Mapping[str, Total], now: Mapping[str, Total]) -> list[Change]:
    pairs = [(name, before.get(name, Total()), now.get(name, Total())) for name in sorted({*before, *now})]
    pairs.sort(key=lambda each: (-abs(each[2].cost - each[1].cost), -abs(each[2].gpu_hours - each[1].gpu_hours)))
    return [
        Change(
            name=name,
            cost_before=round(old.cost, 2),
            cost=round(new.cost, 2),
            gpu_hours_before=round(old.gpu_hours, 3),
            gpu_hours=round(new.gpu_hours, 3),
        )
        for name, old, new in pairs[:MOST_CHANGES]
    ]


def _notes(record: Record, rows: Sequence[Total], period: Period) -> Iterable[str]:
    if period.start_before < record.since and _has_before(record, period):
        yield "It covers only part of the period before, so what changed looks larger than it is."
    overlaps = [min(end, period.end) - max(start, period.start) for start, end in record.gaps]
    if gaps := [each for each in overlaps if each > 0]:
        yield (
            f"No leader recorded for {span(sum(gaps))}, in {count(len(gaps), 'gap')}. A machine that was seen on both "
            "sides of a gap is charged through it."
        )
    for pool, total in _grouped((each for each in rows if each.unpriced_gpu_hours), lambda row: row.pool).items():
        yield f"The cost leaves out {hours(total.unpriced_gpu_hours)} GPU-hours of pool {pool}: set spec.hourlyPrice."
    if outside := sum(each.gpu_hours for each in rows if each.namespace and not each.pool):
        yield f"Pods held {hours(outside)} GPU-hours on nodes that are in no pool, and so have no cost here."
