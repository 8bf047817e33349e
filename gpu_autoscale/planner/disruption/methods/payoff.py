"""Whether a move of GPU pods pays: where the scheduler could put them, and how many nodes are needed afterwards."""

from collections.abc import Collection

from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons import consolidation as reasons
from gpu_autoscale.planner.disruption.judge import Judge
from gpu_autoscale.planner.fit.matching import ignores_steering
from gpu_autoscale.planner.state.cluster import MachineState


class Payoff:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._state = judge, judge.state

    def why_it_may_not_pay(self, machine: MachineState) -> Reason | None:
        """The scheduler places the replacements, and may choose a node where they cost as much as they do now."""
        state, judge = self._state, self._judge
        destinations = judge.room.destinations(machine)
        worst_grade = max(state.nodes[name].soft_taints for name in destinations)
        is_steered = not any(map(ignores_steering, machine.gpu_pods_to_evict))
        for node in judge.room.open_to(machine):
            other = state.machines_by_node.get(node.name)
            if other and judge.decision(other).remove_at:
                return reasons.EmptyNodeWouldTakePods(node.name)
            spares = [state.gpus_of(pod) for pod in judge.up.placed_pods.get(node.name, ()) if not pod.namespace]
            if not spares or node.name in destinations or (is_steered and node.soft_taints > worst_grade):
                continue
            # Single spare GPUs would only trade places with the pods, within one pool.
            if max(spares) > 1 or {self._pool_of(name) for name in destinations} != {self._pool_of(node.name)}:
                return reasons.SpareWouldBeTaken(node.name)
        return None

    def _pool_of(self, node: str) -> str:
        machine = self._state.machines_by_node.get(node)
        return self._state.group_of(machine).pool_name if machine else ""

    def pools_open_to(self, machine: MachineState) -> tuple[str, ...]:
        nodes = (machine.node_name, *(node.name for node in self._judge.room.open_to(machine)))
        return tuple(sorted(set(map(self._pool_of, nodes))))

    def nodes_that_stay(self, pools: Collection[str]) -> int:
        groups = [group for group in self._state.groups.values() if group.pool and group.pool_name in pools]
        present = [each for group in groups for each in group.machines if each.in_service or each.upcoming]
        added = sum(self._judge.up.nodes_to_add.get(group.name, 0) for group in groups)
        return added + len([each for each in present if not self._judge.decision(each).remove_at])

    def gpus_wanted(self, pools: Collection[str]) -> int:
        machines = (each for name in pools if name in self._state.pools for each in self._state.pools[name].machines)
        running = sum(self._state.gpus_of(pod) for each in machines for pod in each.gpu_pods_to_evict)
        return running + sum(each.gpus for each in self._judge.up.verdicts.values() if each.node and each.pool in pools)
