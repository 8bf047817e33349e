"""What the audit knows before it sorts any time: the GPU nodes, and for each day what happened on them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import field

from gpu_autoscale.audit.hardware import Device, Hardware
from gpu_autoscale.audit.series import Floats, Trace
from gpu_autoscale.audit.window import Window
from gpu_autoscale.model.base import Frozen

Stretches = Sequence[range]


class GpuNode(Frozen, frozen=True, kw_only=True):
    name: str
    pool: str
    hardware: Hardware
    billed: Stretches
    seen: Stretches  # as a Machine or a Node; billed time outside it is a gap in the record
    usable: Stretches | None  # None where GPUs are not an allocatable resource
    cpu_milli: int = 0
    memory: int = 0


class Fleet(Frozen, frozen=True, kw_only=True):
    window: Window
    nodes: Mapping[str, GpuNode]
    aliases: Mapping[str, str] = {}  # the other names by which DCGM knows a node
    recorded: Stretches = ()  # when kube-state-metrics was scraped
    uncounted: Sequence[str] = ()  # GPU nodes that never said how many they had
    guessed_sliced: Sequence[str] = ()  # taken to be time-sliced without a label that says so


class PodName(NamedTuple):
    namespace: str
    name: str


class Workload(NamedTuple):
    namespace: str
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


NO_POD = Workload("", "", "(no pod)")


class Container(Frozen, frozen=True, kw_only=True):
    cpu_request: int = 0
    memory_request: int = 0
    memory_limit: int = 0
    gpus: int = 0
    gpu_resource: str = ""  # as kube-state-metrics spells it


Gauges = dict[tuple[Device, PodName | None], float]


class Reading(NamedTuple):
    """A device's utilisation in percent, and the pod that DCGM says has it."""

    device: Device
    pod: PodName | None
    utilisation: Trace


class Hold(NamedTuple):
    """The physical GPUs that a pod on the node asks for. On a time-sliced node, each turn counts as a whole device."""

    pod: PodName
    uid: str
    gpus: Trace


class NodeDay(Frozen, frozen=True, kw_only=True):
    readings: Sequence[Reading] = ()
    holds: Sequence[Hold] = ()
    other_workloads: Stretches = ()
    tensor_active: Gauges = field(default_factory=dict)  # mean percent
    peak_memory: Gauges = field(default_factory=dict)  # MiB


class PodDay(Frozen, frozen=True, kw_only=True):
    """A pod name's day. Pods that took turns with the name are told apart by uid, or else by time."""

    workload: Workload
    notebook: bool = False
    requests_gpus: bool = True  # False for one that only DCGM knows to have any, as under DRA
    containers: Mapping[str, Mapping[str, Container]] = {}  # by uid, then name
    unplaced: Stretches = ()
    pending: Stretches = ()
    oom_kills: Sequence[tuple[int, str]] = ()  # the minute and the container
    cpu_use: Mapping[str, Floats] = {}  # cores, by container
    memory_use: Mapping[str, Floats] = {}  # bytes


class Day(Frozen, frozen=True, kw_only=True):
    minutes: range
    nodes: Mapping[str, NodeDay]
    pods: Mapping[PodName, PodDay]
