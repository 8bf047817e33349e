"""A simulated scaler that skips the plans which can hardly change a bill, so that a long history replays quickly.

The real scaler plans within a second of every change. Most of those plans follow one of its own writes or a step of a
node's bring-up, and decide nothing. Here they are not made. Most others follow a job that starts or ends beside other
jobs, and can change only steering grades and consolidation clocks. Here those changes are gathered for a while.
In a large cluster an idle clock starts up to a minute late, and in a long burst a scale-up comes up to 10 seconds
late. Both make the scaler look a little worse than it is. Every deadline is kept.
"""

import math

from gpu_autoscale.model.actions import Action, WriteNodeGroup
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.plan import Plan, Step
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.planner.plan import plan
from gpu_autoscale.planner.steering import WRITES_PER_PLAN
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.replay.full_nodes import FullNodes
from gpu_autoscale.simulator.replay.scaler import BATCH_SECONDS, SimulatedScaler

# For how long changes are gathered. One misplaced job matters less in a large cluster.
DELAY_PER_NODE = 4
LONGEST_DELAY = 300
IDLE_NODE_SHARE = 0.2  # of that delay, after which a node's idle clock starts
DELAY_PER_PENDING_POD = 0.1
LONGEST_PENDING_DELAY = 10


class LazyScaler(SimulatedScaler):
    def __init__(self, cluster: SimulatedCluster, memory: Memory) -> None:
        super().__init__(cluster, memory)
        self._full_nodes = FullNodes(cluster)

    def decide(self) -> Plan:
        decided = plan(self._full_nodes.snapshot(self.memory), self.cluster.clock.now)
        if not _is_draining(decided.memory):  # a drain has to see its pods' replacements, wherever they are
            self._full_nodes.learn_from(decided)
        return decided

    def write(self, action: Action) -> bool:
        return super().write(self._full_nodes.for_whole_cluster(action))

    def seconds_until_plan(self, before: object, after: object) -> float:
        changed = after or before
        if isinstance(before, Node) and isinstance(after, Node) and before.allocatable != after.allocatable:
            return self._delay(1)
        if not isinstance(changed, Pod) or changed.part_of_node:
            return math.inf
        if not changed.node:
            return self._delay_for_pending_pod() if changed.unschedulable else math.inf
        if _is_draining(self.memory):  # a drain waits to see its pods' replacements
            return BATCH_SECONDS
        # Spare capacity moves from node to node with every job, and keeps whichever node it is on.
        if any(pool.spare_gpus or pool.spare_slots for pool in self.cluster.pools.values()):
            return BATCH_SECONDS
        if self._was_idle(changed.node):
            return BATCH_SECONDS
        if all(each.part_of_node for each in self.cluster.pods_on(changed.node)):
            return self._delay(IDLE_NODE_SHARE)  # nodes that fall idle close together then go in one batch
        return self._delay(1)

    def _delay(self, share: float) -> float:
        other_nodes = max(len(self.cluster.nodes) - 1, 0)
        return BATCH_SECONDS + share * min(DELAY_PER_NODE * other_nodes, LONGEST_DELAY)

    def _delay_for_pending_pod(self) -> float:
        """Each plan places every Pending pod anew, so the pods of a long burst are gathered."""
        others = len(self.cluster.unbound_pods()) - 1
        return BATCH_SECONDS + min(DELAY_PER_PENDING_POD * others, LONGEST_PENDING_DELAY)

    def _was_idle(self, node: str) -> bool:
        machine = self.cluster.machines[node]
        remembered = self.memory.groups[machine.node_group].machines.get(machine.name)
        return remembered is not None and remembered.idle_since is not None

    def needs_another_plan(self, step: Step) -> bool:
        """Only if something may be waiting for this step."""
        last = self.last_plan
        assert last
        if len(last.steps) >= WRITES_PER_PLAN or _is_draining(last.memory):
            return True
        write = next((action for action in step.actions if isinstance(action, WriteNodeGroup)), None)
        if write is None:
            return bool(step.events)  # a removal is cancelled
        if write.replicas is not None and write.removal is None:
            return False  # a scale-up, which is complete
        if write.removal and not write.removal.lowered:
            return True  # a removal has begun
        # A removal ends. The next may be due, or a scale-up may have been waiting for it.
        just_removed = len(write.removal.machines) if write.removal else 0
        scale_up_waits = any(resize.after > resize.before for resize in last.resizes)
        pod_waits = any(not verdict.node for verdict in last.verdicts.values())
        consolidating = any(each.consolidation for each in last.memory.groups.values())
        return scale_up_waits or pod_waits or consolidating or self._due_machines(last) > just_removed

    def _due_machines(self, last: Plan) -> int:
        groups = [group for pool in last.pools for group in pool.node_groups]
        times = [each.remove_at for group in groups for each in group.machines if each.remove_at is not None]
        return len([time for time in times if time <= self.cluster.clock.now])


def _is_draining(memory: Memory) -> bool:
    return any(each.consolidation and each.consolidation.drain for each in memory.groups.values())
