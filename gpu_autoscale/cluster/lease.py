"""Leader election on a Lease.

No clock is compared with another machine's. A leader trusts its Lease for TRUSTED seconds from when it *sent* the last
renewal. A standby takes over once it has seen no change for DURATION seconds. The difference is the time that a write
has to arrive.
"""

import secrets
import socket
import threading
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.clock import uptime
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec.kinds import LEASE
from gpu_autoscale.codec.meta import Wire, decoder
from gpu_autoscale.codec.ours.summary import FRESH_ANNOTATION

DURATION, TRUSTED, RENEWAL, TIMEOUT = 13, 8.0, 2.0, 4.0
POLL = 1.0
HANDOVER = 20  # seconds without a change after which no standby can be about to take the Lease: the scaler is gone

log = structlog.get_logger()


class _LeaseSpec(Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = DURATION
    lease_transitions: int = 0
    acquire_time: str = ""
    renew_time: str = ""


class _LeaseObject(Wire):
    metadata: dict[str, Any]
    spec: _LeaseSpec = msgspec.field(default_factory=_LeaseSpec)


_lease = decoder(_LeaseObject)


class Lease:
    """A Lease as this process has seen it."""

    def __init__(self, api: Api, namespace: str, name: str, clock: Callable[[], float] = uptime) -> None:
        self._api, self._namespace, self._name, self._clock = api, namespace, name, clock
        self._seen: _LeaseObject | None = None
        self._changed_at = 0.0
        self._read = False

    @property
    def holder(self) -> str:
        return self._seen.spec.holder_identity if self._seen else ""

    @property
    def renewed(self) -> str:
        return self._seen.spec.renew_time if self._seen else ""

    @property
    def vacant(self) -> bool:
        duration = self._seen.spec.lease_duration_seconds if self._seen else DURATION
        return self._read and (not self.holder or self._clock() >= self._changed_at + duration)

    @property
    def in_use(self) -> bool:
        return not self._read or (self._seen is not None and self._clock() < self._changed_at + HANDOVER)

    def read(self) -> None:
        try:
            self._see(self._api.send("GET", LEASE.path(self._namespace, self._name), timeout=TIMEOUT))
        except ApiError as error:
            if error.status != 404:
                raise
            # Whoever held a Lease that was deleted may go on trusting it, so its time still has to run out.
            if self._seen and self._seen.metadata:
                self._seen, self._changed_at = _LeaseObject({}, self._seen.spec), self._clock()
        self._read = True

    def write(self, holder: str, keeps_summary: bool = False) -> None:
        """Fails with a conflict if anyone has written since it was last seen."""
        seen = self._seen or _LeaseObject({})
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        same = holder == seen.spec.holder_identity
        transitions = seen.spec.lease_transitions
        if self._seen and holder and not same:
            transitions += 1
        spec = _LeaseSpec(holder, DURATION, transitions, seen.spec.acquire_time if same else now, now)
        annotations = {
            key: value for key, value in seen.metadata.get("annotations", {}).items() if key != FRESH_ANNOTATION
        }
        if keeps_summary:
            annotations[FRESH_ANNOTATION] = holder
        body = {
            "apiVersion": LEASE.api_version(),
            "kind": LEASE.name,
            "metadata": {"name": self._name, **seen.metadata, "annotations": annotations},
            "spec": spec,
        }
        method, name = ("PUT", self._name) if seen.metadata else ("POST", "")
        self._see(self._api.send(method, LEASE.path(self._namespace, name), body, timeout=TIMEOUT))

    def _see(self, raw: bytes) -> None:
        lease = _lease(raw)
        if self._seen is None or lease.spec != self._seen.spec:
            self._changed_at = self._clock()
        self._seen = lease


class Election:
    """Holds the Lease or stands by for it. A dry run also reads `scaler_lease`, to know whether a scaler runs."""

    def __init__(
        self,
        lease: Lease,
        on_change: Callable[[], None],
        scaler_lease: Lease | None = None,
        clock: Callable[[], float] = uptime,
    ) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.term = 0  # grows whenever we take the Lease from nobody or from another, who may have changed anything
        self._lease, self._scaler_lease, self._on_change, self._clock = lease, scaler_lease, on_change, clock
        self.keeps_summary: Callable[[], bool] = lambda: False  # asked at each renewal, which then says so
        self.last_led_by_another = ""  # the last renewal of the Lease before we took it
        self._trusted_until = 0.0
        self._ours = False  # as far as we know, nobody else has held it since we did
        self._last_error = ""
        self._scaler_was_running = False

    @property
    def leading(self) -> bool:
        return self._clock() < self._trusted_until

    def unbroken_since(self, term: int) -> bool:
        """Whether nobody else is known to have led since that term began, even if renewals are failing now."""
        return self._ours and self.term == term

    @property
    def scaler_is_running(self) -> bool:
        return self._scaler_lease is not None and self._scaler_lease.in_use

    def run(self, stopping: threading.Event) -> None:
        was_leading, scaler_was_running = False, self.scaler_is_running
        while not stopping.is_set():
            wait = self.attempt()
            leading, scaler_is_running = self.leading, self.scaler_is_running
            if leading != was_leading:
                log.info("leading" if leading else "standing by", identity=self.identity)
            if (leading, scaler_is_running) != (was_leading, scaler_was_running):
                self._on_change()
            was_leading, scaler_was_running = leading, scaler_is_running
            stopping.wait(wait)

    def attempt(self) -> float:
        """Take or renew the Lease if that is allowed. Returns the seconds until the next attempt."""
        try:
            if self._scaler_lease:
                self._scaler_lease.read()
                if self._scaler_was_running and not self.scaler_is_running:
                    self.term += 1  # the memory that the scaler stored is newer than ours, so it is loaded again
                self._scaler_was_running = self.scaler_is_running
            self._acquire_or_renew()
        except (ApiError, msgspec.DecodeError) as error:
            lost_race = isinstance(error, ApiError) and error.status == 409
            if str(error) != self._last_error and not lost_race:
                log.warning("the Lease cannot be reached", error=str(error))
            self._last_error = str(error)
            return max(POLL / 2, error.retry_after if isinstance(error, ApiError) else 0)
        self._last_error = ""
        return RENEWAL if self.leading else POLL

    def _acquire_or_renew(self) -> None:
        if self._last_error or not self.leading:
            self._lease.read()
        if self._lease.holder != self.identity:
            self._ours, self._trusted_until = False, 0
            if not self._lease.vacant:
                return
        if not self._ours:
            self.last_led_by_another = self._lease.renewed
        sent = self._clock()
        self._lease.write(self.identity, self._ours and self.keeps_summary())
        if not self._ours:
            self.term += 1
        self._ours, self._trusted_until = True, sent + TRUSTED

    def release(self) -> None:
        """Free the Lease, so that a standby need not wait for it to run out. Call it after `run` has returned."""
        self._trusted_until = 0
        try:
            if self._ours:
                self._lease.read()
            if self._lease.holder == self.identity:
                self._lease.write("")
        except ApiError as error:
            log.warning("the Lease could not be freed, and will run out", error=str(error))
