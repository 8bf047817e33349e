"""What happens to a GPU pod that has no node."""

from typing import ClassVar

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import GroupRef, Stage
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.machines import DOING
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.text import count, span

MOST_LISTED = 5


class Rejection(Frozen, frozen=True):
    pool: str
    node_group: str
    reason: Reason


class FitsNow(Reason, frozen=True):
    node: str

    def words(self, now: float) -> str:
        return f"node {self.node} has room for it, and the scheduler should place it in a moment"


class NodeOnItsWay(Reason, frozen=True):
    name: str
    stage: Stage
    since: float
    usual_seconds: float | None = None

    def words(self, now: float) -> str:
        noun = "machine" if self.stage in (Stage.REQUESTED, Stage.PROVISIONING) else "node"
        usually = f", usually {span(self.usual_seconds)}" if self.usual_seconds else ""
        return f"{noun} {self.name} is {DOING[self.stage]} ({span(now - self.since)} so far{usually})"


class NeedsNewNode(Reason, frozen=True):
    pool: str
    node_group: GroupRef

    def words(self, now: float) -> str:
        return f"it needs a new node from {self.node_group} in pool {self.pool}"


class TriggeredScaleUp(Reason, frozen=True):
    """Named like the cluster autoscaler's Event, because the OpenShift AI dashboard looks for that name."""

    pool: str
    node_group: GroupRef
    before: int
    after: int

    def words(self, now: float) -> str:
        return f"pod triggered scale-up: {self.node_group} {self.before} -> {self.after} in pool {self.pool}"


class ScaleUpAdvised(Reason, frozen=True):
    pool: str
    node_group: GroupRef
    because: Reason

    def words(self, now: float) -> str:
        return f"it needs a new node from {self.node_group}, but {self.because.words(now)}"


class NoPools(Reason, frozen=True):
    warning: ClassVar[bool] = True

    def words(self, now: float) -> str:
        return "no node has room for it, and no GPUPool has a node group to scale up"


class WiderThanEveryPool(Reason, frozen=True):
    warning: ClassVar[bool] = True
    resource: str
    needed: int
    pool: str
    has: int

    def words(self, now: float) -> str:
        needed = amount_words(self.resource, self.needed)
        return f"it needs {needed} on one node; the widest pool, {self.pool}, has {self.has}"


class NoPoolFits(Reason, frozen=True):
    warning: ClassVar[bool] = True
    rejections: tuple[Rejection, ...]

    def words(self, now: float) -> str:
        clauses = list(dict.fromkeys(f"pool {each.pool}: {each.reason.words(now)}" for each in self.rejections))
        listed = clauses[:MOST_LISTED]
        if len(clauses) > MOST_LISTED:
            listed.append(f"and {len(clauses) - MOST_LISTED} more")
        return f"no pool can take it ({'; '.join(listed)})"


class MayNotWakePool(Reason, frozen=True):
    field: str

    def words(self, now: float) -> str:
        return f"its spec.wakeFor.{self.field} does not match this pod"


class SchedulerRefused(Reason, frozen=True):
    warning: ClassVar[bool] = True
    node_group: GroupRef
    message: str
    until: float

    def words(self, now: float) -> str:
        return (
            f"the scheduler did not bind it to a node of {self.node_group} that seemed to fit, so that "
            f"group is not scaled up for it for another {span(self.until - now)}; the scheduler said: "
            f"{self.message.rstrip('. ') or 'nothing'}"
        )


class LearningDevices(Reason, frozen=True):
    node_group: GroupRef
    because: Reason

    def words(self, now: float) -> str:
        return f"{self.because.words(now)}, so {self.node_group} gets at most one node to learn from"


class Gated(Reason, frozen=True):
    gates: tuple[str, ...]

    def words(self, now: float) -> str:
        return f"it is held by scheduling gate {', '.join(self.gates)}, and triggers no scale-up until that is removed"


class WaitsForQuota(Reason, frozen=True):
    scheduler: str

    def words(self, now: float) -> str:
        return f"scheduler {self.scheduler} holds it back for quota, which a new node would not give it"


class BeingDeleted(Reason, frozen=True):
    def words(self, now: float) -> str:
        return "it is being deleted"


class PartOfNode(Reason, frozen=True):
    def words(self, now: float) -> str:
        return (
            "it belongs to one node, as DaemonSet pods and the GPU Operator's validators do, so it triggers no scale-up"
        )


class StandsInForPod(Reason, frozen=True):
    pod: str

    def words(self, now: float) -> str:
        return f"it only stands in for pod {self.pod}, whose fraction of a GPU triggers a scale-up itself"


class Expendable(Reason, frozen=True):
    priority: int
    minimum: int

    def words(self, now: float) -> str:
        return f"its priority, {self.priority}, is below {self.minimum}, so it only uses GPUs that are already free"


class Nominated(Reason, frozen=True):
    node: str

    def words(self, now: float) -> str:
        return f"the scheduler has nominated node {self.node}, and is making room for it there"


class NotYetJudged(Reason, frozen=True):
    scheduler: str

    def words(self, now: float) -> str:
        return f"scheduler {self.scheduler} has not marked it unschedulable"


class TooManyPods(Reason, frozen=True):
    warning: ClassVar[bool] = True
    pods: int
    most: int

    def words(self, now: float) -> str:
        return f"it asks for {self.pods:,} pods, and one request may ask for at most {self.most:,}"


class GangIncomplete(Reason, frozen=True):
    gang: str
    present: int
    size: int

    def words(self, now: float) -> str:
        return (
            f"only {self.present} of the {self.size} pods of {self.gang} can be scheduled yet, so there is no scale-up"
        )


class GangDoesNotFit(Reason, frozen=True):
    warning: ClassVar[bool] = True
    gang: str
    pods: int
    pods_short: int
    gpus_short: int
    because: Reason

    def words(self, now: float) -> str:
        return (
            f"{self.gang} needs room for {count(self.pods, 'pod')} at once and misses by "
            f"{count(self.pods_short, 'pod')} ({count(self.gpus_short, 'GPU')}), so there is no scale-up: "
            f"{self.because.words(now)}"
        )
