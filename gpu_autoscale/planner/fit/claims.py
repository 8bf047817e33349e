"""Accelerators that pods get through ResourceClaims: what they request, and what a plan allocates to them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from gpu_autoscale.catalog.accelerators import is_vm_resource, vendor_of_resource
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.devices import Device, DeviceChoice, DeviceClaim, DeviceClass, names_accelerator
from gpu_autoscale.model.pods import DeviceClaimRef, Pod
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.misfits import ClaimElsewhere, DevicesPresumed, MissingObject, SelectorNotEvaluated
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.fit.allocation import DeviceRequest, choose_devices, may_match, why_not_allocatable
from gpu_autoscale.planner.fit.budget import OverBudget, WorkloadBudget
from gpu_autoscale.planner.fit.device_selectors import PART, drivers_named, passes
from gpu_autoscale.planner.fit.matching import any_term_matches
from gpu_autoscale.planner.fit.nodes import SimulatedNode

_IMPLICIT_RESOURCE = "deviceclass.resource.kubernetes.io/"  # every DeviceClass can be requested under this prefix


@dataclass(slots=True)
class ClaimAllocation:
    """The devices that this plan has allocated to one claim."""

    shared_claim: str
    node: SimulatedNode
    devices: list[int]
    pods: int = 1


class ResourceClaims:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._devices = snapshot.devices
        self._accelerator_classes: dict[str, bool] = {}
        self._requests: dict[tuple[str, DeviceClaimRef], DeviceRequest | Reason] = {}  # by namespace and reference
        self._counts: dict[tuple[int, bool], int] = {}  # by the id of a claim in the snapshot, and whether it is bound
        self._shared_allocations: dict[str, ClaimAllocation] = {}  # by the claim's namespace/name

    def count(self, pod: Pod) -> int:
        """The accelerators in the pod's claims. For a bound pod, a device of unknown kind counts as one."""
        total = 0
        for reference in pod.device_claims:
            claim = self._find_claim(pod, reference)
            if claim is None:  # beside a request for GPUs, it is more likely a network's
                total += bool(pod.node) or not any(map(vendor_of_resource, pod.needs.requests))
                continue
            key = (id(claim), bool(pod.node))
            if key not in self._counts:
                self._counts[key] = self._count_in(claim, bound=bool(pod.node))
            total += self._counts[key]
        return total

    def _count_in(self, claim: DeviceClaim, bound: bool) -> int:
        if claim.allocation is not None:
            # A claim with admin access only monitors devices, and leaves them free for others.
            return len([each for each in claim.allocation if each.exclusive and self._may_be_accelerator(each.driver)])
        counts = self._may_be_accelerator if bound else self._is_accelerator_class
        requests = [choices for choices in claim.requests if any(counts(choice.device_class) for choice in choices)]
        return DeviceRequest(requests=tuple(requests)).min_devices

    def requests_of(self, pod: Pod) -> tuple[DeviceRequest, ...] | Reason:
        """Returns a Reason if a claim, template or class that the pod needs is missing."""
        requests: list[DeviceRequest] = []
        shared_claims = set()
        for reference in pod.device_claims:
            key = (pod.namespace, reference)
            if key not in self._requests:
                self._requests[key] = self._request_for(pod, reference)
            request = self._requests[key]
            if isinstance(request, Reason):
                return request
            if (request.requests or request.allocated_on) and request.shared_claim not in shared_claims:
                requests.append(request)
            if request.shared_claim:  # a pod can name it twice
                shared_claims.add(request.shared_claim)
        for resource, amount in pod.needs.requests.items():
            if device_class := self.classes_by_resource.get(resource):
                choice = DeviceChoice(device_class=device_class.name, count=amount, selectors=device_class.selectors)
                requests.append(DeviceRequest(requests=((choice,),), extended_resource=resource))
        return tuple(requests)

    @cached_property
    def classes_by_resource(self) -> dict[str, DeviceClass]:
        """The accelerator classes that can serve a plain resource request, by the name of that resource."""
        classes = [each for each in self._devices.classes.values() if self._is_accelerator_class(each.name)]
        explicit = {each.extended_resource: each for each in classes if each.extended_resource}
        return explicit | {_IMPLICIT_RESOURCE + each.name: each for each in classes}

    def add_devices_to(self, node: SimulatedNode, expected: Shape | None, bound_pods: Sequence[Pod]) -> None:
        """Give an existing node the devices that it publishes, or else those that it is expected to."""
        if published := self._devices.by_node.get(node.name):
            allocated = [
                index
                for index, device in enumerate(published)
                if (device.driver, device.pool, device.name) in self._allocated_in_cluster
            ]
            node.set_devices(published, allocated)
        elif expected and (devices := self.devices_of(expected)):
            # The DRA driver is starting, or restarting while pods hold devices.
            in_use = sum(self.count(pod) for pod in bound_pods)
            node.set_devices(devices, range(min(in_use, len(devices))))

    def devices_of(self, shape: Shape) -> tuple[Device, ...]:
        """Until a node has shown otherwise, a shape is presumed to publish its GPUs through their vendor's driver."""
        if shape.devices or not self._devices.classes or shape.shared or shape.learned:
            return shape.devices
        for_pods = [resource for resource in shape.accelerators if not is_vm_resource(resource)]
        vendor_domains = tuple(f".{resource.partition('/')[0]}" for resource in for_pods)
        drivers = (driver for device_class in self._devices.classes.values() for driver in _drivers_of(device_class))
        driver = next((name for name in drivers if name.endswith(vendor_domains) and names_accelerator(name)), None)
        if driver is None:
            return ()
        attributes: dict[str, str | int] = {}
        if driver == "gpu.nvidia.com":
            attributes["type"] = "mig" if shape.mig_profiles else "gpu"
        device = Device(driver=driver, attributes=FrozenMap(attributes), presumed=True)
        return (device,) * sum(shape.accelerators.values())

    def why_uncertain(self, requests: Sequence[DeviceRequest], shape: Shape, budget: WorkloadBudget) -> Reason | None:
        """Why it is only a guess that the shape's devices satisfy the requests. Raises OverBudget."""
        by_device = [request for request in requests if not shape.allocatable.get(request.extended_resource)]
        choices = [choice for request in by_device for choices in request.requests for choice in choices]
        for device in dict.fromkeys(self.devices_of(shape)):
            budget.spend(len(choices), PART)
            for choice in choices:
                if not may_match(choice, device, budget):
                    continue
                for selector in choice.selectors:
                    if passes(selector, device, budget) is None:
                        return SelectorNotEvaluated(selector)
                if device.presumed:
                    return DevicesPresumed(device.driver)
        return None

    def check(self, requests: Sequence[DeviceRequest], node: SimulatedNode, budget: WorkloadBudget) -> Reason | None:
        """Raises OverBudget."""
        budget.spend(len(requests), PART)
        for request in requests:
            if self._is_allocated_elsewhere(request, node):
                return ClaimElsewhere(request.shared_claim.partition("/")[2])
        unallocated = [r for r in _served_by_devices(requests, node) if r.shared_claim not in self._shared_allocations]
        if unallocated and choose_devices(unallocated, node, budget) is None:
            return why_not_allocatable(unallocated, node, budget)
        return None

    def allocate(self, requests: Sequence[DeviceRequest], node: SimulatedNode) -> list[ClaimAllocation]:
        """Allocate devices for one pod. A shared claim is allocated once, however many pods use it."""
        allocations = []
        unallocated = []
        for request in _served_by_devices(requests, node):
            if allocation := self._shared_allocations.get(request.shared_claim):
                allocation.pods += 1
                allocations.append(allocation)
            else:
                unallocated.append(request)
        try:
            chosen = choose_devices(unallocated, node, WorkloadBudget())  # the check has paid for this search
        except OverBudget:
            chosen = None
        if chosen is None:  # a nominated pod is placed without a check, while its victims still hold the devices
            return allocations
        for request, devices in zip(unallocated, chosen, strict=True):
            allocation = ClaimAllocation(request.shared_claim, node, devices)
            allocations.append(allocation)
            node.allocated_devices.update(devices)
            if request.shared_claim:
                self._shared_allocations[request.shared_claim] = allocation
        return allocations

    def release(self, allocations: Sequence[ClaimAllocation]) -> None:
        """Undo `allocate`."""
        for allocation in allocations:
            allocation.pods -= 1
            if not allocation.pods:
                allocation.node.allocated_devices.difference_update(allocation.devices)
                self._shared_allocations.pop(allocation.shared_claim, None)

    def _is_allocated_elsewhere(self, request: DeviceRequest, node: SimulatedNode) -> bool:
        in_this_plan = self._shared_allocations.get(request.shared_claim)
        if in_this_plan and in_this_plan.node is not node:
            return True
        if request.allocated_on:
            return not any_term_matches(request.allocated_on, node.labels, node.name)
        return False

    def _find_claim(self, pod: Pod, reference: DeviceClaimRef) -> DeviceClaim | None:
        """The claim, or its template if the claim has not been created yet."""
        claim = self._devices.claims.get(f"{pod.namespace}/{reference.claim}")
        return claim or self._devices.templates.get(f"{pod.namespace}/{reference.template}")

    def _request_for(self, pod: Pod, reference: DeviceClaimRef) -> DeviceRequest | Reason:
        claim = self._find_claim(pod, reference)
        if claim is None and reference.template:
            return MissingObject("ResourceClaimTemplate", reference.template)
        if claim is None or claim.deleting:
            return MissingObject("ResourceClaim", reference.claim or reference.template, deleting=claim is not None)
        key = f"{pod.namespace}/{claim.name}"
        if claim.allocation is not None:
            return DeviceRequest(shared_claim=key, allocated_on=claim.node_affinity)
        requests = []
        for choices in claim.requests:
            for choice in choices:
                if choice.device_class not in self._devices.classes:
                    return MissingObject("DeviceClass", choice.device_class)
            if any(self._is_accelerator_class(choice.device_class) for choice in choices):
                requests.append(tuple(self._with_class_selectors(choice) for choice in choices))
        is_shared = not reference.template and self._pods_per_claim[key] != 1
        return DeviceRequest(
            shared_claim=key if is_shared else "", requests=tuple(requests), constraints=claim.constraints
        )

    def _with_class_selectors(self, choice: DeviceChoice) -> DeviceChoice:
        return replace(choice, selectors=self._devices.classes[choice.device_class].selectors + choice.selectors)

    def _may_be_accelerator(self, name: str) -> bool:
        """For the name of a driver or class: true unless it is known to hand out something else."""
        return names_accelerator(name) is not False or name in self._accelerator_drivers

    def _is_accelerator_class(self, name: str) -> bool:
        if name not in self._accelerator_classes:
            self._accelerator_classes[name] = self._selects_accelerators(name)
        return self._accelerator_classes[name]

    def _selects_accelerators(self, class_name: str) -> bool:
        device_class = self._devices.classes.get(class_name)
        if device_class is None:
            return self._may_be_accelerator(class_name)
        if drivers := _drivers_of(device_class):
            return any(names_accelerator(driver) or driver in self._accelerator_drivers for driver in drivers)
        by_name = names_accelerator(class_name)
        if by_name is not None:
            return by_name
        budget = WorkloadBudget()
        try:
            return any(
                all(passes(selector, device, budget) for selector in device_class.selectors)
                for device in self._known_accelerators
            )
        except OverBudget:
            return True

    @cached_property
    def _known_accelerators(self) -> list[Device]:
        """The devices that pools declare or have learned, and one from each node that publishes any."""
        declared = [device for pool in self._snapshot.pools for device in pool.node.devices]
        shapes = (memory.learned for memory in self._snapshot.memory.groups.values())
        learned = [device for shape in shapes if shape for device in shape.devices]
        published = [devices[0] for devices in self._devices.by_node.values() if devices]
        return [*dict.fromkeys(declared + learned), *published]

    @cached_property
    def _accelerator_drivers(self) -> set[str]:
        return {device.driver for device in self._known_accelerators}

    @cached_property
    def _allocated_in_cluster(self) -> set[tuple[str, str, str]]:
        devices = (device for claim in self._devices.claims.values() for device in claim.allocation or ())
        return {(device.driver, device.pool, device.name) for device in devices if device.exclusive}

    @cached_property
    def _pods_per_claim(self) -> Counter[str]:
        pods = self._snapshot.pods
        return Counter(f"{pod.namespace}/{reference.claim}" for pod in pods for reference in pod.device_claims)


def _drivers_of(device_class: DeviceClass) -> list[str]:
    return [driver for selector in device_class.selectors for driver in drivers_named(selector)]


def _served_by_devices(requests: Sequence[DeviceRequest], node: SimulatedNode) -> list[DeviceRequest]:
    """Leaves out claims that are allocated already, and resource requests that the node's device plugin serves."""
    return [request for request in requests if request.requests and not node.allocatable.get(request.extended_resource)]
