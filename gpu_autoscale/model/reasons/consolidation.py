"""Why GPU pods are moved to empty a node, or are not."""

from typing import ClassVar

from gpu_autoscale.model.reasons import Problem, Public, Reason
from gpu_autoscale.model.text import count, span


class Consolidating(Reason, frozen=True):
    node: Public[str]
    after: Public[float]

    def words(self, now: float) -> str:
        return f"{self.node} is being emptied, as its GPU pods have fitted on other busy nodes for {span(self.after)}"


class Consolidated(Reason, frozen=True):
    node: str
    says = "the GPU pods of {node} have moved to other nodes"


class EvictedToConsolidate(Reason, frozen=True):
    node: Public[str]
    pool: Public[str]
    after: Public[float]

    def words(self, now: float) -> str:
        return (
            f"evicted to consolidate pool {self.pool}: the GPU pods on node {self.node} have fitted on other busy "
            f'nodes for {span(self.after)}, and this one says safe-to-evict: "true"'
        )


class PodMayNotMove(Reason, frozen=True):
    pod: str
    cause: str  # a key of _CAUSES
    detail: str = ""

    _CAUSES: ClassVar[dict[str, str]] = {
        "NoConsent": 'does not say cluster-autoscaler.kubernetes.io/safe-to-evict: "true"',
        "NoController": "belongs to no ReplicaSet, StatefulSet or Job",
        "GpuNotCounted": "shares a GPU in a way that kube-scheduler does not see, so it may get none elsewhere",
        "Gang": "runs together with the other pods of {}",
        "JobUnknown": "belongs to Job {}, which cannot be read",
        "JobRetries": "belongs to a Job whose {} does not allow the eviction",
        "ToleratesEveryTaint": "tolerates every taint, so its replacement could come back to the same node",
        "SharedVolume": "shares the ReadWriteOnce claim {} with another pod, which could land on a different node",
    }

    def words(self, now: float) -> str:
        return f"pod {self.pod} {self._CAUSES[self.cause].format(self.detail)}"


class MovedRecently(Reason, frozen=True):
    pod: str
    until: float

    def words(self, now: float) -> str:
        return f"the workload of pod {self.pod} was moved recently, and is left alone for {span(self.until - now)} more"


class PodsWaitForPool(Reason, frozen=True):
    pods: int

    def words(self, now: float) -> str:
        return f"the pool has {count(self.pods, 'pod')} waiting for it"


class EmptyNodeWouldTakePods(Reason, frozen=True):
    node: str
    says = "the scheduler would move its pods to the idle node {node}, which saves nothing"


class SpareWouldBeTaken(Reason, frozen=True):
    node: str
    says = "the scheduler could move its pods into the spare capacity on {node}, and a node would be added"


class AnotherNodeIsLeaving(Reason, frozen=True):
    machine: str
    says = "machine {machine} is being emptied or replaced, and nodes go one at a time"


class MoveSavedNothing(Reason, frozen=True):
    says = "its pods moved, and as many nodes were needed as before"


class MovesKeepFailing(Reason, frozen=True):
    failures: int
    says = "{failures} moves in a row have failed, so none is tried until the pool or its load changes"


class ConsolidationOff(Reason, frozen=True):
    says = "the pool no longer consolidates"


class MoveTimedOut(Reason, frozen=True):
    node: str
    says = "the pods of {node} were not gone, and their replacements bound, in time"


class RemovalTaintLifted(Reason, frozen=True):
    says = "the node is open to new pods again"


class ConsolidationFailed(Problem, frozen=True):
    node: str
    because: Reason
    pause: float

    def words(self, now: float) -> str:
        return (
            f"consolidating node {self.node} failed: {self.because.words(now)}; no pod is moved for {span(self.pause)}"
        )


class ConsolidationInBackoff(Reason, frozen=True):
    until: float

    def words(self, now: float) -> str:
        return f"the last move failed, so consolidation is in backoff for another {span(self.until - now)}"
