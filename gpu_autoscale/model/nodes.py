"""Nodes and their taints."""

import re

from gpu_autoscale.model.base import EMPTY, Frozen, Labels
from gpu_autoscale.model.health import NodeCondition
from gpu_autoscale.model.quantities import Resources

DOMAIN = "gpu-autoscale.io"
REGION, ZONE, HOSTNAME = "topology.kubernetes.io/region", "topology.kubernetes.io/zone", "kubernetes.io/hostname"
KARPENTER_POOL = "karpenter.sh/nodepool"  # the label of a node that Karpenter manages
# The conditions that they mirror.
PRESSURE_TAINTS = {
    "node.kubernetes.io/disk-pressure": "DiskPressure",
    "node.kubernetes.io/memory-pressure": "MemoryPressure",
    "node.kubernetes.io/pid-pressure": "PIDPressure",
}
STATUS_TAINT = "status-taint.cluster-autoscaler.kubernetes.io/"
_STATE_TAINT_PREFIXES = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cluster.x-k8s.io/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    STATUS_TAINT,
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "UpdateInProgress",  # the Machine Config Operator
    "karpenter.sh/",
    "medik8s.io/",
    "aws-node-termination-handler/",
    "cloud.google.com/impending-node-termination",
    "readiness.k8s.io/",
    f"{DOMAIN}/",
)
# Sites choose the keys of NVSentinel's taints. Its manual suggests nvidia.com/gpu-xid-error and gpu.health/link-down.
_STATE_TAINT_WORDS = re.compile(r"\.health/|\b(error|fault$|unhealthy|not-ready|quarantined?|nvsentinel|maintenance)\b")


class Taint(Frozen, frozen=True, rename="camel"):
    key: str
    value: str = ""
    effect: str = "NoSchedule"
    time_added: str = ""  # kept so that rewriting a node's taints leaves other people's as they were

    @property
    def ours(self) -> bool:
        return self.key.startswith(f"{DOMAIN}/")

    @property
    def liftable(self) -> bool:
        """Ours, and no obstacle to a pod that is counted on the node."""
        return self.ours and self.key != ENDING_TAINT.key

    @property
    def reports_node_state(self) -> bool:
        """It says that the node is starting, leaving or unwell, and not whom it is for. Nobody should tolerate it."""
        return self.key.startswith(_STATE_TAINT_PREFIXES) or _STATE_TAINT_WORDS.search(self.key) is not None


REMOVAL_TAINT = Taint(f"{DOMAIN}/removing")
SHUT_DOWN = "node.cloudprovider.kubernetes.io/shutdown"  # the key of the taint for a stopped instance
UNHEALTHY_TAINT = Taint(f"{DOMAIN}/unhealthy")
ENDING_TAINT = Taint(f"{DOMAIN}/capacity-ending")


class Node(Frozen, frozen=True, kw_only=True):
    name: str
    uid: str = ""
    resource_version: str = ""
    created: float = 0
    labels: Labels = EMPTY
    taints: tuple[Taint, ...] = ()
    capacity: Resources = EMPTY
    allocatable: Resources = EMPTY
    kubelet_minor: int = 0  # 33 for Kubernetes 1.33, which is OpenShift 4.20
    ready: bool = True
    silent_since: float = 0  # when its kubelet was last found to have stopped reporting; 0 while it reports
    cordoned: bool = False
    updating: bool = False  # the Machine Config Operator or a driver upgrade is at work on it
    pressure: NodeCondition | None = None
    gpu_fault: NodeCondition | None = None
    taken_out_by: str = ""  # who or what has taken it out of service, other than by a plain cordon
    provider_id: str = ""
    machine: str = ""  # from the node's annotation, which can come before the Machine's own link
    scale_down_disabled: bool = False
    hold_until: float = 0  # annotation gpu-autoscale.io/hold-until; infinite if that is not a time

    @property
    def has_removal_taint(self) -> bool:
        return any(taint.key == REMOVAL_TAINT.key for taint in self.taints)

    @property
    def soft_taints(self) -> int:
        """The scheduler prefers the node with the fewest."""
        return len([taint for taint in self.taints if taint.effect == "PreferNoSchedule"])
