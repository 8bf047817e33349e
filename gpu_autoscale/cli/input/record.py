"""Reads the record: all of it where the account may, and otherwise its project's copy."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from gpu_autoscale.cli.input.cluster import cluster_time, connect
from gpu_autoscale.cli.input.files import read_objects
from gpu_autoscale.cli.options import ReadOptions
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec.ours.record import COPY, COPY_NAME, decode_stored_part
from gpu_autoscale.diagnose.analysis import ASK_FOR_ROLE, live_leader
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.planner.state.costs import next_month_start
from gpu_autoscale.record.entries import DAY, Record, assemble, decode_part
from gpu_autoscale.record.keeper import OPEN
from gpu_autoscale.record.statement import Period

if TYPE_CHECKING:
    from gpu_autoscale.cluster.api import Api

_NO_RECORD = ("There is no record yet.", "The scaler or the advisor keeps one from when it starts.")


class Recorded(NamedTuple):
    record: Record
    now: float
    namespace: str  # the one in view; empty for all
    whole: bool = True


def read_record(source: ReadOptions, api: "Api | None" = None) -> Recorded:
    if source.snapshot:
        return _from_file(source)
    from gpu_autoscale.cluster.record_shelf import ConfigMapShelf

    api = api or connect(source)
    own, shelf = source.namespace or api.namespace or "default", ConfigMapShelf(api, source.scaler_namespace)
    now, leases = cluster_time(api), shelf.leases()
    until = now if live_leader(leases, now) else max((each.renewed for each in leases), default=0)
    try:
        return Recorded(assembled(shelf.read_all(), until, now), now, "" if source.all_namespaces else own)
    except ApiError as error:
        if error.status != 403:
            raise
    try:
        copy = decode_stored_part(api.get(COPY.path(own, COPY_NAME))).data
    except ApiError as error:
        if error.status == 404:
            raise UserError(f"No GPU pod of project {own} is on record.", "Choose your project with -n.") from None
        if error.status == 403:
            cure = f"Choose your project with -n. {ASK_FOR_ROLE}"
            raise UserError(f"This account may not read the record of project {own}.", cure) from None
        raise
    return Recorded(assembled({OPEN: copy}, until, now), now, own, whole=False)


def read_whole_record(source: ReadOptions) -> Recorded:
    found = read_record(source)
    if not found.whole:
        raise UserError("This account may read only its own project's record.", f"Use `history`. {ASK_FOR_ROLE}")
    return found


def period_of(last: float | None, month: str | None, now: float) -> Period:
    """A month that has not ended is compared with as much of the month before."""
    if not month:
        length = 14 * DAY if last is None else last
        if not 0 < length <= 500 * DAY:
            raise UserError("--last must be above zero, and at most 500d.", "The record has totals for 13 months.")
        return Period(now - length, now, now - 2 * length, now - length)
    try:
        first = datetime.strptime(month.strip(), "%Y-%m").replace(tzinfo=UTC)
        start, before = first.timestamp(), (first - timedelta(days=1)).replace(day=1).timestamp()
    except (ValueError, OverflowError):
        raise UserError(f"--month {month[:40]!r} is not a month.", "Write it like 2027-01.") from None
    if start >= now:
        raise UserError(f"The month {month.strip()} has not begun.", "Give an earlier one.")
    end = next_month_start(start)
    return (
        Period(start, end, before, start)
        if end <= now
        else Period(start, now, before, min(before + now - start, start))
    )


def assembled(stored: Mapping[str, bytes], until: float, now: float) -> Record:
    if OPEN not in stored:
        raise UserError(*_NO_RECORD)
    head = decode_part(stored[OPEN])
    if missing := [each.name for each in head.closed if each.name not in stored]:
        raise UserError(f"The record lacks its part {missing[0]}.", "Restart the scaler, which carries on without it.")
    return assemble(head, (decode_part(stored[each.name]) for each in head.closed), until, now)


def _from_file(source: ReadOptions) -> Recorded:
    """As `uninstall` saves it, or `oc get configmaps -o yaml`."""
    try:
        objects = (each for each in read_objects(str(source.snapshot)) if each["kind"] == "ConfigMap")
        parts = [decode_stored_part(msgspec.json.encode(each)) for each in objects]
    except msgspec.ValidationError as error:
        raise UserError(f"{source.snapshot} is damaged: {error}.", "Save it again.") from None
    if all(each.metadata.name != OPEN for each in parts):
        cure = f"Save one with `oc get configmaps -n {source.scaler_namespace} -o yaml`."
        raise UserError(f"{source.snapshot} holds no record.", cure)
    record = assembled({each.metadata.name: each.data for each in parts}, 0, 0)
    return Recorded(record, record.until, "" if source.all_namespaces else source.namespace or "")
