"""GPUPools. A spec that cannot be used makes its pool invalid, and leaves the other pools alone."""

import re
from collections.abc import Mapping
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from gpu_autoscale.codec.meta import (
    Json,
    ObjectMeta,
    Wire,
    amounts_of,
    decoder,
    parse_time,
    selector_of,
)
from gpu_autoscale.codec.ours.pool_spec import (
    DAYS,
    NAMESPACED_NAME,
    TIME_OF_DAY,
    DeclaredLimit,
    DeclaredNode,
    PoolSpec,
    Reservation,
    ScheduleWindow,
    WakeFor,
)
from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap
from gpu_autoscale.model.devices import Device
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import GroupKind
from gpu_autoscale.model.pools import GroupLimit, Pool, SpareSlot, TimeWindow, Window
from gpu_autoscale.model.quantities import parse_duration, parse_quantity
from gpu_autoscale.model.shapes import ShapeOverride
from gpu_autoscale.model.text import format_time

API_VERSION = "gpu-autoscale.io/v1alpha1"

_GROUP_KINDS = {
    "machineSets": GroupKind.MACHINE_SET,
    "machineDeployments": GroupKind.MACHINE_DEPLOYMENT,
    "nodePools": GroupKind.NODE_POOL,
}
_NAMESPACED_NAME = re.compile(NAMESPACED_NAME)
_YEAR_3000 = parse_time("3000-01-01T00:00:00Z")
_MOST_DEVICES = 64 * 1024  # all that the CRD admits, which a file has not been through
_TIME_OF_DAY = re.compile(f"{TIME_OF_DAY}|24:00")


class PoolRecord(Frozen, frozen=True):
    """A pool, and its status as stored."""

    pool: Pool
    status: Mapping[str, Any] = EMPTY


class _GpuPool(Wire):
    metadata: ObjectMeta
    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


SPEC_FIELDS = tuple(field.encode_name for field in msgspec.structs.fields(PoolSpec))

_gpu_pool, _spec = decoder(_GpuPool), decoder(PoolSpec)


def decode_pool(raw: Json) -> Pool:
    return decode_pool_record(raw).pool


def decode_pool_record(raw: Json) -> PoolRecord:
    wire = _gpu_pool(raw)
    group_kind, names = _named_groups(wire.spec)
    try:
        spec = _spec(msgspec.json.encode(wire.spec))
        _check_group_fields(wire.spec)
        pool = _pool(wire.metadata.name, spec, names)
    except (msgspec.ValidationError, UserError) as error:
        # It keeps its claim on its node groups, so that no other pool takes them over.
        why = str(error).replace("`$", "`spec").rstrip(".")
        pool = Pool(name=wire.metadata.name, node_groups=names, max_nodes=0, invalid=why)
    identified = msgspec.structs.replace(
        pool, group_kind=group_kind, uid=wire.metadata.uid, generation=wire.metadata.generation
    )
    return PoolRecord(identified, wire.status)


def _named_groups(spec: Mapping[str, Any]) -> tuple[GroupKind, tuple[str, ...]]:
    """The kind and the names of the pool's node groups, as far as they can be read from a spec that may be invalid."""
    for field, kind in _GROUP_KINDS.items():
        if isinstance(spec.get(field), list):
            names = dict.fromkeys(map(str, spec[field]))
            # A namespace is listed for each of these, so a malformed one is left out.
            return kind, tuple(name for name in names if field == "machineSets" or _NAMESPACED_NAME.fullmatch(name))
    return GroupKind.MACHINE_SET, ()


def _check_group_fields(spec: Mapping[str, Any]) -> None:
    given = [field for field in _GROUP_KINDS if spec.get(field)]
    if len(given) != 1:
        raise UserError("It must have exactly one of machineSets, machineDeployments and nodePools.")
    [field] = given
    for name in spec[field]:
        if field != "machineSets" and not _NAMESPACED_NAME.fullmatch(name):
            raise UserError(f"{field} has {name[:80]!r}.", "Write it as namespace/name.")


def _pool(name: str, spec: PoolSpec, groups: tuple[str, ...]) -> Pool:
    if spec.min_nodes > spec.max_nodes:
        raise UserError(f"minNodes, {spec.min_nodes}, is above maxNodes, {spec.max_nodes}.")
    ready_timeout = None if spec.ready_timeout is None else _duration("readyTimeout", spec.ready_timeout)
    if ready_timeout == 0:
        raise UserError("readyTimeout is zero, so every machine would be given up at once.")
    wake_for = spec.wake_for or WakeFor()
    return Pool(
        name=name,
        node_groups=groups,
        max_nodes=spec.max_nodes,
        min_nodes=spec.min_nodes,
        idle_timeout=_duration("idleTimeout", spec.idle_timeout),
        ready_timeout=ready_timeout,
        mode=spec.mode,
        paused=spec.paused,
        replicas_exempt=spec.replicas_exempt,
        node=_override(spec.node or DeclaredNode()),
        namespaces=tuple(wake_for.namespaces),
        pod_selector=selector_of(wake_for.pod_selector) or (),
        steer=spec.steer,
        consolidate_after=_consolidate_after(spec.consolidate_after),
        hourly_price=spec.hourly_price,
        hourly_prices=FrozenMap(spec.hourly_prices),
        group_limits=FrozenMap({key: _group_limit(key, each, groups) for key, each in spec.groups.items()}),
        schedule=tuple(_window(window, spec.max_nodes) for window in spec.schedule),
        reservations=tuple(map(_reservation, spec.reservations)),
        spare_gpus=spec.spare_gpus,
        spare_slots=tuple(SpareSlot(gpus=s.gpus, count=s.count, resource=s.resource) for s in spec.spare_slots),
    )


