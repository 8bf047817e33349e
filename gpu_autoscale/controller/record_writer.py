"""Keeps the record, on the thread of its queue, so that neither the work nor a failed write delays a plan."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import structlog

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError, WriteNotAllowed
from gpu_autoscale.cluster.lease import Election
from gpu_autoscale.cluster.record_shelf import ConfigMapShelf
from gpu_autoscale.codec.meta import parse_time
from gpu_autoscale.controller.usage_counters import UsageCounters
from gpu_autoscale.controller.write_guard import WriteGuard
from gpu_autoscale.controller.write_queue import WriteQueue
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.plan import Plan
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.record.recorder import Recorder

GAP = 3.0  # seconds between writes
MOST_PLANS = 32  # that wait for the thread; without the oldest, only a passing reason is missed
MOST_ENDED = 2000  # pods between two plans

log = structlog.get_logger()


class _Seen(NamedTuple):
    term: int
    now: float
    snapshot: Snapshot | None = None  # None where no plan could be made
    plan: Plan | None = None
    ended: Sequence[Pod] = ()


class RecordWriter:
    def __init__(
        self, api: Api, queue: WriteQueue, namespace: str, election: Election, usage: UsageCounters, team_costs: bool
    ) -> None:
        self._queue, self._election, self._usage, self._team_costs = queue, election, usage, team_costs
        self._shelf = ConfigMapShelf(api, namespace, self._check)
        self._seen: deque[_Seen] = deque(maxlen=MOST_PLANS)
        self._ended: deque[Pod] = deque(maxlen=MOST_ENDED)
        self._may_publish: Callable[[], bool] = lambda: False
        self._recorder: Recorder | None = None
        self._term, self._last_error = 0, ""
        self._projects: dict[str, str] = {}

    def on_change(self, before: object, after: object) -> None:
        """A pod may start and end between two plans."""
        last = after or before
        if isinstance(last, Pod) and last.node and (after is None or last.finished) and not _has_ended(before):
            self._ended.append(last)

    def planned(self, snapshot: Snapshot, plan: Plan, now: float, guard: WriteGuard) -> None:
        ended = [self._ended.popleft() for _ in range(len(self._ended))]
        self._seen.append(_Seen(guard.term, now, snapshot, plan, ended))
        self._queue.post("record", partial(self._write, guard))

    def stalled(self, now: float, guard: WriteGuard) -> None:
        self._seen.append(_Seen(guard.term, now))

    def _check(self) -> None:
        if not self._may_publish():
            raise WriteNotAllowed

    def _write(self, guard: WriteGuard) -> None:
        self._may_publish = guard.may_publish
        if not guard.may_publish():  # another leads now, or we are the advisor beside a scaler
            self._recorder = None
            self._seen.clear()
            self._usage.stop()
            return
        try:
            recorder = self._caught_up(guard.term)
            recorder.save()
        except ApiError as error:
            unsure = error.may_have_succeeded or error.status in (404, 409)
            if unsure or (self._recorder and self._recorder.is_far_behind):
                self._recorder = None  # it starts again from what is stored
            raise
        except UserError as error:  # a later release has written it
            self._warn(str(error))
        else:
            self._write_copies(recorder)

    def _caught_up(self, term: int) -> Recorder:
        now = self._seen[-1].now if self._seen else 0
        if self._recorder is None or self._term != term:
            others = [each.renewed for each in self._shelf.leases() if each.holder != self._election.identity]
            last_led = max([parse_time(self._election.last_led_by_another), *others])
            first = next((each.now for each in self._seen if each.term == term), now)
            self._recorder, self._term = Recorder(self._shelf, last_led, first or last_led, self._team_costs), term
        while self._seen:
            seen = self._seen.popleft()
            if seen.term == term and seen.snapshot and seen.plan:
                changed = self._recorder.see(seen.snapshot, seen.plan, seen.now, seen.ended)
                self._usage.follow(self._recorder.book, changed)
                self._projects = dict(seen.snapshot.namespace_uids)
            elif seen.term == term:
                self._recorder.interrupt(seen.now)
        return self._recorder

    def _write_copies(self, recorder: Recorder) -> None:
        for project in sorted(recorder.copies.changed):
            namespace, uid = project
            try:
                if self._projects.get(namespace) == uid:
                    self._shelf.write_copy(namespace, recorder.copies.of(project, recorder.keeper.head))
            except ApiError as error:
                if error.transient:
                    raise
                self._warn(str(error))  # such as a namespace that is being deleted, which must not hold up the others
            recorder.copies.changed.discard(project)

    def _warn(self, error: str) -> None:
        if error != self._last_error:
            self._last_error = error
            log.warning("the record could not be written", error=error)


def _has_ended(pod: object) -> bool:
    return not isinstance(pod, Pod) or pod.finished
