"""Why a pool or a node group is scaled, or may not be."""

from typing import ClassVar

from gpu_autoscale.model.machines import HIVE, GroupKind, GroupRef
from gpu_autoscale.model.pools import TimeWindow
from gpu_autoscale.model.reasons import Namespaced, Problem, Public, Reason, quoting
from gpu_autoscale.model.reasons.machines import PROVIDER_CAUSES
from gpu_autoscale.model.reasons.warm import window_words
from gpu_autoscale.model.text import count, format_time, span


class InvalidSpec(Problem, frozen=True):
    message: str
    gist = "the pool is left alone because its spec is invalid"

    def words(self, now: float) -> str:
        return f"the pool is left alone because its spec is invalid: {self.message.rstrip('. ')}"


class MachineSetMissing(Problem, frozen=True):
    node_group: Public[GroupRef]
    says = "{node_group} does not exist; create it, or take it out of the pool"


class MachineSetShared(Problem, frozen=True):
    node_group: Public[GroupRef]
    pools: Public[tuple[str, ...]]

    def words(self, now: float) -> str:
        return f"{self.node_group} is left alone because pools {' and '.join(self.pools)} name it; keep one"


class ScaledByAnotherPool(Reason, frozen=True):
    node_group: Public[GroupRef]
    pool: Public[str]
    says = "{node_group} is scaled by pool {pool}, so this one, which is in Advise mode, leaves it out"


class UnreadableObject(Problem, frozen=True):
    kind: Public[str]
    name: Namespaced[str]
    error: str = ""
    gist = "an object cannot be read, so what depends on it is left alone"

    def words(self, now: float) -> str:
        return f"{self.kind} {self.name} could not be read, so what depends on it is left alone{quoting(self.error)}"


class ApiUnavailable(Problem, frozen=True):
    resource: Public[str]
    says = "{resource} cannot be listed, so what depends on that API waits until it answers"


class StaleView(Problem, frozen=True):
    cause: str

    def words(self, now: float) -> str:
        return f"the scaler has stopped deciding, and this status is out of date. {self.cause.rstrip('.')}"


class PlansFailing(Problem, frozen=True):
    error: str

    def words(self, now: float) -> str:
        return (
            f"the scaler has stopped deciding, and this status is out of date. Its plans fail: {self.error.rstrip('.')}"
        )


class AdviseMode(Reason, frozen=True):
    pool: Public[str]
    says = "pool {pool} is in Advise mode"


class PoolPaused(Reason, frozen=True):
    pool: Public[str]
    says = "pool {pool} is paused"


class MachineSetPaused(Reason, frozen=True):
    node_group: Public[GroupRef]
    says = "{node_group} is paused"


def hive_pool_words(name: str) -> str:
    return f"MachinePool {name}" if name else "its MachinePool"


class ManagedByMachineAutoscaler(Reason, frozen=True):
    node_group: GroupRef
    autoscaler: str  # empty where it has only the annotations: the one that they name may scale another MachineSet
    copied_from: str = ""  # the MachineSet whose annotations it carries
    machine_pool: str | None = None  # set where Hive made the MachineAutoscaler, and would make it again
    gist = "the cluster autoscaler manages the node group"

    def words(self, now: float) -> str:
        if self.node_group.kind is GroupKind.NODE_POOL:
            return f"{self.node_group} has spec.autoScaling; replace that with spec.replicas to hand over"
        if self.machine_pool is not None:
            return (
                f"the cluster autoscaler scales {self.node_group}, within the limits that Hive takes "
                f"from {hive_pool_words(self.machine_pool)}"
            )
        if not self.autoscaler:
            origin = f", copied from MachineSet {self.copied_from}" if self.copied_from else ""
            return (
                f"{self.node_group} has the cluster autoscaler's size annotations{origin}; remove the "
                "annotations to hand over"
            )
        also = " and the MachineSet's copied annotations" if self.copied_from else ""
        return (
            f"MachineAutoscaler {self.autoscaler} manages {self.node_group}; delete it{also} to hand "
            "over from the cluster autoscaler"
        )


class ReplicasManagedElsewhere(Problem, frozen=True):
    node_group: GroupRef
    manager: str
    machine_pool: str = ""  # Hive's
    gist = "another tool manages the node group's replicas"

    _EXEMPTIONS: ClassVar[dict[str, str]] = {
        "Argo CD": "add /spec/replicas to the Application's ignoreDifferences, with RespectIgnoreDifferences=true",
        "Flux": "take spec.replicas out of the manifest in Git",
    }
    _INSTEAD_OF_EXEMPTION: ClassVar[dict[str, str]] = {
        "ClusterClass": "take its replicas out of the Cluster's spec.topology.workers.machineDeployments",
        "HyperShift": "name its NodePool in the pool's spec.nodePools instead",
    }

    @property
    def can_be_exempted(self) -> bool:
        return self.manager != HIVE and self.manager not in self._INSTEAD_OF_EXEMPTION

    def words(self, now: float) -> str:
        if self.manager == HIVE:
            return (
                f"Hive resets the replicas of {self.node_group}, and has no exemption; scale "
                f"{hive_pool_words(self.machine_pool)} instead, or turn on its autoscaling"
            )
        if self.manager in self._INSTEAD_OF_EXEMPTION:
            cure = self._INSTEAD_OF_EXEMPTION[self.manager]
            return f"{self.manager} resets the replicas of {self.node_group}; {cure}"
        exemption = self._EXEMPTIONS.get(self.manager, "tell it to leave spec.replicas alone")
        return (
            f"{self.manager} manages the replicas of {self.node_group}, and a reset would drain busy "
            f"nodes; {exemption}, then set spec.replicasExempt on the pool"
        )


