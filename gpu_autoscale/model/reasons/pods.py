"""What happens to a GPU pod that has no node."""

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import GroupRef, Stage
from gpu_autoscale.model.reasons import Own, Problem, Public, Reason
from gpu_autoscale.model.reasons.machines import DOING
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.text import count, span

MOST_LISTED = 5


class Rejection(Frozen, frozen=True):
    pool: str
    node_group: str
    reason: Reason


class FitsNow(Reason, frozen=True):
    node: Public[str]
    says = "node {node} has room for it, and the scheduler should place it in a moment"


class FitsOnceFreed(FitsNow, frozen=True):
    says = "it fits on node {node}, whose GPUs a terminating pod frees sooner than a new node could start"


class NodeOnItsWay(Reason, frozen=True):
    name: Public[str]
    stage: Public[Stage]
    since: Public[float]
    usual_seconds: Public[float | None] = None  # in this stage

    def words(self, now: float) -> str:
        noun = "machine" if self.stage in (Stage.REQUESTED, Stage.PROVISIONING) else "node"
        usually = f", usually {span(self.usual_seconds)}" if self.usual_seconds else ""
        return f"{noun} {self.name} is {DOING[self.stage]} ({span(now - self.since)} so far{usually})"


class NeedsNewNode(Reason, frozen=True):
    pool: Public[str]
    node_group: Public[GroupRef]
    says = "it needs a new node from {node_group} in pool {pool}"


class TriggeredScaleUp(Reason, frozen=True):
    """Named like the cluster autoscaler's Event, because the OpenShift AI dashboard looks for that name."""

    pool: Public[str]
    node_group: Public[GroupRef]
    before: Public[int]
    after: Public[int]
    says = "pod triggered scale-up: {node_group} {before} -> {after} in pool {pool}"


class ScaleUpAdvised(Reason, frozen=True):
    pool: Public[str]
    node_group: Public[GroupRef]
    because: Public[Reason]
    says = "it needs a new node from {node_group}, but {because}"


class NoPools(Problem, frozen=True):
    says = "no node has room for it, and no GPUPool has a node group to scale up"


class WiderThanEveryPool(Problem, frozen=True):
    resource: Own[str]
    needed: Own[int]
    pool: Public[str]
    has: Public[int]

    def words(self, now: float) -> str:
        needed = amount_words(self.resource, self.needed)
        return f"it needs {needed} on one node; the widest pool, {self.pool}, has {self.has}"


class NoPoolFits(Problem, frozen=True):
    rejections: Own[tuple[Rejection, ...]]

    def words(self, now: float) -> str:
        clauses = list(dict.fromkeys(f"pool {each.pool}: {each.reason.words(now)}" for each in self.rejections))
        listed = clauses[:MOST_LISTED]
        if len(clauses) > MOST_LISTED:
            listed.append(f"and {len(clauses) - MOST_LISTED} more")
        return f"no pool can take it ({'; '.join(listed)})"


class MayNotWakePool(Reason, frozen=True):
    field: Public[str]
    says = "its spec.wakeFor.{field} does not match this pod"


class SchedulerRefused(Problem, frozen=True):
    node_group: Public[GroupRef]
    message: Own[str]
    until: Public[float]

    def words(self, now: float) -> str:
        return (
            f"the scheduler did not bind it to a node of {self.node_group} that seemed to fit, so that "
            f"group is not scaled up for it for another {span(self.until - now)}; the scheduler said: "
            f"{self.message.rstrip('. ') or 'nothing'}"
        )


class LearningDevices(Reason, frozen=True):
    node_group: Public[GroupRef]
    because: Own[Reason]
    says = "{because}, so {node_group} gets at most one node to learn from"


class Gated(Reason, frozen=True):
    gates: Own[tuple[str, ...]]

    def words(self, now: float) -> str:
        return f"it is held by scheduling gate {', '.join(self.gates)}, and triggers no scale-up until that is removed"


class WaitsForQuota(Reason, frozen=True):
    scheduler: Own[str]
    says = "scheduler {scheduler} holds it back for quota, which a new node would not give it"


class BeingDeleted(Reason, frozen=True):
    says = "it is being deleted"


class PartOfNode(Reason, frozen=True):
    says = "it belongs to one node, as DaemonSet pods and the GPU Operator's validators do, so it triggers no scale-up"


class StandsInForPod(Reason, frozen=True):
    pod: Own[str]
    says = "it only stands in for pod {pod}, whose fraction of a GPU triggers a scale-up itself"


class Expendable(Reason, frozen=True):
    priority: Own[int]
    minimum: Public[int]
    says = "its priority, {priority}, is below {minimum}, so it only uses GPUs that are already free"


class ScaleUpDelayed(Reason, frozen=True):
    until: Own[float]

    def words(self, now: float) -> str:
        return (
            f"its annotation pod-scale-up-delay asks that no node be added for it for another {span(self.until - now)}"
        )


class Nominated(Reason, frozen=True):
    node: Public[str]
    says = "the scheduler has nominated node {node}, and is making room for it there"


class NotYetJudged(Reason, frozen=True):
    scheduler: Own[str]
    says = "scheduler {scheduler} has not marked it unschedulable"


class TooManyPods(Problem, frozen=True):
    pods: Own[int]
    most: Public[int]
    says = "it asks for {pods:,} pods, and one request may ask for at most {most:,}"


class GangIncomplete(Reason, frozen=True):
    gang: Own[str]
    present: Own[int]
    size: Own[int]
    says = "only {present} of the {size} pods of {gang} can be scheduled yet, so there is no scale-up"


class NoDomainHolds(Problem, frozen=True):
    key: Own[str]
    says = "its pods must share one value of {key}, and none has room for them all or can be given it"


class GangDoesNotFit(Problem, frozen=True):
    gang: Own[str]
    pods: Own[int]
    pods_short: Own[int]
    gpus_short: Own[int]
    because: Own[Reason]

    def words(self, now: float) -> str:
        return (
            f"{self.gang} needs room for {count(self.pods, 'pod')} at once and misses by "
            f"{count(self.pods_short, 'pod')} ({count(self.gpus_short, 'GPU')}), so there is no scale-up: "
            f"{self.because.words(now)}"
        )
