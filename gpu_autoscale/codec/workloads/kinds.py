"""The kinds of workload that people run on GPUs. A new one takes a row here, and a right in viewer.yaml."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from gpu_autoscale.codec.workloads import kserve, readers, trainer, unknown
from gpu_autoscale.codec.workloads.manifest import Object, Replicas, WorkloadManifest, at

Reader = Callable[[WorkloadManifest], Iterable[Replicas]]


class WorkloadKind(NamedTuple):
    name: str
    group: str
    versions: str  # separated by spaces, as are the other lists here; the preferred one first
    read: Reader
    short_names: str = ""
    makes: str = ""  # the kinds of workload that stand between it and its pods
    refers_to: str = ""  # the kinds that its pod templates come from
    batch: bool = False  # Kueue admits it whole, and not one replica at a time

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"

    @property
    def resource(self) -> str:
        return f"{self.plural}.{self.group}".rstrip(".")


def _app_wrapper(manifest: WorkloadManifest) -> Iterator[Replicas]:
    """Each component is a whole object. One of an unknown kind declares where its pod templates are."""
    for component in at(manifest.spec, "components") or ():
        body = at(component, "template")
        inner = WorkloadManifest(body, manifest.namespace, manifest.related, manifest.caveats)
        if kind := workload_kind_of(body):
            found = list(kind.read(inner))
        elif pod_sets := component.get("podSets"):
            found = [Replicas(_at_path(component, each["path"]), inner.replicas(each)) for each in pod_sets]
        else:
            found = list(unknown.pods_in_templates(inner)) if unknown.may_run_pods(body) else []
        manifest.unjudged = manifest.unjudged or inner.unjudged
        manifest.unjudged_without_gpus = manifest.unjudged_without_gpus or inner.unjudged_without_gpus
        manifest.missing = manifest.missing or inner.missing
        manifest.incomplete = manifest.incomplete or inner.incomplete
        # An AppWrapper is reset unless all of its pods come up, so they are one gang.
        yield from (Replicas(each.template, each.pods, "wrapper") for each in found)


def _at_path(found: Object, path: str) -> Object:
    """`path` is like template.spec.groups[0].template."""
    for step in path.replace("]", "").replace("[", ".").split("."):
        found = found[int(step)] if isinstance(found, list) else found[step]
    return found


def _ray(path: str) -> Reader:
    return partial(readers.ray_cluster, path=path)


_KUBEFLOW, _KSERVE = "kubeflow.org", "serving.kserve.io"
WORKLOAD_KINDS = (
    WorkloadKind("Pod", "", "v1", readers.pod, "po", batch=True),
    WorkloadKind("Job", "batch", "v1", readers.job, batch=True),
    WorkloadKind("CronJob", "batch", "v1", partial(readers.job, path="spec.jobTemplate.spec"), "cj", "Job", batch=True),
    WorkloadKind("Deployment", "apps", "v1", readers.replicated, "deploy"),
    WorkloadKind("ReplicaSet", "apps", "v1", readers.replicated, "rs"),
    WorkloadKind("StatefulSet", "apps", "v1", readers.replicated, "sts"),
    WorkloadKind("DeploymentConfig", "apps.openshift.io", "v1", readers.replicated, "dc"),
    WorkloadKind("JobSet", "jobset.x-k8s.io", "v1alpha2", readers.job_set, "js", "Job", batch=True),
    WorkloadKind("LeaderWorkerSet", "leaderworkerset.x-k8s.io", "v1", readers.leader_worker_set, "lws", "StatefulSet"),
    WorkloadKind("Notebook", _KUBEFLOW, "v1 v1beta1", readers.single, makes="StatefulSet", refers_to="HardwareProfile"),
    WorkloadKind("MPIJob", _KUBEFLOW, "v2beta1 v1", readers.kubeflow_job, makes="Job", batch=True),
    *(
        WorkloadKind(name, _KUBEFLOW, "v1", readers.kubeflow_job, batch=True)
        for name in ("PyTorchJob", "TFJob", "XGBoostJob", "PaddleJob", "JAXJob", "MXJob")
    ),
    WorkloadKind(
        "TrainJob",
        "trainer.kubeflow.org",
        "v1alpha1",
        trainer.train_job,
        makes="JobSet Job",
        refers_to="TrainingRuntime ClusterTrainingRuntime",
        batch=True,
    ),
    WorkloadKind("RayCluster", "ray.io", "v1", _ray("spec"), batch=True),
    WorkloadKind("RayJob", "ray.io", "v1", _ray("spec.rayClusterSpec"), makes="RayCluster Job", batch=True),
    WorkloadKind(
        "RayCronJob", "ray.io", "v1", _ray("spec.jobTemplate.rayClusterSpec"), makes="RayJob RayCluster", batch=True
    ),
    WorkloadKind("RayService", "ray.io", "v1", _ray("spec.rayClusterConfig"), makes="RayCluster", batch=True),
    WorkloadKind(
        "AppWrapper",
        "workload.codeflare.dev",
        "v1beta2",
        _app_wrapper,
        "aw",
        refers_to="TrainingRuntime ClusterTrainingRuntime",
        batch=True,
    ),
    WorkloadKind("Job", "batch.volcano.sh", "v1alpha1", readers.volcano_job, "vcjob vj", batch=True),
    WorkloadKind(
        "InferenceService",
        _KSERVE,
        "v1beta1",
        kserve.inference_service,
        "isvc",
        makes="Deployment",
        refers_to="ServingRuntime ClusterServingRuntime HardwareProfile",
    ),
    WorkloadKind(
        "LLMInferenceService",
        _KSERVE,
        "v1alpha2 v1alpha1",
        kserve.llm_inference_service,
        "llmisvc",
        makes="Deployment LeaderWorkerSet StatefulSet",
        refers_to="LLMInferenceServiceConfig HardwareProfile",
    ),
    WorkloadKind("Service", "serving.knative.dev", "v1", readers.single, "ksvc kservice", "Deployment"),
)
_BY_GROUP_AND_NAME = {(kind.group, kind.name): kind for kind in WORKLOAD_KINDS}


def workload_kind_of(found: Object) -> WorkloadKind | None:
    return _BY_GROUP_AND_NAME.get((found["apiVersion"].rpartition("/")[0], found["kind"]))


def workload_kind_named(typed: str) -> WorkloadKind | None:
    """From any name that `oc` takes: deploy, deployment, Deployments or deployments.apps."""
    name, _, group = typed.lower().partition(".")
    for kind in WORKLOAD_KINDS:
        in_group = not group or not kind.group or f".{group}".endswith(f".{kind.group}")
        if in_group and name in (kind.name.lower(), kind.plural, *kind.short_names.split()):
            return kind
    return None
