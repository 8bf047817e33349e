"""When our model says that a pod fits and the scheduler disagrees, the scheduler is right."""

import hashlib
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from gpu_autoscale.model.memory import Refusal
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.planner.demand import Demand, Seat
from gpu_autoscale.planner.fit.matching import node_matches
from gpu_autoscale.planner.fleet import LONGEST_GRACE, Fleet
from gpu_autoscale.planner.supply import Slot

KEPT_FOR = 3600  # seconds after the workload was last seen waiting
LONGEST_MESSAGE = 500


class Refusals:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._revisions = {group.name: group.revision for group in fleet.groups}
        self.unbound_since: dict[str, float] = {}
        self._by_workload: dict[str, dict[str, Refusal]] = {}
        for refusal in fleet.snapshot.memory.refusals:
            if refusal.revision == self._revisions.get(refusal.machine_set, ""):
                self._by_workload.setdefault(refusal.workload, {})[refusal.machine_set] = refusal

    def bar(self, seats: Iterable[Seat]) -> None:
        """Keep each pod off the MachineSets that refused it, for as long as it waits."""
        now = self._fleet.clock.now
        for seat in seats if self._by_workload else ():
            refusals = self._by_workload.get(_workload(seat.ask.pod), {})
            seat.barred = frozenset(refusals)
            for name, refusal in refusals.items():
                if self._fleet.clock.passed(refusal.expires - KEPT_FOR / 2):
                    refusals[name] = replace(refusal, expires=now + KEPT_FOR)

    def message(self, pod: Pod, machine_set: str) -> str:
        return self._by_workload[_workload(pod)][machine_set].message

    def watch(self, demand: Demand) -> None:
        """Time the pods that could be bound now."""
        placed = [(seat.ask.pod, seat.slot) for seat in demand.seats if seat.slot and self._is_open(seat)]
        if demand.real_pods and len(placed) == len(demand.seats):
            for pod, slot in placed:
                if pod.unschedulable:
                    self._time(pod, pod.unschedulable.message, slot)

    def remembered(self) -> tuple[Refusal, ...]:
        refusals = (refusal for by_set in self._by_workload.values() for refusal in by_set.values())
        return tuple(refusal for refusal in refusals if not self._fleet.clock.passed(refusal.expires))

    def _time(self, pod: Pod, message: str, slot: Slot) -> None:
        fleet, workload, now = self._fleet, _workload(pod), self._fleet.clock.now
        # A scheduler that is still changing this node's GPU pods is packing differently, and has refused nothing.
        work = sorted(each.uid for each in fleet.pods_by_node.get(slot.host.name, ()) if fleet.fitter.gpus_of(each))
        key = " ".join((workload, slot.host.name, *work))
        since = self.unbound_since[key] = fleet.snapshot.memory.scratch.unbound_since.get(key, now)
        if fleet.clock.passed(since + (slot.group.grace if slot.group else LONGEST_GRACE)):
            self._by_workload.setdefault(workload, {})[slot.machine_set] = Refusal(
                workload=workload,
                machine_set=slot.machine_set,
                revision=self._revisions.get(slot.machine_set, ""),
                message=message[:LONGEST_MESSAGE],
                expires=now + KEPT_FOR,
            )
            fleet.clock.wake(now)

    def _is_open(self, seat: Seat) -> bool:
        """A pod that selects a label which is yet to appear has not had its chance."""
        member = seat.slot and seat.slot.member
        if member and member.node and member.has_labels_to_come(self._fleet.clock):
            takes_pods = member.in_service and not member.fenced
            return takes_pods and node_matches(seat.ask.pod.needs, member.node.labels, member.node.name)
        return seat.slot is not None and seat.slot.is_usable


def _workload(pod: Pod) -> str:
    """The same for a recreated pod, whose name and generated claims are new."""
    volumes = [claim.removeprefix(pod.name) for claim in pod.volume_claims]
    devices = [claim.template or claim.claim for claim in pod.device_claims]
    spec = msgspec.json.encode((pod.namespace, pod.owner, pod.needs, volumes, devices), order="deterministic")
    return hashlib.sha256(spec).hexdigest()[:16]
