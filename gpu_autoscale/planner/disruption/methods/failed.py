"""Machines that will never be capacity, or no longer are."""

from collections.abc import Iterator

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.planner.disruption.decision import Proposal
from gpu_autoscale.planner.state.cluster import PoolState


def proposals(pool: PoolState) -> Iterator[Proposal]:
    for machine in pool.machines:
        if machine.failed_because and machine.stage is not Stage.DELETING:
            yield Proposal(machines={machine: machine.failed_because}, replaced=True)
