"""Why a machine failed, is kept, or is scaled down."""

from typing import ClassVar

from gpu_autoscale.model.machines import GroupKind, GroupRef, Stage
from gpu_autoscale.model.pools import TimeWindow
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.warm import window_words
from gpu_autoscale.model.text import count, span

DOING = {
    Stage.REQUESTED: "being created",
    Stage.PROVISIONING: "booting",
    Stage.JOINED: "waiting for NFD to label it",
    Stage.LABELLED: "waiting for the GPU Operator",
    Stage.DRIVER: "installing its driver",
    Stage.PARTITIONING: "partitioning its GPUs",
    Stage.DEGRADED: "waiting for its GPUs to come back",
}
WHERE_TO_LOOK = {
    Stage.REQUESTED: "its node group's events, and the log of the controller that creates Machines",
    Stage.PROVISIONING: "the Machine's events, the instance's console, and `oc get csr`",
    Stage.JOINED: "the nfd-worker pod on the node",
    Stage.LABELLED: "the GPU Operator's pod and its ClusterPolicy",
    Stage.DRIVER: "the driver and device plugin pods on the node",
    Stage.PARTITIONING: "the MIG manager pod on the node",
}
PROVIDER_CAUSES = {"Quota": "the account is out of quota", "Capacity": "the provider is out of capacity"}


class ProviderFailed(Reason, frozen=True):
    warning: ClassVar[bool] = True
    machine: str
    kind: str
    message: str
    group_kind: GroupKind = GroupKind.MACHINE_SET

    def words(self, now: float) -> str:
        cause = PROVIDER_CAUSES.get(self.kind, "the provider reported an error")
        return f"machine {self.machine} failed because {cause}: {self.message.rstrip('. ')}"


class BringUpTimedOut(Reason, frozen=True):
    warning: ClassVar[bool] = True
    machine: str
    stage: Stage
    timeout: float
    in_all: bool = False  # it kept making progress, but too slowly

    def words(self, now: float) -> str:
        limit = "in all" if self.in_all else "without progress"
        return (
            f"machine {self.machine} timed out after {span(self.timeout)} {limit}, in stage {self.stage}, still "
            f"{DOING[self.stage]}; look at {WHERE_TO_LOOK[self.stage]}"
        )


class DeletedDuringBringUp(Reason, frozen=True):
    warning: ClassVar[bool] = True
    machine: str
    stage: Stage
    seconds: float  # since it was requested
    group_kind: GroupKind = GroupKind.MACHINE_SET

    def words(self, now: float) -> str:
        return (
            f"machine {self.machine} was deleted by something else, such as a MachineHealthCheck, while it was still "
            f"{DOING[self.stage]}"
        )


class UpdateOverdue(Reason, frozen=True):
    warning: ClassVar[bool] = True
    node: str
    timeout: float

    def words(self, now: float) -> str:
        return (
            f"node {self.node} has been updating for more than {span(self.timeout)}; it is kept, but pods no longer "
            "wait for it"
        )


class ReplacesFailedMachine(Reason, frozen=True):
    machine: str

    def words(self, now: float) -> str:
        return f"machine {self.machine} is removed because it belongs to a scale-up that failed"


class NodeLost(Reason, frozen=True):
    warning: ClassVar[bool] = True
    machine: str

    def words(self, now: float) -> str:
        return f"the node of machine {self.machine} is gone"


class GpusLost(Reason, frozen=True):
    warning: ClassVar[bool] = True
    node: str
    timeout: float

    def words(self, now: float) -> str:
        return f"node {self.node} has had no usable GPUs for more than {span(self.timeout)}"


class IdleTooLong(Reason, frozen=True):
    machine: str
    timeout: float

    def words(self, now: float) -> str:
        return f"{self.machine} has been idle for {span(self.timeout)}"


class NoLongerNeeded(Reason, frozen=True):
    machine: str

    def words(self, now: float) -> str:
        return f"nothing is waiting for {self.machine} any more"


class Reserved(Reason, frozen=True):
    waiting: str

    def words(self, now: float) -> str:
        return f"it is reserved for {self.waiting}"


class KeptForMinimum(Reason, frozen=True):
    min_nodes: int
    window: TimeWindow | None = None

    def words(self, now: float) -> str:
        minimum = f"the pool's minimum is {count(self.min_nodes, 'node')}"
        return f"{minimum}, for {window_words(self.window)}" if self.window else minimum


