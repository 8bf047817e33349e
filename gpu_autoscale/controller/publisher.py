"""Keeping pool status and the state ConfigMap true to the last plan. Each is written only when it differs."""

from collections.abc import Callable
from functools import partial

from gpu_autoscale.cluster.api import JSON_PATCH, Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.store import WatchStore
from gpu_autoscale.codec.kinds import GPU_POOL, STATE, Kind
from gpu_autoscale.codec.ours.pools import PoolRecord
from gpu_autoscale.codec.ours.state import STATE_NAME, State, encode_state, state_to_store
from gpu_autoscale.codec.ours.status import Status, encode_decision, encode_status, not_ready_patch
from gpu_autoscale.controller.write_queue import WriteQueue
from gpu_autoscale.model.plan import Plan, PoolReport, Resize
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.snapshot import Snapshot


class Publisher:
    def __init__(self, api: Api, stores: dict[Kind, WatchStore], queue: WriteQueue, home: str, dry_run: bool) -> None:
        self._api, self._queue, self._namespace, self._dry_run = api, queue, home, dry_run
        self._pools, self._state = stores[GPU_POOL], stores[STATE]
        self._decisions: dict[str, Status] = {}  # by pool

    def decided(self, resize: Resize, now: float) -> None:
        self._decisions[resize.pool] = encode_decision(resize, now)

    def forget(self) -> None:
        """Another leader may have decided since."""
        self._decisions = {}

    def publish(self, snapshot: Snapshot, plan: Plan, now: float, may_publish: Callable[[], bool]) -> None:
        pools = {pool.name: pool for pool in snapshot.pools}
        self._decisions = {name: decision for name, decision in self._decisions.items() if name in pools}
        for report in plan.pools:
            self._queue.post(
                report.name, partial(self._write_status, pools[report.name], report, plan, now, may_publish)
            )
        state = state_to_store(snapshot, plan.memory, dry_run=self._dry_run)
        self._queue.post(STATE, partial(self._write_state, state, may_publish))

    def publish_stall(self, reason: Reason, now: float, may_publish: Callable[[], bool]) -> None:
        """Sets Ready to False on every pool. The next plan's status replaces that, whether or not it was sent."""
        for record in self._pools.values():
            if isinstance(record, PoolRecord):
                self._queue.post(record.pool.name, partial(self._write_stall, record, reason, now, may_publish))

    def _write_stall(self, record: PoolRecord, reason: Reason, now: float, may_publish: Callable[[], bool]) -> None:
        if may_publish():
            path = GPU_POOL.path("", record.pool.name, "status")
            self._pools.put(self._api.send("PATCH", path, not_ready_patch(record.status, reason, now)))

    def _write_status(
        self, pool: Pool, report: PoolReport, plan: Plan, now: float, may_publish: Callable[[], bool]
    ) -> None:
        stored = self._pools.get("", pool.name)
        if not isinstance(stored, PoolRecord) or stored.pool.uid != pool.uid:
            return
        record, decision = PoolRecord(pool, stored.status), self._decisions.get(pool.name)
        status = encode_status(record, report, plan, now, dry_run=self._dry_run, decision=decision)
        if status == stored.status or not may_publish():
            return
        patch = [
            {"op": "test", "path": "/metadata/uid", "value": pool.uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        self._pools.put(self._api.send("PATCH", GPU_POOL.path("", pool.name, "status"), patch, content_type=JSON_PATCH))

    def _write_state(self, state: State, may_publish: Callable[[], bool]) -> None:
        stored = self._state.get(self._namespace, STATE_NAME)
        if state == stored or not may_publish():
            return
        method, name = ("POST", "") if stored is None else ("PATCH", STATE_NAME)
        try:
            self._state.put(self._api.send(method, STATE.path(self._namespace, name), encode_state(state)))
        except ApiError as error:
            if error.status != 404 or stored is None:  # once the watch shows that it was deleted, it is made again
                raise
