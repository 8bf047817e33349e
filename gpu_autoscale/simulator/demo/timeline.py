"""A simulated scaler that also records a timeline of what it sees and does."""

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import ON_ITS_WAY, Machine, Stage
from gpu_autoscale.model.plan import Event, MachineReport, Plan
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import Resources
from gpu_autoscale.model.text import count, span
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.replay.scaler import SimulatedScaler

_STAGES = {
    Stage.PROVISIONING: "is booting",
    Stage.JOINED: "is Ready, but offers no GPUs yet",
    Stage.LABELLED: "is labelled by Node Feature Discovery",
    Stage.DRIVER: "gets its driver from the GPU Operator",
    Stage.PARTITIONING: "has its GPU cut into MIG slices",
}


class TimelineEntry(Frozen, frozen=True):
    seconds: float  # since the start
    who: str  # pod, node or scaler
    text: str


class TimelineScaler(SimulatedScaler):
    def __init__(self, cluster: SimulatedCluster) -> None:
        super().__init__(cluster)
        self._start = cluster.clock.now
        self._lines: list[TimelineEntry] = []
        self._stages: dict[str, Stage] = {}
        self._explained: set[tuple[str, str]] = set()
        cluster.pods.watch(self._on_pod)
        cluster.machines.watch(self._on_machine)

    def take_lines(self) -> list[TimelineEntry]:
        lines, self._lines = self._lines, []
        return lines

    def decide(self) -> Plan:
        plan = super().decide()
        for pool in plan.pools:
            for machine in (machine for each in pool.node_groups for machine in each.machines):
                if self._stages.get(machine.name) is not machine.stage:
                    self._on_stage(machine, plan)
                    self._stages[machine.name] = machine.stage
        for event in plan.events:
            pod, code = event.subject.name, event.reason.code
            if event.subject.kind == "Pod" and (pod, code) not in self._explained:
                self._explained.add((pod, code))
                self._say("scaler", f"buys nothing, and tells {pod} why: {event.reason.words(self._start)}")
        return plan

    def emit_event(self, event: Event) -> None:
        if event.subject.kind != "Pod":
            about = f"pool {event.subject.name}: " if event.subject.kind == "GPUPool" else ""
            self._say("scaler", about + event.reason.words(self.cluster.clock.now))

    def _on_stage(self, machine: MachineReport, plan: Plan) -> None:
        if machine.stage in _STAGES:
            self._say("node", f"{machine.name} {_STAGES[machine.stage]}")
        waiting = len([verdict for verdict in plan.verdicts.values() if verdict.node == machine.name])
        if machine.stage is Stage.JOINED and waiting and not plan.resizes:
            self._say("scaler", f"buys no second machine: it counts on this one for {count(waiting, 'Pending pod')}")
        if machine.stage is Stage.IDLE and machine.remove_at and self._stages.get(machine.name) not in ON_ITS_WAY:
            left = span(machine.remove_at - self.cluster.clock.now)
            self._say("node", f"{machine.name} is idle, and goes in {left} unless work arrives")

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if before and not after:
            self._say("pod", f"{before.name} finishes")
        elif before and after and after.node and not before.node:
            self._say("node", f"{after.node} now offers {_accelerators(self.cluster.nodes[after.node].allocatable)}")
            self._say("pod", f"{after.name} starts on it, after {span(after.started - after.created)}")
        elif after and after.unschedulable:
            self._say("pod", f"{after.name} asks for {_accelerators(after.needs.requests)} and is Pending")

    def _on_machine(self, before: Machine | None, after: Machine | None) -> None:
        if before and not after:
            self._say("node", f"{before.name} is gone, and no longer billed")

    def _say(self, who: str, text: str) -> None:
        line = TimelineEntry(self.cluster.clock.now - self._start, who, text)
        if line not in self._lines:
            self._lines.append(line)


def _accelerators(amounts: Resources) -> str:
    return ", ".join(f"{name}: {amount}" for name, amount in amounts.items() if "/" in name)
