"""The cluster's GPUs at a glance."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.diagnose import units
from gpu_autoscale.diagnose.analysis import NO_LIMIT, Analysis, PoolMachine
from gpu_autoscale.diagnose.cold_start import PoolColdStart, cold_starts
from gpu_autoscale.diagnose.savings import PoolSaving, pool_savings
from gpu_autoscale.diagnose.spend import MonthlySpend, monthly_spend, unpriced_under_cap
from gpu_autoscale.diagnose.units import Holder, InUse, Unit
from gpu_autoscale.diagnose.waiting_rows import WaitingRow, queued_rows, seconds_since, waiting_rows
from gpu_autoscale.diagnose.why.nodes import state_of, state_outside_pools, usual_time
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import IN_SERVICE, ON_ITS_WAY, Stage
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.plan import PoolReport
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons.machines import DOING
from gpu_autoscale.model.text import format_time
from gpu_autoscale.planner.state.health import out_of_service

HEALTHY = "Healthy"


class Gpus(Frozen, frozen=True, rename="camel"):
    used: int
    free: int
    on_their_way: int | None
    pending: int | None
    queued: int | None = 0


class PoolRow(Frozen, frozen=True, kw_only=True, rename="camel"):
    name: str
    mode: str
    node_groups: tuple[str, ...] = msgspec.field(name="machineSets")
    nodes: int
    min_nodes: int
    max_nodes: int | None
    gpus: Gpus  # the first of `by_unit`
    by_unit: Mapping[Unit, Gpus]
    problems: tuple[str, ...]
    windows: tuple[str, ...] = ()  # the window or reservation in force, and the next


class MachineRow(Frozen, frozen=True, kw_only=True, rename="camel"):
    name: str
    node: str
    pool: str = ""
    node_group: str = msgspec.field(default="", name="machineSet")
    stage: Stage
    seconds_in_stage: int | None = None
    usual_seconds: float | None = None
    gpus: int
    gpus_used: int
    by_unit: Mapping[Unit, InUse]
    remove_at: str | None = None
    outdated: bool = False
    health: str = ""  # Healthy, or the reason code of its problem; empty until it has been usable
    takes_pods: bool = True  # False where its health or a quarantine keeps its GPUs from counting as free
    reason: str
    message: str


class Status(Frozen, frozen=True, kw_only=True, rename="camel"):
    time: str
    scaler: str  # Leading, Advising, None or Unknown
    leader: str
    gpus: Gpus | None  # the first of `by_unit`
    by_unit: Mapping[Unit, Gpus]
    spend: MonthlySpend | None
    warnings: list[str]
    pools: list[PoolRow]
    cold_starts: list[PoolColdStart]
    consolidation: list[PoolSaving]
    holders: list[Holder]
    machines: list[MachineRow]
    waiting: list[WaitingRow]
    queued: list[WaitingRow]
    notes: list[str]


def status(analysis: Analysis, namespace: str | None = None) -> Status:
    """`namespace` narrows the lists of waiting work. The totals are always the cluster's."""
    report = _with_the_cluster(waiting_work(analysis), analysis)
    return replace(
        report,
        waiting=[each for each in report.waiting if namespace in (None, each.namespace)],
        queued=[each for each in report.queued if namespace in (None, each.namespace)],
    )


def _with_the_cluster(report: Status, analysis: Analysis) -> Status:
    if analysis.missing_rights:
        return report
    machines = machine_rows(analysis)
    totals = count_by_unit(machines, _asked_for(report.waiting), _asked_for(report.queued))
    return replace(
        report,
        gpus=first_unit(totals),
        by_unit=totals,
        spend=monthly_spend(analysis),
        warnings=[f"{each.message} {each.advice.text}" for each in unpriced_under_cap(analysis)],
        pools=[pool_row(each, machines, _pending_in(each, report.waiting), analysis) for each in analysis.plan.pools],
        cold_starts=cold_starts(analysis),
        consolidation=pool_savings(analysis),
        holders=units.holders(analysis),
        machines=machines,
    )


def waiting_work(analysis: Analysis) -> Status:
    """The part of the report that anyone can have: the leader, and the waiting work that they may see."""
    leader = analysis.leader
    scaler = "None" if analysis.saw(kinds.LEASE) else "Unknown"
    if leader:
        scaler = "Leading" if leader.name == kinds.SCALER_LEASE else "Advising"
    return Status(
        time=format_time(analysis.now),
        scaler=scaler,
        leader=leader.holder if leader else "",
        gpus=None,
        by_unit={},
        spend=None,
        warnings=[],
        pools=list(_as_reported(analysis)),
        cold_starts=[],
        consolidation=[],
        holders=[],
        machines=[],
        waiting=list(waiting_rows(analysis)),
        queued=list(queued_rows(analysis)),
        notes=analysis.notes,
    )


def count_by_unit(
    machines: Iterable[MachineRow], pending: Mapping[Unit, int], queued: Mapping[Unit, int]
) -> dict[Unit, Gpus]:
    """For each unit that a machine offers or that work waits for, whole GPUs first."""
    used: dict[Unit, int] = defaultdict(int)
    free: Counter[Unit] = Counter()
    coming: Counter[Unit] = Counter()
    for machine in machines:
        for unit, gpus in machine.by_unit.items():
            used[unit] += gpus.used
            if machine.stage in IN_SERVICE and machine.takes_pods:
                free[unit] += max(0, gpus.total - gpus.used)
            elif machine.stage in ON_ITS_WAY:
                coming[unit] += gpus.total
    present = [unit for unit in Unit if unit in used or unit in pending or unit in queued]
    return {
        unit: Gpus(used[unit], free[unit], coming[unit], pending.get(unit, 0), queued.get(unit, 0)) for unit in present
    }


