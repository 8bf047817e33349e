"""Reads and edits spec.reservations of GPUPools."""

import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import tenacity

from gpu_autoscale.cli.input.times import format_local_time
from gpu_autoscale.cli.operations.editing import patch
from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.listing import Listing
from gpu_autoscale.codec.kinds import GPU_POOL
from gpu_autoscale.codec.ours.pools import decode_pool, encode_reservation
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.pools import READY_TIMEOUT, Mode, Pool, TimeWindow
from gpu_autoscale.model.text import count, format_time, span

MOST_RESERVATIONS = 100  # in a pool, as the CRD has it
FURTHEST_AHEAD = 5 * 365 * 86_400
_NAME = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


class ReservationRow(Frozen, frozen=True, kw_only=True, rename="camel"):
    pool: str
    name: str
    nodes: int
    start: str
    end: str
    local_start: str
    local_end: str
    state: str  # Upcoming, Open or Cancelled


class ReservationReport(Frozen, frozen=True, kw_only=True):
    message: str = ""  # what was changed
    reservations: list[ReservationRow]
    notes: Sequence[str] = ()


# The scaler writes the pool's status, which changes its resourceVersion.
_retry_conflicts = tenacity.retry(
    retry=tenacity.retry_if_exception(lambda error: isinstance(error, ApiError) and error.status == 409),
    stop=tenacity.stop_after_attempt(5),
    wait=tenacity.wait_random(0, 0.2),
    reraise=True,
)


