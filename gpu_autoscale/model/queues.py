"""Kueue's queues. Only the plugin reads them: the scaler sees their effect on pods."""

from collections.abc import Mapping
from fractions import Fraction

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import Owner, Toleration
from gpu_autoscale.model.selectors import Selector
from gpu_autoscale.model.workloads import Part

QUEUE_LABEL, PRIORITY_LABEL = "kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/priority-class"


class Flavor(Frozen, frozen=True, kw_only=True):
    """A ResourceFlavor: what Kueue adds to the pods that it admits."""

    name: str
    node_labels: FrozenMap[str] = EMPTY
    tolerations: tuple[Toleration, ...] = ()
    taints: tuple[Taint, ...] = ()
    topology: str = ""  # with one, Kueue places the pods itself, and only on nodes that exist


class Quota(Frozen, frozen=True, kw_only=True):
    flavor: str
    resource: str
    nominal: int
    borrowing_limit: int | None = None
    lending_limit: int | None = None
    used: int = 0
    group: int = 0  # the resources of one resource group all get the same flavor


class ClusterQueue(Frozen, frozen=True, kw_only=True):
    name: str
    cohort: str = ""
    quotas: tuple[Quota, ...] = ()
    inactive: str = ""  # why it admits nothing
    stopped: bool = False  # by its stopPolicy
    namespace_selector: Selector | None = None
    strict_order: bool = False  # StrictFIFO: nothing passes a workload that cannot be admitted
    preempts_own: bool = False
    reclaims: bool = False  # it preempts other queues of its cohort
    avoids_borrowing: bool = False  # it would rather take a later flavor
    checks: FrozenMap[tuple[str, ...]] = EMPTY  # each admission check, and its flavors; none means all


class AdmissionCheck(Frozen, frozen=True):
    name: str
    controller: str
    config: str = ""


class RequestConfig(Frozen, frozen=True):
    """A ProvisioningRequestConfig."""

    provisioning_class: str
    resources: tuple[str, ...] = ()  # work that asks for none of them passes at once; none means all
    no_retry: bool = False
    processor: str = ""


class Cohort(Frozen, frozen=True, kw_only=True):
    name: str
    parent: str = ""
    quotas: tuple[Quota, ...] = ()


class LocalQueue(Frozen, frozen=True):
    cluster_queue: str
    stopped: bool = False


class Transformation(Frozen, frozen=True, kw_only=True):
    """Kueue charges quota of other resources for one that pods ask for."""

    outputs: FrozenMap[Fraction]  # for each unit of the input
    replaces: bool = False
    multiply_by: str = ""


class KueueConfig(Frozen, frozen=True, kw_only=True):
    pods_ready_timeout: float | None = None
    excluded_prefixes: tuple[str, ...] = ()  # of resources that take no quota
    ignores_undeclared: bool = False  # a resource that a ClusterQueue does not cover takes no quota
    transformations: Mapping[str, Transformation] = EMPTY  # by input resource


class QueuedWork(Frozen, frozen=True, kw_only=True):
    """A Kueue Workload."""

    namespace: str
    name: str
    owners: tuple[Owner, ...] = ()
    queue: str = ""  # a LocalQueue
    priority: int = 0
    queued_at: float = 0
    requests: FrozenMap[int] = EMPTY  # of all its pods
    pod_sets: tuple[Part, ...] = ()  # only while it has no quota
    reserved_in: str = ""  # the ClusterQueue whose quota it holds
    admitted: bool = False
    active: bool = True
    finished: bool = False
    message: str = ""  # Kueue's message on why it has no quota
    flavors: tuple[str, ...] = ()  # those that it was given
    reserved_at: float = 0
    check_failed: bool = False  # and Kueue will try again, until it deactivates the Workload
    lacks_topology: bool = False  # it has quota, and Kueue has yet to find nodes for it
    requeue_at: float = 0  # the end of its backoff
    evicted_because: str = ""
    pending_checks: FrozenMap[str] = EMPTY  # admission checks that are not ready, with their messages

    @property
    def waiting(self) -> bool:
        return self.active and not self.admitted and not self.finished


class Queues(Frozen, frozen=True, kw_only=True):
    flavors: Mapping[str, Flavor] = EMPTY
    cluster_queues: Mapping[str, ClusterQueue] = EMPTY
    cohorts: Mapping[str, Cohort] = EMPTY  # a cohort with no quota or parent needs no object
    local_queues: Mapping[str, LocalQueue] = EMPTY  # by namespace/name
    checks: Mapping[str, AdmissionCheck] = EMPTY
    request_configs: Mapping[str, RequestConfig] = EMPTY
    topologies: Mapping[str, tuple[str, ...]] = EMPTY  # the node labels of each one's levels
    priorities: Mapping[str, int] = EMPTY  # by WorkloadPriorityClass
    work: tuple[QueuedWork, ...] = ()
    config: KueueConfig | None = None

    def cluster_queue_of(self, work: QueuedWork) -> str:
        local = self.local_queues.get(f"{work.namespace}/{work.queue}")
        return work.reserved_in or (local.cluster_queue if local else "")

    @property
    def in_use(self) -> bool:
        return bool(self.local_queues or self.cluster_queues or self.flavors or self.work)
