"""One plan, as the record looks at it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from gpu_autoscale.model.machines import Machine
from gpu_autoscale.model.plan import MachineReport, NodeGroupReport, Plan
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.snapshot import Snapshot

CACHE_LAG = 60  # seconds by which a new object may be older than the last plan, which did not see it


@dataclass
class Sighting:
    snapshot: Snapshot
    plan: Plan
    now: float
    last_at: float  # of the sighting before; 0 for the first
    gone_at: float  # when what is no longer there is taken to have gone
    raised_for: Mapping[str, str]  # why each node group last grew, and last shrank
    lowered_for: Mapping[str, str]
    ended: Mapping[str, Pod]  # by UID, since the sighting before; some have been in no snapshot

    def start_of(self, created: float) -> float:
        """What is older than the last sighting, and was not in it, counts from now: no time counts twice."""
        return min(created, self.now) if created >= (self.last_at or self.now) - CACHE_LAG else self.now

    @cached_property
    def machines(self) -> Mapping[str, Machine]:
        return {each.name: each for each in self.snapshot.machines}

    @cached_property
    def placed(self) -> Mapping[str, tuple[str, NodeGroupReport, MachineReport]]:
        """The pools' machines with their pool and group, each under its own name and under its node's."""
        return {
            name: (pool.name, group, machine)
            for pool in self.plan.pools
            for group in pool.node_groups
            for machine in group.machines
            for name in (machine.name, machine.node)
            if name
        }
