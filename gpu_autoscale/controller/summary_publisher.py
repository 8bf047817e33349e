"""Keeps the summary for users without cluster rights true to the last plan, and says on the Lease whether it is."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import structlog

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.clock import uptime
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec.kinds import STATE
from gpu_autoscale.codec.ours.summary import SUMMARY_NAME, encode_summary, summary_config_map, summary_text
from gpu_autoscale.controller.write_queue import WriteQueue
from gpu_autoscale.diagnose.tenant.summarise import summarise, with_share
from gpu_autoscale.model.plan import Plan
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.summary import Summary

GAP = 1.0  # seconds between one summary and the next; the plans in between are skipped
LONGEST_EXTRA_GAP = 3.0
MAX_LAG = 10  # seconds by which the summary may be behind the plan before the Lease stops vouching for it
READ_BACK_AFTER = 60  # seconds for which it is trusted that nobody has changed or deleted the ConfigMap
WANTED_BYTES, MAX_BYTES = 200_000, 900_000  # a ConfigMap holds 1 MiB
# How many waiting pods and volumes a namespace keeps, while the summary is larger than so many bytes.
SHARES = ((500, WANTED_BYTES), (100, WANTED_BYTES), (20, WANTED_BYTES), (1, MAX_BYTES), (0, MAX_BYTES))

log = structlog.get_logger()


class _Stored(NamedTuple):
    text: str | None  # None if there is no ConfigMap
    read_at: float


class SummaryPublisher:
    """The summary is made on the queue's thread, so that it never delays a plan."""

    def __init__(
        self,
        api: Api,
        queue: WriteQueue,
        namespace: str,
        lease: str,
        enabled: bool,
        clock: Callable[[], float] = uptime,
    ) -> None:
        self._api, self._queue, self._namespace, self._lease = api, queue, namespace, lease
        self.enabled, self._clock = enabled, clock
        self._stored: _Stored | None = None
        self._latest: Plan | None = None
        self._written = False  # for a plan since the last `forget`
        self._behind_since: float | None = None

    @property
    def up_to_date(self) -> bool:
        behind_since = self._behind_since
        return self._written and (behind_since is None or self._clock() < behind_since + MAX_LAG)

    def forget(self) -> None:
        """Another leader may have written since, or no plan can be made."""
        self._queue.withdraw(SUMMARY_NAME)
        self._stored, self._latest, self._written, self._behind_since = None, None, False, None

    def publish(self, snapshot: Snapshot, plan: Plan, now: float, may_publish: Callable[[], bool]) -> None:
        self._latest = plan
        if self._behind_since is None:
            self._behind_since = self._clock()
        self._queue.post(SUMMARY_NAME, partial(self._write, snapshot, plan, now, may_publish))

    def _write(self, snapshot: Snapshot, plan: Plan, now: float, may_publish: Callable[[], bool]) -> None:
        if not may_publish():
            self._stored, self._written = None, False
            return
        began, cpu_before = self._clock(), time.thread_time()
        text = _within_size(summarise(snapshot, plan, now, self._lease), snapshot) if self.enabled else ""
        stored, self._stored = self._read(), None  # unknown again, should the write fail
        if text != (stored.text or "") and may_publish():
            method, name = ("POST", "") if stored.text is None else ("PATCH", SUMMARY_NAME)
            self._api.send(method, STATE.path(self._namespace, name), summary_config_map(text))
            stored = _Stored(text, stored.read_at)
        self._stored = stored
        if self._latest is not None:
            self._written = bool(text) and text == stored.text
            self._behind_since = None if self._latest is plan else began
        # On a large, busy cluster this thread would otherwise take half of the interpreter's time from the plans.
        time.sleep(min(max(0, 3 * (time.thread_time() - cpu_before) - GAP), LONGEST_EXTRA_GAP))

    def _read(self) -> _Stored:
        stored = self._stored
        if stored and self._clock() < stored.read_at + READ_BACK_AFTER:
            return stored
        try:
            return _Stored(summary_text(self._api.get(STATE.path(self._namespace, SUMMARY_NAME))), self._clock())
        except ApiError as error:
            if error.status != 404:
                raise
            return _Stored(None, self._clock())


def _within_size(summary: Summary, snapshot: Snapshot) -> str:
    """The namespaces that add the most lose some, and their answers become "cannot tell". Empty if nothing helps."""
    text = encode_summary(summary)
    for share, limit in SHARES:
        if len(text) > limit:
            text = encode_summary(with_share(summary, snapshot, share))
    if len(text) > MAX_BYTES:
        log.warning("the summary is too large to publish", bytes=len(text))
        return ""
    return text
