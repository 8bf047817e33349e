"""What can be told about a kind that has no reader: its pod templates, and whether it asks for GPUs elsewhere."""

import math
import re
from collections.abc import Iterator
from typing import Any

from gpu_autoscale.codec.workloads.manifest import Object, Replicas, WorkloadManifest

_ACCELERATOR = re.compile(r"gpu|/mig-|gaudi|neuron|/tpu", re.IGNORECASE)
_GPU_COUNT = re.compile(r"(num_?)?gpus?(_?count|_?per_?(node|replica|worker))?", re.IGNORECASE)
_OTHER_COUNT = re.compile(
    r"size|count|parallelism|workers|instances|(num|min)_?(nodes|replicas|workers)|node_?count", re.I
)
_NOT_WORK = re.compile(
    r"CustomResourceDefinition|.*ResourceQuota|ConfigMap|Secret|ResourceClaim.*|DeviceClass|.*Instancetype"
)


def may_run_pods(found: Object) -> bool:
    if _NOT_WORK.fullmatch(found["kind"]):
        return False
    return any(_is_pod_spec(each) or _asks_for_gpus(each) for each, _ in _walk(_content(found), ()))


def pods_in_templates(manifest: WorkloadManifest) -> Iterator[Replicas]:
    """Each template, times every `replicas` above it."""
    places = list(_walk(_content(manifest.body), ()))
    kind = f"{manifest.body['kind']} ({manifest.body['apiVersion']})"
    if any(_asks_for_gpus(each) for each, _ in places if not _is_pod_spec(each)):
        manifest.unjudged = f"{kind} is an unknown kind, and asks for GPUs outside any pod template."
    manifest.caveats.append(f"{kind} is an unknown kind: its pods were counted by the fields named replicas.")
    for each, above in places:
        if _is_pod_spec(each):
            holders = (*above, each)
            for key in (key for holder in holders for key, value in holder.items() if _may_count_pods(key, value)):
                manifest.unjudged = f"{kind} is an unknown kind, and its field {key} may count its pods."
            pods = math.prod(manifest.replicas(holder) for holder in holders)
            metadata = above[-1].get("metadata") if above and above[-1].get("spec") is each else None
            yield Replicas({"metadata": metadata, "spec": each}, pods)


def _may_count_pods(key: str, value: object) -> bool:
    return type(value) is int and value > 1 and _OTHER_COUNT.fullmatch(key) is not None


def _content(found: Object) -> Object:
    return {key: value for key, value in found.items() if key not in ("metadata", "status")}


def _walk(value: Any, above: tuple[Object, ...]) -> Iterator[tuple[Object, tuple[Object, ...]]]:
    """Every dictionary with those that hold it. Of what is inside a pod spec, only further pod specs."""
    if isinstance(value, list):
        for item in value:
            yield from _walk(item, above)
    elif isinstance(value, dict):
        yield value, above
        for item in value.values():
            for inner, holders in _walk(item, (*above, value)):
                if not _is_pod_spec(value) or _is_pod_spec(inner):
                    yield inner, holders


def _is_pod_spec(found: Object) -> bool:
    containers = found.get("containers")
    return isinstance(containers, list) and bool(containers) and all(isinstance(each, dict) for each in containers)


def _asks_for_gpus(found: Object) -> bool:
    for key, value in found.items():
        if key in ("limits", "requests") and isinstance(value, dict):
            if any(_ACCELERATOR.search(str(name)) and _is_some(amount) for name, amount in value.items()):
                return True
        elif key in ("deviceClassName", "deviceName") and _ACCELERATOR.search(str(value)):
            return True
        elif key in ("gpus", "draResources") and isinstance(value, list):  # as a virtual machine lists them
            if any(isinstance(each, dict) and "name" in each for each in value):
                return True
        elif _GPU_COUNT.fullmatch(str(key)):
            amount = value.get("quantity", value.get("count")) if isinstance(value, dict) else value
            if str(amount).isdecimal() and _is_some(amount):
                return True
    return False


def _is_some(amount: object) -> bool:
    return str(amount) not in ("0", "None")
