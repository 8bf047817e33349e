"""Leaves full nodes out of what the planner is shown, so that a replay of a large pool is quick.

A node whose GPUs are all in use takes no pod and is not steered. Unless its pods can be moved, it matters to a plan
only as a count, and most nodes of a large pool are like that. This holds for a replay, which has no caps, faults or
affinity rules, and not for a real cluster. A test replays histories with and without it, and requires equal results.
"""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from gpu_autoscale.model.actions import Action, WriteNodeGroup
from gpu_autoscale.model.machines import Machine, NodeGroupSpec, Stage
from gpu_autoscale.model.memory import MachineMemory, Memory
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.plan import MachineReport, Plan
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.state.cluster import MAX_BIND_TIMEOUT
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster

NEW_FOR = 2 * MAX_BIND_TIMEOUT  # the planner has a deadline for a node until it has been usable for this long


class FullNodes:
    def __init__(self, cluster: SimulatedCluster) -> None:
        self._cluster = cluster
        # By MachineSet and then by machine, with what the last plan that saw it remembered.
        self._full: dict[str, dict[str, MachineMemory]] = {name: {} for name in cluster.node_groups}
        self._returning: dict[str, dict[str, MachineMemory]] = {name: {} for name in cluster.node_groups}
        self._left_out: Counter[str] = Counter()  # of the latest snapshot, by MachineSet
        self._consolidating = any(pool.consolidate_after for pool in cluster.pools.values())
        self._most_gpus = max(each.template.gpus or 0 for each in cluster.node_groups.values())
        cluster.watch_everything(self._on_change)

    def _on_change(self, before: object, after: object) -> None:
        """A simulated machine has the name of its node."""
        changed = before or after
        if isinstance(changed, Pod | Node | Machine):
            name = changed.node if isinstance(changed, Pod) else changed.name
            for node_group, full in self._full.items():
                if name in full:
                    self._returning[node_group][name] = full.pop(name)

    def snapshot(self, memory: Memory) -> Snapshot:
        """The cluster without its full nodes, and with replicas and maxNodes lowered to match."""
        cluster = self._cluster
        hidden: set[str] = set()
        sets = dict(memory.groups)
        for pool in cluster.pools.values():
            for name in pool.node_groups:
                full = self._full[name]
                shown = dict(list(full.items())[: _always_shown(pool)])
                hidden.update(full.keys() - shown.keys())
                self._left_out[name] = len(full) - len(shown)
                seen = {machine: each for machine, each in sets[name].machines.items() if machine not in hidden}
                sets[name] = replace(sets[name], machines={**shown, **self._returning[name], **seen})
                self._returning[name] = {}
        return replace(
            cluster.static_objects,
            pools=[self._smaller_pool(pool) for pool in cluster.pools.values()],
            node_groups=[self._smaller_set(each) for each in cluster.node_groups.values()],
            machines=[machine for name, machine in cluster.machines.items() if name not in hidden],
            nodes=[node for name, node in cluster.nodes.items() if name not in hidden],
            pods=[pod for pod in cluster.pods.values() if pod.node not in hidden],
            memory=replace(memory, groups=sets),
        )

    def _smaller_pool(self, pool: Pool) -> Pool:
        return replace(pool, max_nodes=pool.max_nodes - sum(self._left_out[name] for name in pool.node_groups))

    def _smaller_set(self, node_group: NodeGroupSpec) -> NodeGroupSpec:
        # Without the record of our last resize, or the changing count would look like someone else's writes.
        return replace(node_group, replicas=node_group.replicas - self._left_out[node_group.name], resized=None)

    def for_whole_cluster(self, action: Action) -> Action:
        """A write that was planned on the latest snapshot, with the nodes that were left out added back."""
        if isinstance(action, WriteNodeGroup) and action.replicas is not None:
            return replace(action, replicas=action.replicas + self._left_out[action.name])
        return action

    def learn_from(self, plan: Plan) -> None:
        """Notes the nodes that this plan found full."""
        for pool in plan.pools:
            for group in pool.node_groups:
                remembered: Mapping[str, MachineMemory] = plan.memory.groups[group.name].machines
                for machine in group.machines:
                    if self._is_full(machine):
                        self._full[group.name][machine.name] = remembered[machine.name]

    def _is_full(self, machine: MachineReport) -> bool:
        if machine.stage is not Stage.USABLE or machine.gpus_used < machine.gpus or machine.reason:
            return False
        if self._consolidating and not self._has_widest_pod(machine):
            return False
        usable_at = self._cluster.machines[machine.name].usable_at
        return 0 < usable_at <= self._cluster.clock.now - NEW_FOR

    def _has_widest_pod(self, machine: MachineReport) -> bool:
        """A pod that needs the whole of the largest node fits on no busy one, so its node is never consolidated."""
        return any(pod.needs.requests.get(GPU) == self._most_gpus for pod in self._cluster.pods_on(machine.node))


def _always_shown(pool: Pool) -> int:
    """One more than any minimum, so that the planner sees that the minimum is met, and that some node is busy."""
    return max([1, pool.min_nodes, *(window.min_nodes for window in pool.schedule)]) + 1
