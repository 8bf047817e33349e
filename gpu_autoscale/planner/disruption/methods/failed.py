"""Machines that will never be capacity, or no longer are."""

from collections.abc import Iterator

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.reasons.machines import NodeLost
from gpu_autoscale.planner.disruption.decision import Proposal
from gpu_autoscale.planner.state.cluster import PoolState


def proposals(pool: PoolState) -> Iterator[Proposal]:
    for group in pool.groups:
        for machine in group.machines:
            if machine.failed_because and machine.stage is not Stage.DELETING:
                # A physical host's Node is deleted when the host is power-cycled, and registers again.
                may_return = isinstance(machine.failed_because, NodeLost) and not group.spec.template.virtual
                at = machine.stage_since + group.ready_timeout if may_return else None
                yield Proposal(machines={machine: machine.failed_because}, at=at, replaced=True)
