"""The summary's machines and shapes, taken from the planner's own model of each node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property

from msgspec.structs import replace

from gpu_autoscale.codec.ours.public_reasons import publish_reason
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.status import machine_rows
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.health import NodeHealth
from gpu_autoscale.model.machines import IN_SERVICE, Stage
from gpu_autoscale.model.nodes import HOSTNAME, REMOVAL_TAINT, Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import CPU, PODS
from gpu_autoscale.model.reasons.pods import NotYetJudged
from gpu_autoscale.model.summary import PublicHealth, PublicMachine, PublicNode, PublicShape
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import SimulatedNode
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.scale_up.supply import Supply
from gpu_autoscale.planner.scale_up.terminating import pods_that_stay
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup
from gpu_autoscale.privacy import digests

MAX_VALUES_OF_A_LABEL = 8  # in one node group; a label with more is a serial number, a timestamp or the like
MAX_VALUES_OUTSIDE_GROUPS = 32
FEW_ATTACHMENTS = 8


class PublicMachines:
    def __init__(self, analysis: Analysis, state: ClusterState, up: ScaleUp, inexact: Collection[str]) -> None:
        self.state, self._analysis, self._inexact = state, analysis, inexact
        self._fitter, self._being_freed = state.new_fitter(), pods_that_stay(state, Deadlines(state.now))
        self._supply = {node.name: node.simulated for node in Supply(state, self._fitter).nodes()}
        self._waiting = {
            name: ahead for name, pods in up.placed_pods.items() if (ahead := [p for p in pods if _goes_first(p, up)])
        }
        self._rows = {row.node or row.name: row for row in machine_rows(analysis)}
        groups = state.groups.values()
        self._prices_are_mixed = any(each.hourly_price for each in groups) and any(
            each.pool and each.hourly_price is None for each in groups
        )

    @property
    def pods_wait_for_new_nodes(self) -> bool:
        return any(name not in self._supply for name in self._waiting)

    @cached_property
    def omitted_labels(self) -> frozenset[str]:
        values: dict[tuple[str, str], set[str]] = defaultdict(set)  # by node group and key
        omitted = set()
        for node in self._analysis.gpu_nodes:
            machine = self.state.machines_by_node.get(node.name)
            group = machine.group_name if machine else ""
            for key, value in node.labels.items():
                values[group, key].add(value)
            if node.labels.get(HOSTNAME) != node.name:
                omitted.add(HOSTNAME)
        for (group, key), seen in values.items():
            if key != HOSTNAME and len(seen) > (MAX_VALUES_OF_A_LABEL if group else MAX_VALUES_OUTSIDE_GROUPS):
                omitted.add(key)
        return frozenset(omitted)

    def shape_of(self, group: NodeGroup) -> PublicShape | None:
        shape = group.shape
        if shape is None:
            return None
        return PublicShape(
            node=self._node(self._fitter.new_node(group.name, shape), {}),
            gpus=shape.gpus,
            cpu=shape.allocatable.get(CPU, 0),
            mig_profiles=shape.mig_profiles,
            slices_as_gpus=shape.slices_as_gpus,
            shared=shape.shared,
            one_per_container=shape.one_per_container,
            device_memory=shape.device_memory,
            learned=shape.learned,
        )

    def of_group(self, group: NodeGroup) -> tuple[PublicMachine, ...]:
        return tuple(self._as_in_status(self._machine(machine, group)) for machine in group.machines)

    def outside_groups(self) -> tuple[PublicMachine, ...]:
        nodes = [node for node in self._analysis.gpu_nodes if node.name not in self.state.machines_by_node]
        return tuple(
            self._as_in_status(self._outside_groups(node)) for node in sorted(nodes, key=lambda node: node.name)
        )

    def _as_in_status(self, machine: PublicMachine) -> PublicMachine:
        row = self._rows.get(machine.node_name or machine.name)
        if row is None:  # a machine that is in no pool has no row until it has a node
            return machine
        return replace(
            machine,
            gpus=row.gpus,
            gpus_used=row.gpus_used,
            code=row.reason,
            health_code=row.health,
            takes_pods=row.takes_pods,
        )

    def _machine(self, machine: MachineState, group: NodeGroup) -> PublicMachine:
        name = machine.node.name if machine.node else machine.name
        public = self._with_room(name, machine.node, machine.name, machine.stage, machine.has_removal_taint)
        exact = public.exact
        if machine.in_service and not machine.gpu_pods:
            # The planner has a rule of its own for a new node that no pod uses yet, and orders idle nodes by price and
            # by whether they are outdated.
            unused = bool(machine.bought_for) and group.is_new(machine) and not public.promised
            out_of_order = group.is_outdated(machine) or (self._prices_are_mixed and group.hourly_price is None)
            exact = exact and not unused and not out_of_order
        public = replace(public, since=round(machine.stage_since), exact=exact)
        placed = self._analysis.by_name.get(machine.name)
        if placed is None:
            return public
        report = placed.machine
        return replace(
            public,
            since=round(self._analysis.since(placed) or report.since),
            remove_at=None if report.remove_at is None else round(report.remove_at),
            reason=publish_reason(report.reason) if report.reason else None,
            outdated=report.outdated,
        )

    def _outside_groups(self, node: Node) -> PublicMachine:
        public = self._with_room(node.name, node, node.machine or node.name, Stage.USABLE, removal_taint=False)
        return replace(public, exact=False) if node.name in self.state.starting_outside_groups else public

    def _with_room(
        self, name: str, node: Node | None, machine: str, stage: Stage, removal_taint: bool
    ) -> PublicMachine:
        """`name` is the one by which the planner knows it: its node's, or until there is one, its machine's."""
        simulated = self._supply.get(name) or (self._fitter.existing_node(node) if node else None)
        if simulated is None:
            return PublicMachine(name=machine, stage=stage, reached=stage, supply=False)
        work = [pod for pod in self.state.pods_by_node.get(name, ()) if node and not pod.part_of_node]
        used, promised = _requests(work, simulated), _requests(self._waiting.get(name, ()), simulated)
        public = self._node(simulated, used)
        health = self.state.unhealthy_nodes.get(name)
        if removal_taint:
            public = replace(public, taints=(*public.taints, REMOVAL_TAINT))
        gpus_used = simulated.gpus - simulated.gpus_free
        # GPUs that a DaemonSet, a claim or an environment variable holds are in no pod's requests.
        all_requested = gpus_used == sum(
            min(used[each], simulated.allocatable[each]) for each in simulated.accelerators
        )
        if not simulated.gpus_free:
            used.update({each: max(simulated.free[each], 0) for each in simulated.accelerators})
        # The planner fills the busiest node first, and would not have counted the waiting pods towards that.
        left = simulated.gpus_free - sum(promised[each] for each in simulated.accelerators)
        partly_promised = bool(promised) and left > 0 and stage in IN_SERVICE
        exact = all_requested and not partly_promised and not simulated.devices and name not in self._inexact
        return PublicMachine(
            name=machine,
            node_name=node.name if node else "",
            node=public,
            used=self._amounts(used),
            promised=self._amounts(promised),
            stage=stage,
            reached=self._analysis.stage_of(node) if node else stage,
            gpus=simulated.gpus,
            gpus_used=gpus_used,
            health=_health(health) if health else None,
            being_freed=name in self._being_freed,
            few_attachments=self._fitter.attachments_left(simulated) < max(simulated.gpus_free, FEW_ATTACHMENTS),
            supply=name in self._supply,
            exact=not simulated.accelerators or exact,
        )

    def _node(self, simulated: SimulatedNode, used: Mapping[str, int]) -> PublicNode:
        room = Counter(simulated.free)
        room.update(used)
        labels = {key: value for key, value in simulated.labels.items() if key not in self._left_out}
        return PublicNode(
            labels=digests.public_labels(labels),
            taints=tuple(map(digests.public_taint, simulated.taints)),
            cordoned=simulated.cordoned,
            room=self._amounts(room),
        )

    @cached_property
    def _left_out(self) -> frozenset[str]:
        return self.omitted_labels | {HOSTNAME}

    def _amounts(self, amounts: Mapping[str, int]) -> FrozenMap[int]:
        is_accelerator = self.state.is_accelerator
        return FrozenMap({digests.public_resource(name, is_accelerator): n for name, n in amounts.items() if n > 0})


def _health(health: NodeHealth) -> PublicHealth:
    return PublicHealth(
        problem=publish_reason(health.problem),
        is_supply=health.is_supply,
        replace_at=health.replace_at,
        out_of_service=health.out_of_service is not None,
    )


def _goes_first(pod: Pod, up: ScaleUp) -> bool:
    """Before a workload that is submitted now. Spare capacity and pods that no scheduler has seen yield to that."""
    verdict = up.verdicts.get(pod.key)
    return bool(pod.namespace) and not (verdict and isinstance(verdict.reason, NotYetJudged))


def _requests(pods: Iterable[Pod], node: SimulatedNode) -> Counter[str]:
    """Only of what the node has: a pod that names its node can ask for anything."""
    total: Counter[str] = Counter()
    for pod in pods:
        total.update({name: amount for name, amount in pod.needs.requests.items() if name in node.allocatable})
        total[PODS] += 1
    return total
