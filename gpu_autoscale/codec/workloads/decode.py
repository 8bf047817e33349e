"""From a workload's object to the model's Workload."""

import msgspec
from msgspec.structs import replace

from gpu_autoscale.codec.batch.kueue import wants_topology
from gpu_autoscale.codec.core.pods import pod_from_template
from gpu_autoscale.codec.meta import parse_time
from gpu_autoscale.codec.workloads import admission, unknown
from gpu_autoscale.codec.workloads.hardware_profiles import with_hardware_profile
from gpu_autoscale.codec.workloads.kinds import workload_kind_of
from gpu_autoscale.codec.workloads.manifest import Object, Related, Replicas, WorkloadManifest, at, merged
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.notebooks import STOP_AFTER, STOPPED, is_exempt
from gpu_autoscale.model.pods import Owner
from gpu_autoscale.model.quantities import parse_duration
from gpu_autoscale.model.queues import QUEUE_LABEL
from gpu_autoscale.model.workloads import Container, Part, Workload, has_devices

PROGRESS_DEADLINE = "serving.knative.dev/progress-deadline"
_MIN_PARALLELISM = "kueue.x-k8s.io/job-min-parallelism"
KSERVE_STOP = "serving.kserve.io/stop"
_OUTCOMES = {"Complete": "Complete", "Completed": "Complete", "Succeeded": "Complete", "Failed": "Failed"}


def decode_workload(found: Object, namespace: str, related: Related) -> Workload:
    """One that cannot be read says why in `invalid`. `namespace` is for an object that names none."""
    meta, kind = found.get("metadata") or {}, workload_kind_of(found)
    workload = Workload(
        kind=found["kind"],
        namespace=str(meta.get("namespace") or namespace),
        name=str(meta.get("name") or meta.get("generateName") or "unnamed"),
    )
    if kind:
        workload = replace(workload, resource=kind.resource, queued_whole=kind.batch, long_running=not kind.batch)
    try:
        manifest = WorkloadManifest(found, workload.namespace, related)
        manifest.body = with_hardware_profile(manifest)
        workload = _with_state(workload, manifest.body)
        return _with_pods(workload, manifest)
    except (UserError, msgspec.ValidationError) as error:
        why = str(error).replace("`$.", "`")
    except (TypeError, AttributeError, LookupError, ValueError):
        why = "Its spec is not laid out as expected. Check the indentation."
    if kind is None:  # what looks like a mistake may be a placeholder that its controller fills in
        return replace(workload, unjudged=f"It is of an unknown kind, and its pod templates cannot be read: {why}")
    return replace(workload, invalid=why)


def _with_state(workload: Workload, found: Object) -> Workload:
    labels, annotations = (at(found, f"metadata.{key}") or {} for key in ("labels", "annotations"))
    stopped_by = STOPPED if STOPPED in annotations else ""
    if str(annotations.get(KSERVE_STOP)).lower() == "true":
        stopped_by = KSERVE_STOP
    outcome, message = _outcome(at(found, "status") or {})
    return replace(
        workload,
        created=parse_time(at(found, "metadata.creationTimestamp")),
        labels=FrozenMap({key: str(value) for key, value in labels.items()}),
        owners=tuple(Owner(each["kind"], each["name"]) for each in at(found, "metadata.ownerReferences") or ()),
        queue=str(labels.get(QUEUE_LABEL, "")),
        suspended_by=next((path for path in ("spec.suspend", "spec.runPolicy.suspend") if at(found, path) is True), ""),
        stopped_by=stopped_by,
        stop_after="" if stopped_by or is_exempt(annotations) else str(annotations.get(STOP_AFTER, "")),
        outcome=outcome,
        outcome_message=message,
    )


def _outcome(status: Object) -> tuple[str, str]:
    for each in status.get("conditions") or ():
        if each.get("type") in _OUTCOMES and each.get("status") == "True":
            return _OUTCOMES[each["type"]], str(each.get("message") or each.get("reason") or "")
    phase = status.get("jobDeploymentStatus") or status.get("phase")  # a RayJob's, or an AppWrapper's
    return _OUTCOMES.get(str(phase), ""), str(status.get("reason") or "")


