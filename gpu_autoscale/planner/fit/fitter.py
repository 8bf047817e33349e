"""Simulates the scheduler's filters for one plan: checks pods against nodes, and keeps track of what is placed."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from gpu_autoscale.model.base import EMPTY
from gpu_autoscale.model.devices import DEVICES
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Needs, Pod
from gpu_autoscale.model.quantities import PODS, Resources
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.misfits import NoSuchResource
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.fit.budget import FREE_STEPS, Budgets, OverBudget, steps_by_part
from gpu_autoscale.planner.fit.claims import ClaimAllocation, ResourceClaims
from gpu_autoscale.planner.fit.domain_counts import DomainCounts
from gpu_autoscale.planner.fit.fractions import Assignment, FractionRequest, SharedGpus, fraction_request
from gpu_autoscale.planner.fit.gpu_use import unrequested_gpus
from gpu_autoscale.planner.fit.node_checks import check_labels_taints_and_ports, counted_requests, shortage
from gpu_autoscale.planner.fit.nodes import (
    IsAccelerator,
    SimulatedNode,
    node_as_expected,
    node_as_it_is,
    node_from_shape,
)
from gpu_autoscale.planner.fit.requirements import PodRequirements
from gpu_autoscale.planner.fit.scale_up_checks import gpus_out_of_reach, only_shares, only_slices, too_many_shares
from gpu_autoscale.planner.fit.topology import Topology
from gpu_autoscale.planner.fit.volumes import VolumeConstraint, Volumes, attached_elsewhere


class Fitter:
    """Cheap to construct: whatever grows with the cluster is worked out when it is first needed."""

    def __init__(
        self,
        snapshot: Snapshot,
        pods_by_node: Mapping[str, Sequence[Pod]],
        is_accelerator: IsAccelerator,
        expected_shapes: Mapping[str, Shape] = EMPTY,
    ) -> None:
        """A node named in `expected_shapes` is modelled as it will be once it is up, and any other as it is."""
        self._snapshot = snapshot
        self._pods_by_node = pods_by_node
        self._is_accelerator = is_accelerator
        self._expected_shapes = expected_shapes
        self._domain_counts = DomainCounts(snapshot.nodes, pods_by_node)
        self._claims = ResourceClaims(snapshot)
        self._budgets = Budgets()
        self._shared_gpus = SharedGpus()
        self._has_device_classes = bool(snapshot.devices.classes)
        self._accelerator_requests: dict[Needs, Resources] = {}
        self._gpu_counts: dict[Needs, int] = {}  # every plan asks for those of every pod on a GPU node
        self._existing_nodes: dict[str, SimulatedNode] = {}
        # By id, because a Shape is slow to hash. Each entry holds its Shape, so that the id is not reused.
        self._empty_nodes: dict[int, tuple[Shape, SimulatedNode]] = {}
        self._kinds: dict[Hashable, int] = {}
        # What each `place` allocated, for `unplace` to release. A pod template can be placed on a node many times.
        self._allocations: dict[tuple[PodRequirements, SimulatedNode], list[list[ClaimAllocation]]] = {}
        self._assignments: dict[tuple[PodRequirements, SimulatedNode], list[Assignment]] = {}

    def gpus_of(self, pod: Pod) -> int:
        """The accelerators that the pod uses or waits for. Zero means that it is no GPU pod: see `gpu_use.py`."""
        gpus = self._gpu_counts.get(pod.needs)
        if gpus is None:
            gpus = self._gpu_counts[pod.needs] = sum(self._accelerators_in(pod.needs).values())
        if pod.device_claims:
            gpus += self._claims.count(pod)
        return gpus or unrequested_gpus(pod)

    def requirements_of(self, pod: Pod) -> PodRequirements | Reason:
        """Returns a Reason if no node could run the pod."""
        volumes = self._volumes.constraints_of(pod) if pod.volume_claims or pod.volume_classes else ()
        if isinstance(volumes, Reason):
            return volumes
        devices = self._claims.requests_of(pod) if pod.device_claims or self._has_device_classes else ()
        if isinstance(devices, Reason):
            return devices

        accelerators = self._accelerators_in(pod.needs)
        # Accelerators go first, so that a pod which lacks several resources is told about them.
        plain_requests = {**accelerators, **pod.needs.requests, PODS: 1}
        requests = plain_requests
        claimed = self._claims.count(pod) if pod.device_claims else 0
        if claimed:
            accelerators = {**accelerators, DEVICES: claimed}
            requests = {**plain_requests, DEVICES: claimed}

        # Replicas share a budget. So do pods without a controller that have the same spec.
        budget = self._budgets.of(pod.namespace, (pod.needs, devices))
        budget.add_pod(is_template=not (pod.uid or pod.created))
        try:
            topology = self._topology.constraints_of(pod, budget)
        except OverBudget as over:
            return over.reason
        steps = _steps_per_check(pod.needs, volumes)
        shares_claim = any(request.shared_claim for request in devices)
        fraction = fraction_request(pod)
        unrequested = 0 if accelerators else unrequested_gpus(pod)
        # A workload whose checks are counted can run out, which must not pass for the answer to any other.
        counted = budget if steps or devices else None
        kind = self._number((_without_topology(pod.needs), volumes, devices, fraction, pod.visible_devices, counted))
        return PodRequirements(
            pod=pod,
            requests=requests,
            accelerators=accelerators,
            gpus=sum(accelerators.values()) or unrequested,
            kind=self._number((kind, topology)) if topology else kind,
            kind_without_topology=kind,
            budget=budget,
            steps_per_check=steps,
            depends_on_other_pods=shares_claim or (topology is not None and topology.spans_nodes),
            shares=shares_claim or fraction is not None or unrequested > 0,
            plain_requests=plain_requests,
            volumes=volumes,
            devices=devices,
            fraction=fraction,
            topology=topology,
        )

    def existing_node(self, node: Node) -> SimulatedNode:
        """The node with its bound pods on it. Every call returns the same object."""
        if node.name in self._existing_nodes:
            return self._existing_nodes[node.name]
        pods = self._pods_by_node.get(node.name, ())
        expected = self._expected_shapes.get(node.name)
        if expected is None:
            simulated = node_as_it_is(node, pods, self._is_accelerator)
        else:
            simulated = node_as_expected(node, expected, pods, self._is_accelerator)
        self._claims.add_devices_to(simulated, expected, pods)
        self._existing_nodes[node.name] = simulated
        self._domain_counts.add_node(simulated, node)
        return simulated

    def new_node(self, name: str, shape: Shape) -> SimulatedNode:
        """A node that does not exist yet, with the DaemonSet pods that it will run."""
        node = self.empty_node(shape).copy_as(name)
        self._domain_counts.add_node(node)
        return node

    def empty_node(self, shape: Shape) -> SimulatedNode:
        """What every new node of this shape starts as. It is shared, so place nothing on it."""
        if id(shape) not in self._empty_nodes:
            empty = node_from_shape(shape, self._is_accelerator)
            empty.set_devices(self._claims.devices_of(shape))
            self._empty_nodes[id(shape)] = shape, empty.copy_as("a new node")
        _, empty = self._empty_nodes[id(shape)]
        return empty

    def check_new_node(self, requirements: PodRequirements, shape: Shape) -> Reason | None:
        """`check_scale_up`, for a node that has not been added."""
        node = self.empty_node(shape)
        if requirements.topology is None:
            return self.check_scale_up(requirements, node, shape)
        self._domain_counts.add_node(node)
        misfit = self.check_scale_up(requirements, node, shape)
        self._domain_counts.remove_node(node)
        return misfit

    def remove_node(self, node: SimulatedNode) -> None:
        """Undo `new_node`."""
        self._domain_counts.remove_node(node)

    def check(self, requirements: PodRequirements, node: SimulatedNode) -> Reason | None:
        """Why the scheduler would not put the pod on the node, or None if it fits."""
        try:
            for part, steps in requirements.steps_per_check.items():
                requirements.budget.spend(steps, part)
            return self._check(requirements, node)
        except OverBudget as over:
            return over.reason

    def _check(self, requirements: PodRequirements, node: SimulatedNode) -> Reason | None:
        free, doubt = node.free, None
        fraction = self._fraction_on(requirements, node) if requirements.fraction else None
        for resource, needed in counted_requests(requirements, fraction).items():
            if needed > free.get(resource, 0) and (misfit := shortage(requirements, node, resource)):
                if not (isinstance(misfit, NoSuchResource) and misfit.unknown):
                    return misfit
                doubt = doubt or misfit  # it is the reason only if all else fits
        if fraction and (misfit := self._shared_gpus.check(fraction, node)):
            return misfit
        if misfit := check_labels_taints_and_ports(requirements.pod.needs, node):
            return misfit
        for volume in requirements.volumes:
            if misfit := volume.check(node):
                return misfit
        if requirements.volumes and (misfit := self._volumes.check_attach_limits(requirements.volumes, node)):
            return misfit
        if requirements.devices and (misfit := self._claims.check(requirements.devices, node, requirements.budget)):
            return misfit
        return (requirements.topology.check(node) if requirements.topology else None) or doubt

    def check_scale_up(self, requirements: PodRequirements, node: SimulatedNode, shape: Shape) -> Reason | None:
        """Like `check`, but also refuses a node on which the pod would be scheduled and then not work."""
        needs = requirements.pod.needs
        return (
            requirements.too_costly
            or gpus_out_of_reach(requirements.pod, requirements.accelerators, shape)
            or only_slices(needs, shape, self._snapshot.node_groups)
            or self.check(requirements, node)
            or too_many_shares(needs, shape)
            or only_shares(needs, shape, self._snapshot.node_groups)
            or attached_elsewhere(requirements.volumes, node)
        )

    def attachments_left(self, node: SimulatedNode) -> float:
        """For the driver that has fewest."""
        limits = self._snapshot.storage.attach_limits.get(node.name, {})
        used = Counter(driver for driver, _ in self._volumes.attached_to(node)) if limits else Counter()
        return min((limit - used[driver] for driver, limit in limits.items()), default=math.inf)

    def is_guess(self, requirements: PodRequirements, shape: Shape) -> Reason | None:
        """Why it is not certain that the shape's devices satisfy the pod's claims, although `check` passed."""
        if not requirements.devices:
            return None
        try:
            return self._claims.why_uncertain(requirements.devices, shape, requirements.budget)
        except OverBudget as over:
            return over.reason

    def place(self, requirements: PodRequirements, node: SimulatedNode) -> None:
        if requirements.devices:
            allocations = self._claims.allocate(requirements.devices, node)
            self._allocations.setdefault((requirements, node), []).append(allocations)
        if fraction := self._fraction_on(requirements, node):
            self._assignments.setdefault((requirements, node), []).append(self._shared_gpus.place(fraction, node))
        node.add_pod(requirements.pod, counted_requests(requirements, fraction))
        self._domain_counts.count_placed_pod(requirements.pod, node, 1)

    def unplace(self, requirements: PodRequirements, node: SimulatedNode) -> None:
        """Undo `place`."""
        if requirements.devices:
            self._claims.release(self._allocations[requirements, node].pop())
        if fraction := self._fraction_on(requirements, node):
            self._shared_gpus.unplace(fraction, node, self._assignments[requirements, node].pop())
        node.remove_pod(requirements.pod, counted_requests(requirements, fraction))
        self._domain_counts.count_placed_pod(requirements.pod, node, -1)

    def _number(self, kind: Hashable) -> int:
        """Stands for a value that is slow to hash and compare."""
        return self._kinds.setdefault(kind, len(self._kinds))

    def _fraction_on(self, requirements: PodRequirements, node: SimulatedNode) -> FractionRequest | None:
        fraction = requirements.fraction
        return fraction if fraction and self._shared_gpus.applies(fraction, node) else None

    def _accelerators_in(self, needs: Needs) -> Resources:
        accelerators = self._accelerator_requests.get(needs)
        if accelerators is None:
            accelerators = self._accelerator_requests[needs] = {
                resource: amount
                for resource, amount in needs.requests.items()
                if amount and (self._is_accelerator(resource) or resource in self._claims.classes_by_resource)
            }
        return accelerators

    @cached_property
    def _topology(self) -> Topology:
        return Topology(self._snapshot, self._domain_counts)

    @cached_property
    def _volumes(self) -> Volumes:
        return Volumes(self._snapshot, self._pods_by_node)


def _without_topology(needs: Needs) -> Needs:
    if needs.affinity or needs.anti_affinity or needs.spread:
        return replace(needs, affinity=(), anti_affinity=(), spread=())
    return needs


def _steps_per_check(needs: Needs, volumes: Sequence[VolumeConstraint]) -> Mapping[str, int]:
    steps = steps_by_part(needs)
    if volumes:
        steps["volumes"] = sum(volume.steps for volume in volumes)
    return steps if sum(steps.values()) > FREE_STEPS else EMPTY
