"""What every Kubernetes object has: metadata, conditions, times, quantities and label selectors."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, Protocol, TypeVar

import msgspec

from gpu_autoscale.model.base import EMPTY, FrozenMap
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gangs import Condition
from gpu_autoscale.model.quantities import parse_amount
from gpu_autoscale.model.selectors import Requirement, Selector
from gpu_autoscale.model.text import format_time, one_line

LONGEST_MESSAGE = 4000  # of a condition, or of any other entry in a status

Json = bytes | msgspec.Raw
Quantities = dict[str, str | float]
Decoded = TypeVar("Decoded")
Spec = TypeVar("Spec")
Status = TypeVar("Status")
Value = TypeVar("Value", bound=Hashable)


class Wire(msgspec.Struct, rename="camel", gc=False):
    """Part of an object as the API server writes it. Fields that are not named are skipped, at no cost in memory."""


class OwnerReference(Wire):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ObjectMeta(Wire):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[OwnerReference] = []

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class ApiObject(Protocol[Spec, Status]):
    metadata: ObjectMeta
    spec: Spec
    status: Status


class WireCondition(Wire):
    """An entry in any object's `status.conditions`."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Reference(Wire):
    """Another object, by as many of these fields as the referring API has."""

    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class Expression(Wire):
    key: str
    operator: str = "In"
    values: list[str] = []


class LabelSelector(Wire):
    match_labels: dict[str, str] = {}
    match_expressions: list[Expression] = []


def decoder(wire_type: type[Decoded]) -> Callable[[Json], Decoded]:
    """A function from JSON to `wire_type`. Like the API server, it treats a null field as absent."""
    strict = msgspec.json.Decoder(wire_type)

    def decode(raw: Json) -> Decoded:
        try:
            return strict.decode(raw)
        except msgspec.ValidationError:
            return msgspec.convert(_without_nulls(msgspec.json.decode(raw)), wire_type)

    return decode


def object_decoder(spec: type[Spec], status: type[Status]) -> Callable[[Json], ApiObject[Spec, Status]]:
    """For an object whose spec and status may be absent. Give `Wire` for a part that is not read."""
    parts = [(name, part, msgspec.field(default_factory=part)) for name, part in (("spec", spec), ("status", status))]
    return decoder(msgspec.defstruct("Object", [("metadata", ObjectMeta), *parts], bases=(Wire,)))  # type: ignore[arg-type]


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def parse_time(text: str | None) -> float:
    """Seconds since the epoch, or 0 for an absent time. A time with no offset is in UTC."""
    if not text:
        return 0
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    except (ValueError, OverflowError):
        raise UserError(f"{text[:40]!r} is not a time.", "Write it like 2027-01-15T08:00:00Z.") from None


def encode_condition(condition: Condition) -> dict[str, Any]:
    return {
        "type": condition.type,
        "status": str(condition.status),
        "reason": condition.reason,
        "message": one_line(condition.message)[:LONGEST_MESSAGE],
        "lastTransitionTime": format_time(condition.since),
    }


def unmet_message(conditions: Iterable[WireCondition], types: Container[str]) -> str:
    """That of the first such condition which is False."""
    return next((each.message[:500] for each in conditions if each.type in types and each.status == "False"), "")


def requirements(expressions: list[Expression]) -> Selector:
    return tuple(Requirement(each.key, each.operator, tuple(each.values)) for each in expressions)


def selector_of(wire: LabelSelector | None) -> Selector | None:
    """An absent selector selects nothing, and an empty one everything."""
    if wire is None:
        return None
    equal = tuple(Requirement(key, "In", (value,)) for key, value in sorted(wire.match_labels.items()))
    return equal + requirements(wire.match_expressions)


def amounts_of(quantities: Mapping[str, str | float]) -> FrozenMap[int]:
    return FrozenMap({shared_text(name): parse_amount(name, text) for name, text in quantities.items()})


def labels_of(labels: Mapping[str, str]) -> FrozenMap[str]:
    """Interned labels: to save memory, objects share equal strings and equal label maps."""
    return _labels(tuple(labels.items())) if labels else EMPTY


@lru_cache(maxsize=4096)
def _labels(items: tuple[tuple[str, str], ...]) -> FrozenMap[str]:
    return FrozenMap({shared_text(key): shared_text(value) for key, value in items})


def shared(value: Value) -> Value:
    """Interns a value, so that a thousand replicas hold one copy of what they have in common."""
    return _shared(value)  # type: ignore[return-value]


@lru_cache(maxsize=16384, typed=True)
def _shared(value: Hashable) -> Hashable:
    return value


@lru_cache(maxsize=16384)
def shared_text(text: str) -> str:
    """Interns a string. `sys.intern` would leak: on Python 3.12 it never frees a pod's name or label."""
    return text
