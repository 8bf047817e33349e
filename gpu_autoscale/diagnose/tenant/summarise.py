"""The leader's side: from a snapshot and its plan to the summary."""

import math
from collections import defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.ours.public_reasons import publish_reason
from gpu_autoscale.diagnose import operators, units
from gpu_autoscale.diagnose.analysis import Analysis, Coverage
from gpu_autoscale.diagnose.tenant.avoided import avoided
from gpu_autoscale.diagnose.tenant.public_machines import PublicMachines
from gpu_autoscale.diagnose.tenant.public_verdicts import public_verdicts
from gpu_autoscale.model.evidence import ContainerState, Evidence, Leader, PodState
from gpu_autoscale.model.plan import Plan, PoolReport
from gpu_autoscale.model.pods import NodeTerm
from gpu_autoscale.model.pools import TimeWindow
from gpu_autoscale.model.reasons import Reason, pools
from gpu_autoscale.model.selectors import Selector
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.summary import PublicGroup, PublicPool, PublicReason, PublicVolumes, Summary
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.scale_up.limits import Limits
from gpu_autoscale.planner.scale_up.phase import ScaleUp, scale_up
from gpu_autoscale.planner.shapes.resources import is_vendor_resource
from gpu_autoscale.planner.state.cluster import ClusterState, NodeGroup, PoolState
from gpu_autoscale.planner.state.costs import node_costs
from gpu_autoscale.planner.state.observe import observe
from gpu_autoscale.privacy import digests

# What is left under a monthly cap falls as time passes. The summary allows for this long, and is remade sooner.
BUDGET_HORIZON = 3600


def summarise(snapshot: Snapshot, plan: Plan, now: float, lease: str = kinds.SCALER_LEASE) -> Summary:
    analysis = _as_an_administrator_sees_it(snapshot, plan, now, lease)
    state = observe(analysis.snapshot, now)
    up = scale_up(state)
    rules = avoided(snapshot, plan)
    machines = PublicMachines(analysis, state, up, rules.nodes)
    limits, ranks = Limits(state, Deadlines(now)), _price_ranks(state)
    changing = _groups_about_to_change(state, up, machines)
    groups = [
        _group(group, machines, limits, ranks.get(group.name), group.name not in changing, analysis)
        for group in state.groups.values()
    ]
    offered = {name for group in groups if group.shape for name in group.shape.node.room} | analysis.offered
    claims_serve_limits = any(each.extended_resource for each in snapshot.devices.classes.values())
    return Summary(
        pools=tuple(_pool(report, state.pools[report.name], snapshot) for report in analysis.plan.pools),
        groups=tuple(groups),
        other_nodes=machines.outside_groups(),
        accelerators=tuple(
            sorted(name for name in offered if state.is_accelerator(name) and not is_vendor_resource(name))
        ),
        omitted_labels=tuple(sorted(map(digests.public_key, machines.omitted_labels))),
        pending=units.pending(analysis),
        verdicts=public_verdicts(analysis),
        volumes=_volumes(snapshot),
        gpus=state.totals.gpus,
        max_gpus=snapshot.policy.max_gpus,
        affordable_nodes=_affordable_nodes(state, limits),
        min_pod_priority=snapshot.policy.min_pod_priority,
        refused_workloads=tuple(
            sorted({each.workload for each in up.refusals} | {each.workload for each in up.evictions})
        ),
        avoided_labels=rules.labels,
        implied_pools=analysis.implied,
        exact=not rules.everywhere and not claims_serve_limits,
    )


def _as_an_administrator_sees_it(snapshot: Snapshot, plan: Plan, now: float, lease: str) -> Analysis:
    states = {
        pod.key: PodState(ready=pod.ready, containers=(ContainerState(name="", waiting=pod.waiting),))
        for pod in snapshot.pods
        if pod.ready or pod.waiting
    }
    evidence = Evidence(pod_states=states, leases=(Leader(lease, "this replica", math.inf),))
    stored = replace(snapshot, memory=plan.memory)  # the plugin reads what the plan has left in the pools' status
    analysis = Analysis(stored, evidence, Coverage(frozenset(kind.resource for kind in kinds.KINDS)), now)
    if not analysis.implied:  # with no GPUPool, the plugin plans for pools that the scaler does not have
        analysis.plan = plan
    return analysis


def _pool(report: PoolReport, pool: PoolState, snapshot: Snapshot) -> PublicPool:
    uids = [snapshot.namespace_uids.get(name, "") for name in pool.spec.namespaces]
    return PublicPool(
        name=pool.name,
        node_groups=pool.spec.node_groups,
        group_kind=pool.spec.group_kind,
        groups=tuple(group.name for group in pool.groups),
        mode=report.mode,
        paused=pool.spec.paused,
        min_nodes=report.min_nodes,
        max_nodes=report.max_nodes,
        replicas=pool.replicas,
        namespaces=tuple(sorted(digests.short_digest(uid) for uid in uids if uid)) if uids else None,
        pod_selector=digests.public_selector(pool.spec.pod_selector),
        problems=tuple(map(publish_reason, report.problems)),
        window=_without_its_name(report.window),
        next_window=_without_its_name(report.next_window),
    )


