"""The second phase: place each Pending GPU pod, and add the nodes that this takes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_autoscale.model.machines import ON_ITS_WAY
from gpu_autoscale.model.memory import Backoff
from gpu_autoscale.model.plan import Step, Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason, pods
from gpu_autoscale.model.reasons.pools import CostCapReached, GpuCapReached, MinimumNotMet, PriceUnknown
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import Fitter, PodRequirements
from gpu_autoscale.planner.scale_up import provisioning_requests
from gpu_autoscale.planner.scale_up.demand import Placement, apply_delays, pending_pods
from gpu_autoscale.planner.scale_up.evictions import apply_backoffs, count_evictions
from gpu_autoscale.planner.scale_up.explain import verdicts_on
from gpu_autoscale.planner.scale_up.gangs import group_into_demands
from gpu_autoscale.planner.scale_up.group_choice import preference
from gpu_autoscale.planner.scale_up.limits import Limits
from gpu_autoscale.planner.scale_up.placement import Placer
from gpu_autoscale.planner.scale_up.resize import Growth, growth_of_groups
from gpu_autoscale.planner.scale_up.scheduler_feedback import SchedulerFeedback
from gpu_autoscale.planner.scale_up.spares import spare_demands, spare_problems
from gpu_autoscale.planner.scale_up.supply import Supply
from gpu_autoscale.planner.scale_up.terminating import pods_that_stay
from gpu_autoscale.planner.state.cluster import FOR_GANG, FOR_POD, ClusterState, MachineState, PoolState
from gpu_autoscale.planner.state.costs import node_costs


class Unplaced(NamedTuple):
    """A pod, or the template of one, that gets no node."""

    pod: Pod
    demand: str
    gpus_short: int  # of its gang
    refused_groups: frozenset[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class ScaleUp:
    growth: Mapping[str, Growth]  # by node group
    verdicts: Mapping[str, Verdict]  # by namespace/name
    unplaced: Sequence[Unplaced]
    answers: Sequence[Step]  # to ProvisioningRequests
    next_deadline: float | None
    problems: Mapping[str, Sequence[Reason]]  # by pool
    # What is spoken for:
    reserved_for: Mapping[MachineState, str]  # the name of a demand that is counted on the machine
    may_be_bound_to: Mapping[MachineState, str]  # likewise, for a pod that no scheduler has looked at yet
    only_for_spares: frozenset[MachineState]  # those of `reserved_for` that nothing else is counted on
    awaited_by: Mapping[MachineState, str]  # FOR_POD or FOR_GANG, for such a machine that is still on its way
    placed_pods: Mapping[str, Sequence[Pod]]  # the unbound pods that are counted on each node, by its name
    # What the next plan needs:
    refusals: tuple[Backoff, ...]
    evictions: tuple[Backoff, ...]
    unbound_since: Mapping[str, float]
    chosen_groups: Mapping[str, str]
    consumers: Mapping[str, Mapping[str, int]]

    @property
    def nodes_to_add(self) -> dict[str, int]:
        return {name: each.nodes for name, each in self.growth.items()}

    def bought_for(self, machine: MachineState) -> str:
        return self.awaited_by.get(machine, machine.bought_for)


def scale_up(state: ClusterState) -> ScaleUp:
    deadlines = Deadlines(state.now)
    being_freed = pods_that_stay(state, deadlines) if state.unbound_pods or state.snapshot.provisioning_requests else {}
    fitter = state.new_fitter(being_freed)
    limits, feedback = Limits(state, deadlines), SchedulerFeedback(state, deadlines)

    # 1. What wants GPUs.
    pending, verdicts = pending_pods(state, fitter)
    nominated = _place_nominated(verdicts, state, fitter)
    verdicts += [_not_yet_judged(each) for each in pending if not each.pod.unschedulable]
    demands, waiting_gangs = group_into_demands(pending, state, deadlines)
    verdicts += waiting_gangs
    requests = provisioning_requests.open_requests(state, fitter)
    provisioning_requests.put_consumers_first(demands, requests)
    demands += [request.demand for request in requests]
    spares = {name: spare_demands(pool, fitter) for name, pool in state.pools.items()}
    demands += [demand for of_pool in spares.values() for demand in of_pool]
    demands = [demand for demand in demands if demand.placements]
    placements = [placement for demand in demands for placement in demand.placements]

    # 2. Where it goes. A plan with no demand, which is the usual one, models no node at all.
    evictions = count_evictions(state, deadlines)
    kept_for_gangs = {}
    if demands:
        feedback.apply_refusals(placements)
        apply_backoffs(evictions, placements, state.now)
        apply_delays(placements, deadlines)
        placer = Placer(state, fitter, Supply(state, fitter, being_freed), limits, feedback, deadlines)
        placer.place_all(demands)
        kept_for_gangs = placer.kept_for_gangs
        verdicts += verdicts_on(demands, placer.selector)
    for demand in demands:
        feedback.watch(demand)
    short = {name: _add_nodes_up_to_minimum(pool, limits) for name, pool in state.pools.items()}
    judged = [placement for placement in placements if not placement.demand.is_unjudged]
    unjudged = [placement for placement in placements if placement.demand.is_unjudged]
    reserved_for = _reserved_machines(judged, nominated, state) | kept_for_gangs
    for_pods = _reserved_machines((each for each in judged if not each.demand.pool), nominated, state) | kept_for_gangs
    answers = [provisioning_requests.answer(request, state, deadlines) for request in requests]
    return ScaleUp(
        growth=growth_of_groups(state, +limits.counted, placements),
        verdicts={verdict.pod.key: verdict for verdict in verdicts},
        unplaced=[
            _unplaced(each) for each in judged if each.demand.may_scale_up and not (each.node or each.demand.pool)
        ],
        answers=[step for step in answers if step],
        problems={
            name: [*short[name], *spare_problems(pool, spares[name], limits)] for name, pool in state.pools.items()
        },
        next_deadline=deadlines.earliest,
        reserved_for=reserved_for,
        may_be_bound_to=_reserved_machines(unjudged, (), state),
        only_for_spares=frozenset(reserved_for.keys() - for_pods.keys()),
        awaited_by=_awaited_machines(placements),
        placed_pods=_pods_by_node(judged, nominated),
        refusals=feedback.refusals,
        evictions=evictions,
        unbound_since=feedback.unbound_since,
        chosen_groups={placement.pod.key: placement.node.group_name for placement in placements if placement.node},
        consumers={each.request.uid: each.consumers for each in requests},
    )


def _unplaced(placement: Placement) -> Unplaced:
    demand = placement.demand
    gpus_short = demand.shortfall.gpus_short if demand.shortfall else 0
    return Unplaced(placement.pod, demand.name, gpus_short, placement.refused_groups)


def _not_yet_judged(requirements: PodRequirements) -> Verdict:
    pod = requirements.pod
    return Verdict(pod=pod, gpus=requirements.gpus, reason=pods.NotYetJudged(pod.scheduler), is_demand=False)


def _place_nominated(verdicts: Iterable[Verdict], state: ClusterState, fitter: Fitter) -> list[Pod]:
    """Reserve each nominated pod's resources on its node, so that other pods are not placed there."""
    placed = []
    for verdict in verdicts:
        if not isinstance(verdict.reason, pods.Nominated):
            continue
        requirements = fitter.requirements_of(verdict.pod)
        if isinstance(requirements, PodRequirements):
            fitter.place(requirements, fitter.existing_node(state.nodes[verdict.reason.node]))
            placed.append(verdict.pod)
    return placed


