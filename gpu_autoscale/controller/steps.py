"""Applying a plan's steps. A failed write is never repeated as it was: the next plan decides, after a backoff."""

import random
from collections.abc import Callable, Iterator, Sequence

import structlog

from gpu_autoscale.cluster.clock import uptime
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.writer import Guard, RecheckFailed, Writer, subject_of
from gpu_autoscale.model.actions import Action, Evict
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.plan import Step, Subject

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 10.0
BUDGET = 2.0  # seconds of writing after which the plan is too old, and another is made

log = structlog.get_logger()


class _WriteBackoff(Frozen, frozen=True):
    failures: int
    until: float


class Applier:
    def __init__(self, writer: Writer, wake_in: Callable[[float], None], clock: Callable[[], float] = uptime) -> None:
        self._writer, self._wake_in, self._clock = writer, wake_in, clock
        self._backoffs: dict[Subject, _WriteBackoff] = {}
        self._last_made: list[Step] = []

    def apply(self, steps: Sequence[Step], guard: Guard, now: float) -> Iterator[Step]:
        """Yields each step once all of its writes are made. One object's trouble does not hold up the others."""
        targets = {subject_of(action) for step in steps for action in step.actions}
        self._backoffs = {target: backoff for target, backoff in self._backoffs.items() if target in targets}
        repeated, self._last_made = self._last_made, []
        deadline = self._clock() + BUDGET
        for step in steps:
            wait = max((self._seconds_left(subject_of(action)) for action in step.actions), default=0)
            if wait > 0 or self._clock() > deadline:
                self._wake_in(wait)
            elif step.actions and step in repeated:  # the write changed nothing, so something undoes it
                self._back_off(subject_of(step.actions[0]), 1)
            elif all(self._write(action, guard, now) for action in step.actions):
                self._last_made.append(step)
                yield step

    def _write(self, action: Action, guard: Guard, now: float) -> bool:
        target = subject_of(action)
        about = {"action": type(action).__name__, "kind": target.kind, "name": target.name}
        try:
            self._writer.apply(action, guard)
        except RecheckFailed as failure:
            log.info(f"replicas are not lowered: {failure.reason.words(now)}", **about)
            self._back_off(target, 0.5)
        except ApiError as error:
            expected = error.status in (404, 409) or (error.status == 429 and isinstance(action, Evict))
            write_log = log.debug if expected else log.warning
            write_log("a write failed", error=str(error), **about)
            self._back_off(target, error.retry_after)
        else:
            log.debug("written", **about)
            return True
        return False

    def _seconds_left(self, target: Subject) -> float:
        return self._backoffs[target].until - self._clock() if target in self._backoffs else 0

    def _back_off(self, target: Subject, at_least: float) -> None:
        failures = self._backoffs[target].failures if target in self._backoffs else 0
        seconds = max(at_least, min(FIRST_BACKOFF * 2 ** min(failures, 16), LONGEST_BACKOFF) * random.uniform(0.8, 1))
        self._backoffs[target] = _WriteBackoff(failures + 1, self._clock() + seconds)
        self._wake_in(seconds)
