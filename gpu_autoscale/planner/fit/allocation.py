"""Chooses devices of one node for a pod's ResourceClaims, as the scheduler's allocator would.

Each function spends from the workload's budget, and so can raise OverBudget.
"""

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.devices import DEVICES, Device, DeviceChoice, SameAttribute
from gpu_autoscale.model.pods import NodeTerm
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.misfits import DevicesDoNotMatch, NoDevicesKnown, TooWide
from gpu_autoscale.planner.fit.budget import WorkloadBudget
from gpu_autoscale.planner.fit.device_selectors import PART, passes
from gpu_autoscale.planner.fit.matching import tolerates
from gpu_autoscale.planner.fit.nodes import SimulatedNode

MAX_ATTEMPTS = 256  # combinations of subrequests and attribute values; real claims need a handful


class DeviceRequest(Frozen, frozen=True, kw_only=True, cache_hash=True):
    """The accelerators that one claim requests. Each choice has its class's selectors as well as its own."""

    shared_claim: str = ""  # the claim's namespace/name, if other pods can use it too
    requests: tuple[tuple[DeviceChoice, ...], ...] = ()
    constraints: tuple[SameAttribute, ...] = ()
    allocated_on: tuple[NodeTerm, ...] | None = None  # the nodes that can use the claim, if it is allocated already
    extended_resource: str = ""  # set if this stands for a resource request, on nodes that do not offer the resource

    @property
    def min_devices(self) -> int:
        return sum(min(choice.count or 1 for choice in choices) for choices in self.requests)


class _Subrequest(NamedTuple):
    """The alternative that is being tried for one request."""

    claim_index: int
    choice: DeviceChoice


def choose_devices(
    claims: Sequence[DeviceRequest], node: SimulatedNode, budget: WorkloadBudget
) -> list[list[int]] | None:
    """For each claim, the indexes of free devices that satisfy it. None if they cannot all be satisfied."""
    for subrequests, candidates in islice(_attempts(claims, node, budget), MAX_ATTEMPTS):
        assigned = _assign(subrequests, candidates, node, budget)
        if assigned is not None:
            devices_by_claim: list[list[int]] = [[] for _ in claims]
            for device, subrequest in assigned.items():
                devices_by_claim[subrequests[subrequest].claim_index].append(device)
            return devices_by_claim
    return None


def why_not_allocatable(claims: Sequence[DeviceRequest], node: SimulatedNode, budget: WorkloadBudget) -> Reason:
    """Why `choose_devices` failed. Takes each request's smallest alternative, and names the one that lacks most."""
    smallest = [min(choices, key=lambda choice: choice.count or 1) for claim in claims for choices in claim.requests]
    if not node.devices:
        return NoDevicesKnown(smallest[0].device_class)
    reasons = []
    for choice in smallest:
        matching = _matching_devices(choice, node, budget)
        free = len(set(matching) - node.allocated_devices)
        reasons.append(DevicesDoNotMatch(choice.device_class, choice.count or len(matching) or 1, len(matching), free))
    needed = sum(claim.min_devices for claim in claims)
    if needed > len(node.devices) and all(reason.matching for reason in reasons):
        return TooWide(DEVICES, needed, len(node.devices))
    return max(reasons, key=lambda reason: reason.needed - reason.free)


def may_match(choice: DeviceChoice, device: Device, budget: WorkloadBudget) -> bool:
    """A selector that cannot be evaluated is assumed to match."""
    if device.taints:
        budget.spend(len(device.taints) * len(choice.tolerations), PART)
        if not all(tolerates(choice.tolerations, taint) for taint in device.taints):
            return False
    return all(passes(selector, device, budget) is not False for selector in choice.selectors)


def _matching_devices(choice: DeviceChoice, node: SimulatedNode, budget: WorkloadBudget) -> list[int]:
    budget.spend(1 + len(node.devices) * len(choice.selectors), PART)
    return [index for index, device in enumerate(node.devices) if may_match(choice, device, budget)]


def _attempts(
    claims: Sequence[DeviceRequest], node: SimulatedNode, budget: WorkloadBudget
) -> Iterator[tuple[Sequence[_Subrequest], list[list[int]]]]:
    """Yields one subrequest for each request, best first, with the devices that each could take.

    A matchAttribute constraint is met by trying each value that the attribute has on the node.
    """
    alternatives = []
    constraints = []
    for claim_index, claim in enumerate(claims):
        alternatives += [[_Subrequest(claim_index, choice) for choice in choices] for choices in claim.requests]
        constraints += [(claim_index, constraint) for constraint in claim.constraints]
    budget.spend(sum(map(len, alternatives)) + len(constraints) * len(node.devices), PART)
    possible_values = [
        dict.fromkeys(_attribute(device, constraint.attribute) for device in node.devices)
        for _, constraint in constraints
    ]
    for subrequests in product(*alternatives):
        matching = [_matching_devices(subrequest.choice, node, budget) for subrequest in subrequests]
        for values in product(*possible_values):
            budget.spend(len(subrequests) * len(constraints) * len(node.devices), PART)
            candidates = []
            for subrequest, devices in zip(subrequests, matching, strict=True):
                for (claim_index, constraint), value in zip(constraints, values, strict=True):
                    if claim_index == subrequest.claim_index and _applies_to(constraint, subrequest.choice):
                        devices = [i for i in devices if _has_value(node.devices[i], constraint.attribute, value)]
                candidates.append(devices)
            yield subrequests, candidates


def _applies_to(constraint: SameAttribute, choice: DeviceChoice) -> bool:
    request_name = choice.name.partition("/")[0]
    return not constraint.requests or choice.name in constraint.requests or request_name in constraint.requests


def _attribute(device: Device, name: str) -> object:
    return device.attributes.get(name, device.attributes.get(name.removeprefix(f"{device.driver}/")))


def _has_value(device: Device, attribute: str, value: object) -> bool:
    """A published device must have the attribute. A device of a future node may lack it, as it may just be unknown."""
    is_published = bool(device.pool)
    if value is None and is_published:
        return False
    return _attribute(device, attribute) == value


def _assign(
    subrequests: Sequence[_Subrequest], candidates: Sequence[Sequence[int]], node: SimulatedNode, budget: WorkloadBudget
) -> dict[int, int] | None:
    """Maps device indexes to subrequest indexes, or returns None if there are too few devices.

    This is bipartite matching by augmenting paths, so that a request that accepts any device does not take the only
    one that another request accepts.
    """
    assigned: dict[int, int] = {}

    def assign_one_more(subrequest: int, tried: set[int]) -> bool:
        budget.spend(1 + len(candidates[subrequest]) // 4, PART)
        unassigned_first = sorted(candidates[subrequest], key=lambda device: device in assigned)
        for device in unassigned_first:
            if device in tried or device in node.allocated_devices or assigned.get(device) == subrequest:
                continue
            tried.add(device)
            if device not in assigned or assign_one_more(assigned[device], tried):
                assigned[device] = subrequest
                return True
        return False

    for index, (_, choice) in enumerate(subrequests):
        needed = choice.count or len(_matching_devices(choice, node, budget)) or 1
        if needed > len(candidates[index]) or not all(assign_one_more(index, set()) for _ in range(needed)):
            return None
    return assigned
