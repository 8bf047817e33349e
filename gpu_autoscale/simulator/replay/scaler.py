"""The real planner, driven as the controller drives it, with its writes made to the simulated cluster."""

from gpu_autoscale.model.actions import (
    Action,
    AnswerProvisioningRequest,
    Evict,
    MarkMachine,
    RecordUsable,
    SetTaints,
    WriteNodeGroup,
)
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.plan import Event, Plan, Step
from gpu_autoscale.model.selectors import selects
from gpu_autoscale.planner.plan import plan
from gpu_autoscale.planner.removal.recheck import recheck
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.cluster.clock import Timer

BATCH_SECONDS = 1  # from a change to the plan that sees it
ROUND_TRIP_SECONDS = 0.05
RETRY_SECONDS = 2


class SimulatedScaler:
    def __init__(self, cluster: SimulatedCluster, memory: Memory | None = None) -> None:
        self.cluster, self.memory = cluster, memory or Memory()
        self.last_plan: Plan | None = None
        self._timer = Timer(cluster.clock, self.run_once)
        cluster.watch_everything(self._on_change)
        self._timer.set(cluster.clock.now)

    def _on_change(self, before: object, after: object) -> None:
        self._timer.set(self.cluster.clock.now + self.seconds_until_plan(before, after))

    def seconds_until_plan(self, before: object, after: object) -> float:
        """After this change to an object."""
        return BATCH_SECONDS

    def needs_another_plan(self, step: Step) -> bool:
        """Whether to plan again as soon as this step has been written."""
        return True

    def run_once(self) -> None:
        now = self.cluster.clock.now
        self.last_plan = decided = self.decide()
        self.memory = decided.memory
        if decided.wake_at is not None:
            self._timer.set(max(decided.wake_at, now + ROUND_TRIP_SECONDS))
        for step in decided.steps:
            done = all(self.write(action) for action in step.actions)
            if not done:
                self._timer.set(now + RETRY_SECONDS)
                continue
            if self.needs_another_plan(step):
                self._timer.set(now + ROUND_TRIP_SECONDS)
            for event in step.events:
                self.emit_event(event)

    def decide(self) -> Plan:
        return plan(self.cluster.snapshot(self.memory), self.cluster.clock.now)

    def emit_event(self, event: Event) -> None:
        """Where the controller would emit an Event for a step that it has carried out."""

    def write(self, action: Action) -> bool:
        """False where the API server would refuse, or the recheck does."""
        cluster = self.cluster
        match action:
            case WriteNodeGroup():
                return self._write_node_group(action)
            case Evict():
                return self._evict(action)
            case MarkMachine(name, marked) if name in cluster.machines:
                cluster.machines.change(name, marked=marked)
            case RecordUsable(name, at) if name in cluster.machines:
                cluster.machines.change(name, usable_at=at or 0)
            case SetTaints(name, version, taints) if _has_version(cluster.nodes.get(name), version):
                cluster.nodes.change(name, taints=taints)
            case AnswerProvisioningRequest(seen, conditions) if _has_version(
                cluster.provisioning_requests.get(seen.name), seen.resource_version
            ):
                cluster.provisioning_requests.change(seen.name, conditions=conditions)
            case _:
                return False
        return True

    def _write_node_group(self, action: WriteNodeGroup) -> bool:
        cluster = self.cluster
        if not _has_version(cluster.node_groups.get(action.name), action.resource_version):
            return False
        node_group = cluster.node_groups[action.name]
        if action.recheck:
            pods = [pod for node in action.recheck.nodes for pod in cluster.pods_on(node)]
            if recheck(action, node_group, cluster.machines_of(action.name), pods):
                return False
        replicas = {} if action.replicas is None else {"replicas": action.replicas, "replicas_writer": "gpu-autoscale"}
        cluster.node_groups.change(action.name, removal=action.removal, resized=action.resized, **replicas)
        return True

    def _evict(self, action: Evict) -> bool:
        pod = self.cluster.pods.get(action.name)
        if pod is None or pod.uid != action.uid:
            return False
        budgets = (budget for budget in self.cluster.static_objects.budgets if budget.namespace == pod.namespace)
        if any(selects(budget.selector, pod.labels) and not budget.disruptions_allowed for budget in budgets):
            return False
        self.cluster.pods.change(pod.name, deleting=True)
        return True


def _has_version(item: object, version: str) -> bool:
    return getattr(item, "resource_version", None) == version
