"""The workloads that an object belongs to, as far as its labels and its name tell."""

import re
from collections.abc import Iterator

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.pods import Owner, Pod

_NAMED_BY_LABEL = {
    "serving.kserve.io/inferenceservice": "InferenceService",
    "serving.knative.dev/service": "Service",
    "notebook-name": "Notebook",
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "ray.io/cluster": "RayCluster",
    "workload.codeflare.dev/appwrapper": "AppWrapper",
}
# Controllers name what they make after themselves: the kind made, its name, and the kinds that may have made it.
_NAMED_AFTER = {
    "ReplicaSet": (re.compile("(.+)-[a-z0-9]+"), ("Deployment",)),
    "ReplicationController": (re.compile("(.+)-[0-9]+"), ("DeploymentConfig",)),
    "Job": (re.compile("(.+)-[0-9]{8,}"), ("CronJob",)),
    "JobSet": (re.compile("(.+)"), ("TrainJob",)),
    "RayCluster": (re.compile("(.+?)(?:-raycluster)?-[a-z0-9]{5}"), ("RayJob", "RayService")),
}


def likely_owners(pod: Pod) -> list[Owner]:
    """The one that people would name comes first."""
    direct = [pod.owner] if pod.owner else []
    parents = [parent for each in direct if each.kind != "JobSet" for parent in owners_by_name(each)]
    return list(dict.fromkeys((*owners_by_labels(pod.labels), *parents, *direct)))


def owners_by_labels(labels: Labels) -> Iterator[Owner]:
    yield from (Owner(kind, labels[key]) for key, kind in _NAMED_BY_LABEL.items() if key in labels)
    if labels.get("app.kubernetes.io/part-of") == "llminferenceservice" and "app.kubernetes.io/name" in labels:
        yield Owner("LLMInferenceService", labels["app.kubernetes.io/name"])


def owners_by_name(made: Owner) -> list[Owner]:
    if made.kind not in _NAMED_AFTER:
        return []
    pattern, kinds = _NAMED_AFTER[made.kind]
    match = pattern.fullmatch(made.name)
    return [Owner(kind, match[1]) for kind in kinds] if match else []
