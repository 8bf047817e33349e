"""The annotations that are the same on every kind of node group and Machine: ours, and the cluster autoscaler's."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from gpu_autoscale.codec.meta import parse_time
from gpu_autoscale.model.actions import RecordUsable, WriteNodeGroup
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import Autoscaler, Removal, Resized
from gpu_autoscale.model.nodes import DOMAIN
from gpu_autoscale.model.text import format_time

REMOVAL, RESIZED, USABLE_AT = f"{DOMAIN}/removal", f"{DOMAIN}/resized", f"{DOMAIN}/usable-at"
OUR_MARK = DOMAIN  # the value of a delete mark that we set
MACHINE_AUTOSCALER = "autoscaling.openshift.io/machineautoscaler"

Replicas = Annotated[int, msgspec.Meta(ge=0, le=100_000)]  # the planner models each replica, so a typo must not pass
_Record = TypeVar("_Record", Removal, Resized)


def group_patch(action: WriteNodeGroup) -> dict[str, Any]:
    """A merge patch that is refused if the node group has changed since it was read."""
    annotations = {REMOVAL: _write_record(action.removal), RESIZED: _write_record(action.resized)}
    patch: dict[str, Any] = {"metadata": {"resourceVersion": action.resource_version, "annotations": annotations}}
    return patch if action.replicas is None else patch | {"spec": {"replicas": action.replicas}}


def usable_patch(action: RecordUsable) -> dict[str, Any]:
    return {"metadata": {"annotations": {USABLE_AT: None if action.at is None else format_time(action.at)}}}


def removal_of(annotations: Mapping[str, str]) -> Removal | None:
    return _read_record(annotations.get(REMOVAL), Removal)


def resized_of(annotations: Mapping[str, str]) -> Resized | None:
    return _read_record(annotations.get(RESIZED), Resized)


def usable_at(annotations: Mapping[str, str]) -> float:
    try:
        return parse_time(annotations.get(USABLE_AT))
    except UserError:
        return 0


def size_annotations(api_group: str) -> tuple[str, str]:
    prefix = f"{api_group}/cluster-api-autoscaler-node-group"
    return f"{prefix}-min-size", f"{prefix}-max-size"


def annotated_autoscaler(annotations: Mapping[str, str], api_group: str) -> Autoscaler | None:
    """The cluster autoscaler acts on the size annotations alone, whoever wrote them."""
    sizes = [annotations.get(key, "").strip() for key in size_annotations(api_group)]
    if MACHINE_AUTOSCALER not in annotations and not sizes[1]:
        return None
    min_size, max_size = (int(size) if size.isdecimal() and len(size) < 10 else 0 for size in sizes)
    name = annotations.get(MACHINE_AUTOSCALER, "").rpartition("/")[2]
    return Autoscaler(name, min_size, max_size, annotations_only=True)


def _write_record(record: Removal | Resized | None) -> str | None:
    return None if record is None else msgspec.json.encode(record).decode()


def _read_record(text: str | None, record_type: type[_Record]) -> _Record | None:
    """An annotation that cannot be parsed counts as absent, and our next write replaces it."""
    try:
        return msgspec.json.decode(text, type=record_type) if text else None
    except (msgspec.DecodeError, RecursionError):
        return None
