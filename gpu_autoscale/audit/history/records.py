"""The audit's input: the GPU nodes of the window, and for each day what happened on them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import field

from gpu_autoscale.audit.history.hardware import DcgmDevice, GpuHardware
from gpu_autoscale.audit.history.series import Floats, MinuteSeries
from gpu_autoscale.audit.history.window import AuditWindow
from gpu_autoscale.model.base import Frozen

USAGE_STEP = 5  # minutes between the samples of CPU and memory use

Periods = Sequence[range]  # each a range of minutes, counted from the window's start


class GpuNode(Frozen, frozen=True, kw_only=True):
    name: str
    pool: str
    node_group: str = ""
    hardware: GpuHardware
    billed: Periods
    seen: Periods  # when the metrics show its Machine or Node; other billed time is a monitoring outage
    usable: Periods | None  # None where GPUs are not an allocatable resource
    cpu_milli: int = 0
    memory: int = 0


class Inventory(Frozen, frozen=True, kw_only=True):
    window: AuditWindow
    nodes: Mapping[str, GpuNode]
    aliases: Mapping[str, str] = {}  # the other names by which DCGM knows a node
    recorded: Periods = ()  # when kube-state-metrics was scraped
    uncounted: Sequence[str] = ()  # GPU nodes whose number of GPUs no metric gives
    guessed_sliced: Sequence[str] = ()  # taken to be time-sliced without a label that says so


class PodName(NamedTuple):
    namespace: str
    name: str


class WorkloadRef(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


NO_POD = WorkloadRef("", "", "(no pod)")


class ContainerResources(Frozen, frozen=True, kw_only=True):
    cpu_request: int = 0
    memory_request: int = 0
    memory_limit: int = 0
    gpus: int = 0
    gpu_resource: str = ""  # as kube-state-metrics spells it


Gauges = dict[tuple[DcgmDevice, PodName | None], float]


class DeviceUtilisation(NamedTuple):
    """A device's utilisation in percent, and the pod that DCGM says has it."""

    device: DcgmDevice
    pod: PodName | None
    utilisation: MinuteSeries


class GpuRequest(NamedTuple):
    """The physical GPUs that a pod on the node requests. Each replica of a time-sliced GPU counts as a whole one."""

    pod: PodName
    uid: str
    gpus: MinuteSeries


class NodeDay(Frozen, frozen=True, kw_only=True):
    readings: Sequence[DeviceUtilisation] = ()
    requests: Sequence[GpuRequest] = ()
    other_workloads: Periods = ()
    tensor_active: Gauges = field(default_factory=dict)  # mean percent
    peak_memory: Gauges = field(default_factory=dict)  # MiB


class PodDay(Frozen, frozen=True, kw_only=True):
    """One day of the pods with one name. A StatefulSet reuses names, so they are told apart by uid, or else by time."""

    workload: WorkloadRef
    notebook: bool = False
    requests_gpus: bool = True  # False for one that only DCGM knows to have any, as under DRA
    containers: Mapping[str, Mapping[str, ContainerResources]] = {}  # by uid, then name
    unplaced: Periods = ()  # while it had no node
    pending: Periods = ()
    oom_kills: Sequence[tuple[int, str]] = ()  # the minute and the container
    cpu_use: Mapping[str, Floats] = {}  # cores, by container
    memory_use: Mapping[str, Floats] = {}  # bytes


class DayRecord(Frozen, frozen=True, kw_only=True):
    minutes: range
    nodes: Mapping[str, NodeDay]
    pods: Mapping[PodName, PodDay]
