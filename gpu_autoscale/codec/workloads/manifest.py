"""What the reader of each workload kind works with.

Workloads are read as plain dictionaries, because their controllers merge them with other objects before any pod exists.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from gpu_autoscale.model.errors import UserError

Object = dict[str, Any]

_KEDA_MAXIMUM = 100  # its default
_MERGED_BY_NAME = ("containers", "initContainers", "volumes", "resourceClaims", "replicatedJobs")


class Replicas(NamedTuple):
    """A pod template, and how many pods are made from it."""

    template: Object
    pods: int
    gang: str = ""
    gang_replicas: int = 1


@dataclass(frozen=True)
class Related:
    """The objects that shape a workload's pods, by kind: runtimes, LimitRanges and so on."""

    objects: Mapping[str, Sequence[Object]] = field(default_factory=dict)
    listed: Collection[str] = ()  # the kinds that were read in full, so that an object not found does not exist

    def all(self, kind: str, namespace: str = "") -> list[Object]:
        """An empty `namespace` stands for any."""
        return self._by_namespace.get((kind, namespace), [])

    @cached_property
    def _by_namespace(self) -> Mapping[tuple[str, str], list[Object]]:
        found = defaultdict(list)
        for kind, objects in self.objects.items():
            for each in objects:
                for namespace in {"", str(at(each, "metadata.namespace") or "")}:
                    found[kind, namespace].append(each)
        return found

    @cached_property
    def _by_name(self) -> Mapping[tuple[str, str, str], Object]:
        named = self._by_namespace.items()
        return {(*key, str(at(each, "metadata.name"))): each for key, found in named for each in reversed(found)}

    def find(self, kind: str, name: str, namespace: str = "") -> Object | None:
        return self._by_name.get((kind, namespace, str(name)))


@dataclass
class WorkloadManifest:
    """One workload, and what its reader has to say about it beside its pods."""

    body: Object
    namespace: str
    related: Related
    caveats: list[str] = field(default_factory=list)
    unjudged: str = ""
    unjudged_without_gpus: str = ""  # holds only if no GPU is found in what could be read
    missing: str = ""
    incomplete: bool = False
    at_zero: bool = False
    at_peak: bool = False  # count the replicas that an autoscaler may go up to

    @property
    def spec(self) -> Object:
        return at(self.body, "spec") or {}

    @property
    def annotations(self) -> Object:
        return at(self.body, "metadata.annotations") or {}

    def replicas(self, found: Object, path: str = "replicas") -> int:
        """What starts at zero replicas is judged on the first one that would be added."""
        wanted = number(found, path)
        if self.at_peak and path.endswith("minReplicas"):
            wanted = max(wanted, number(found, path.replace("minReplicas", "maxReplicas"), 0))
        elif self.at_peak and found is self.spec:
            wanted = max(wanted, self._scaled_up_to())
        if wanted == 0:
            self.at_zero = True
            self.caveats.append("What starts at zero replicas was judged on one.")
        return max(1, wanted)

    def _scaled_up_to(self) -> int:
        for kind, field_name in (("HorizontalPodAutoscaler", "maxReplicas"), ("ScaledObject", "maxReplicaCount")):
            for each in self.related.all(kind, self.namespace):
                target = (at(each, "spec.scaleTargetRef.kind") or "Deployment", at(each, "spec.scaleTargetRef.name"))
                if target == (self.body["kind"], at(self.body, "metadata.name")):
                    return number(each, f"spec.{field_name}", _KEDA_MAXIMUM)
        return 0

    def not_found(self, kinds: Sequence[str], name: str, *, may_hold_gpus: bool, required: bool = True) -> None:
        """Records that an object which the workload names, and which is of one of `kinds`, was not seen."""
        title, self.incomplete = f"{kinds[0]} {name}", True
        if required and all(kind in self.related.listed for kind in kinds):
            self.missing = problem = f"{title} does not exist."
        else:
            problem = f"{title} was not seen."
            self.caveats.append(f"{title} was not seen, so what it adds to the pods is not counted.")
        if may_hold_gpus:
            self.unjudged_without_gpus = f"{problem} Any GPUs would come from there: give it with -f."


def at(found: Any, path: str) -> Any:
    """A nested field, or None."""
    for key in path.split("."):
        if found is not None and not isinstance(found, dict):
            raise UserError(f"{path} is not laid out as expected.", "Check the indentation.")
        found = (found or {}).get(key)
    return found


def number(found: Object, path: str, default: int = 1) -> int:
    value = at(found, path)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if value is not None and (type(value) is not int or value < 0):
        raise UserError(f"{path} is {str(value)[:40]!r}, which is not a count.")
    return default if value is None else value


def merged(base: Object | None, *patches: Object | None) -> Object:
    """Kubernetes' strategic merge, as far as scheduling goes. The arguments are left as they are."""
    result = dict(base or {})
    for patch in patches:
        for key, value in (patch or {}).items():
            old = result.get(key)
            if isinstance(old, dict) and isinstance(value, dict):
                result[key] = merged(old, value)
            elif key in _MERGED_BY_NAME and old and value:
                by_name = {each.get("name"): each for each in old}
                for each in value:
                    by_name[each.get("name")] = merged(by_name.get(each.get("name")), each)
                result[key] = list(by_name.values())
            elif value is not None:
                result[key] = value
    return result
