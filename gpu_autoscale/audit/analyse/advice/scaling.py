"""Fixed or autoscaled: each pool's jobs replayed in the simulator, under the real planner."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpu_autoscale.audit.analyse.advice.idle_holders import abandoned_periods
from gpu_autoscale.audit.analyse.ledger import Ledger
from gpu_autoscale.audit.analyse.rows import Prices
from gpu_autoscale.audit.analyse.runs import PodRun
from gpu_autoscale.audit.history.records import GpuNode
from gpu_autoscale.audit.history.window import MINUTE, AuditWindow
from gpu_autoscale.audit.report import LedgerRow, PoolAdvice, ReplayResult, WaitSummary
from gpu_autoscale.model.figures import hours, percent
from gpu_autoscale.model.quantities import MIB
from gpu_autoscale.model.text import span
from gpu_autoscale.simulator.history.jobs import Job
from gpu_autoscale.simulator.replay.config import NodeType, ReplayConfig
from gpu_autoscale.simulator.replay.demand import start_of
from gpu_autoscale.simulator.replay.run import replay

BUSY_ENOUGH = 70  # percent useful
WORTH_SAVING = 0.05  # of the pool's hours
USUAL_BOOT = 600  # seconds, where no node was seen to boot
STOPPED_AFTER = 180  # idle minutes: the defaults of `reclaim`, two hours and an hour's notice


def jobs_of(runs: Iterable[PodRun], window: AuditWindow) -> list[Job]:
    """A MIG slice or a time-sliced replica counts as one GPU, as it does for the scheduler."""
    return sorted(
        Job(
            name=f"{run.pod.namespace}/{run.pod.name}",
            submit=window.time(run.start - run.waited),
            run=len(run.states) * MINUTE,
            gpus=sum(each.gpus for each in run.containers.values()) or math.ceil(round(run.gpus, 3)) or 1,
            cpu_milli=sum(each.cpu_request for each in run.containers.values()),
            memory_mib=sum(each.memory_request for each in run.containers.values()) // MIB,
        )
        for run in runs
    )


def fixed_or_autoscaled(
    ledger: Ledger, pools: Sequence[LedgerRow], boots: Sequence[WaitSummary], prices: Prices, max_wait: float | None
) -> list[PoolAdvice]:
    runs = defaultdict(list)
    for run in ledger.runs:
        runs[run.node.pool].append(run)
    boot = {each.name: each.median_seconds for each in boots}
    advice = []
    for pool in pools:
        if reason := _reason_to_stay_fixed(pool, max_wait):
            advice.append(PoolAdvice(pool=pool.name, verdict="Fixed", reason=reason))
            continue
        own, boot_seconds = runs[pool.name], boot.get(pool.name, USUAL_BOOT)
        alone = _replay(ledger, pool, own, own, boot_seconds, prices)
        verdict = _advise(pool, alone, max_wait)
        if idle_workloads := _idle_workloads(own):
            shortened = [part for run in own for part in _if_stopped_when_idle(run)]
            together = _replay(ledger, pool, own, shortened, boot_seconds, prices)
            verdict = _with_stopping(verdict, pool, alone, together, idle_workloads, max_wait)
        if verdict.verdict == "Fixed" and pool.held_idle_gpu_hours > pool.billed_gpu_hours / 2:
            remark = "Pods hold most of its hours idle, which no autoscaler frees: see the advice on those workloads."
            verdict = replace(verdict, reason=f"{verdict.reason} {remark}")
        advice.append(verdict)
    return advice


def _idle_workloads(runs: Iterable[PodRun]) -> list[str]:
    """Those that would have been stopped, the one that frees most first."""
    freed: defaultdict[str, float] = defaultdict(float)
    for run in runs:
        for idle in abandoned_periods(run, STOPPED_AFTER):
            freed[str(run.workload)] += (len(idle) - STOPPED_AFTER) * run.gpus
    return sorted(freed, key=lambda name: (-freed[name], name))


def _if_stopped_when_idle(run: PodRun) -> Iterator[PodRun]:
    """The parts that would be left of the run. Where it computed again later, its owner starts it again then."""

    def part(first: int, stop: int) -> PodRun:
        waited = run.waited if first == 0 else 0
        return dataclasses.replace(run, start=run.start + first, states=run.states[first:stop], waited=waited)

    resumed = 0
    for idle in abandoned_periods(run, STOPPED_AFTER):
        yield part(resumed, idle.start + STOPPED_AFTER)
        resumed = idle.stop
    if resumed < len(run.states):
        yield part(resumed, len(run.states))


def _with_stopping(
    advice: PoolAdvice,
    pool: LedgerRow,
    alone: ReplayResult,
    together: ReplayResult,
    idle_workloads: Sequence[str],
    max_wait: float | None,
) -> PoolAdvice:
    """Stopping a workload saves nothing while its node stays, and no node goes while an idle workload holds it."""
    gain = together.saved_gpu_hours - alone.saved_gpu_hours
    if gain < WORTH_SAVING * pool.billed_gpu_hours or _advise(pool, together, max_wait).verdict == "Fixed":
        return advice
    names = idle_workloads[0] + (f" and {len(idle_workloads) - 1:,} more" if idle_workloads[1:] else "")
    stopping = f"{names} stopped after {span(STOPPED_AFTER * MINUTE)} idle"
    bill = f"{hours(together.billed_gpu_hours)} GPU-hours"
    if advice.verdict == "Autoscale":
        reason = f"{advice.reason} With {stopping} as well, it bills {bill}."
    else:
        reason = (
            f"Autoscaled, it bills {hours(alone.billed_gpu_hours)} GPU-hours against {hours(pool.billed_gpu_hours)}. "
            f"With {stopping} as well, it bills {bill}, and pods wait {span(together.mean_wait_seconds)} on average."
        )
    reason += " `reclaim` finds idle workloads, and can stop Notebooks."
    return replace(advice, verdict="Autoscale", reason=reason, after_stopping=together, idle_workloads=idle_workloads)


def _reason_to_stay_fixed(pool: LedgerRow, max_wait: float | None) -> str:
    if (pool.useful_percent or 0) > BUSY_ENOUGH:
        return f"It is {percent(pool.useful_percent)} useful. Above {BUSY_ENOUGH}% there is little to save."
    if max_wait == 0:
        return "Its work cannot wait for a cold start."
    if pool.unknown_gpu_hours > pool.billed_gpu_hours / 2 and pool.useful_percent is not None:
        return "Most of its hours have no samples, which is too little to advise a change."
    return ""


def _advise(pool: LedgerRow, outcome: ReplayResult, max_wait: float | None) -> PoolAdvice:
    waits = f"{span(outcome.mean_wait_seconds)} on average, {span(outcome.p95_wait_seconds)} at the 95th percentile"
    bill = f"Autoscaled, it bills {hours(outcome.billed_gpu_hours)} GPU-hours against {hours(pool.billed_gpu_hours)}"
    if outcome.saved_gpu_hours < WORTH_SAVING * pool.billed_gpu_hours:
        verdict, reason = "Fixed", f"{bill}: too little gain for a change."
    elif max_wait is not None and outcome.p95_wait_seconds > max_wait:
        verdict, reason = "Fixed", f"{bill}, but pods wait {waits}, and {span(max_wait)} is the most allowed."
    else:
        verdict, reason = "Autoscale", f"{bill}. Pods wait {waits}." if outcome.jobs else "No GPU pod ran on it."
    return PoolAdvice(pool=pool.name, verdict=verdict, reason=reason, replay=outcome)


def _replay(
    ledger: Ledger,
    pool: LedgerRow,
    recorded: Sequence[PodRun],
    replayed: Sequence[PodRun],
    boot: float,
    prices: Prices,
) -> ReplayResult:
    window = ledger.inventory.window
    nodes = [node for node in ledger.inventory.nodes.values() if node.pool == pool.name]
    jobs = jobs_of(replayed, window)
    config = ReplayConfig.of(_node_types(nodes, jobs), boot=boot, max_nodes=max(len(nodes), 1000))
    jobs = [_remainder_from(window.start, job) for job in jobs if job.submit + job.run > window.start]
    billed = mean_wait = p95_wait = 0.0
    if jobs:
        outcome = replay(jobs, config, until=window.end - start_of(jobs))
        billed, mean_wait, p95_wait = outcome.bill, outcome.mean_wait_seconds, outcome.p95_wait_seconds
    # Gaps in the metrics, and work that no pod accounts for, are not replayed and so are not counted as saved.
    unexplained = pool.useful_gpu_hours + pool.held_idle_gpu_hours + pool.unknown_gpu_hours
    billed += max(unexplained - sum(run.gpu_minutes for run in recorded) / 60, 0)
    billed += pool.pinned_gpu_hours  # the simulator has no such pods, and they would keep their nodes still
    saved = pool.billed_gpu_hours - billed
    return ReplayResult(
        jobs=len(jobs),
        hours=round((window.end - window.start) / 3600, 2),
        boot_seconds=boot,
        billed_gpu_hours=round(billed, 2),
        saved_gpu_hours=round(saved, 2),
        saved_cost=prices.cost([(pool.name, saved)]),
        mean_wait_seconds=mean_wait,
        p95_wait_seconds=p95_wait,
    )


def _remainder_from(start: float, job: Job) -> Job:
    return job if job.submit >= start else replace(job, submit=start, run=job.submit + job.run - start)


def _node_types(nodes: Sequence[GpuNode], jobs: Sequence[Job]) -> list[NodeType]:
    """The pool's node sizes, enlarged where needed so that every job fits one, as it did in the real cluster.

    Each costs its number of physical GPUs an hour, so that the replay's bill is in GPU-hours, like the ledger.
    """
    sizes = Counter((node.hardware.units or node.hardware.gpus, node.hardware.gpus) for node in nodes)
    widest, defaults = max(sizes), NodeType(name="", gpus=1)
    cpu = max(node.cpu_milli for node in nodes) or defaults.cpu_milli
    memory = max(node.memory for node in nodes) // MIB or defaults.memory_mib
    return [
        NodeType(
            name=f"size-{units}-{gpus}",
            gpus=max([units, *(job.gpus for job in jobs)]) if (units, gpus) == widest else units,
            cpu_milli=max([cpu, *(job.cpu_milli for job in jobs)]),
            memory_mib=max([memory, *(job.memory_mib for job in jobs)]),
            hourly_price=gpus,
        )
        for (units, gpus), _ in sizes.most_common()
    ]
