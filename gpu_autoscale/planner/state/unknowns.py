"""What has to wait because an object could not be read, or an optional API cannot be listed. The rest goes on."""

from collections.abc import Callable, Collection, Sequence

from gpu_autoscale.model.gpu_stack import MIG_CONFIG, SHARING_CONFIG
from gpu_autoscale.model.machines import NodeGroupSpec
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pools import ApiUnavailable, UnreadableObject
from gpu_autoscale.model.snapshot import Snapshot

# By the kind of a pod's gang: the object that says how large it is, and that object's API.
_GANG_OBJECTS = {
    "Coscheduling": ("PodGroup", "podgroups.scheduling.x-k8s.io"),
    "Volcano": ("PodGroup", "podgroups.scheduling.volcano.sh"),
    "JobSet": ("JobSet", "jobsets.jobset.x-k8s.io"),
    "PyTorchJob": ("PyTorchJob", "pytorchjobs.kubeflow.org"),
}
_SLICES = "resourceslices.resource.k8s.io"
_DEVICE_APIS = (
    _SLICES,
    "deviceclasses.resource.k8s.io",
    "resourceclaims.resource.k8s.io",
    "resourceclaimtemplates.resource.k8s.io",
)
_CLUSTER_POLICIES, _OPERATOR_CONFIGS = "clusterpolicies.nvidia.com", "configmaps"
_LABELS_THAT_DIVIDE_GPUS = (MIG_CONFIG, SHARING_CONFIG)


class Unknowns:
    def __init__(self, snapshot: Snapshot) -> None:
        self._unavailable = [api.resource for api in snapshot.unavailable]
        self._unreadable = {(each.kind, each.name) for each in snapshot.unreadable}
        self._pod_by_node = {each.parent: each.name for each in snapshot.unreadable if each.kind == "Pod"}
        self._volume = next((each.name for each in snapshot.unreadable if each.kind == "PersistentVolume"), "")
        self._knows_cluster_policy = bool(snapshot.gpu_stack.policy)

    def about_pod(self, pod: Pod) -> Reason | None:
        """Why we cannot tell what a Pending pod needs, or how many others must start with it."""
        if not (self._unavailable or self._unreadable):
            return None
        apis: list[str] = []
        objects = [("PersistentVolumeClaim", name) for name in pod.volume_claims]
        if pod.gang and pod.gang.kind in _GANG_OBJECTS:
            kind, api = _GANG_OBJECTS[pod.gang.kind]
            apis.append(api)
            objects.append((kind, pod.gang.name))
        for claim in pod.device_claims:
            apis += _DEVICE_APIS
            objects.append(("ResourceClaim", claim.claim) if claim.claim else ("ResourceClaimTemplate", claim.template))
        for kind, name in objects:
            if (kind, f"{pod.namespace}/{name}") in self._unreadable:
                return UnreadableObject(kind, f"{pod.namespace}/{name}")
        return self._first_unavailable(apis)

    def about_node(self, node: Node, pods: Sequence[Pod], is_accelerator: Callable[[str], bool]) -> Reason | None:
        """Why we cannot tell that a node is idle, or that it has failed."""
        if self.has_unreadable_pod(node.name):
            return UnreadableObject("Pod", self._pod_by_node[node.name])
        if self._volume:  # it may be on this node's disks
            return UnreadableObject("PersistentVolume", self._volume)
        if not self._unavailable:
            return None
        if any(pod.device_claims and not pod.part_of_node for pod in pods):
            return self._first_unavailable(_DEVICE_APIS)
        if not any(map(is_accelerator, node.allocatable)):  # its GPUs may be published as devices
            return self._first_unavailable((_SLICES,))
        return None

    def about_node_group(self, group_spec: NodeGroupSpec) -> Reason | None:
        """Why we cannot tell what its new nodes would offer. The ClusterPolicy says how their GPUs are divided."""
        divided = any(label in group_spec.template.labels for label in _LABELS_THAT_DIVIDE_GPUS)
        return self._first_unavailable((_CLUSTER_POLICIES,)) if divided and not self._knows_cluster_policy else None

    @property
    def gpu_settings_are_unknown(self) -> bool:
        """They would then seem to have changed, and every shape that was learned under them would be forgotten."""
        if _CLUSTER_POLICIES in self._unavailable and not self._knows_cluster_policy:
            return True
        return _OPERATOR_CONFIGS in self._unavailable

    def has_unreadable_pod(self, node: str) -> bool:
        """Such a pod may hold any of the node's GPUs, so the node is neither idle nor room for another pod."""
        return node in self._pod_by_node

    def _first_unavailable(self, apis: Collection[str]) -> Reason | None:
        return next((ApiUnavailable(api) for api in self._unavailable if api in apis), None)
