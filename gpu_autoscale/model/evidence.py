"""What the plugin reads beside the Snapshot. It explains a plan, and never changes one."""

from collections.abc import Mapping
from typing import Any

from gpu_autoscale.model.base import EMPTY, Frozen
from gpu_autoscale.model.pods import Owner
from gpu_autoscale.model.queues import Queues
from gpu_autoscale.model.workloads import ResourceQuota, Workload

PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class ObservedEvent(Frozen, frozen=True, kw_only=True):
    kind: str  # kind, namespace, name and uid are those of the involved object
    namespace: str
    name: str
    uid: str = ""
    reason: str
    message: str
    source: str = ""
    at: float = 0  # when it last happened
    warning: bool = False


class ContainerState(Frozen, frozen=True, kw_only=True):
    name: str
    image: str = ""
    init: bool = False
    running: bool = False
    waiting: str = ""  # the kubelet's reason
    oom_killed: bool = False  # in this run or the one before
    memory_limit: int | None = None


class PodState(Frozen, frozen=True, kw_only=True):
    """What the kubelet says about a pod."""

    phase: str = "Pending"
    reason: str = ""
    ready: bool = False
    ready_changed_at: float = 0
    placed_at: float = 0
    containers: tuple[ContainerState, ...] = ()


class Leader(Frozen, frozen=True):
    """A Lease."""

    name: str
    holder: str
    expires: float
    renewed: float = 0


class PublishedPool(Frozen, frozen=True, kw_only=True):
    """What the scaler last wrote in a GPUPool's status, for those who may not read nodes."""

    name: str
    mode: str = ""
    nodes: int = 0
    on_their_way: int = 0
    gpus: int = 0
    gpus_used: int = 0
    pending_pods: int = 0
    remarks: tuple[str, ...] = ()
    stalled: str = ""  # why the leader has stopped deciding, if it has


class GpuLimit(Frozen, frozen=True):
    type: str = ""
    min: int = 0
    max: int = 0


class ClusterAutoscaler(Frozen, frozen=True, kw_only=True):
    name: str
    gpu_limits: tuple[GpuLimit, ...] = ()
    delay_after_add: str = ""
    scales_down: bool = True
    spec: Mapping[str, Any] = EMPTY  # whole, so that `init --stock` keeps the settings that it does not change


class VerticalAutoscaler(Frozen, frozen=True):
    namespace: str
    name: str
    target: Owner
    acts: bool  # its updateMode is not Off


class OperatorState(Frozen, frozen=True, kw_only=True):
    """The GPU Operator's ClusterPolicy, as far as health goes."""

    name: str
    state: str = ""
    message: str = ""
    exports_metrics: bool = True
    has_service_monitor: bool = True


class Evidence(Frozen, frozen=True, kw_only=True):
    events: tuple[ObservedEvent, ...] = ()
    pod_states: Mapping[str, PodState] = EMPTY  # by namespace/name
    workloads: tuple[Workload, ...] = ()
    resource_quotas: tuple[ResourceQuota, ...] = ()
    queues: Queues = Queues()
    leases: tuple[Leader, ...] = ()
    pool_states: tuple[PublishedPool, ...] = ()
    cluster_autoscalers: tuple[ClusterAutoscaler, ...] = ()
    autoscaler_targets: tuple[str, ...] = ()  # the MachineSets that MachineAutoscalers name, present or not
    vertical_autoscalers: tuple[VerticalAutoscaler, ...] = ()
    operator: OperatorState | None = None
    knative_deadline: float | None = None
    machine_sets: Mapping[str, dict[str, Any]] = EMPTY  # whole, by name
