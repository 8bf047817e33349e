"""Judges each GPU node's health from its symptoms, whether or not it is in a pool.

Health is apart from a machine's stage: a node can be Usable, run a job, and still be unhealthy. Every length of time
here is a multiple of the readyTimeout of the node's group.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpu_autoscale.model.base import EMPTY, Labels
from gpu_autoscale.model.gpu_stack import MIG_PREFIX, label_number
from gpu_autoscale.model.health import HealthMemory, NodeHealth
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.health import (
    GpuFault,
    GpusFlapping,
    NodePressure,
    OutOfService,
    RejectsGpuPods,
    TooManyUnhealthyNodes,
    UnhealthyGpus,
)
from gpu_autoscale.model.reasons.machines import Cordoned
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.state import symptoms
from gpu_autoscale.planner.state.cluster import ClusterObjects, MachineState, NodeGroup

# Long enough for the kubelet to notice that its device plugin is only restarting.
SHORT_GRACE = 0.1
# By default 10 minutes. The kubelet keeps a pressure condition, and the capacity of a stopped device plugin, for 5.
# NVSentinel needs a moment to claim a node with a fault.
LONG_GRACE = 0.5
TAINT_LASTS = 0.5
# The taint also keeps the driver's pods from being recreated, so it stays off for this long before it is put back.
TAINT_PAUSE, LONGEST_TAINT_PAUSE = 0.125, 15
OPERANDS = "nvidia.com/gpu.deploy.operands"


class Assessment(NamedTuple):
    health: NodeHealth | None
    memory: HealthMemory


def assess(
    node: Node, objects: ClusterObjects, ready_timeout: float, deadlines: Deadlines, template_labels: Labels = EMPTY
) -> Assessment:
    now, previous = objects.now, objects.snapshot.memory.health.get(node.name)
    if previous and symptoms.is_unchanged_and_sound(node, previous, objects):
        return Assessment(None, previous)
    memory = symptoms.record(node, previous, objects, ready_timeout)
    health = None if node.updating else _Examination(node, memory, objects, ready_timeout, deadlines).conclusion()
    if health is None:
        if memory.unhealthy_since:
            memory = replace(memory, unhealthy_since=0, tainted_at=0)
        return Assessment(None, memory)

    memory = replace(memory, unhealthy_since=health.since)
    if owner := out_of_service(node, template_labels) or (Cordoned() if node.cordoned else None):
        left_alone = replace(health, is_supply=False, replace_at=None, out_of_service=owner)
        return Assessment(left_alone, memory)
    if isinstance(health.problem, RejectsGpuPods):
        memory = replace(memory, tainted_at=_taint_start(memory, now, ready_timeout, deadlines))
        health = replace(health, needs_taint=now < memory.tainted_at + TAINT_LASTS * ready_timeout)
    return Assessment(health, memory)


def with_health(machine: MachineState, group: NodeGroup, objects: ClusterObjects, deadlines: Deadlines) -> MachineState:
    """A machine that has never been usable has a stage and a deadline, and no health."""
    if machine.node is None or not machine.usable_at or machine.stage is Stage.DELETING:
        return machine
    health, memory = assess(machine.node, objects, group.ready_timeout, deadlines, group.spec.template.labels)
    return replace(machine, health=health, health_memory=memory)


def of_all_nodes(
    machines_by_node: Mapping[str, MachineState], objects: ClusterObjects, ready_timeout: float, deadlines: Deadlines
) -> dict[str, Assessment]:
    """`ready_timeout` is for the GPU nodes that are in no node group, as in a fixed fleet."""
    snapshot, found = objects.snapshot, {}
    for name, node in objects.nodes.items():
        if machine := machines_by_node.get(name):
            if machine.health_memory:
                found[name] = Assessment(machine.health, machine.health_memory)
            continue
        had_gpus = name in snapshot.memory.health or name in snapshot.devices.by_node
        if had_gpus or any(map(objects.is_accelerator, node.capacity or node.allocatable)):
            found[name] = assess(node, objects, ready_timeout, deadlines)
    return found


def too_many_unhealthy(pool_name: str, groups: Sequence[NodeGroup]) -> TooManyUnhealthyNodes | None:
    """Several nodes, and over a fifth of the pool. Those that someone else is dealing with do not count."""
    nodes = [each for group in groups for each in group.machines if each.node and each.stage is not Stage.DELETING]
    unhealthy = [each for each in nodes if each.health and not each.health.out_of_service]
    if len(unhealthy) > 1 and len(unhealthy) > len(nodes) / 5:
        return TooManyUnhealthyNodes(pool_name, len(unhealthy), len(nodes))
    return None


def out_of_service(node: Node, template_labels: Labels = EMPTY) -> OutOfService | None:
    """A node that a person or another controller has taken out of service is theirs to repair or remove."""
    if node.taken_out_by:
        return OutOfService(node.taken_out_by)
    if operands_turned_off(node, template_labels):
        return OutOfService(f"the label {OPERANDS}=false")
    return None


def operands_turned_off(node: Node, template_labels: Labels = EMPTY) -> bool:
    """On this one node. Where the template has the label, the node's driver comes from elsewhere."""
    return node.labels.get(OPERANDS) == "false" and template_labels.get(OPERANDS) != "false"


