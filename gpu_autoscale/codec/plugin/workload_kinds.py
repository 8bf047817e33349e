"""Where workloads are served, and the objects that shape their pods."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json
from gpu_autoscale.codec.raw_json import readable_part
from gpu_autoscale.codec.workloads.admission import decode_resource_quota
from gpu_autoscale.codec.workloads.decode import decode_workload
from gpu_autoscale.codec.workloads.kinds import WORKLOAD_KINDS, WorkloadKind, workload_kind_named
from gpu_autoscale.codec.workloads.manifest import Related
from gpu_autoscale.model.workloads import Workload


def _optional(name: str, group: str, *versions: str) -> Kind:
    return Kind(name, group, versions, f"{name.lower()}s", optional=True)


def _served(kind: WorkloadKind) -> Kind:
    """The planner reads JobSets and PyTorchJobs already, to size their gangs."""
    own = _optional(kind.name, kind.group, *kind.versions.split())
    return next((each for each in kinds.GANGS if each.resource == kind.resource), own)


SERVED = {kind: _served(kind) for kind in WORKLOAD_KINDS if kind.name != "Pod"}
WORKLOADS = tuple(SERVED.values())
JOB, REPLICA_SET, NOTEBOOK = (
    next(each for each in WORKLOADS if each.resource == name)
    for name in ("jobs.batch", "replicasets.apps", "notebooks.kubeflow.org")
)

RESOURCE_QUOTA = Kind("ResourceQuota", "", ("v1",), "resourcequotas", decode_resource_quota)
LIMIT_RANGE = Kind("LimitRange", "", ("v1",), "limitranges")
RUNTIME_CLASS = Kind("RuntimeClass", "node.k8s.io", ("v1",), "runtimeclasses", optional=True)
SERVING_RUNTIME = _optional("ServingRuntime", "serving.kserve.io", "v1alpha1")
TRAINING_RUNTIME = _optional("TrainingRuntime", "trainer.kubeflow.org", "v1alpha1")
LLM_CONFIG = _optional("LLMInferenceServiceConfig", "serving.kserve.io", "v1alpha2", "v1alpha1")
HARDWARE_PROFILE = _optional("HardwareProfile", "infrastructure.opendatahub.io", "v1", "v1alpha1")
RUNTIMES = (
    HARDWARE_PROFILE,
    SERVING_RUNTIME,
    _optional("ClusterServingRuntime", "serving.kserve.io", "v1alpha1"),
    LLM_CONFIG,
    TRAINING_RUNTIME,
    _optional("ClusterTrainingRuntime", "trainer.kubeflow.org", "v1alpha1"),
)
POD_SCALERS = (
    _optional("HorizontalPodAutoscaler", "autoscaling", "v2", "v1"),
    _optional("ScaledObject", "keda.sh", "v1alpha1"),
)
SCHEDULER = _optional("Scheduler", "config.openshift.io", "v1")
CLUSTER_QUOTA = _optional("ClusterResourceQuota", "quota.openshift.io", "v1")
APPLIED_QUOTA = _optional("AppliedClusterResourceQuota", "quota.openshift.io", "v1")  # what a project may read of them
# Few accounts may list these and few clusters use them, so an answer does without them in silence.
IF_ALLOWED = (*POD_SCALERS, SCHEDULER, CLUSTER_QUOTA, APPLIED_QUOTA)
RELATED = (*RUNTIMES, LIMIT_RANGE, RUNTIME_CLASS, *POD_SCALERS, SCHEDULER, kinds.NAMESPACE)
ALL = (*(e for e in (*WORKLOADS, *RELATED) if e not in kinds.KINDS), RESOURCE_QUOTA, CLUSTER_QUOTA)
# Only those in a workload's own namespace bear on it.
NAMESPACED = (*WORKLOADS, SERVING_RUNTIME, TRAINING_RUNTIME, LIMIT_RANGE, RESOURCE_QUOTA, APPLIED_QUOTA, *POD_SCALERS)


def bearing_on(workload_kinds: Iterable[WorkloadKind]) -> list[Kind]:
    """What decides the pods of such workloads, beside the workloads themselves."""
    names = {name for kind in workload_kinds for name in kind.refers_to.split()}
    return [RESOURCE_QUOTA, APPLIED_QUOTA, LIMIT_RANGE, SCHEDULER, *(each for each in RUNTIMES if each.name in names)]


def needed_to_explain(typed_kind: str) -> list[Kind]:
    """A kind of owner, and the kinds between it and its pods. An unknown kind may go through any built-in one."""
    kind = workload_kind_named(typed_kind)
    between = (kind.makes if kind else "Deployment ReplicaSet StatefulSet Job").split()
    owners = [each for each in (kind, *map(workload_kind_named, between)) if each in SERVED]
    return [*(SERVED[each] for each in owners if each), *bearing_on([kind] if kind else [])]


def related_in(objects: Mapping[Kind, Sequence[Json]], read: Collection[str]) -> Related:
    found = {kind.name: [readable_part(raw) or {} for raw in objects.get(kind, ())] for kind in RELATED}
    return Related(found, {kind.name for kind in RELATED if kind.resource in read})


def workloads_in(objects: Mapping[Kind, Sequence[Json]], related: Related) -> tuple[Workload, ...]:
    # The items of a list from the API server may leave out their kind.
    return tuple(
        decode_workload(found | {"apiVersion": kind.api_version(), "kind": kind.name}, "default", related)
        for kind in WORKLOADS
        for found in filter(None, map(readable_part, objects.get(kind, ())))
    )
