"""What people submit: a Job, a Deployment, a Ray cluster and the like, reduced to the pods that it will make."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap
from gpu_autoscale.model.pods import Owner, Pod
from gpu_autoscale.model.selectors import Selector


class Container(Frozen, frozen=True):
    """Its resources, mistakes included."""

    name: str
    requests: FrozenMap[str]
    limits: FrozenMap[str]


class Part(Frozen, frozen=True, kw_only=True):
    """Replicas of one pod template: what Kueue calls a pod set."""

    pod: Pod  # as the API server would admit it, with its namespace's defaults and its RuntimeClass
    count: int
    gang: str = ""  # the parts that share this name are of no use unless all of their pods run
    gang_replicas: int = 1  # how many such gangs there are; `count` is the total over all of them
    containers: tuple[Container, ...] = ()  # as they were written
    limits: FrozenMap[int] = EMPTY  # of one pod
    unset: frozenset[str] = frozenset()  # what some container leaves out, such as limits.cpu
    best_effort: bool = False  # its QoS class
    has_deadline: bool = False  # activeDeadlineSeconds
    rejected: str = ""  # why a LimitRange or a RuntimeClass would reject the pod
    wants_topology: bool = False  # it asks for Kueue's topology-aware scheduling
    min_count: int | None = None  # the fewest of its pods that Kueue may admit


class Workload(Frozen, frozen=True, kw_only=True):
    kind: str
    namespace: str
    name: str
    resource: str = ""  # as `oc` names its kind
    created: float = 0
    labels: FrozenMap[str] = EMPTY
    owners: tuple[Owner, ...] = ()
    parts: tuple[Part, ...] = ()
    peak: tuple[Part, ...] = ()  # its parts at the most that an autoscaler may make of it, if that is more
    queue: str = ""  # a Kueue LocalQueue
    queued_whole: bool = False  # Kueue admits all of its pods at once, and not one replica at a time
    long_running: bool = False  # its pods do not end, so they cannot take turns
    knative: bool = False
    progress_deadline: float | None = None  # Knative's, where the workload or its runtime sets one
    suspended_by: str = ""  # the field that suspends it
    stopped_by: str = ""  # the annotation that stops it
    stop_after: str = ""  # when `reclaim` has said that it will stop it
    at_zero: bool = False  # it asks for no replica, and `parts` has one in its place
    outcome: str = ""  # Complete or Failed, once it has ended
    outcome_message: str = ""
    invalid: str = ""  # why it cannot be read
    unjudged: str = ""  # why its pods are not known well enough to be placed
    missing: str = ""  # an object that it needs, and that is known not to exist
    incomplete: bool = False  # an object that adds to its pods, such as its runtime, was not seen
    caveats: tuple[str, ...] = ()  # what was assumed about it


class ResourceQuota(Frozen, frozen=True, kw_only=True):
    """Amounts are by the quota's own keys, such as requests.nvidia.com/gpu."""

    namespace: str
    name: str
    kind: str = "ResourceQuota"  # or ClusterResourceQuota, which several namespaces share
    hard: FrozenMap[int]
    used: FrozenMap[int] | None = None  # None until the quota controller has counted
    scopes: Selector = ()


Unit = tuple[Part, ...]  # one replica of a gang, or one pod that is in no gang


def units_of(parts: Sequence[Part]) -> list[Unit]:
    """Splits pods into the smallest groups that are of use by themselves."""
    units: list[Unit] = []
    gangs = defaultdict(list)
    for part in parts:
        if part.gang:
            gangs[part.gang].append(part)
        else:
            units += [(replace(part, count=1),)] * part.count
    for members in gangs.values():
        replica = tuple(replace(part, count=part.count // part.gang_replicas, gang_replicas=1) for part in members)
        units += [replica] * members[0].gang_replicas
    return units


def has_devices(parts: Sequence[Part]) -> bool:
    return any(part.pod.device_claims or any("/" in name for name in part.pod.needs.requests) for part in parts)
