"""The kinds that only the plugin reads, and the Evidence that it makes of them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import Any

from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.batch import kueue, kueue_config
from gpu_autoscale.codec.core.priority_classes import decode_priority_class
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json
from gpu_autoscale.codec.plugin import autoscalers, reports, workload_kinds
from gpu_autoscale.codec.plugin.pod_states import PodStates
from gpu_autoscale.codec.raw_json import readable_part
from gpu_autoscale.codec.workloads.admission import shared_quotas
from gpu_autoscale.model.evidence import Evidence
from gpu_autoscale.model.queues import Queues

Objects = Mapping[Kind, Sequence[Json]]


def _kind(api_version: str, kind: str, plural: str, decode: Callable[[Json], Any]) -> Kind:
    group, _, version = api_version.partition("/")
    return Kind(kind, group, (version,), plural, decode, optional=True)


def _kueue(kind: str, plural: str, decode: Callable[[Json], Any], *older: str) -> Kind:
    return Kind(kind, "kueue.x-k8s.io", ("v1beta2", "v1beta1", *older), plural, decode, optional=True)


def _config_map(name: str, decode: Callable[[Json], Any]) -> Kind:
    """Found by name, as its namespace depends on how its owner was installed."""
    return Kind("ConfigMap", "", ("v1",), "configmaps", decode, field_selector=f"metadata.name={name}")


FLAVOR = _kueue("ResourceFlavor", "resourceflavors", kueue.decode_flavor)
CLUSTER_QUEUE = _kueue("ClusterQueue", "clusterqueues", kueue.decode_cluster_queue)
LOCAL_QUEUE = _kueue("LocalQueue", "localqueues", kueue.decode_local_queue)
QUEUED_WORK = _kueue("Workload", "workloads", kueue.decode_queued_work)
COHORT = _kueue("Cohort", "cohorts", kueue.decode_cohort, "v1alpha1")
ADMISSION_CHECK = _kueue("AdmissionCheck", "admissionchecks", kueue.decode_admission_check)
KUEUE_CONFIG = _config_map(kueue_config.CONFIG_NAME, kueue_config.decode_kueue_config)
REQUEST_CONFIG = _kueue("ProvisioningRequestConfig", "provisioningrequestconfigs", kueue.decode_request_config)
TOPOLOGY = _kueue("Topology", "topologies", kueue.decode_topology, "v1alpha1")
WORK_PRIORITY = _kueue("WorkloadPriorityClass", "workloadpriorityclasses", decode_priority_class)
KUEUE_SETUP = (FLAVOR, CLUSTER_QUEUE, COHORT, ADMISSION_CHECK, REQUEST_CONFIG, TOPOLOGY, WORK_PRIORITY)
KUEUE = (*KUEUE_SETUP, LOCAL_QUEUE, QUEUED_WORK, KUEUE_CONFIG)
KNATIVE_CONFIG = _config_map(reports.KNATIVE_CONFIG, reports.decode_progress_deadline)

JOB = workload_kinds.JOB
CLUSTER_AUTOSCALER = _kind(
    "autoscaling.openshift.io/v1", "ClusterAutoscaler", "clusterautoscalers", autoscalers.decode_cluster_autoscaler
)
VERTICAL_AUTOSCALER = _kind(
    "autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "verticalpodautoscalers", autoscalers.decode_vertical_autoscaler
)

# Jobs and ReplicaSets are many, and `doctor` sees their pods.
_CHECKED_WORKLOADS = (each for each in workload_kinds.WORKLOADS if each not in (JOB, workload_kinds.REPLICA_SET))
SETUP = (CLUSTER_AUTOSCALER, VERTICAL_AUTOSCALER, KNATIVE_CONFIG, *_CHECKED_WORKLOADS, *workload_kinds.RUNTIMES)
EVIDENCE_KINDS = tuple(
    dict.fromkeys((kinds.LEASE, kinds.EVENT, *KUEUE, *SETUP, *workload_kinds.ALL, workload_kinds.APPLIED_QUOTA))
)


def kind_of(found: Mapping[str, Any]) -> Kind | None:
    """The kind of an object from a file, or None for one that nothing reads."""
    name = str((found.get("metadata") or {}).get("name")) if found["kind"] == "ConfigMap" else ""
    return _kind_of(found["apiVersion"], found["kind"], name) or node_group_apis.kind_of(found)


@lru_cache(maxsize=1024)
def _kind_of(api_version: str, kind_name: str, name: str) -> Kind | None:
    for kind in EVIDENCE_KINDS:
        served = kind.name == kind_name and api_version in map(kind.api_version, kind.versions)
        if served and kind.field_selector in ("", f"metadata.name={name}"):
            return kind
    return kinds.kind_of(api_version, kind_name, name)


def unread_version(found: Mapping[str, Any]) -> str:
    """A sentence on an object whose kind is read, but not in its API version. Empty for any other."""
    group, _, version = found["apiVersion"].rpartition("/")
    for kind in (*kinds.KINDS, *node_group_apis.KINDS, *EVIDENCE_KINDS):
        if (kind.group, kind.name) == (group, found["kind"]) and version not in kind.versions:
            name = (found.get("metadata") or {}).get("name")
            return f"{kind.name} {name} is in {found['apiVersion']}, which is not read. Use {kind.api_version()}."
    return ""


def _by_name(raw: Json) -> tuple[str, dict[str, Any]]:
    whole = readable_part(raw)
    return str(whole["metadata"]["name"]), whole


def evidence_of(objects: Objects, read: Collection[str] = ()) -> Evidence:
    """`read` has the resources listed."""

    def each(kind: Kind, decode: Callable[[Json], Any] | None = None) -> Iterator[Any]:
        for raw in objects.get(kind, ()):
            with suppress(Exception):  # whatever one object holds, it is skipped: no plan depends on evidence
                yield (decode or kind.decode)(raw)

    related = workload_kinds.related_in(objects, read)
    shared = [
        quotas
        for kind in (workload_kinds.CLUSTER_QUOTA, workload_kinds.APPLIED_QUOTA)
        for quotas in each(kind, lambda raw: shared_quotas(readable_part(raw), related))
    ]
    policies = [state for state in each(kinds.CLUSTER_POLICY, reports.decode_operator) if state.state != "ignored"]
    return Evidence(
        events=tuple(sorted(each(kinds.EVENT, reports.decode_event), key=lambda event: event.at)),
        pod_states=PodStates(objects.get(kinds.POD, ())),
        workloads=workload_kinds.workloads_in(objects, related),
        resource_quotas=tuple(dict.fromkeys(chain(each(workload_kinds.RESOURCE_QUOTA), *shared))),
        queues=Queues(
            flavors={flavor.name: flavor for flavor in each(FLAVOR)},
            cluster_queues={queue.name: queue for queue in each(CLUSTER_QUEUE)},
            local_queues=dict(each(LOCAL_QUEUE)),
            work=tuple(each(QUEUED_WORK)),
            cohorts={cohort.name: cohort for cohort in each(COHORT)},
            checks={check.name: check for check in each(ADMISSION_CHECK)},
            request_configs=dict(each(REQUEST_CONFIG)),
            topologies=dict(each(TOPOLOGY)),
            priorities=dict(each(WORK_PRIORITY)),
            config=next(each(KUEUE_CONFIG), None),
        ),
        leases=tuple(each(kinds.LEASE, reports.decode_lease)),
        pool_states=tuple(each(kinds.GPU_POOL, reports.decode_published_pool)),
        cluster_autoscalers=tuple(each(CLUSTER_AUTOSCALER)),
        autoscaler_targets=tuple(autoscaler.machine_set for autoscaler in each(kinds.MACHINE_AUTOSCALER)),
        vertical_autoscalers=tuple(each(VERTICAL_AUTOSCALER)),
        machine_sets=dict(each(kinds.MACHINE_SET, _by_name)),
        operator=next(iter(policies), None),
        knative_deadline=next(each(KNATIVE_CONFIG), None),
    )
