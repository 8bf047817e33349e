"""The objects that a command has read, from a cluster or from files."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gpu_autoscale.cli.input.documents import RAW
from gpu_autoscale.cli.input.files import Object
from gpu_autoscale.cli.input.limits import check_cluster_size
from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json
from gpu_autoscale.codec.plugin import evidence, workload_kinds
from gpu_autoscale.codec.raw_json import readable_part
from gpu_autoscale.codec.snapshot import decode_object, decode_snapshot
from gpu_autoscale.codec.workloads.manifest import Related
from gpu_autoscale.diagnose.analysis import Analysis, Coverage
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.snapshot import UnavailableApi, Unreadable
from gpu_autoscale.model.summary import Summary
from gpu_autoscale.model.workloads import Workload


def _identity(found: Object) -> tuple[str, str]:
    meta = found.get("metadata") or {}
    return str(meta.get("namespace")), str(meta.get("name") or id(found))


def _encoded(found: Mapping[Any, Any]) -> Json:
    try:
        return found[RAW] if RAW in found else msgspec.json.encode(found)
    except UnicodeEncodeError:  # half of a surrogate pair: it stays escaped, and the object is set aside by name
        return json.dumps(found, default=str).encode()


@dataclass
class Reading:
    now: float
    objects: dict[Kind, list[Json]] = field(default_factory=lambda: defaultdict(list))
    read: set[str] = field(default_factory=set)
    forbidden: list[str] = field(default_factory=list)
    namespace: str = ""  # the context's
    origin: str = ""  # a file
    management_kubeconfig: str = ""
    skipped: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # a sentence on each object in an API version that is not read
    unavailable: list[UnavailableApi] = field(default_factory=list)
    left_out: list[Unreadable] = field(default_factory=list)  # of a snapshot file, when it was saved
    read_in_project: set[str] = field(default_factory=set)
    summary: Summary | None = None  # the scaler's, where it is fresh and this account needs it
    summary_trouble: str = ""

    def add(self, found: Iterable[Object]) -> None:
        """A later copy of an object replaces an earlier one: a must-gather holds most pods twice."""
        by_kind: dict[Kind, dict[object, Json]] = defaultdict(dict)
        for each in found:
            if kind := evidence.kind_of(each):
                by_kind[kind][_identity(each)] = _encoded(each)
            elif sentence := evidence.unread_version(each):
                self.unread.append(sentence)
        for kind, items in by_kind.items():
            self.objects[kind] += items.values()
            self.read.add(kind.resource)

    def apply(self, found: Iterable[Object]) -> None:
        """As `oc apply` would: each object replaces its namesake, and keeps that one's status."""
        applied = Reading(self.now, unread=self.unread)
        applied.add(found)
        for kind, raws in applied.objects.items():
            by_name = {_identity(each): each for each in map(readable_part, self.objects[kind])}
            for each in map(readable_part, raws):
                old = by_name.get(_identity(each), each)
                by_name[_identity(each)] = each | {"status": old.get("status")}
            self.objects[kind] = [msgspec.json.encode(each) for each in by_name.values()]

    def decoded(self, kind: Kind) -> list[Any]:
        """Without the objects that cannot be read."""
        found = (decode_object(kind, raw) for raw in self.objects.get(kind, ()))
        return [each for each in found if not isinstance(each, Unreadable)]

    def pools(self) -> list[Pool]:
        return [record.pool for record in self.decoded(kinds.GPU_POOL)]

    def related(self) -> Related:
        return workload_kinds.related_in(self.objects, self.read)

    def kueue_version(self) -> str:
        """The API version of its Kueue objects, or the newest that we know."""
        raws = (raw for kind in evidence.KUEUE for raw in self.objects.get(kind, ()))
        versions = (str(readable_part(raw).get("apiVersion")).rpartition("/")[2] for raw in raws)
        return next((each for each in versions if each in evidence.FLAVOR.versions), evidence.FLAVOR.versions[0])

    def analyse(self, *, manifests: Sequence[Workload] | None = None) -> Analysis:
        """`manifests` are workloads from files. Giving them means that the other objects are not applied yet either."""
        coverage = Coverage(
            frozenset(self.read),
            tuple(self.forbidden),
            self.origin,
            manifests is not None,
            tuple(self.skipped),
            tuple(self.unread),
            frozenset(self.read_in_project),
            self.summary_trouble,
            self.management_kubeconfig,
        )
        observed = evidence.evidence_of(self.objects, () if manifests is not None else self.read)
        if manifests:
            observed = msgspec.structs.replace(observed, workloads=tuple(manifests))
        planned = {
            kind: items
            for kind, items in self.objects.items()
            if kind in kinds.KINDS or node_group_apis.api_of_kind(kind)
        }
        planned.setdefault(kinds.JOB, self.objects.get(evidence.JOB, []))  # a file's Jobs are read for both purposes
        snapshot = decode_snapshot(planned)
        if self.origin or manifests is not None:
            check_cluster_size(snapshot, self.origin or "The input")
        unreadable = [*snapshot.unreadable, *self.left_out]
        snapshot = msgspec.structs.replace(snapshot, unreadable=unreadable, unavailable=self.unavailable)
        return Analysis(snapshot, observed, coverage, self.now)
