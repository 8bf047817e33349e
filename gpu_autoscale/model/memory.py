"""What one plan hands to the next. The stored part lives in pool status and the state ConfigMap."""

from collections.abc import Mapping

import msgspec

from gpu_autoscale.model.base import EMPTY, Frozen
from gpu_autoscale.model.health import HealthMemory
from gpu_autoscale.model.machines import Resized, Stage
from gpu_autoscale.model.pods import PodStartTimes
from gpu_autoscale.model.shapes import LearnedShape


class MachineMemory(Frozen, frozen=True, kw_only=True, rename="camel"):
    stage: Stage
    since: float
    requested_at: float  # a replacement inherits it, so that remaking a machine never restarts its deadline
    usable_at: float = 0
    idle_since: float | None = None
    bought_for: str = ""  # Pod or Gang; Lost when it only replaces a node that vanished
    failure: str = ""  # the stage in which it was given up
    remade: int = 0  # how many Machines have been made in its place since then
    furthest_stage: str = ""  # of bring-up, by this machine or one that it replaces; empty once it has been usable
    progress_at: float = 0  # when it reached that stage, or when an update of its node ended
    updating_since: float = 0
    stopped_since: float = 0  # when its instance was first seen stopped
    tainted_since: float = 0  # when its removal taint was first seen
    turn_since: float = 0  # when it became the one node that its pool replaces or empties at a time
    blocked_since: float = 0  # since when something has kept it from a scale-down
    eviction_failed: bool = False
    returning_workload: str = ""  # a digest of the controller whose pod came back to its node after an eviction
    pod_start_timed: bool = False  # its first pod is counted in its group's pod_start


class Backoff(Frozen, frozen=True, kw_only=True, rename="camel"):
    """Something failed, and is not tried again for a while. It is kept after that, to count failures in a row."""

    failures: int  # in a row
    failed_at: float
    until: float
    cause: str = ""  # Quota, Capacity, the stage that timed out, a reason's code, or the resource that ran short
    message: str = ""
    revision: str = ""  # of what failed, such as the pool and the template: a change is a reason to try again at once
    node_group: str = ""  # these two are set where one workload backs off, and not a whole node group
    workload: str = ""  # a digest of owner and spec


class Contest(Frozen, frozen=True, kw_only=True, rename="camel"):
    """Someone undoing our changes of replicas."""

    reversals: int
    by: str
    undone_at: float  # the time of the last write of ours that was undone
    pool_generation: int  # editing the pool starts the count again


class Drain(Frozen, frozen=True, kw_only=True, rename="camel"):
    """A node whose GPU pods are being moved to other nodes."""

    machine: str
    since: float
    deadline: float
    workloads: Mapping[str, int]  # how many bound pods each had before, by a digest of its controller
    tainted_at: float = 0  # when its removal taint was first seen
    evicting: bool = False
    pools: tuple[str, ...] | None = None  # its own, and those where its pods could land; "" is no pool, and None any
    nodes: int = 0  # that were to stay in those pools when it began
    gpus: int = 0  # that were in use there


class ConsolidationMemory(Frozen, frozen=True, kw_only=True, rename="camel"):
    movable_since: Mapping[str, float] = EMPTY  # by machine: since when its pods have fitted on other busy nodes
    drain: Drain | None = None
    left_alone_until: Mapping[str, float] = EMPTY  # by workload, for those that have just been moved
    backoff: Backoff | None = None


class TemplateMemory(Frozen, frozen=True, kw_only=True, rename="camel"):
    """A node group's current machine template."""

    fingerprint: str
    since: float  # when a plan first saw it
    altered: bool = False  # a Machine that was made from it differs from it, so differing does not mean outdated


class NodeGroupMemory(Frozen, frozen=True, kw_only=True, rename="camel"):
    machines: Mapping[str, MachineMemory] = EMPTY
    learned: LearnedShape | None = None
    usual_seconds: Mapping[str, float] = EMPTY  # by bring-up stage
    pod_start: PodStartTimes | None = None  # the usual times of the first pod on a new node
    backoff: Backoff | None = None
    health_backoff: Backoff | None = None  # after new nodes that turned out unhealthy; its cause is a reason code
    contest: Contest | None = None
    resized: Resized | None = None
    template: TemplateMemory | None = None
    consolidation: ConsolidationMemory | None = None


class Spend(Frozen, frozen=True, kw_only=True, rename="camel"):
    """This month's bill, which has grown by `hourly` since `at`. It changes only when the rate does."""

    amount: float = 0
    hourly: float = 0
    at: float = 0


class Scratch(Frozen, frozen=True, kw_only=True):
    """Never stored: losing it only restarts a short wait."""

    chosen_groups: Mapping[str, str] = EMPTY  # by pod, so that a purchase is packed the same way while it arrives
    unbound_since: Mapping[str, float] = EMPTY
    marked_since: Mapping[str, float] = EMPTY  # by node group
    unmarked_at: Mapping[str, float] = EMPTY
    consumers: Mapping[str, Mapping[str, int]] = EMPTY  # GPUs by ProvisioningRequest, then by pod
    pods_before_eviction: Mapping[str, frozenset[str]] = EMPTY  # their UIDs, by machine
    steered_at: Mapping[str, float] = EMPTY  # by pool


class Memory(Frozen, frozen=True, kw_only=True, rename="camel"):
    groups: Mapping[str, NodeGroupMemory] = msgspec.field(default=EMPTY, name="sets")
    refusals: tuple[Backoff, ...] = ()  # the scheduler would not bind a workload in a node group that had room
    spend: Spend = Spend()
    health: Mapping[str, HealthMemory] = EMPTY  # by node
    evictions: tuple[Backoff, ...] = ()  # the kubelet evicted a workload, because its node ran short of something
    scratch: Scratch = Scratch()
