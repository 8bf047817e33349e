"""What a plan reports about each pool, its node groups and their machines."""

from collections.abc import Iterable, Iterator

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.plan import Event, MachineReport, NodeGroupReport, PoolReport, Verdict
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons.machines import NodeUnreachable, RunsGpuWork, UpdateOverdue
from gpu_autoscale.model.reasons.outdated import TemplateAltered
from gpu_autoscale.model.reasons.pools import AdviseMode
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.disruption import stuck
from gpu_autoscale.planner.disruption.phase import Disruption
from gpu_autoscale.planner.events import event_on
from gpu_autoscale.planner.scale_up.explain import deserves_an_event
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup, PoolState
from gpu_autoscale.planner.state.group_backoff import backoff_reason


def pool_reports(state: ClusterState, up: ScaleUp, down: Disruption) -> tuple[PoolReport, ...]:
    return tuple(_pool_report(pool, state, up, down) for pool in state.pools.values())


def pool_events(state: ClusterState, reports: Iterable[PoolReport]) -> Iterator[Event]:
    for report in reports:
        for reason in (*report.problems, *report.window_reasons):
            yield event_on(state.pools[report.name].spec, reason)


def pod_events(verdicts: Iterable[Verdict]) -> Iterator[Event]:
    return (event_on(each.pod, each.reason) for each in verdicts if deserves_an_event(each))


def node_events(state: ClusterState) -> Iterator[Event]:
    """On nodes, and on the pods of those whose capacity is about to end."""
    for name, health in state.unhealthy_nodes.items():
        yield event_on(state.nodes[name], health.problem)
    for group in state.groups.values():
        if ending := group.ending:
            yield from (event_on(pod, ending) for machine in group.machines for pod in machine.gpu_pods_to_evict)


def _pool_report(pool: PoolState, state: ClusterState, up: ScaleUp, down: Disruption) -> PoolReport:
    problems = list(pool.problems)
    if pool.too_many_unhealthy:
        problems.append(pool.too_many_unhealthy)
    for group in pool.groups:
        for problem in (
            group.shape_problem,
            group.advice_only_reason,
            backoff_reason(group),
            group.ending if any(each.counts for each in group.machines) else None,
            *down.problems[group.name],
        ):
            if problem and not isinstance(problem, AdviseMode) and problem not in problems:
                problems.append(problem)
        if group.template and group.template.altered:
            problems.append(TemplateAltered(group.ref))
    grow_only = bool(pool.groups) and all(group.mode is Mode.GROW_ONLY for group in pool.groups)
    return PoolReport(
        name=pool.name,
        mode=pool.spec.mode or (Mode.GROW_ONLY if grow_only else Mode.SCALE),
        min_nodes=pool.min_nodes,
        max_nodes=pool.spec.max_nodes,
        node_groups=tuple(_group_report(group, state, down) for group in pool.groups),
        problems=(*problems, *up.problems[pool.name]),
        window=pool.window,
        next_window=pool.next_window,
    )


def _group_report(group: NodeGroup, state: ClusterState, down: Disruption) -> NodeGroupReport:
    return NodeGroupReport(
        name=group.name,
        replicas=group.replicas,
        shape=group.shape,
        machines=tuple(_machine_report(machine, group, state, down) for machine in group.machines),
        advised_because=group.advice_only_reason,
        hourly_price=group.billed_price,
        mode=group.mode,
    )


def _machine_report(machine: MachineState, group: NodeGroup, state: ClusterState, down: Disruption) -> MachineReport:
    decision = down.decision(machine)
    reason = decision.blocked_by or decision.draining_because or machine.failed_because
    if machine.stage is Stage.FAILED or isinstance(machine.failed_because, UpdateOverdue):
        reason = machine.failed_because
    elif machine.stage is Stage.DELETING:
        reason = stuck.why_deletion_lasts(machine, group, Deadlines(state.now)) or reason
    elif isinstance(machine.failed_because, NodeUnreachable) and isinstance(reason, RunsGpuWork):
        reason = machine.failed_because
    return MachineReport(
        name=machine.name,
        node=machine.node.name if machine.node else "",
        stage=machine.stage,
        since=machine.stage_since,
        gpus=_gpus(machine, group),
        gpus_used=machine.gpus_used,
        idle_since=decision.idle_since,
        remove_at=decision.remove_at,
        reason=reason,
        blocked_by=decision.blocked_by,
        outdated=group.is_outdated(machine),
    )


def _gpus(machine: MachineState, group: NodeGroup) -> int:
    """What its node offers, or until that is in service, what it is expected to."""
    if machine.in_service:
        return machine.gpus
    return group.shape.offered_gpus if group.shape else 0