def first_unit(counts: Mapping[Unit, Gpus]) -> Gpus:
    return next(iter(counts.values()), Gpus(0, 0, 0, 0))


def _asked_for(rows: Iterable[WaitingRow]) -> Counter[Unit]:
    total: Counter[Unit] = Counter()
    for row in rows:
        total.update(row.by_unit)
    return total


def _pending_in(pool: PoolReport, waiting: Iterable[WaitingRow]) -> Counter[Unit]:
    return _asked_for(each for each in waiting if each.pool == pool.name)


def pool_row(
    report: PoolReport, machines: list[MachineRow], pending: Mapping[Unit, int], analysis: Analysis
) -> PoolRow:
    own = [each for each in machines if each.pool == report.name]
    advised = analysis.leader is not None and analysis.leader.name == kinds.ADVISOR_LEASE
    modes = {Mode.ADVISE if advised or e.advised_because else e.mode or report.mode for e in report.node_groups}
    mode = "Paused" if analysis.pools[report.name].paused else "+".join(sorted(modes)) or report.mode
    if analysis.implied:
        mode = ""
    counts = count_by_unit(own, pending, queued={})
    return PoolRow(
        name=report.name,
        mode=mode,
        node_groups=analysis.pools[report.name].node_groups,
        nodes=len(own),
        min_nodes=report.min_nodes,
        max_nodes=None if report.max_nodes == NO_LIMIT else report.max_nodes,
        gpus=first_unit(counts),
        by_unit=counts,
        problems=tuple(problem.words(analysis.now) for problem in report.problems),
        windows=tuple(reason.words(analysis.now) for reason in report.window_reasons),
    )


def _as_reported(analysis: Analysis) -> Iterator[PoolRow]:
    for state in analysis.evidence.pool_states:
        if pool := analysis.pools.get(state.name):
            yield PoolRow(
                name=pool.name,
                mode="Paused" if pool.paused else state.mode,
                node_groups=pool.node_groups,
                nodes=state.nodes,
                min_nodes=pool.min_nodes,
                max_nodes=pool.max_nodes,
                gpus=Gpus(state.gpus_used, max(0, state.gpus - state.gpus_used), None, None),
                by_unit={},
                problems=state.remarks,
            )


def machine_rows(analysis: Analysis) -> list[MachineRow]:
    outside = (node for node in analysis.gpu_nodes if node.name not in analysis.by_name)
    return [
        *(_machine(each, analysis) for each in analysis.machines),
        *(_outside_pools(node, analysis) for node in outside),
    ]


def _machine(placed: PoolMachine, analysis: Analysis) -> MachineRow:
    machine, state = placed.machine, state_of(placed, analysis)
    goes = machine.remove_at if state.reason in ("Idle", "IdleTooLong") else None
    # A MIG node offers whole GPUs for a moment before it is partitioned.
    node = None if machine.stage in ON_ITS_WAY else analysis.nodes.get(machine.node)
    return MachineRow(
        name=machine.name,
        node=machine.node,
        pool=placed.pool.name,
        node_group=placed.node_group.name,
        stage=machine.stage,
        seconds_in_stage=seconds_since(analysis.since(placed), analysis),
        usual_seconds=usual_time(placed, analysis),
        gpus=machine.gpus,
        gpus_used=machine.gpus_used,
        by_unit=units.on_node(node, placed.node_group.shape, machine.gpus, machine.gpus_used, analysis),
        remove_at=format_time(goes) if goes else None,
        outdated=machine.outdated,
        health=_health(machine.node, analysis),
        takes_pods=_takes_pods(machine.node, analysis),
        reason=state.reason,
        message=state.message,
    )


def _outside_pools(node: Node, analysis: Analysis) -> MachineRow:
    stage, host = analysis.stage_of(node), analysis.fitter.existing_node(node)
    reason, message = "InNoPool", ""
    if node.name in analysis.plan.unhealthy_nodes or out_of_service(node):
        state = state_outside_pools(node, analysis)
        reason, message = state.reason, state.message
    elif stage in DOING:
        message = f"it is {DOING[stage]}"
    elif node.cordoned:
        message = "it is cordoned"
    return MachineRow(
        name=node.machine or node.name,
        node=node.name,
        stage=stage,
        gpus=host.gpus,
        gpus_used=host.gpus - host.gpus_free,
        by_unit=units.on_node(node, None, host.gpus, host.gpus - host.gpus_free, analysis),
        health=_health(node.name, analysis),
        takes_pods=_takes_pods(node.name, analysis),
        reason=reason,
        message=message,
    )


def _health(node: str, analysis: Analysis) -> str:
    if health := analysis.plan.unhealthy_nodes.get(node):
        return health.problem.code
    return HEALTHY if node in analysis.plan.memory.health else ""


def _takes_pods(node: str, analysis: Analysis) -> bool:
    if node in analysis.nodes and analysis.nodes[node].taken_out_by:
        return False
    health = analysis.plan.unhealthy_nodes.get(node)
    return health is None or health.is_supply
