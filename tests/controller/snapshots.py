"""Snapshots that the real planner turns into plans with something to report."""

from msgspec.structs import replace

from gpu_autoscale.model.machines import ProviderError
from gpu_autoscale.model.memory import Memory, NodeGroupMemory
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.plan import plan
from tests import builders
from tests.builders import NOW


def at_zero(*pods, **pool):
    return Snapshot(pools=[builders.pool(**pool)], node_groups=[builders.machine_set()], pods=pods)


def one_node(*pods, node=None, **pool):
    return Snapshot(
        pools=[builders.pool(**pool)],
        node_groups=[builders.machine_set(replicas=1)],
        machines=[builders.machine(node="node", usable_at=NOW - 3600)],
        nodes=[builders.node(**(node or {}))],
        pods=pods,
    )


def in_backoff():
    """A MachineSet ten minutes from the end of its backoff."""
    failed = builders.machine(error=ProviderError("Quota", "no more"))
    before = replace(at_zero(), node_groups=[builders.machine_set(replicas=1)], machines=[failed])
    backoff = replace(plan(before, NOW).memory.groups["whole"].backoff, until=NOW + 600)
    return replace(at_zero(), memory=Memory(groups={"whole": NodeGroupMemory(backoff=backoff)}))
