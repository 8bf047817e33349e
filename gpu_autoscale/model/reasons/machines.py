"""Why a machine failed, is kept, or is scaled down."""

from typing import ClassVar

from gpu_autoscale.model.machines import GroupKind, GroupRef, Stage
from gpu_autoscale.model.pools import TimeWindow
from gpu_autoscale.model.reasons import Problem, Public, Reason, quoting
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
NOT_OFFERED = "NotOffered"
PROVIDER_CAUSES = {
    "Quota": "the account is out of quota",
    "Capacity": "the provider is out of capacity",
    NOT_OFFERED: "its instance type is not offered in its zone",
}


class ProviderFailed(Problem, frozen=True):
    machine: Public[str]
    kind: Public[str]
    message: str = ""
    group_kind: Public[GroupKind] = GroupKind.MACHINE_SET

    def words(self, now: float) -> str:
        cause = PROVIDER_CAUSES.get(self.kind, "the provider reported an error")
        return f"machine {self.machine} failed because {cause}{quoting(self.message)}"


class BringUpTimedOut(Problem, frozen=True):
    machine: Public[str]
    stage: Public[Stage]
    timeout: Public[float]
    in_all: Public[bool] = False  # it kept making progress, but too slowly

    def words(self, now: float) -> str:
        limit = "in all" if self.in_all else "without progress"
        return (
            f"machine {self.machine} timed out after {span(self.timeout)} {limit}, in stage {self.stage}, still "
            f"{DOING[self.stage]}; look at {WHERE_TO_LOOK[self.stage]}"
        )


class DeletedDuringBringUp(Problem, frozen=True):
    machine: Public[str]
    stage: Public[Stage]
    seconds: Public[float]  # since it was requested
    group_kind: Public[GroupKind] = GroupKind.MACHINE_SET

    def words(self, now: float) -> str:
        return (
            f"machine {self.machine} was deleted by something else, such as a MachineHealthCheck, while it was still "
            f"{DOING[self.stage]}"
        )


class UpdateOverdue(Problem, frozen=True):
    node: Public[str]
    timeout: Public[float]

    def words(self, now: float) -> str:
        return (
            f"node {self.node} has been updating for more than {span(self.timeout)}; it is kept, but pods no longer "
            "wait for it"
        )


class ReplacesFailedMachine(Reason, frozen=True):
    machine: Public[str]
    says = "machine {machine} is removed because it belongs to a scale-up that failed"


class NodeLost(Problem, frozen=True):
    machine: Public[str]
    says = "the node of machine {machine} is gone"


class NodeUnreachable(Problem, frozen=True):
    node: Public[str]
    since: Public[float]

    def words(self, now: float) -> str:
        return f"node {self.node} has been unreachable for {span(now - self.since)}, and its pods may still be running"


class NodeDead(Problem, frozen=True):
    node: Public[str]
    instance: Public[str]  # stopped or gone
    says = "the kubelet of node {node} is silent, and the provider says that its instance is {instance}"


class GpusLost(Problem, frozen=True):
    node: Public[str]
    timeout: Public[float]

    def words(self, now: float) -> str:
        return f"node {self.node} has had no usable GPUs for more than {span(self.timeout)}"


class IdleTooLong(Reason, frozen=True):
    machine: str
    timeout: float

    def words(self, now: float) -> str:
        return f"{self.machine} has been idle for {span(self.timeout)}"


class NoLongerNeeded(Reason, frozen=True):
    machine: str
    says = "nothing is waiting for {machine} any more"


class Reserved(Reason, frozen=True):
    waiting: str
    gist = "waiting work or the pool's spare capacity needs it"
    says = "it is reserved for {waiting}"


class KeptForMinimum(Reason, frozen=True):
    min_nodes: Public[int]
    window: TimeWindow | None = None

    def words(self, now: float) -> str:
        minimum = f"the pool's minimum is {count(self.min_nodes, 'node')}"
        return f"{minimum}, for {window_words(self.window)}" if self.window else minimum


class GrowOnly(Reason, frozen=True):
    says = "the pool only scales up; set spec.mode to Scale to let it scale down"


class RunsGpuWork(Reason, frozen=True):
    pod: str
    gist = "a GPU pod is on it"
    says = "GPU pod {pod} is on it"


class Cordoned(Reason, frozen=True):
    says = "someone cordoned it"


class Updating(Reason, frozen=True):
    says = "it is being upgraded"


class OnHold(Reason, frozen=True):
    until: Public[float]

    def words(self, now: float) -> str:
        return f"it is on hold for another {span(self.until - now)}"


