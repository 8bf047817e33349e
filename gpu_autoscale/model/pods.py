"""Pods, reduced to what scheduling and removal depend on."""

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap, Labels
from gpu_autoscale.model.health import KubeletFailure
from gpu_autoscale.model.selectors import Selector

DEFAULT_SCHEDULER = "default-scheduler"


class Toleration(Frozen, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class NodeTerm(Frozen, frozen=True):
    labels: Selector = ()
    fields: Selector = ()


class PodTerm(Frozen, frozen=True):
    topology_key: str
    selector: Selector | None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None

    def reaches_beyond(self, own_namespace: str) -> bool:
        return self.namespace_selector is not None or any(name != own_namespace for name in self.namespaces)


class Spread(Frozen, frozen=True):
    topology_key: str
    max_skew: int
    selector: Selector | None
    min_domains: int = 1
    honours_affinity: bool = True
    honours_taints: bool = False


class HostPort(Frozen, frozen=True):
    port: int
    protocol: str = "TCP"
    address: str = ""


class Needs(Frozen, frozen=True, kw_only=True, cache_hash=True):
    """The hard constraints in a pod's spec. Replicas, and a recreated pod, have equal needs."""

    requests: FrozenMap[int] = EMPTY  # as the scheduler adds them up
    per_container: FrozenMap[int] = EMPTY  # of an extended resource that several containers ask for, the most in one
    node_selector: FrozenMap[str] = EMPTY
    node_affinity: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    host_ports: tuple[HostPort, ...] = ()


class Owner(Frozen, frozen=True):
    kind: str
    name: str


class DeviceClaimRef(Frozen, frozen=True):
    claim: str = ""  # named in the spec, or generated from the template
    template: str = ""


class GpuFraction(Frozen, frozen=True):
    """A part of each of some GPUs: the larger of a portion and an amount of memory."""

    portion: float = 0
    memory_mib: float = 0
    devices: int = 1


class GangRef(Frozen, frozen=True):
    kind: str  # Kueue, JobSet, PyTorchJob, Coscheduling or Volcano
    name: str
    size: int = 0  # where the pod itself says


class Unschedulable(Frozen, frozen=True):
    since: float
    message: str = ""


class PodStartTimes(Frozen, frozen=True, kw_only=True, rename="camel"):
    """The seconds between the kubelet's taking a pod on and its being Ready."""

    image_pull: float = 0
    start_up: float = 0


class Pod(Frozen, frozen=True, kw_only=True):
    """A pod, or the template of one."""

    namespace: str
    name: str
    uid: str = ""
    created: float = 0
    labels: Labels = EMPTY
    owner: Owner | None = None
    needs: Needs = Needs()
    volume_claims: tuple[str, ...] = ()
    volume_classes: tuple[
        str, ...
    ] = ()  # of a template's ephemeral volumes, which have no claims yet; "" is the default
    device_claims: tuple[DeviceClaimRef, ...] = ()
    gpu_fraction: GpuFraction | None = None  # from KAI's and Run:ai's annotations
    visible_devices: str = ""  # the vendor whose GPUs it gets through NVIDIA_VISIBLE_DEVICES or the like
    validates_gpus: bool = False  # one of the GPU Operator's validators, in that operator's namespace
    priority: int = 0
    priority_class: str = ""  # only of a template: a pod has its priority already
    required_topology: str = ""  # the node label that the pods of its pod set must share
    scale_up_delay: float = 0  # seconds from its creation in which it asks that no node be added for it
    preferred_nodes: tuple[tuple[int, Selector], ...] = ()  # each with its weight; only of a pod that has no node
    scheduler: str = DEFAULT_SCHEDULER
    gates: tuple[str, ...] = ()
    gang: GangRef | None = None
    provisioning_request: str = ""  # the ProvisioningRequest that it consumes
    node: str = ""
    nominated_node: str = ""
    unschedulable: Unschedulable | None = None  # PodScheduled is False with reason Unschedulable
    started: float = 0
    start_times: PodStartTimes | None = None  # only of a pod that asks for devices
    ready: bool = False  # only of a pod that asks for devices
    waiting: str = ""  # the kubelet's word for what is wrong with a container, such as CrashLoopBackOff
    finished: bool = False
    failure: KubeletFailure | None = None  # set if the kubelet failed it, and not one of its own containers
    deleting: bool = False
    gone_by: float = 0  # the end of its grace period, if it is being deleted
    static: bool = False
    local_data: bool = False  # hostPath, or emptyDir on disk, that no annotation gives up
    safe_to_evict: bool | None = None
    may_use_gpus_unseen: bool = False  # by the NVIDIA RuntimeClass, or in a privileged container
    as_daemon: bool = False  # it has no GPUs, and says that it goes with its node as a DaemonSet's pod does
    pinned: bool = False  # it was created with a nodeName, and so would its replacement be
    prefers_spread: bool = False  # by a preferred anti-affinity, or a topology spread that may be broken
    grace_seconds: int = 30  # terminationGracePeriodSeconds

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def part_of_node(self) -> bool:
        """DaemonSet pods, static pods and the GPU Operator's validators come and go with their node."""
        return (
            self.static or (self.owner is not None and self.owner.kind in ("DaemonSet", "Node")) or self.validates_gpus
        )

    @property
    def goes_with_node(self) -> bool:
        return self.as_daemon or self.part_of_node


class DisruptionBudget(Frozen, frozen=True, kw_only=True):
    namespace: str
    name: str
    selector: Selector | None
    disruptions_allowed: int = 0
