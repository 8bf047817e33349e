"""How long to wait after each kind of failure."""

import math
from typing import NamedTuple

from gpu_autoscale.model.memory import Backoff


class Schedule(NamedTuple):
    """Its times are multiples of a unit, which is the node group's readyTimeout unless the schedule says otherwise."""

    waits: tuple[float, ...]  # by failures in a row; the last repeats
    forgotten_after: float = math.inf  # from the end of a wait, when the count starts again

    def wait(self, failures: int, unit: float) -> float:
        return unit * self.waits[min(failures, len(self.waits)) - 1]

    def after_failure(self, last: Backoff | None, at: float, unit: float, **facts: str) -> Backoff:
        failures = last.failures + 1 if last else 1
        return Backoff(failures=failures, failed_at=at, until=at + self.wait(failures, unit), **facts)

    def forgotten_at(self, backoff: Backoff, unit: float) -> float:
        return backoff.until + self.forgotten_after * unit


# A launch that the provider refuses costs nothing, but a machine that times out was billed. They share one count.
REFUSED_LAUNCH = Schedule((0.25, 0.5, 1, 1.5), forgotten_after=6)
FAILED_BRING_UP = Schedule((0.25, 0.5, 3, 6, 18), forgotten_after=6)
# One bad machine is replaced at once.
UNHEALTHY_NODE = Schedule((0, 0.5, 3, 6, 18))
# The first wait is short enough for the same node to be tried again. The count survives between a CronJob's runs.
SCHEDULER_REFUSAL = Schedule((0.25, 1, 6, 18, 72), forgotten_after=72)
# Long enough for the slowest new node to come and be tried.
REFUSAL_IN_USE = Schedule((6,))
# The first eviction may have been the node's fault.
KUBELET_EVICTION = Schedule((0, 1, 3, 6, 18), forgotten_after=72)
# Its unit is consolidateAfter, if that is longer than readyTimeout.
FAILED_MOVE = Schedule((1, 2, 4, 8, 16))