class Reservations:
    """Every write also drops the reservations that have ended."""

    def __init__(self, api: Api, now: int, zone: ZoneInfo | None) -> None:
        self._api, self._now, self._zone = api, now, zone

    def current(self, pool_name: str) -> ReservationReport:
        """Of all pools if the name is empty."""
        pools = [self._read(pool_name)[0]] if pool_name else list(map(decode_pool, Listing(self._api, GPU_POOL)))
        rows = [self._row(pool, each) for pool in pools for each in self._unexpired(pool)]
        notes = [f"Pool {pool.name} is left out, because its spec is invalid." for pool in pools if pool.invalid]
        return ReservationReport(reservations=sorted(rows, key=lambda row: row.start), notes=notes)

    def add(self, pool_name: str, name: str | None, nodes: int, start: int, end: int) -> ReservationReport:
        if end <= self._now:
            raise UserError(f"That reservation would have ended {span(self._now - end)} ago.", "Check --at.")
        if start > self._now + FURTHEST_AHEAD:
            raise UserError("That reservation is more than five years away.", "Check the year.")
        if name is not None and not _NAME.fullmatch(name):
            raise UserError(f"{name[:70]!r} cannot be a name.", "Use up to 63 lower-case letters, digits and dashes.")

        def with_it(pool: Pool) -> list[TimeWindow]:
            if nodes > pool.max_nodes:
                cure = "Reserve fewer, or raise spec.maxNodes."
                raise UserError(f"Pool {pool.name} may have at most {count(pool.max_nodes, 'node')}.", cure)
            existing = self._unexpired(pool)
            window = TimeWindow(start=start, end=end, min_nodes=nodes, reservation=name or "")
            window = _named(window, existing)
            others = [each for each in existing if each.reservation != window.reservation]
            if len(others) >= MOST_RESERVATIONS:
                raise UserError(f"Pool {pool.name} has {MOST_RESERVATIONS} reservations already.", "Cancel one.")
            return [*others, window]

        before, windows = self._edit(pool_name, with_it)
        added = windows[-1]
        row = self._row(before, added)
        message = (
            f"Reservation {row.name}: pool {row.pool} will have {count(nodes, 'node')} from {row.local_start} "
            f"({row.start}) until {row.local_end} ({row.end})."
        )
        return ReservationReport(message=message, reservations=[row], notes=list(self._notes(before, added)))

    def cancel(self, pool_name: str, name: str) -> ReservationReport:
        def without_it(pool: Pool) -> list[TimeWindow]:
            if not any(each.reservation == name for each in pool.reservations):
                raise UserError(f"Pool {pool.name} has no reservation {name[:70]!r}.", "--list shows their names.")
            return [each for each in self._unexpired(pool) if each.reservation != name]

        before, _ = self._edit(pool_name, without_it)
        rows = [self._row(before, each, "Cancelled") for each in before.reservations if each.reservation == name]
        return ReservationReport(message=f"Reservation {name} of pool {pool_name} is cancelled.", reservations=rows)

    @_retry_conflicts
    def _edit(self, name: str, change: Callable[[Pool], list[TimeWindow]]) -> tuple[Pool, list[TimeWindow]]:
        """The pool as it was, and its reservations as they now are."""
        pool, version = self._read(name)
        windows = change(pool)
        spec = {"reservations": [encode_reservation(each) for each in windows] or None}
        stored = patch(self._api, GPU_POOL, name, {"metadata": {"resourceVersion": version}, "spec": spec})
        if windows and not stored["spec"].get("reservations"):
            raise UserError(
                "Nothing is reserved: the cluster's GPUPool CRD is older than this command, and dropped the field.",
                "Upgrade the scaler and its CRD with `gpu-autoscale manifests | oc apply -f -`.",
            )
        return pool, windows

    def _read(self, name: str) -> tuple[Pool, str]:
        """The pool, and its resourceVersion."""
        try:
            raw = self._api.get(GPU_POOL.path(name=name))
        except ApiError as error:
            if error.status == 404:
                raise UserError(f"There is no GPUPool {name}.", "See `oc get gpupools`.") from None
            if error.status == 403:
                raise UserError(f"This account may not get {GPU_POOL.resource}.", "Ask an administrator.") from None
            raise
        pool = decode_pool(raw)
        if pool.invalid:
            raise UserError(f"The spec of pool {name} is invalid: {pool.invalid}.", "Correct it first.")
        document: dict[str, Any] = msgspec.json.decode(raw)
        return pool, document["metadata"]["resourceVersion"]

    def _unexpired(self, pool: Pool) -> list[TimeWindow]:
        return [each for each in pool.reservations if each.end > self._now]

    def _row(self, pool: Pool, window: TimeWindow, state: str = "") -> ReservationRow:
        return ReservationRow(
            pool=pool.name,
            name=window.reservation,
            nodes=window.min_nodes,
            start=format_time(window.start),
            end=format_time(window.end),
            local_start=format_local_time(window.start, self._zone),
            local_end=format_local_time(window.end, self._zone),
            state=state or ("Open" if window.start <= self._now else "Upcoming"),
        )

    def _notes(self, pool: Pool, added: TimeWindow) -> Iterator[str]:
        """`pool` is as it was before the reservation."""
        if pool.paused or pool.mode is Mode.ADVISE:
            why = "is paused" if pool.paused else "is in Advise mode"
            yield f"Pool {pool.name} {why}, so no node is added until that changes."
        elif pool.mode is Mode.GROW_ONLY:
            yield f"Pool {pool.name} only grows, so the nodes will stay after the reservation ends."
        if added.start - self._now < (pool.ready_timeout or READY_TIMEOUT):
            yield "It starts sooner than the pool's readyTimeout, so new nodes may be late."
        for other in self._unexpired(pool):
            if other.reservation == added.reservation:
                if other != added:
                    yield "It replaces the reservation of that name."
            elif other.start < added.end and added.start < other.end:
                yield f"It overlaps reservation {other.reservation}. They do not add up: the larger counts."
        hours = added.min_nodes * (added.end - added.start) / 3600
        if costs := sorted({price * hours for name in pool.node_groups if (price := pool.price_of(name))}):
            most = f" to {costs[-1]:,.2f}" if costs[1:] else ""
            yield f"At the pool's prices those nodes cost {costs[0]:,.2f}{most} for that time."


def _named(window: TimeWindow, existing: Sequence[TimeWindow]) -> TimeWindow:
    """One without a name is named after its start. Asking twice for the same thing gives the same name."""
    if window.reservation:
        return window
    by_name = {each.reservation: each for each in existing}
    base = f"{datetime.fromtimestamp(window.start, UTC):%Y%m%d-%H%M}z"
    named, number = msgspec.structs.replace(window, reservation=base), 1
    while by_name.get(named.reservation, named) != named:
        number += 1
        named = msgspec.structs.replace(window, reservation=f"{base}-{number}")
    return named