class HoldUnreadable(Reason, frozen=True):
    says = "its annotation gpu-autoscale.io/hold-until is not a time such as 2027-01-31T18:00:00Z"


class ScaleDownDisabled(Reason, frozen=True):
    says = "it has the annotation cluster-autoscaler.kubernetes.io/scale-down-disabled"


class HeldByPod(Reason, frozen=True):
    pod: str
    cause: str  # a key of _CAUSES
    detail: str = ""
    gist = "a pod on it cannot be moved"

    _CAUSES: ClassVar[dict[str, str]] = {
        "NotSafeToEvict": 'says safe-to-evict: "false"',
        "NoController": "has no controller to recreate it",
        "NotReplicated": "belongs to a {}, so evicting it could lose work",
        "LocalData": "keeps data on the node",
        "LocalVolume": "uses the node-local volume {}",
        "DisruptionBudget": "is protected by PodDisruptionBudget {}",
        "SeveralBudgets": "is under PodDisruptionBudgets {}, and the API server evicts no pod that has two",
        "MayUseGpu": "may be using a GPU without requesting one, by the NVIDIA runtime or a privileged container",
        "Pinned": "was created with a nodeName, so its replacement could only come back to the node",
        "NotEvicted": "could not be evicted",
        "NowhereElse": "fits on no other node",
        "ToleratesRemoval": "tolerates the removal taint, so it could land on the node again",
        "CameBack": "came back to the node after an eviction",
        "JustArrived": "has just been bound to it",
    }

    def words(self, now: float) -> str:
        return f"pod {self.pod} {self._CAUSES[self.cause].format(self.detail)}"


class HeldByVolume(Reason, frozen=True):
    claim: str  # namespace/name
    volume: str
    gist = "its own disks hold a volume that would be lost with it"
    says = "its own disks hold volume {volume} of claim {claim}, which would be lost with it"


class AnotherMachineCouldGo(Problem, frozen=True):
    machine: str
    group_kind: GroupKind = GroupKind.MACHINE_SET
    says = (
        "lowering replicas could delete machine {machine} instead, because of an error reason, a "
        "delete mark or its node group's delete policy"
    )


class RollingOut(Reason, frozen=True):
    node_group: Public[GroupRef]
    says = "{node_group} is in a rollout, in which lowering replicas could delete a busy node"


class OnlyScalesToZero(Reason, frozen=True):
    node_group: Public[GroupRef]
    staying: Public[str]
    says = "{node_group} cannot be told which node to remove, so it scales down only to zero, and {staying} has to stay"


class RemadeTooFast(Reason, frozen=True):
    says = (
        "something, such as a MachineHealthCheck, deletes each one before it is safe to lower replicas, and "
        "another is made in its place"
    )


class FailedMachinesStay(Problem, frozen=True):
    node_group: Public[GroupRef]
    because: Public[Reason]
    says = "the failed machines of {node_group} cannot be removed: {because}"


class StoppedGrowing(Problem, frozen=True):
    node_group: Public[GroupRef]
    machine: Public[str]
    says = "{node_group} does not grow while its failed machine {machine} is there"


class DeletionStuck(Problem, frozen=True):
    machine: Public[str]
    since: Public[float]
    message: str = ""
    group_kind: Public[GroupKind] = GroupKind.MACHINE_SET

    def words(self, now: float) -> str:
        lasted = span(now - self.since)
        return f"the deletion of machine {self.machine} has not finished after {lasted}{quoting(self.message)}"


class ScaleDownBlocked(Problem, frozen=True):
    node: Public[str]
    because: Public[Reason]
    others: Public[int] = 0  # in its node group

    def words(self, now: float) -> str:
        others = f" and {count(self.others, 'other node')}" if self.others else ""
        return f"node {self.node}{others} should have gone by now, but {self.because.words(now)}"


class RemovalStarted(Reason, frozen=True):
    because: Reason
    says = "tainted for scale-down: {because}"


class RemovalCancelled(Reason, frozen=True):
    because: Reason | None

    def words(self, now: float) -> str:
        cause = self.because.words(now) if self.because else "the node is needed again"
        return f"scale-down cancelled: {cause}"


class EvictedFromIdleNode(Reason, frozen=True):
    node: Public[str]
    says = "evicted so that idle GPU node {node} can be scaled down; the pod uses no GPU and fits elsewhere"


class MarkedMachineStayed(Problem, frozen=True):
    machine: str
    group_kind: GroupKind = GroupKind.MACHINE_SET
    says = "replicas were lowered to remove machine {machine}, but it is still there"
