"""The files given with -f."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpu_autoscale.cli.input.files import Object, read_objects
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.plugin import evidence, workload_kinds
from gpu_autoscale.codec.workloads import unknown
from gpu_autoscale.codec.workloads.decode import decode_workload
from gpu_autoscale.codec.workloads.kinds import WORKLOAD_KINDS, workload_kind_of
from gpu_autoscale.codec.workloads.manifest import Related, at
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.workloads import Part, Workload, has_devices

# What people apply along with a workload, and what bears on it.
_NAMESPACED_COMPANIONS = (
    kinds.RESOURCE_CLAIM,
    kinds.CLAIM_TEMPLATE,
    evidence.LOCAL_QUEUE,
    evidence.VERTICAL_AUTOSCALER,
    workload_kinds.SERVING_RUNTIME,
    workload_kinds.TRAINING_RUNTIME,
    workload_kinds.LLM_CONFIG,
    workload_kinds.HARDWARE_PROFILE,
    workload_kinds.LIMIT_RANGE,
    workload_kinds.RESOURCE_QUOTA,
    workload_kinds.APPLIED_QUOTA,
    *workload_kinds.POD_SCALERS,
)
_COMPANIONS = (
    *_NAMESPACED_COMPANIONS,
    *workload_kinds.RELATED,
    workload_kinds.CLUSTER_QUOTA,
    kinds.DEVICE_CLASS,
    kinds.PRIORITY_CLASS,
    *evidence.KUEUE_SETUP,
)


def _metadata(found: Object, key: str) -> str:
    return str((found.get("metadata") or {}).get(key) or "")


def _is_workload(found: Object) -> bool:
    return workload_kind_of(found) is not None or (evidence.kind_of(found) is None and unknown.may_run_pods(found))


class Manifests:
    """`namespace` is for the objects that name none."""

    def __init__(self, objects: Sequence[Object]) -> None:
        self._workloads: list[Object] = []
        self._others: list[Object] = []
        for each in objects:
            (self._workloads if _is_workload(each) else self._others).append(each)
        self._runtimes = [
            e for e in self._others if evidence.kind_of(e) in workload_kinds.RUNTIMES and unknown.may_run_pods(e)
        ]
        self._daemon_sets = [each for each in self._others if evidence.kind_of(each) is kinds.DAEMON_SET]
        self._volume_claims = {_metadata(e, "name") for e in objects if e["kind"] == "PersistentVolumeClaim"}
        domains = (each for each in objects if each["kind"] == "ComputeDomain")
        self._channels = {str(at(each, "spec.channel.resourceClaimTemplate.name")) for each in domains}
        self.has_workloads = bool(self._workloads or self._runtimes)
        self.namespaces = {_metadata(each, "namespace") for each in self._workloads} - {""}

    @classmethod
    def read(cls, files: Sequence[str]) -> "Manifests":
        return cls([found for file in files for found in read_objects(file)])

    def require_workloads(self, origin: str) -> None:
        if not self.has_workloads:
            names = ", ".join(dict.fromkeys(kind.name for kind in WORKLOAD_KINDS if kind.name != "Service"))
            cure = f"`fit` takes: {names}, Knative Service, and anything else with a pod template."
            raise UserError(f"There is no workload in {origin}.", cure)

    def kinds_to_read(self) -> list[Kind]:
        """What the cluster has that bears on these workloads."""
        found = workload_kinds.bearing_on(filter(None, map(workload_kind_of, self._workloads)))
        if "runtimeClassName" in str(self._workloads) or workload_kinds.TRAINING_RUNTIME in found:
            found.append(workload_kinds.RUNTIME_CLASS)
        if any(kind and not kind.batch for kind in map(workload_kind_of, self._workloads)):
            found += workload_kinds.POD_SCALERS
        return found

    def to_place(self, namespace: str, related: Related) -> list[Workload]:
        """For `fit`. Runtimes make no pods by themselves, so they stand in only where the files hold no workload."""
        found = [self._decoded(each, namespace, related) for each in self._workloads or self._runtimes]
        if not self._workloads:
            why = "It makes no pods by itself, and asks for no GPU. Give the workload that uses it too."
            found = [each if has_devices(each.parts) else replace(each, unjudged=why, caveats=()) for each in found]
        for each in self._daemon_sets:
            workload = self._decoded(each, namespace, related)
            if has_devices(workload.parts):
                why = "A DaemonSet takes devices on every node that it selects, and no node is added for it."
                found.append(replace(workload, unjudged=why, caveats=()))
        return found

    def to_check(self, namespace: str, related: Related) -> list[Workload]:
        """For `doctor`: everything that holds a pod template."""
        templates = [self._decoded(each, namespace, related) for each in (*self._runtimes, *self._daemon_sets)]
        return [
            *(self._decoded(each, namespace, related) for each in self._workloads),
            *(replace(each, caveats=()) for each in templates if each.parts),
        ]

    def companions(self, namespace: str) -> list[Object]:
        """With those in an API version that is not read, so that they can be named."""
        return [e for e in self.others(namespace) if evidence.kind_of(e) in _COMPANIONS or evidence.unread_version(e)]

    def others(self, namespace: str) -> list[Object]:
        return [
            {
                **each,
                "metadata": {**(each.get("metadata") or {}), "namespace": _metadata(each, "namespace") or namespace},
            }
            if evidence.kind_of(each) in _NAMESPACED_COMPANIONS
            else each
            for each in self._others
        ]

    def _decoded(self, found: Object, namespace: str, related: Related) -> Workload:
        workload = decode_workload(found, namespace, related)
        if any(part.pod.device_claims for part in workload.parts):
            claims = (each for each in self._others if each["kind"].startswith("ResourceClaim"))
            if unread := next(filter(None, map(evidence.unread_version, claims)), ""):
                workload = replace(workload, unjudged=unread)
        parts, peak = (tuple(map(self._with_claims_bound, each)) for each in (workload.parts, workload.peak))
        return replace(workload, parts=parts, peak=peak)

    def _with_claims_bound(self, part: Part) -> Part:
        """A volume claim among the files is taken to get a volume, and a ComputeDomain's to get its channel."""
        claims = tuple(claim for claim in part.pod.volume_claims if claim not in self._volume_claims)
        devices = tuple(claim for claim in part.pod.device_claims if claim.template not in self._channels)
        return replace(part, pod=replace(part.pod, volume_claims=claims, device_claims=devices))
