"""The workloads that hold GPUs now, from the API server."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.listing import Listing
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json, ObjectMeta, OwnerReference, Wire, decoder
from gpu_autoscale.model.base import EMPTY, Frozen, Labels
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gpu_stack import MIG_PREFIX, SHARED_SUFFIX
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import GPU

# The owners that may have an owner of their own worth naming.
_INTERMEDIATE_OWNERS = {
    "StatefulSet": Kind("StatefulSet", "apps", ("v1",), "statefulsets"),
    "ReplicaSet": Kind("ReplicaSet", "apps", ("v1",), "replicasets"),
    "Deployment": Kind("Deployment", "apps", ("v1",), "deployments"),
    "Job": Kind("Job", "batch", ("v1",), "jobs"),
}
_WHOLE_OR_SHARED = (GPU, GPU + SHARED_SUFFIX)
_LONGEST_CHAIN = 5  # owner references can form a loop
_NOTEBOOK = "Notebook"
_INFERENCE_SERVICE = "serving.kserve.io/inferenceservice"


class GpuHolder(Frozen, frozen=True, kw_only=True):
    """The topmost owner of some GPU pods."""

    namespace: str
    kind: str
    name: str
    uid: str
    pods: Sequence[Pod]  # those that hold GPUs
    other_pods: Sequence[Pod] = ()  # of a Notebook
    annotations: Labels = EMPTY  # of its pods and of the owners that were read


class _WithMetadata(Wire):
    metadata: ObjectMeta


_with_metadata = decoder(_WithMetadata)


def metadata_of(raw: Json) -> ObjectMeta:
    return _with_metadata(raw).metadata


def gpu_requests(pod: Pod) -> dict[str, int]:
    """Its NVIDIA GPUs and MIG slices, by resource. DCGM measures no other accelerator."""
    requests = pod.needs.requests
    return {
        name: amount for name, amount in requests.items() if name in _WHOLE_OR_SHARED or name.startswith(MIG_PREFIX)
    }


def list_if_allowed(api: Api, kind: Kind, namespace: str | None = None) -> list[Json]:
    """Empty where the account may not list the kind, or the cluster does not serve it."""
    try:
        return list(Listing(api, kind, namespace))
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return []


def read_holders(api: Api, namespace: str) -> list[GpuHolder]:
    """An empty namespace means all of them."""
    owners = _Owners(api, namespace)
    pods: defaultdict[tuple[str, str, str, str], list[Pod]] = defaultdict(list)
    annotations: defaultdict[tuple[str, str, str, str], dict[str, str]] = defaultdict(dict)
    for pod, meta in _live_pods(api, namespace):
        top, inherited = owners.topmost(meta)
        service = pod.labels.get(_INFERENCE_SERVICE)
        if service and top.kind != _NOTEBOOK:  # under Knative the chain of owners does not lead to it
            top = OwnerReference("InferenceService", service)
        key = (pod.namespace, top.kind, top.name, top.uid)
        pods[key].append(pod)
        annotations[key] |= inherited
    holders = (
        GpuHolder(
            namespace=key[0],
            kind=key[1],
            name=key[2],
            uid=key[3],
            pods=list(filter(_holds_gpus, pods[key])),
            other_pods=[pod for pod in pods[key] if key[1] == _NOTEBOOK and not _holds_gpus(pod)],
            annotations=annotations[key],
        )
        for key in sorted(pods)
    )
    return [holder for holder in holders if holder.pods]


def _holds_gpus(pod: Pod) -> bool:
    return bool(pod.node and (gpu_requests(pod) or pod.device_claims))


def _live_pods(api: Api, namespace: str) -> Iterator[tuple[Pod, ObjectMeta]]:
    """Those that hold GPUs, or may be a Notebook's."""
    for raw in Listing(api, kinds.POD, namespace):
        try:
            pod: Pod = kinds.POD.decode(raw)
        except (msgspec.DecodeError, UserError):
            continue  # what cannot be read is never stopped
        may_matter = _holds_gpus(pod) or (pod.owner and pod.owner.kind == "StatefulSet")
        if may_matter and not (pod.finished or pod.deleting or pod.part_of_node):
            yield pod, metadata_of(raw)


class _Owners:
    """Follows owner references. A kind is listed when it is first needed."""

    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace = api, namespace
        self._by_kind: dict[str, Mapping[str, ObjectMeta]] = {}

    def topmost(self, pod: ObjectMeta) -> tuple[OwnerReference, dict[str, str]]:
        """The owner, and the annotations found on the way to it."""
        top, annotations = OwnerReference("Pod", pod.name, pod.uid), dict(pod.annotations)
        owner = pod.controller
        for _ in range(_LONGEST_CHAIN):
            if owner is None or owner.kind == "CronJob":  # suspending a CronJob leaves its Job running
                break
            if owner.kind == _NOTEBOOK and top.kind != "StatefulSet":  # its controller makes nothing else
                break
            top = owner
            meta = self._of_kind(owner.kind).get(owner.uid)
            if meta is None or (meta.namespace, meta.name) != (pod.namespace, owner.name):
                break
            annotations |= meta.annotations
            owner = meta.controller
        return top, annotations

    def _of_kind(self, kind: str) -> Mapping[str, ObjectMeta]:
        """By uid."""
        if kind not in _INTERMEDIATE_OWNERS:
            return {}
        if kind not in self._by_kind:
            listed = list_if_allowed(self._api, _INTERMEDIATE_OWNERS[kind], self._namespace)
            self._by_kind[kind] = {meta.uid: meta for meta in map(metadata_of, listed)}
        return self._by_kind[kind]
