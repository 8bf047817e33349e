"""Time without a view does not count against a deadline.

An outage of the API server also stops the scheduler, the MachineSet controller and the GPU Operator. Without this,
every machine that was coming up would be given up the moment that it ended.
"""

from collections.abc import Callable

import structlog
from msgspec.structs import replace

from gpu_autoscale.cluster.clock import uptime
from gpu_autoscale.model.base import EMPTY
from gpu_autoscale.model.machines import ON_ITS_WAY, Stage
from gpu_autoscale.model.memory import MachineMemory, Memory

BRIEF = 2.0  # a view that is stale for less, as after a 410, is no outage
RECENT = 30.0  # a standby that takes over later than this finds the allowance already made

log = structlog.get_logger()


class Outages:
    def __init__(self, clock: Callable[[], float] = uptime) -> None:
        self._clock = clock
        self._began: float | None = None
        self._announced = False
        self._owed = self._ended = 0.0

    def observe(self, trouble: str) -> bool:
        """`trouble` is why the view is stale now, or nothing. True when an outage has just ended."""
        now, ended = self._clock(), self._announced and not trouble
        if self._began is None:
            self._began = now if trouble else None
        elif trouble:
            if not self._announced and now - self._began > BRIEF:
                log.warning("nothing is done while the view is stale", why=trouble)
                self._announced = True
        else:
            if ended:
                log.info("the view is up to date again", staleSeconds=round(now - self._began))
                self._owed, self._ended = self._still_owed() + now - self._began, now
            self._began, self._announced = None, False
        return ended

    def allow_for(self, memory: Memory, now: float) -> Memory:
        """Memory with its deadlines put off by the outage that has just ended, if one has."""
        self.observe("")
        seconds, self._owed = self._still_owed(), 0
        if not seconds:
            return memory
        sets = {
            name: replace(each, machines={key: _put_off(old, seconds, now) for key, old in each.machines.items()})
            for name, each in memory.sets.items()
        }
        return replace(memory, sets=sets, scratch=replace(memory.scratch, unbound_since=EMPTY, marked_since=EMPTY))

    def _still_owed(self) -> float:
        return self._owed if self._clock() - self._ended < RECENT else 0


def _put_off(machine: MachineMemory, seconds: float, now: float) -> MachineMemory:
    if machine.stage is Stage.DEGRADED:
        return replace(machine, since=min(machine.since + seconds, now))
    if machine.stage in ON_ITS_WAY:
        return replace(machine, requested_at=min(machine.requested_at + seconds, now))
    return machine
