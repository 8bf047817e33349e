"""When to plan: soon after a change that matters, or at the plan's next deadline."""

import math
import threading
from collections.abc import Callable
from typing import Any

import msgspec

from gpu_autoscale.cluster.clock import uptime
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.ours.pools import PoolRecord
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.plan import Plan
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons.consolidation import PodMayNotMove
from gpu_autoscale.model.reasons.machines import HeldByPod, HeldByVolume
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.fit.gpu_use import may_use_gpus
from gpu_autoscale.planner.shapes import accelerator_resources

QUIET, LONGEST_BATCH = 0.25, 1.0  # a burst of pods is packed together, and the first waits a second at most
BACKGROUND = 5.0  # for changes that matter only indirectly, and only while a pod waits or a node may go
SHORTEST_GAP = 0.05
SUMMARY_BACKGROUND = 3.0
SUMMARY_REMADE_AFTER = 900  # what is left under a monthly cap falls with no change in the cluster

_BACKGROUND_KINDS = (kinds.NAMESPACE, kinds.BUDGET, kinds.JOB, kinds.VOLUME_CLAIM, kinds.VOLUME, kinds.CSI_NODE)


class Trigger:
    def __init__(self, clock: Callable[[], float] = uptime, *, for_summary: bool = False) -> None:
        """`for_summary` also plans after the changes that matter only to the summary for users."""
        self._clock, self._for_summary = clock, for_summary
        self._changed = threading.Condition()
        self._first = self._last = self._background = self._deadline = math.inf
        self._waiting = False
        self._nodes: frozenset[str] = frozenset()  # those of our pools
        self._gpu_nodes: frozenset[str] = frozenset()
        self._is_accelerator = accelerator_resources(())

    def on_change(self, kind: Kind, before: Any, after: Any) -> None:
        """Called by the stores, for every change in the cluster: it must be cheap."""
        if _is_noise(kind, before, after):
            return
        if kind in _BACKGROUND_KINDS or not (self._matters(before) or self._matters(after)):
            self._note_background()
            if self._for_summary and self._matters_to_summary(kind, after or before):
                self.wake_in(SUMMARY_BACKGROUND)
        else:
            self.request_plan()

    def request_plan(self) -> None:
        with self._changed:
            self._last = self._clock()
            if self._first == math.inf:
                self._first = self._last
                self._changed.notify()

    def wake_in(self, seconds: float) -> None:
        with self._changed:
            self._deadline = min(self._deadline, self._clock() + max(seconds, SHORTEST_GAP))
            self._changed.notify()

    def follow(self, snapshot: Snapshot, plan: Plan, now: float) -> None:
        """Learn from a plan what the next one depends on."""
        machines = [machine for pool in plan.pools for each in pool.node_groups for machine in each.machines]
        self._nodes = frozenset(machine.node for machine in machines if machine.node)
        self._is_accelerator = accelerator_resources(snapshot.pools, snapshot.node_groups)
        held = any(
            isinstance(machine.blocked_by, HeldByPod | HeldByVolume | PodMayNotMove) or machine.stage is Stage.FENCED
            for machine in machines
        )
        consolidations = [each.consolidation for each in plan.memory.groups.values() if each.consolidation]
        consolidating = any(each.movable_since or each.drain for each in consolidations)
        self._waiting = held or consolidating or bool(plan.verdicts or snapshot.provisioning_requests)
        if self._for_summary:
            is_accelerator = self._is_accelerator
            self._gpu_nodes = frozenset(
                node.name for node in snapshot.nodes if any(map(is_accelerator, node.allocatable))
            )
            self.wake_in(SUMMARY_REMADE_AFTER)
        if plan.wake_at is not None:
            self.wake_in(plan.wake_at - now)

    @property
    def due_at(self) -> float:
        batch = min(self._last + QUIET, self._first + LONGEST_BATCH)
        return min(batch, self._deadline, self._background + BACKGROUND if self._waiting else math.inf)

    def wait(self, longest: float) -> bool:
        """Whether a plan fell due in that time. If so, all pending triggers are cleared and the caller must plan."""
        limit = self._clock() + longest
        with self._changed:
            while (left := min(self.due_at, limit) - self._clock()) > 0:
                self._changed.wait(left)
            if self.due_at > self._clock():
                return False
            self._first = self._last = self._background = self._deadline = math.inf
            return True

    def _note_background(self) -> None:
        with self._changed:
            if self._background == math.inf:
                self._background = self._clock()
                self._changed.notify()

    def _matters_to_summary(self, kind: Kind, thing: Any) -> bool:
        if isinstance(thing, Pod):
            repels = any(term.reaches_beyond(thing.namespace) for term in thing.needs.anti_affinity)
            return repels or thing.node in self._gpu_nodes
        return kind in (kinds.NAMESPACE, kinds.VOLUME)

    def _matters(self, thing: Any) -> bool:
        if not isinstance(thing, Pod):
            return thing is not None
        if thing.node in self._nodes or thing.gang or thing.provisioning_request:
            return True
        is_template = not thing.node and thing.part_of_node  # a DaemonSet's, which changes what a new node has left
        return is_template or may_use_gpus(thing, self._is_accelerator)


def _is_noise(kind: Kind, before: Any, after: Any) -> bool:
    """Heartbeats, and the echo of what we publish."""
    if isinstance(before, Node) and isinstance(after, Node):
        return before == msgspec.structs.replace(after, resource_version=before.resource_version)
    if isinstance(before, PoolRecord) and isinstance(after, PoolRecord):
        return before.pool == after.pool and bool(after.status)
    return kind is kinds.STATE and after is not None
