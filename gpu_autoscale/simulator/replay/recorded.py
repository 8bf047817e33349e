"""The record as a history to replay."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from statistics import median

from msgspec.structs import replace

from gpu_autoscale.model.figures import hours, money
from gpu_autoscale.model.machines import IN_SERVICE, ON_ITS_WAY
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.text import span
from gpu_autoscale.record.entries import MachineLife, PodRun, Record
from gpu_autoscale.record.statement import Simulated
from gpu_autoscale.record.totals import sum_of, totals_of
from gpu_autoscale.simulator.history.jobs import Job
from gpu_autoscale.simulator.replay.config import NodeType, ReplayConfig
from gpu_autoscale.simulator.replay.demand import start_of
from gpu_autoscale.simulator.replay.run import Progress, replay

USUAL_BOOT = 600  # seconds, where no node was seen to come up
WORTH_SAYING = 0.02  # of a pool's hours; less is within what the simulation leaves out


def jobs_of(runs: Iterable[PodRun], start: float, end: float) -> list[Job]:
    """Each is submitted when its pod was, and runs for as long as that did."""
    jobs = []
    for run in runs:
        length = min(run.end or end, end) - max(run.placed_at, start)
        if run.placed_at and length > 0:
            sizes = {"gpus": run.units, "cpu_milli": run.cpu_milli, "memory_mib": run.memory_mib}
            jobs.append(Job(name=f"{run.namespace}/{run.name}", submit=max(run.start, start), run=length, **sizes))
    return sorted(jobs)


def node_types_of(lives: Iterable[MachineLife], jobs: Sequence[Job]) -> list[NodeType]:
    """One for each node group, as it last was. What ran there fitted, so the widest is enlarged where it must be."""
    types = {
        life.node_group: NodeType(
            name=life.node_group,
            gpus=life.units,
            cpu_milli=life.cpu_milli or NodeType(name="", gpus=0).cpu_milli,
            memory_mib=life.memory_mib or NodeType(name="", gpus=0).memory_mib,
            hourly_price=life.rates[-1].price,
        )
        for life in sorted(lives, key=lambda each: each.start)
        if life.units and life.node
    }
    if not types:
        return []
    widest = max(types.values(), key=lambda each: (each.gpus, each.cpu_milli))
    cpu, memory = (
        max([widest.cpu_milli, *(e.cpu_milli for e in jobs)]),
        max([widest.memory_mib, *(e.memory_mib for e in jobs)]),
    )
    return list((types | {widest.name: replace(widest, cpu_milli=cpu, memory_mib=memory)}).values())


def boot_of(lives: Iterable[MachineLife]) -> float:
    ready = (
        at - life.start
        for life in lives
        for (_, before), (at, stage) in pairwise(life.stages)
        if life.asked_by and before in ON_ITS_WAY and stage in IN_SERVICE
    )
    return median(list(ready) or [USUAL_BOOT])


def replayed(
    record: Record, start: float, end: float, pools: Mapping[str, Pool], progress: Progress
) -> Iterator[Simulated]:
    """Over the part of the period that has all of its detail. `progress` gets up to 1 for each pool."""
    start, end = max(start, record.whole_since), min(end, record.until)
    observed = totals_of(record._replace(pods=(), totals=()), start, end)
    for name in sorted({each.pool for each in observed if each.gpu_hours}):
        lives, was = [e for e in record.machines if e.pool == name], sum_of(e for e in observed if e.pool == name)
        jobs = jobs_of((each for each in record.pods if each.pool == name), start, end)
        if types := node_types_of(lives, jobs):
            # At its number of physical GPUs an hour, a node's bill is in GPU-hours.
            physical = {each.node_group: each.gpus for each in lives}
            types = [replace(each, hourly_price=physical[each.name]) for each in types]
            pool = pools.get(name) or Pool(name=name, node_groups=(), max_nodes=1000)
            config = ReplayConfig.of(types, boot_of(lives), pool.idle_timeout, pool.min_nodes, max(pool.max_nodes, 1))
            at_minimum = pool.min_nodes * physical[types[0].name] / 3600
            billed, wait = at_minimum * ((jobs[0].submit if jobs else end) - start), 0.0
            if jobs:
                outcome = replay(jobs, config, until=end - start_of(jobs), progress=progress)
                billed, wait = billed + outcome.bill, outcome.mean_wait_seconds
            rate = None if was.unpriced_gpu_hours else was.cost / was.gpu_hours
            yield _simulated(name, len(jobs), was.gpu_hours, billed, rate, wait)


def _simulated(pool: str, jobs: int, observed: float, billed: float, rate: float | None, wait: float) -> Simulated:
    saved = observed - billed
    message = f"gpu-autoscale would have billed {hours(billed)} GPU-hours against {hours(observed)}"
    if saved <= WORTH_SAYING * observed:
        message += ", and so saved nothing."
    else:
        message += f", saving {saved / observed:.0%}" + (f", or {money(saved * rate)}." if rate else ".")
    return Simulated(
        pool=pool,
        jobs=jobs,
        observed_gpu_hours=round(observed, 3),
        billed_gpu_hours=round(billed, 3),
        saved_cost=None if rate is None else round(saved * rate, 2),
        mean_wait_seconds=wait,
        message=message + (f" Pods would have waited {span(wait)} on average." if jobs else ""),
    )