def _with_pods(workload: Workload, manifest: WorkloadManifest) -> Workload:
    kind = workload_kind_of(manifest.body)
    groups = list(kind.read(manifest) if kind else unknown.pods_in_templates(manifest))
    if not groups and not manifest.unjudged:
        raise UserError("It describes no pods.")
    parts = tuple(_part(each, workload, manifest) for each in groups if each.pods)
    metadata = at(groups[0].template, "metadata") if groups else None
    annotations = merged(manifest.annotations, at(metadata, "annotations"))
    deadline = annotations.get(PROGRESS_DEADLINE)
    return replace(
        workload,
        parts=parts,
        peak=_at_peak(parts, groups, manifest) if workload.long_running and has_devices(parts) else (),
        queue=workload.queue or str((at(metadata, "labels") or {}).get(QUEUE_LABEL, "")),
        knative=_runs_on_knative(manifest.body, annotations),
        progress_deadline=parse_duration(str(deadline)) if deadline else None,
        at_zero=manifest.at_zero,
        unjudged=manifest.unjudged or ("" if has_devices(parts) else manifest.unjudged_without_gpus),
        missing=manifest.missing,
        incomplete=manifest.incomplete,
        caveats=tuple(dict.fromkeys(manifest.caveats)),
    )


def _at_peak(parts: tuple[Part, ...], groups: list[Replicas], manifest: WorkloadManifest) -> tuple[Part, ...]:
    kind = workload_kind_of(manifest.body)
    grown = (
        kind.read(WorkloadManifest(manifest.body, manifest.namespace, manifest.related, at_peak=True)) if kind else ()
    )
    counts = (most for now, most in zip(groups, grown, strict=False) if now.pods)
    peak = tuple(
        replace(part, count=e.pods, gang_replicas=e.gang_replicas) for part, e in zip(parts, counts, strict=False)
    )
    return () if peak == parts else peak


def _runs_on_knative(found: Object, annotations: Object) -> bool:
    if found["kind"] != "InferenceService":
        return bool(found["kind"] == "Service")
    if at(found, "spec.predictor.workerSpec") is not None:  # KServe runs several nodes only as Deployments
        return False
    mode = at(found, "status.deploymentMode") or annotations.get("serving.kserve.io/deploymentMode")
    return mode in (None, "Serverless", "Knative")


def _part(replicas: Replicas, workload: Workload, manifest: WorkloadManifest) -> Part:
    written, metadata = at(replicas.template, "spec"), at(replicas.template, "metadata")
    if not at(written, "containers"):
        raise UserError("It has a pod template with no containers.", "Check the indentation.")
    containers = tuple(_container(each) for each in (*(written.get("initContainers") or ()), *written["containers"]))
    spec, rejected = admission.admitted(written, manifest)
    annotations = {key: str(value) for key, value in (at(metadata, "annotations") or {}).items()}
    template = {"metadata": {"labels": at(metadata, "labels"), "annotations": annotations}, "spec": spec}
    least = str(manifest.annotations.get(_MIN_PARALLELISM, ""))
    return Part(
        pod=pod_from_template(template, workload.namespace, workload.name),
        count=replicas.pods,
        gang=replicas.gang,
        gang_replicas=replicas.gang_replicas,
        containers=containers,
        limits=admission.limits_of(spec),
        unset=admission.unset_in(spec),
        best_effort=admission.is_best_effort(spec),
        has_deadline=spec.get("activeDeadlineSeconds") is not None,
        rejected=rejected,
        wants_topology=wants_topology(annotations),
        min_count=min(int(least), replicas.pods)
        if least.isdecimal() and int(least) and workload.kind == "Job"
        else None,
    )


def _container(found: Object) -> Container:
    name = str(found.get("name") or "")
    if stray := sorted((at(found, "resources") or {}).keys() - {"requests", "limits", "claims"}):
        raise UserError(f"Container {name} has resources.{stray[0]}.", "Put it under resources.limits.")
    sides = [at(found, f"resources.{side}") or {} for side in ("requests", "limits")]
    if not all(isinstance(side, dict) for side in sides):
        raise UserError(f"Container {name} has requests or limits that are not a map.", "Check the indentation.")
    return Container(name, *(FrozenMap({key: str(value) for key, value in side.items()}) for side in sides))
