"""A node's health: the evidence, what is remembered of it, and the conclusion."""

from enum import Enum, auto

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.reasons import Reason


class FailureCause(Enum):
    DEVICE_ERROR = auto()  # the kubelet could not allocate a device to the pod
    DEVICES_SHORT = auto()  # it had too few devices left, which may be the node's fault or the pod's
    NODE_PRESSURE = auto()  # it evicted the running pod, because the node was low on disk, memory or process IDs
    OTHER = auto()  # nothing that says anything about the node


class KubeletFailure(Frozen, frozen=True):
    """Why the kubelet itself failed a pod."""

    cause: FailureCause
    at: float
    message: str = ""
    resource: str = ""  # the one that the message names, if any


class NodeCondition(Frozen, frozen=True):
    """One that reports a problem."""

    type: str
    since: float = 0  # 0 if unknown
    message: str = ""


class RejectedPod(Frozen, frozen=True):
    uid: str
    at: float
    message: str


class HealthMemory(Frozen, frozen=True, kw_only=True, rename="camel"):
    """What the objects of one moment do not show about a node."""

    gpus: int | None = None  # allocatable at the last plan; None while they are expected to change
    losses: tuple[float, ...] = ()  # the last few times at which that number fell
    all_unhealthy_since: float = 0
    rejections: tuple[RejectedPod, ...] = ()  # the last few, because some controllers delete a failed pod at once
    dismissed_until: float = 0  # rejections up to this time no longer count
    pressure_since: float = 0
    evicted: bool = False  # this spell of pressure has evicted a GPU pod
    unhealthy_since: float = 0
    tainted_at: float = 0
    first_work_at: float = 0  # when a GPU pod was first seen running on it

    @property
    def has_symptoms(self) -> bool:
        return bool(
            self.losses
            or self.rejections
            or self.dismissed_until
            or self.all_unhealthy_since
            or self.pressure_since
            or self.unhealthy_since
        )


class NodeHealth(Frozen, frozen=True, kw_only=True):
    """What is wrong with an unhealthy node. A healthy one has none."""

    problem: Reason
    since: float
    is_supply: bool  # whether pods may still be counted on what it has allocatable
    replace_at: float | None  # from when it may be removed for this; None if it is only reported
    blames_node_group: bool  # another node made in the same way could well have the same problem
    needs_taint: bool = False
    out_of_service: Reason | None = None  # someone else is dealing with it