def _group_limit(name: str, wire: DeclaredLimit, groups: tuple[str, ...]) -> GroupLimit:
    if name not in groups:
        raise UserError(f"spec.groups has {name[:80]!r}, which is not one of the pool's node groups.")
    start = parse_time(wire.start.upper()) if wire.start else 0
    end = parse_time(wire.until.upper()) if wire.until else None
    if not 0 <= start < (_YEAR_3000 if end is None else end) <= _YEAR_3000:
        raise UserError(f"In spec.groups, {name[:80]} must end after it starts, and lie between 1970 and 3000.")
    return GroupLimit(max_nodes=wire.max_nodes, start=start, end=end)


def _duration(field: str, text: str) -> float:
    try:
        return parse_duration(text)
    except UserError as error:
        raise UserError(f"{field}: {error.cause}", error.cure) from None


def _consolidate_after(text: str | None) -> float | None:
    if text is None:
        return None
    seconds = _duration("consolidateAfter", text)
    if seconds == 0:
        raise UserError(
            "consolidateAfter is zero, so pods would be moved again and again.", "To turn it off, remove it."
        )
    return seconds


def _override(node: DeclaredNode) -> ShapeOverride:
    allocatable = amounts_of(node.allocatable)
    capacities = (parse_quantity(text) for group in node.devices for text in group.capacity.values())
    if min(allocatable.values(), default=0) < 0 or min(capacities, default=0) < 0:
        raise UserError("spec.node has a negative amount.")
    if sum(group.count for group in node.devices) > _MOST_DEVICES:
        raise UserError(f"spec.node declares more than {_MOST_DEVICES:,} devices.")
    one_per_device = [group for group in node.devices for _ in range(group.count)]
    devices = tuple(
        Device(
            driver=group.driver,
            name=f"declared-{index}",
            attributes=FrozenMap(group.attributes),
            capacity=FrozenMap({name: str(text) for name, text in group.capacity.items()}),
        )
        for index, group in enumerate(one_per_device)
    )
    return ShapeOverride(allocatable=allocatable, labels=FrozenMap(node.labels), gpus=node.gpus, devices=devices)


def _window(wire: ScheduleWindow, max_nodes: int) -> Window:
    try:
        ZoneInfo(wire.time_zone)
    except (KeyError, ValueError, OSError):
        raise UserError(f"{wire.time_zone[:64]!r} is not a time zone.", "Name one like Europe/Berlin.") from None
    if unknown := [day for day in wire.days if day not in DAYS]:
        raise UserError(f"{unknown[0][:40]!r} is not a day.", f"Use {', '.join(DAYS)}.")
    if wire.min_nodes > max_nodes:
        raise UserError(f"A schedule's minNodes, {wire.min_nodes}, is above maxNodes, {max_nodes}.")
    if wire.start == "24:00":
        raise UserError("A schedule cannot start at 24:00.", "Start it at 00:00 on the next day.")
    return Window(
        days=tuple(sorted({DAYS.index(day) for day in wire.days or DAYS})),
        start=_minutes(wire.start),
        end=_minutes(wire.end),
        time_zone=wire.time_zone,
        min_nodes=wire.min_nodes,
    )


def _reservation(wire: Reservation) -> TimeWindow:
    """One above maxNodes is no error: lowering maxNodes must not be held up by a reservation, even an ended one."""
    start, end = parse_time(wire.start.upper()), parse_time(wire.end.upper())
    if not 0 < start < end < _YEAR_3000:
        raise UserError(f"Reservation {wire.name[:63]} must end after it starts, and lie between 1970 and 3000.")
    return TimeWindow(start=start, end=end, min_nodes=wire.min_nodes, reservation=wire.name)


def encode_reservation(window: TimeWindow) -> dict[str, str | int]:
    start, end = format_time(window.start), format_time(window.end)
    return {"name": window.reservation, "start": start, "end": end, "minNodes": window.min_nodes}


def _minutes(text: str) -> int:
    if not _TIME_OF_DAY.fullmatch(text):
        raise UserError(f"{text[:40]!r} is not a time of day.", 'Write it like "08:00".')
    hours, minutes = map(int, text.split(":"))
    return hours % 24 * 60 + minutes