class GrowOnly(Reason, frozen=True):
    def words(self, now: float) -> str:
        return "the pool only scales up; set spec.mode to Scale to let it scale down"


class RunsGpuWork(Reason, frozen=True):
    pod: str

    def words(self, now: float) -> str:
        return f"GPU pod {self.pod} is on it"


class Cordoned(Reason, frozen=True):
    def words(self, now: float) -> str:
        return "someone cordoned it"


class Updating(Reason, frozen=True):
    def words(self, now: float) -> str:
        return "it is being upgraded"


class OnHold(Reason, frozen=True):
    until: float

    def words(self, now: float) -> str:
        return f"it is on hold for another {span(self.until - now)}"


class HoldUnreadable(Reason, frozen=True):
    def words(self, now: float) -> str:
        return "its annotation gpu-autoscale.io/hold-until is not a time such as 2027-01-31T18:00:00Z"


class ScaleDownDisabled(Reason, frozen=True):
    def words(self, now: float) -> str:
        return "it has the annotation cluster-autoscaler.kubernetes.io/scale-down-disabled"


class HeldByPod(Reason, frozen=True):
    pod: str
    cause: str  # a key of _CAUSES
    detail: str = ""

    _CAUSES: ClassVar[dict[str, str]] = {
        "NotSafeToEvict": 'says safe-to-evict: "false"',
        "NoController": "has no controller to recreate it",
        "NotReplicated": "belongs to a {}, so evicting it could lose work",
        "LocalData": "keeps data on the node",
        "LocalVolume": "uses the node-local volume {}",
        "DisruptionBudget": "is protected by PodDisruptionBudget {}",
        "SeveralBudgets": "is under PodDisruptionBudgets {}, and the API server evicts no pod that has two",
        "NowhereElse": "fits on no other node",
        "ToleratesRemoval": "tolerates the removal taint, so it could land on the node again",
        "CameBack": "came back to the node after an eviction",
        "JustArrived": "has just been bound to it",
    }

    def words(self, now: float) -> str:
        return f"pod {self.pod} {self._CAUSES[self.cause].format(self.detail)}"


class AnotherMachineCouldGo(Reason, frozen=True):
    warning: ClassVar[bool] = True
    machine: str
    group_kind: GroupKind = GroupKind.MACHINE_SET

    def words(self, now: float) -> str:
        return (
            f"lowering replicas could delete machine {self.machine} instead, because of an error reason, a "
            "delete mark or its node group's delete policy"
        )


class RollingOut(Reason, frozen=True):
    node_group: GroupRef

    def words(self, now: float) -> str:
        return f"{self.node_group} is in a rollout, in which lowering replicas could delete a busy node"


class OnlyScalesToZero(Reason, frozen=True):
    node_group: GroupRef
    staying: str

    def words(self, now: float) -> str:
        return (
            f"{self.node_group} cannot be told which node to remove, so it scales down only to zero, and "
            f"{self.staying} has to stay"
        )


class RemadeTooFast(Reason, frozen=True):
    def words(self, now: float) -> str:
        return (
            "something, such as a MachineHealthCheck, deletes each one before it is safe to lower replicas, and "
            "another is made in its place"
        )


class FailedMachinesStay(Reason, frozen=True):
    warning: ClassVar[bool] = True
    node_group: GroupRef
    because: Reason

    def words(self, now: float) -> str:
        return f"the failed machines of {self.node_group} cannot be removed: {self.because.words(now)}"


class RemovalStarted(Reason, frozen=True):
    because: Reason

    def words(self, now: float) -> str:
        return f"tainted for scale-down: {self.because.words(now)}"


class RemovalCancelled(Reason, frozen=True):
    because: Reason | None

    def words(self, now: float) -> str:
        cause = self.because.words(now) if self.because else "the node is needed again"
        return f"scale-down cancelled: {cause}"


class EvictedFromIdleNode(Reason, frozen=True):
    node: str

    def words(self, now: float) -> str:
        return f"evicted so that idle GPU node {self.node} can be scaled down; the pod uses no GPU and fits elsewhere"


class MarkedMachineStayed(Reason, frozen=True):
    warning: ClassVar[bool] = True
    machine: str
    group_kind: GroupKind = GroupKind.MACHINE_SET

    def words(self, now: float) -> str:
        return f"replicas were lowered to remove machine {self.machine}, but it is still there"