class ReplicasContested(Problem, frozen=True):
    node_group: GroupRef
    by: str
    gist = "another tool keeps resetting the node group's replicas"

    def words(self, now: float) -> str:
        return (
            f"{self.by or 'something'} has twice reset the replicas of {self.node_group}; stop that, "
            "then pause and resume the pool"
        )


class PoolAtMaximum(Problem, frozen=True):
    pool: Public[str]
    max_nodes: Public[int]
    because: Public[Reason | None] = None  # why one of those nodes is of no use

    def words(self, now: float) -> str:
        broken = f", and {self.because.words(now)}" if self.because else ""
        return f"pool {self.pool} may have at most {count(self.max_nodes, 'node')} (spec.maxNodes){broken}"


class GroupAtMaximum(Problem, frozen=True):
    pool: Public[str]
    node_group: Public[GroupRef]
    max_nodes: Public[int]

    def words(self, now: float) -> str:
        return f"{self.node_group} may have at most {count(self.max_nodes, 'node')} (spec.groups)"


class CapacityNotBegun(Reason, frozen=True):
    node_group: Public[GroupRef]
    start: Public[float]

    def words(self, now: float) -> str:
        return f"the capacity of {self.node_group} begins at {format_time(self.start)} (spec.groups)"


class CapacityEnding(Problem, frozen=True):
    node_group: Public[GroupRef]
    end: Public[float]
    terminates: Public[bool] = False

    def words(self, now: float) -> str:
        if self.terminates:
            return f"the provider terminates the nodes of {self.node_group} from {format_time(self.end)}"
        return f"the capacity of {self.node_group} {'ends' if now < self.end else 'ended'} at {format_time(self.end)}"


class NotOffered(Problem, frozen=True):
    node_group: Public[GroupRef]
    zones: Public[tuple[str, ...]] = ()  # where the provider says that it is offered
    message: str = ""

    def words(self, now: float) -> str:
        elsewhere = f", but in {', '.join(self.zones)}" if self.zones else quoting(self.message)
        return f"the instance type of {self.node_group} is not offered in its zone{elsewhere}"


class GpuCapReached(Problem, frozen=True):
    cap: Public[int]
    used: Public[int]
    adds: Public[int]

    def words(self, now: float) -> str:
        used = count(self.used, "GPU")
        return f"{used} and a node with {self.adds} more would exceed the cap of {self.cap} (--max-gpus)"


class CostCapReached(Problem, frozen=True):
    period: str  # hourly or monthly
    cap: float
    would_be: float
    gist = "another node would pass the administrator's cap on cost"

    def words(self, now: float) -> str:
        cost = "the hourly cost" if self.period == "hourly" else "this month's spend, within the hour,"
        return (
            f"another node would take {cost} to {self.would_be:,.2f}, above the cap of {self.cap:,.2f} "
            f"(--max-{self.period}-cost)"
        )


class PriceUnknown(Problem, frozen=True):
    node_group: Public[GroupRef]
    says = "a cost cap is set and {node_group} has no price; set spec.hourlyPrice on its pool, to 0 if it is free"


class BackingOff(Problem, frozen=True):
    node_group: Public[GroupRef]
    failures: Public[int]
    until: Public[float]
    cause: Public[str]
    message: str = ""

    def words(self, now: float) -> str:
        why = ": ".join(filter(None, (PROVIDER_CAUSES.get(self.cause), self.message.rstrip(". ")))) or self.cause
        failures = "a failure" if self.failures == 1 else f"{self.failures} failures in a row"
        return f"{self.node_group} is in backoff for another {span(self.until - now)} after {failures} ({why})"


class Settling(Reason, frozen=True):
    node_group: Public[GroupRef]
    says = "the number of machines in {node_group} does not match its replicas yet"


class PodsWaiting(Reason, frozen=True):
    pods: int
    gpus: int

    def words(self, now: float) -> str:
        return f"{count(self.pods, 'pod')} waiting for {count(self.gpus, 'GPU')}"


class MinimumNotMet(Problem, frozen=True):
    minimum: Public[int]
    because: Public[Reason]
    window: TimeWindow | None = None

    def words(self, now: float) -> str:
        what = f"reservation {self.window.reservation}" if self.window and self.window.reservation else "its minimum"
        return f"the pool stays below the {count(self.minimum, 'node')} of {what}: {self.because.words(now)}"


class BelowMinimum(Reason, frozen=True):
    min_nodes: int
    window: TimeWindow | None = None

    def words(self, now: float) -> str:
        below = f"the pool is below its minimum of {count(self.min_nodes, 'node')}"
        return f"{below}, for {window_words(self.window)}" if self.window else below


class BelowSpare(Reason, frozen=True):
    spare_gpus: int

    def words(self, now: float) -> str:
        return f"the pool should have {count(self.spare_gpus, 'GPU')} free"


class ScaledUp(Reason, frozen=True):
    node_group: GroupRef
    before: int
    after: int
    because: Reason
    says = "{node_group} {before} -> {after}: {because}"


class ScaledDown(ScaledUp, frozen=True):
    pass
