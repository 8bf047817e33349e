"""Nodes, and the patches that set their taints and their hold."""

import math
import re
from collections.abc import Mapping
from typing import Any

import msgspec

from gpu_autoscale.codec.core import node_health
from gpu_autoscale.codec.meta import (
    Json,
    ObjectMeta,
    Quantities,
    Wire,
    WireCondition,
    amounts_of,
    labels_of,
    object_decoder,
    parse_time,
    shared,
)
from gpu_autoscale.model.actions import SetTaints
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.nodes import DOMAIN, Node, Taint
from gpu_autoscale.model.text import format_time

HOLD_UNTIL = f"{DOMAIN}/hold-until"
_SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_VERSION = re.compile(r"v1\.([0-9]{1,3})\b")
_MACHINE_CONFIG = "machineconfiguration.openshift.io"
_DRIVER_UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
# The upgrade has not begun, or is over. `upgrade-failed` never clears by itself, so it must not block scale-down.
_DRIVER_NOT_UPGRADING = ("", "upgrade-required", "upgrade-done", "upgrade-failed")


class WireTaint(Wire):
    key: str
    value: str = ""
    effect: str = "NoSchedule"
    time_added: str | None = None

    def to_model(self) -> Taint:
        return Taint(self.key, self.value, self.effect, self.time_added or "")


class _NodeSpec(Wire):
    taints: list[WireTaint] = []
    unschedulable: bool = False
    provider_id: str = msgspec.field(default="", name="providerID")


class _NodeInfo(Wire):
    kubelet_version: str = ""


class _NodeStatus(Wire):
    node_info: _NodeInfo = msgspec.field(default_factory=_NodeInfo)
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: list[WireCondition] = []


_node = object_decoder(_NodeSpec, _NodeStatus)


def decode_node(raw: Json) -> Node:
    wire = _node(raw)
    meta, status = wire.metadata, wire.status
    taints = shared(tuple(taint.to_model() for taint in wire.spec.taints))
    return Node(
        name=meta.name,
        uid=meta.uid,
        resource_version=meta.resource_version,
        created=parse_time(meta.creation_timestamp),
        labels=labels_of(meta.labels),
        taints=taints,
        capacity=shared(amounts_of(status.capacity)),
        allocatable=shared(amounts_of(status.allocatable or status.capacity)),
        kubelet_minor=int(version[1]) if (version := _VERSION.match(status.node_info.kubelet_version)) else 0,
        ready=any(each.type == "Ready" and each.status == "True" for each in status.conditions),
        silent_since=_silent_since(status.conditions, meta),
        cordoned=wire.spec.unschedulable,
        updating=_config_is_changing(meta.annotations)
        or meta.labels.get(_DRIVER_UPGRADE, "") not in _DRIVER_NOT_UPGRADING,
        pressure=node_health.pressure(status.conditions, taints),
        gpu_fault=node_health.gpu_fault(status.conditions),
        taken_out_by=node_health.taken_out_by(meta, taints),
        provider_id=wire.spec.provider_id,
        machine=_machine_name(meta.annotations),
        scale_down_disabled=meta.annotations.get(_SCALE_DOWN_DISABLED, "").lower() == "true",
        hold_until=_hold_until(meta.annotations),
    )


def _silent_since(conditions: list[WireCondition], meta: ObjectMeta) -> float:
    """Ready is Unknown once the node controller has stopped hearing from the kubelet."""
    unknown = next((each for each in conditions if (each.type, each.status) == ("Ready", "Unknown")), None)
    return parse_time(unknown.last_transition_time or meta.creation_timestamp) if unknown else 0


def _config_is_changing(annotations: Mapping[str, str]) -> bool:
    current, desired = (annotations.get(f"{_MACHINE_CONFIG}/{which}Config") for which in ("current", "desired"))
    working = annotations.get(f"{_MACHINE_CONFIG}/state") in ("Working", "Rebooting")
    return working or bool(current and desired and current != desired)


def _machine_name(annotations: Mapping[str, str]) -> str:
    """As the model names Machines: the Machine API's by a bare name, and Cluster API's by namespace/name."""
    if name := annotations.get("machine.openshift.io/machine"):
        return name.rpartition("/")[2]
    namespace, name = (annotations.get(f"cluster.x-k8s.io/{key}") for key in ("cluster-namespace", "machine"))
    return f"{namespace}/{name}" if namespace and name else ""


def _hold_until(annotations: Mapping[str, str]) -> float:
    """Someone who mistyped the time still meant to hold the node, so it is held until they put that right."""
    try:
        return parse_time(annotations.get(HOLD_UNTIL, "").strip())
    except UserError:
        return math.inf


def taints_patch(action: SetTaints) -> dict[str, Any]:
    """A merge patch. It replaces the whole list, so it is refused if the node has changed since it was read."""
    taints = [_encode_taint(taint) for taint in action.taints]
    return {"metadata": {"resourceVersion": action.resource_version}, "spec": {"taints": taints or None}}


def _encode_taint(taint: Taint) -> dict[str, str]:
    encoded = {"key": taint.key, "effect": taint.effect}
    if taint.value:
        encoded["value"] = taint.value
    if taint.time_added:
        encoded["timeAdded"] = taint.time_added
    return encoded


def hold_patch(until: float | None) -> dict[str, Any]:
    """A merge patch that blocks the node's scale-down until then. None ends the hold."""
    return {"metadata": {"annotations": {HOLD_UNTIL: None if until is None else format_time(until)}}}
