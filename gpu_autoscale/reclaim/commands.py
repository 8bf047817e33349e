"""The `oc` commands that `reclaim` suggests."""

import json
import shlex

from gpu_autoscale.codec.plugin.workload_kinds import NOTEBOOK
from gpu_autoscale.model.notebooks import STOPPED
from gpu_autoscale.model.text import format_time
from gpu_autoscale.reclaim.holders import GpuHolder

_SCALED = ("Deployment", "StatefulSet", "ReplicaSet", "DeploymentConfig", "ReplicationController", "LeaderWorkerSet")
_ANNOTATED = ("InferenceService", "LLMInferenceService")
_SUSPEND = {"spec": {"suspend": True}}
_PATCHES = {
    **dict.fromkeys(("Job", "JobSet", "TrainJob", "RayCluster", "RayJob", "AppWrapper"), _SUSPEND),
    **{kind: {"spec": {"runPolicy": {"suspend": True}}} for kind in ("PyTorchJob", "TFJob", "MPIJob")},
}


def stop_command(holder: GpuHolder, now: float) -> str:
    """Empty for a kind whose way of stopping we do not know."""
    target = f"{holder.kind.lower()}/{holder.name}"
    if holder.kind == NOTEBOOK.name:
        words = ["annotate", target, f"{STOPPED}={format_time(now)}"]
    elif holder.kind in _ANNOTATED:
        words = ["annotate", "--overwrite", target, "serving.kserve.io/stop=true"]
    elif holder.kind in _SCALED:
        words = ["scale", target, "--replicas=0"]
    elif holder.kind in _PATCHES:
        words = ["patch", target, "--type=merge", "-p", json.dumps(_PATCHES[holder.kind], separators=(",", ":"))]
    elif holder.kind == "Pod":
        words = ["delete", target]
    else:
        return ""
    return shlex.join(["oc", *words, "-n", holder.namespace])