def _taint_start(memory: HealthMemory, now: float, ready_timeout: float, deadlines: Deadlines) -> float:
    """A taint that has expired is put back only if the node has rejected another pod since."""
    start = memory.tainted_at or now
    lifted_at = start + TAINT_LASTS * ready_timeout
    if memory.rejections[-1].at >= int(lifted_at):  # a pod's times are whole seconds
        again_at = lifted_at + min(TAINT_PAUSE * ready_timeout, LONGEST_TAINT_PAUSE)
        if deadlines.passed(again_at):
            start = now
    deadlines.add(start + TAINT_LASTS * ready_timeout)
    return start


class _Examination(NamedTuple):
    node: Node
    memory: HealthMemory
    objects: ClusterObjects
    ready_timeout: float
    deadlines: Deadlines

    def conclusion(self) -> NodeHealth | None:
        """The gravest problem."""
        return self._rejects() or self._fault() or self._flapping() or self._pressure() or self._unhealthy_gpus()

    def _rejects(self) -> NodeHealth | None:
        rejections = self.memory.rejections
        if len(rejections) < symptoms.REJECTIONS_KEPT:
            return None
        self.deadlines.add(rejections[0].at + symptoms.FAILURES_COUNT_FOR * self.ready_timeout)
        pods = symptoms.rejections_in_a_row(self.node, self.memory, self.objects, self.ready_timeout)
        return self._unhealthy(RejectsGpuPods(self.node.name, pods, rejections[-1].message), SHORT_GRACE)

    def _fault(self) -> NodeHealth | None:
        fault = self.node.gpu_fault
        if fault is None:
            return None
        health = self._unhealthy(GpuFault(self.node.name, fault.type, fault.message), LONG_GRACE, fault.since)
        # A check that ran before the driver was loaded reports a fault on every new node, for a few minutes.
        return replace(health, blames_node_group=self._has_lasted(health.since, LONG_GRACE))

    def _flapping(self) -> NodeHealth | None:
        losses, window = self.memory.losses, symptoms.LOSSES_COUNT_FOR * self.ready_timeout
        if len(losses) < symptoms.LOSSES_KEPT:
            return None
        self.deadlines.add(losses[0] + window)
        return self._unhealthy(GpusFlapping(self.node.name, len(losses), window), SHORT_GRACE)

    def _pressure(self) -> NodeHealth | None:
        """Pressure that evicts no GPU pod and soon passes is no problem."""
        pressure, memory = self.node.pressure, self.memory
        if pressure is None or not (memory.evicted or self._has_lasted(memory.pressure_since, LONG_GRACE)):
            return None
        problem = NodePressure(self.node.name, pressure.type, memory.evicted)
        # After an eviction it is the workload that backs off, so that one pod cannot close a node group to all.
        return replace(self._unhealthy(problem, LONG_GRACE), blames_node_group=not memory.evicted)

    def _unhealthy_gpus(self) -> NodeHealth | None:
        node = self.node
        if node.allocatable == node.capacity or not node.ready:
            return None
        for name in symptoms.unhealthy_resources(node, self.objects):
            problem = UnhealthyGpus(node.name, name, node.allocatable.get(name, 0), node.capacity[name])
            if self.memory.all_unhealthy_since:
                if not self._has_lasted(self.memory.all_unhealthy_since, LONG_GRACE):
                    return None
                # Its stage is Degraded, which has a deadline of its own. So this only names the cause.
                health = self._unhealthy(problem, LONG_GRACE)
                return replace(health, is_supply=True, replace_at=None, blames_node_group=False)
            # A resource that the device plugin has withdrawn, as after a new MIG layout, also has none allocatable.
            is_current_slice = name.startswith(MIG_PREFIX) and label_number(node.labels, f"{name}.count") > 0
            if problem.allocatable or (is_current_slice and self.memory.gpus):
                return replace(self._unhealthy(problem, SHORT_GRACE), is_supply=True)
        return None

    def _unhealthy(self, problem: Reason, grace: float, reported_since: float = 0) -> NodeHealth:
        since = self.memory.unhealthy_since or reported_since or self.objects.now
        replace_at = since + grace * self.ready_timeout
        return NodeHealth(problem=problem, since=since, is_supply=False, replace_at=replace_at, blames_node_group=True)

    def _has_lasted(self, since: float, length: float) -> bool:
        return self.deadlines.passed(since + length * self.ready_timeout)