def _without_its_name(window: TimeWindow | None) -> TimeWindow | None:
    if window is None:
        return None
    name = "(hidden)" if window.reservation else ""
    return TimeWindow(start=window.start, end=window.end, min_nodes=window.min_nodes, reservation=name)


def _group(
    group: NodeGroup, machines: PublicMachines, limits: Limits, rank: int | None, settled: bool, analysis: Analysis
) -> PublicGroup:
    blocker = limits.blocker(group) if group.pool else None
    if isinstance(blocker, pools.PoolAtMaximum | pools.GpuCapReached):
        blocker = None  # these depend on the pods that a user asks about, and the summary has their figures
    cannot_come_up = operators.obstacle_for(group.spec, group.shape, analysis) is not None
    return PublicGroup(
        name=group.name,
        kind=group.spec.kind,
        replicas=group.replicas,
        max_nodes=group.limit.max_nodes,
        can_pick_machine=group.spec.rules.can_pick_machine,
        spot=group.spec.template.spot,
        template_labels=digests.public_labels(group.spec.template.labels),
        shape=machines.shape_of(group),
        shape_problem=_published(group.shape_problem),
        advice_only_reason=_published(group.advice_only_reason),
        blocker=_published(blocker),
        failed_at=group.backoff.failed_at if group.backoff else 0,
        price_rank=rank,
        usual_seconds=group.usual_seconds,
        pod_start=analysis.plan.memory.groups[group.name].pod_start,
        machines=machines.of_group(group),
        exact=not group.ending and settled and not cannot_come_up and not analysis.implied,
    )


def _published(reason: Reason | None) -> PublicReason | None:
    return publish_reason(reason) if reason else None


def _price_ranks(state: ClusterState) -> Mapping[str, int]:
    """The order of the prices, which decides where one more node comes from and says nothing of their size."""
    groups = [group for pool in state.pools.values() for group in pool.groups]
    if not any(group.hourly_price for group in groups):
        return {group.name: 0 for group in groups if group.hourly_price == 0}
    prices = {name: cost.price for name, cost in node_costs(groups).items()}
    order = sorted({0, *prices.values()})
    return {name: order.index(price) for name, price in prices.items()}


def _groups_about_to_change(state: ClusterState, up: ScaleUp, machines: PublicMachines) -> set[str]:
    """Those whose limits the plan's new nodes count against. The summary has no room for nodes that do not exist."""
    if not machines.pods_wait_for_new_nodes:
        return set()
    adding = [state.groups[name] for name in up.nodes_to_add]
    policy = state.snapshot.policy
    capped = any(cap is not None for cap in (policy.max_gpus, policy.max_hourly_cost, policy.max_monthly_cost))
    if capped and any(group.writable for group in adding):
        return set(state.groups)
    return {each.name for group in adding for each in state.pools[group.pool_name].groups}


def _affordable_nodes(state: ClusterState, limits: Limits) -> int | None:
    prices = [
        group.hourly_price
        for pool in state.pools.values()
        for group in pool.groups
        if group.hourly_price and not limits.blocker(group)
    ]
    money = limits.money_left()
    if not prices or money == math.inf:
        return None
    if (cap := state.snapshot.policy.max_monthly_cost) is not None:
        later = state.totals.monthly_cost + state.totals.hourly_cost * BUDGET_HORIZON / 3600
        money = min(money, cap - later - state.totals.hourly_cost)
    nodes = max(0, math.floor(money / max(prices)))
    if nodes >= sum(max(0, limits.nodes_left(name)) for name in state.pools):
        return None
    # Rounded down to a power of two, so that it neither follows the spend nor gives it away.
    return int(2 ** math.floor(math.log2(nodes))) if nodes else 0


def _volumes(snapshot: Snapshot) -> tuple[PublicVolumes, ...]:
    alike: dict[tuple[tuple[NodeTerm, ...], Selector], list[str]] = {}
    for name, volume in sorted(snapshot.storage.volumes.items()):
        if not volume.available:
            alike.setdefault((volume.node_affinity, volume.zones), []).append(digests.short_digest(name))
    return tuple(
        PublicVolumes(
            names=tuple(names), node_affinity=digests.public_terms(terms), zones=digests.public_selector(zones)
        )
        for (terms, zones), names in alike.items()
    )


def with_share(summary: Summary, snapshot: Snapshot, most: int) -> Summary:
    """With at most so many of each namespace's waiting pods, the oldest, and of its volumes."""
    kept: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for pod in sorted((pod for pod in snapshot.pods if not pod.node), key=lambda pod: (pod.created, pod.key)):
        kept["pods", pod.namespace].append(pod.uid)
    for claim in snapshot.storage.claims.values():
        kept["volumes", claim.namespace].append(claim.volume)
    names = {digests.short_digest(name) for of_namespace in kept.values() for name in of_namespace[:most]}
    verdicts = (replace(each, pods=tuple(filter(names.__contains__, each.pods))) for each in summary.verdicts)
    volumes = (replace(each, names=tuple(filter(names.__contains__, each.names))) for each in summary.volumes)
    return replace(
        summary,
        verdicts=tuple(each for each in verdicts if each.pods),
        volumes=tuple(each for each in volumes if each.names),
    )