def _add_nodes_up_to_minimum(pool: PoolState, limits: Limits) -> list[Reason]:
    """Gives the pool's problem, where a cap keeps it below."""
    present = len([machine for machine in pool.machines if machine.in_service or machine.upcoming])
    missing = pool.min_nodes - present - sum(limits.counted[group.name] for group in pool.groups if group.writable)
    if missing <= 0:
        return []
    costs = node_costs(pool.groups)
    for group in sorted(pool.groups, key=lambda group: (preference(group), costs[group.name])):
        if not group.writable:  # nodes that are only advised fill just what real ones could not
            missing -= limits.counted[group.name]
        while missing > 0 and not limits.blocker(group):
            limits.count(group, 1)
            missing -= 1
    blockers = map(limits.blocker, pool.groups) if missing > 0 else ()
    caps = [each for each in blockers if isinstance(each, GpuCapReached | CostCapReached | PriceUnknown)]
    return [MinimumNotMet(pool.min_nodes, cap, pool.window) for cap in caps[:1]]


def _reserved_machines(
    placements: Iterable[Placement], nominated: Iterable[Pod], state: ClusterState
) -> dict[MachineState, str]:
    reserved = {}
    for pod in nominated:
        if machine := state.machines_by_node.get(pod.nominated_node):
            reserved[machine] = f"pod {pod.key}"
    for placement in placements:
        if placement.node and placement.node.machine:
            reserved.setdefault(placement.node.machine, placement.demand.name)
    return reserved


def _awaited_machines(placements: Iterable[Placement]) -> dict[MachineState, str]:
    awaited = {}
    for placement in placements:
        machine = placement.node.machine if placement.node else None
        if machine and machine.stage in ON_ITS_WAY and placement.demand.may_scale_up:
            awaited[machine] = FOR_GANG if placement.demand.atomic else FOR_POD
    return awaited


def _pods_by_node(placements: Iterable[Placement], nominated: Iterable[Pod]) -> dict[str, list[Pod]]:
    by_node: dict[str, list[Pod]] = {}
    for pod in nominated:
        by_node.setdefault(pod.nominated_node, []).append(pod)
    for placement in placements:
        if placement.node and not placement.refused_on_new_node:
            by_node.setdefault(placement.node.name, []).append(placement.pod)
    return by_node
