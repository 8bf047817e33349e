"""A node group whose capacity has a start or an end, in the pool's spec.groups."""

from msgspec.structs import replace

from gpu_autoscale.model.machines import Instance, Template
from gpu_autoscale.model.reasons.pools import CapacityEnding, CapacityNotBegun
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.state.cluster import MachineState, NodeGroup
from gpu_autoscale.planner.state.min_nodes import lead_time

NOTICE = 3600  # seconds for a job to save its work


def with_window(group: NodeGroup, deadlines: Deadlines) -> NodeGroup:
    limit, template = group.limit, group.spec.template
    if limit.start and not deadlines.passed(limit.start):
        return replace(group, not_begun=CapacityNotBegun(group.ref, limit.start))
    if limit.end is None:
        return group
    end, lead = limit.end - _terminated_ahead(template), lead_time(group)
    if not deadlines.passed(end - max(NOTICE, lead)):
        return group
    ending = CapacityEnding(group.ref, end, template.capacity_block)
    machines = [_after_the_end(each, ending) for each in group.machines] if deadlines.passed(end) else group.machines
    return replace(group, ending=ending, closed=deadlines.passed(end - lead), machines=machines)


def _terminated_ahead(template: Template) -> float:
    """EC2 begins to terminate a capacity block's instances before its end, and an UltraServer's sooner."""
    if not template.capacity_block:
        return 0
    return 3600 if template.instance_type.startswith("p6e-gb") else 1800


def _after_the_end(machine: MachineState, ending: CapacityEnding) -> MachineState:
    """A terminated machine is not on its way back, and leaves its place in the pool to another group."""
    if ending.terminates and not machine.in_service:
        return replace(machine, failed_because=machine.failed_because or ending, counts=False)
    return (
        replace(machine, counts=False) if machine.resource and machine.resource.instance is Instance.GONE else machine
    )
