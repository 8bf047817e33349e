"""The writes that a plan can ask for."""

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.gangs import Condition, ProvisioningRequest
from gpu_autoscale.model.machines import GroupKind, Removal, Resized
from gpu_autoscale.model.nodes import Taint


class Recheck(Frozen, frozen=True, kw_only=True):
    """What to read from the API server, not the cache, and pass to `planner.removal.recheck` before a decrement."""

    machines: tuple[str, ...]  # to be removed
    nodes: tuple[str, ...]  # theirs
    leaving: frozenset[str] = (
        frozenset()
    )  # UIDs of terminating pods without GPUs, the GPU validators, and a dead node's pods


class WriteNodeGroup(Frozen, frozen=True, kw_only=True):
    """Set replicas and both of our annotations at once, unless the node group has changed."""

    name: str
    kind: GroupKind = GroupKind.MACHINE_SET
    resource_version: str
    replicas: int | None = None  # None leaves the field alone
    removal: Removal | None
    resized: Resized | None
    recheck: Recheck | None = None


class MarkMachine(Frozen, frozen=True):
    name: str
    marked: bool
    group_kind: GroupKind = GroupKind.MACHINE_SET


class RecordUsable(Frozen, frozen=True):
    machine: str
    at: float | None  # None removes the record
    group_kind: GroupKind = GroupKind.MACHINE_SET


class SetTaints(Frozen, frozen=True):
    node: str
    resource_version: str
    taints: tuple[Taint, ...]


class Evict(Frozen, frozen=True):
    namespace: str
    name: str
    uid: str


class AnswerProvisioningRequest(Frozen, frozen=True):
    provisioning_request: ProvisioningRequest
    conditions: tuple[Condition, ...]  # the whole list


Action = WriteNodeGroup | MarkMachine | RecordUsable | SetTaints | Evict | AnswerProvisioningRequest
