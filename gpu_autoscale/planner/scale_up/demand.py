"""What wants GPUs: a pod, a gang, a ProvisioningRequest or a pool's spare capacity. And which pods only seem to."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import SpareSlot
from gpu_autoscale.model.reasons import Reason, pods
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import Fitter, PodRequirements
from gpu_autoscale.planner.fit.matching import node_matches, tolerates
from gpu_autoscale.planner.state.cluster import ClusterState

if TYPE_CHECKING:
    from gpu_autoscale.planner.scale_up.supply import CandidateNode

HIGHEST_PRIORITY = math.inf
LOWEST_PRIORITY = -(2**32)  # below that of any pod
BACKOFF_PRIORITY = LOWEST_PRIORITY + 1  # for a workload in backoff: after other pods, and before spare capacity
UNJUDGED_PRIORITY = -math.inf  # for a pod that may never be scheduled, and so must not displace spare capacity
NEW_POD_TIMEOUT = 30  # seconds that a scheduler gets to look at a new pod, and a controller to create the next one
_QUOTA = re.compile(r"quota|over ?limit|overused|queue.*(capability|headroom)", re.IGNORECASE)


@dataclass(slots=True, eq=False, repr=False)
class Placement:
    """One pod of a demand, and the node that it is counted on once one is found."""

    requirements: PodRequirements
    demand: Demand
    refused_groups: frozenset[str] = frozenset()  # the node groups on which the scheduler would not bind it
    refused_nodes: frozenset[str] = frozenset()  # and the nodes, in other groups
    backoff: Reason | None = None  # why it may not have a new node yet
    node: CandidateNode | None = None
    refused_on_new_node: bool = False  # `node` was added for such pods, and turned out not to fit this one

    @property
    def pod(self) -> Pod:
        return self.requirements.pod


@dataclass(slots=True, eq=False, repr=False)
class Demand:
    name: str
    priority: float
    real_pods: bool = True  # and not templates
    atomic: bool = False  # all of its pods are placed, or none
    may_scale_up: bool = True
    pool: str = ""  # the only one that may serve it
    spare_slot: SpareSlot | None = None  # the entry of that pool's spareSlots that it stands for
    queued_at: float = 0  # of a ProvisioningRequest, whose turn goes by age
    beside: tuple[Labels, ...] = ()  # of the nodes on which the rest of its gang already runs
    placements: list[Placement] = field(default_factory=list)
    shortfall: pods.GangDoesNotFit | None = None

    @property
    def is_unjudged(self) -> bool:
        """A pod that no scheduler has looked at yet. If its schedulerName is mistyped, none ever will."""
        return self.priority == UNJUDGED_PRIORITY

    def with_pods(self, pods: Iterable[PodRequirements]) -> Demand:
        self.placements = sorted((Placement(each, self) for each in pods), key=widest_first)
        return self


def widest_first(placement: Placement) -> tuple[int, int, int, float, str]:
    gpus, requests, pod = placement.requirements.gpus, placement.requirements.requests, placement.pod
    return -gpus, -requests.get("cpu", 0), -requests.get("memory", 0), pod.created, pod.name


def pending_pods(state: ClusterState, fitter: Fitter) -> tuple[list[PodRequirements], list[Verdict]]:
    """The unbound GPU pods that a node could help, and the verdict on each of the others."""
    pending, verdicts = [], []
    for pod in state.unbound_pods:
        if gpus := state.gpus_of(pod):
            found = _why_not_demand(pod, state) or state.unknowns.about_pod(pod) or fitter.requirements_of(pod)
            if isinstance(found, Reason):
                verdicts.append(Verdict(pod=pod, gpus=gpus, reason=found, is_demand=False))
            else:
                pending.append(found)
    return pending, verdicts


def pod_demand(requirements: PodRequirements, deadlines: Deadlines) -> Demand:
    pod = requirements.pod
    name = f"pod {pod.key}"
    if pod.unschedulable:
        return Demand(name, pod.priority).with_pods([requirements])
    # No scheduler has looked at it yet. It causes no scale-up, but may be about to be bound to an idle node.
    demand = Demand(name, UNJUDGED_PRIORITY, may_scale_up=False)
    return demand if deadlines.passed(pod.created + NEW_POD_TIMEOUT) else demand.with_pods([requirements])


def apply_delays(placements: Iterable[Placement], deadlines: Deadlines) -> None:
    for placement in placements:
        pod = placement.pod
        if pod.scale_up_delay and not deadlines.passed(pod.created + pod.scale_up_delay):
            placement.backoff = pods.ScaleUpDelayed(pod.created + pod.scale_up_delay)


def _why_not_demand(pod: Pod, state: ClusterState) -> Reason | None:
    min_priority = state.snapshot.policy.min_pod_priority
    if pod.deleting:
        return pods.BeingDeleted()
    if pod.part_of_node:
        return pods.PartOfNode()
    # KAI and Run:ai create such a pod, with whole GPUs, for autoscalers that cannot see fractions.
    if pod.namespace.endswith("-scale-adjust") and "shared-gpu-pod-name" in pod.labels:
        return pods.StandsInForPod(f"{pod.labels.get('shared-gpu-pod-namespace')}/{pod.labels['shared-gpu-pod-name']}")
    if pod.gates:
        return pods.Gated(pod.gates)
    if pod.priority < min_priority:
        return pods.Expendable(pod.priority, min_priority)
    if pod.scheduler != "default-scheduler" and pod.unschedulable and _QUOTA.search(pod.unschedulable.message):
        return pods.WaitsForQuota(pod.scheduler)
    if _nomination_holds(pod, state):
        return pods.Nominated(pod.nominated_node)
    return None


def _nomination_holds(pod: Pod, state: ClusterState) -> bool:
    """The pod's nominated node exists, and will take it once the pods that it may preempt have gone."""
    node = state.nodes.get(pod.nominated_node)
    if node is None or node.cordoned or not node.ready or not node_matches(pod.needs, node.labels, node.name):
        return False
    if not all(tolerates(pod.needs.tolerations, taint) for taint in node.taints):
        return False
    bound = state.pods_by_node.get(node.name, ())
    staying = [other for other in bound if not other.deleting and other.priority >= pod.priority]
    return all(
        amount + sum(other.needs.requests.get(resource, 0) for other in staying) <= node.allocatable.get(resource, 0)
        for resource, amount in pod.needs.requests.items()
    )
