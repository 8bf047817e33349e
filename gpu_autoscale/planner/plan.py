"""The one decision that the scaler applies, the advisor publishes and the plugin prints."""

from typing import NamedTuple

from gpu_autoscale.model.plan import Plan
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.deadlines import earliest
from gpu_autoscale.planner.disruption.phase import Disruption, disrupt
from gpu_autoscale.planner.memory import record_usable_times, remember
from gpu_autoscale.planner.removal.phase import remove
from gpu_autoscale.planner.report import node_events, pod_events, pool_events, pool_reports
from gpu_autoscale.planner.scale_up.phase import ScaleUp, scale_up
from gpu_autoscale.planner.scale_up.resize import raise_replicas
from gpu_autoscale.planner.state.cluster import ClusterState
from gpu_autoscale.planner.state.observe import observe
from gpu_autoscale.planner.steering import steer


class Decided(NamedTuple):
    state: ClusterState
    up: ScaleUp
    down: Disruption


def plan(snapshot: Snapshot, now: float) -> Plan:
    return write(*decide(snapshot, now))


def decide(snapshot: Snapshot, now: float) -> Decided:
    state = observe(snapshot, now)
    up = scale_up(state)
    return Decided(state, up, disrupt(state, up))


def write(state: ClusterState, up: ScaleUp, down: Disruption) -> Plan:
    """The steps that carry the decisions out, and what to say and remember of them."""
    resizes, raises = raise_replicas(state, {**up.growth, **down.replacements})
    removals = remove(state, down)
    steering = steer(state, removals.steps)
    verdicts, pools = {**up.verdicts, **down.verdicts}, pool_reports(state, up, down)
    return Plan(
        steps=(*raises, *up.answers, *removals.steps, *steering.steps, *record_usable_times(state)),
        events=(*pod_events(verdicts.values()), *down.events, *pool_events(state, pools), *node_events(state)),
        resizes=(*resizes, *removals.resizes),
        verdicts=verdicts,
        pools=pools,
        unhealthy_nodes=state.unhealthy_nodes,
        stage_times=state.stage_times,
        totals=state.totals,
        memory=remember(state, up, down, removals, steering),
        wake_at=earliest(*(phase.next_deadline for phase in (state, up, down, removals, steering))),
    )
