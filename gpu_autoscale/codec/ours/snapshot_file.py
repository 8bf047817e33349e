"""The snapshot file: Kubernetes' own JSON under a version header, so that old files open whatever the model becomes.

`snapshot_fields` lists the fields that are saved.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.batch import kueue_config
from gpu_autoscale.codec.core.events import COMPONENT
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import parse_time
from gpu_autoscale.codec.ours.snapshot_fields import allowed_fields
from gpu_autoscale.codec.plugin import evidence, reports, workload_kinds
from gpu_autoscale.codec.plugin.evidence import Objects
from gpu_autoscale.codec.raw_json import UNDECODABLE, nests_deeper_than
from gpu_autoscale.codec.snapshot import as_unreadable, decode_object
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gpu_stack import GpuStack
from gpu_autoscale.model.machines import NodeGroupSpec
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.snapshot import UnavailableApi, Unreadable
from gpu_autoscale.model.text import format_time

Object = dict[str, Any]

KIND, GROUP, VERSION = "ClusterSnapshot", "gpu-autoscale.io", "v1"

_DEEPEST = 90  # so that the file stays within the 100 levels that every release reads
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_EVENTS_WITH_MESSAGE = ("Pulling", "Pulled", "FailedScheduling", "TriggeredScaleUp", "NotTriggerScaleUp")


class Header(Frozen, frozen=True, rename="camel"):
    taken_at: str
    read: tuple[str, ...] = ()  # so that a kind with no objects is known to have none
    forbidden: tuple[str, ...] = ()
    unavailable: tuple[UnavailableApi, ...] = ()
    unreadable: tuple[Unreadable, ...] = ()  # the objects that could not be saved

    @property
    def now(self) -> float:
        return parse_time(self.taken_at)


def encode_saved(
    objects: Objects,
    now: float,
    read: frozenset[str],
    forbidden: tuple[str, ...],
    unavailable: Sequence[UnavailableApi] = (),
    unreadable: Sequence[Unreadable] = (),
) -> Object:
    items, left_out = _items(objects)
    header = Header(format_time(now), tuple(sorted(read)), forbidden, tuple(unavailable), (*unreadable, *left_out))
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": KIND,
        **msgspec.to_builtins(header),
        "items": items,
    }


def is_saved(found: Mapping[str, Any]) -> bool:
    return bool(found["kind"] == KIND and found["apiVersion"].startswith(f"{GROUP}/"))


def decode_header(found: Mapping[str, Any], name: str) -> Header:
    if found["apiVersion"] != f"{GROUP}/{VERSION}":
        raise UserError(f"{name} is a snapshot of version {found['apiVersion'][:60]}.", "Upgrade gpu-autoscale.")
    try:
        return msgspec.convert(found, Header)
    except msgspec.ValidationError as error:
        raise UserError(f"{name} is a damaged snapshot: {error}.", "Take it again.") from None


def _items(objects: Objects) -> tuple[list[Object], list[Unreadable]]:
    """What is saved, and the names of the objects that cannot be."""
    policies = (decode_object(kinds.CLUSTER_POLICY, raw) for raw in objects.get(kinds.CLUSTER_POLICY, ()))
    named = {name for p in policies if isinstance(p, GpuStack) for name in (p.mig_config_map, p.sharing_config_map)}
    items, left_out = [], []
    jobs = set(map(bytes, objects.get(kinds.JOB, ())))
    for kind, raws in objects.items():
        for raw in raws:
            if kind is workload_kinds.JOB and bytes(raw) in jobs:
                continue  # listed twice: as a workload, and for its retries
            try:
                if item := _item(kind, msgspec.json.decode(raw), named):
                    items.append(item)
            except UNDECODABLE as error:
                if kind in kinds.KINDS or node_group_apis.api_of_kind(kind):  # no plan depends on the others
                    left_out.append(as_unreadable(kind, raw, error))
    return items, list(dict.fromkeys(left_out))


def _item(kind: Kind, found: Object, operator_configs: Collection[str]) -> Object | None:
    if kind is kinds.OPERATOR_CONFIG and found["metadata"]["name"] not in operator_configs:
        return None  # the rest hold start-up scripts and licences
    if kind is workload_kinds.REPLICA_SET and (found.get("spec") or {}).get("replicas") == 0:
        return None  # the history of a Deployment
    if kind is kinds.EVENT and not _has_safe_message(found):
        if found.get("type") != "Warning":
            return None
        found = found | {"message": "its message is left out of snapshots"}
    item = _pruned(kind, found)
    if nests_deeper_than(msgspec.json.encode(item), _DEEPEST + 1):
        raise RecursionError
    return item


def _has_safe_message(event: Object) -> bool:
    """Whether its message may be saved. Other events can repeat a command, or what a probe printed."""
    return event.get("reason") in _EVENTS_WITH_MESSAGE or (event.get("source") or {}).get("component") == COMPONENT


def _pruned(kind: Kind, found: Object) -> Object:
    kept: Object = {"apiVersion": found.get("apiVersion") or kind.api_version(), "kind": kind.name}
    kept |= allowed_fields(kind, found)
    if only := {evidence.KUEUE_CONFIG: kueue_config.CONFIG_KEY, evidence.KNATIVE_CONFIG: reports.KNATIVE_DEADLINE}.get(
        kind
    ):
        kept["data"] = {key: text for key, text in (kept.get("data") or {}).items() if key == only}
    if kind is kinds.POD and "f:nodeName" not in str(kept.get("metadata")):
        kept.get("metadata", {}).pop("managedFields", None)
    if kind is kinds.POD and "status" in kept:
        _keep_kubelet_message(found, kept)
    if kind in node_group_apis.KINDS and _manager(kind, kept) != _manager(kind, found):
        # All that the annotation told us is that Git leaves replicas out.
        kept["metadata"].setdefault("annotations", {})[_LAST_APPLIED] = '{"spec":{"template":{}}}'
    return kept


def _keep_kubelet_message(found: Object, kept: Object) -> None:
    """Only where it says something about the node. A pod's message is otherwise left out."""
    pod = decode_object(kinds.POD, msgspec.json.encode(found)) if kept["status"].get("phase") == "Failed" else None
    if isinstance(pod, Pod) and pod.failure and pod.failure.message:
        kept["status"]["message"] = pod.failure.message


def _manager(kind: Kind, found: Object) -> str:
    decoded = decode_object(kind, msgspec.json.encode(found))
    return decoded.managed_by if isinstance(decoded, NodeGroupSpec) else ""
