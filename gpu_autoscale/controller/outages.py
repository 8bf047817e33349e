"""Time without a view does not count against a deadline.

An outage of the API server also stops the scheduler, the MachineSet controller and the GPU Operator. Without this,
every machine that was starting would time out as soon as the outage ended.
"""

from collections.abc import Callable

import structlog
from msgspec.structs import replace

from gpu_autoscale.cluster.clock import uptime
from gpu_autoscale.model.base import EMPTY
from gpu_autoscale.model.machines import ON_ITS_WAY, Stage
from gpu_autoscale.model.memory import MachineMemory, Memory

BRIEF = 2.0  # a view that is stale for less, as after a 410, is no outage
RECENT = 30.0  # a standby that takes over later than this assumes that the leader extended the deadlines

log = structlog.get_logger()


class Outages:
    def __init__(self, clock: Callable[[], float] = uptime) -> None:
        self._clock = clock
        self._began: float | None = None
        self._announced = False
        self._uncredited = self._ended = 0.0

    def observe(self, stale_reason: str) -> bool:
        """`stale_reason` is empty while the cache is fresh. True when an outage has just ended."""
        now, ended = self._clock(), self._announced and not stale_reason
        if self._began is None:
            self._began = now if stale_reason else None
        elif stale_reason:
            if not self._announced and now - self._began > BRIEF:
                log.warning("nothing is done while the view is stale", why=stale_reason)
                self._announced = True
        else:
            if ended:
                log.info("the view is up to date again", staleSeconds=round(now - self._began))
                self._uncredited, self._ended = self._seconds_to_credit() + now - self._began, now
            self._began, self._announced = None, False
        return ended

    def extend_deadlines(self, memory: Memory, now: float) -> Memory:
        """Memory with its deadlines extended by the outage that has just ended, if one has."""
        self.observe("")
        seconds, self._uncredited = self._seconds_to_credit(), 0
        if not seconds:
            return memory
        sets = {
            name: replace(each, machines={key: _extended(old, seconds, now) for key, old in each.machines.items()})
            for name, each in memory.groups.items()
        }
        return replace(memory, groups=sets, scratch=replace(memory.scratch, unbound_since=EMPTY, marked_since=EMPTY))

    def _seconds_to_credit(self) -> float:
        return self._uncredited if self._clock() - self._ended < RECENT else 0


def _extended(machine: MachineMemory, seconds: float, now: float) -> MachineMemory:
    def later(time: float) -> float:
        return min(time + seconds, now) if time else 0

    if machine.stage is Stage.DEGRADED:
        machine = replace(machine, since=later(machine.since))
    elif machine.stage in ON_ITS_WAY:
        machine = replace(machine, requested_at=later(machine.requested_at))
    else:
        return machine
    return replace(machine, progress_at=later(machine.progress_at), updating_since=later(machine.updating_since))
