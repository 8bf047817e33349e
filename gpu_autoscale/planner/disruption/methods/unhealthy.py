"""Unhealthy nodes that are empty. They do not wait for the idle timeout, and go one at a time."""

from collections.abc import Iterator

from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.health import NodePressure, WorkloadBackingOff
from gpu_autoscale.planner.disruption.decision import Proposal
from gpu_autoscale.planner.disruption.judge import Judge
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.state.cluster import PoolState

EMPTY_FOR_READY_TIMEOUTS = 0.05  # it also spaces out the attempts at a node whose other pods cannot be evicted


def proposals(pool: PoolState, judge: Judge) -> Iterator[Proposal]:
    if pool.too_many_unhealthy:
        return
    for machine in pool.machines:
        health, idle_since = machine.health, judge.decision(machine).idle_since
        if health is None or health.replace_at is None or idle_since is None:
            continue
        group = judge.state.group_of(machine)
        if not _would_be_filled_again(health.problem, pool, judge.up):
            at = max(health.replace_at, idle_since + EMPTY_FOR_READY_TIMEOUTS * group.ready_timeout)
            yield Proposal(machines={machine: health.problem}, at=at, replaced=True, one_at_a_time=True)


def _would_be_filled_again(problem: Reason, pool: PoolState, up: ScaleUp) -> bool:
    """The pool's minimum would otherwise hand a workload in backoff one new node after another to fill.

    The node goes all the same if other pods wait, and it may be in their way.
    """
    if not (isinstance(problem, NodePressure) and problem.evicted):
        return False
    waiting = [each.reason for each in up.verdicts.values() if each.pool == pool.name and not each.node]
    return bool(waiting) and all(isinstance(reason, WorkloadBackingOff) for reason in waiting)
