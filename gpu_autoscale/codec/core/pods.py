"""Pods, and the objects that describe or protect them.

A cluster has far more pods than anything else, so whatever replicas have in common is held once.
"""

import re
from collections.abc import Mapping
from hashlib import blake2b
from typing import Any

import msgspec
from msgspec.structs import replace

from gpu_autoscale.codec.core import pod_failures
from gpu_autoscale.codec.core.pod_requests import ContainerStatus, per_container, requests_of
from gpu_autoscale.codec.core.pod_spec import (
    PodClaim,
    PodSpec,
    WireToleration,
    host_ports,
    node_terms,
    pod_terms,
    preferred_nodes,
    prefers_spread,
    spreads,
    tolerations,
)
from gpu_autoscale.codec.core.pod_start import start_times
from gpu_autoscale.codec.gpu.pod_gpus import devices_by_cdi, devices_by_variable, gpu_fraction, may_use_gpus_unseen
from gpu_autoscale.codec.meta import (
    Json,
    LabelSelector,
    ObjectMeta,
    OwnerReference,
    Wire,
    WireCondition,
    decoder,
    labels_of,
    object_decoder,
    parse_time,
    selector_of,
    shared,
    shared_text,
)
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.health import KubeletFailure
from gpu_autoscale.model.pods import (
    DeviceClaimRef,
    DisruptionBudget,
    GangRef,
    Needs,
    Owner,
    Pod,
    PodStartTimes,
    Unschedulable,
)
from gpu_autoscale.model.quantities import parse_duration

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_CONSUMES_REQUEST = "autoscaling.x-k8s.io/consume-provisioning-request"
_OLD_CONSUMES_REQUEST = "cluster-autoscaler.kubernetes.io/consume-provisioning-request"
REQUIRED_TOPOLOGY, _LONGEST_LABEL_KEY = "kueue.x-k8s.io/podset-required-topology", 317
_DELAY = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay"
_AS_DAEMON = "cluster-autoscaler.kubernetes.io/daemonset-pod"
# In managedFields, which are slow to decode. Whoever created the pod set nodeName: a binding is not recorded there.
_NAMES_ITS_NODE = re.compile(rb'"f:nodeName"')
_NAME = re.compile(r"[\w.-]{1,253}", re.ASCII)
_KUEUE_GROUP_SIZE = "kueue.x-k8s.io/pod-group-total-count"
_LWS = "leaderworkerset.sigs.k8s.io/"
# A pod can carry several of these. Those that a scheduler enforces come first.
_GANG_KEYS = {
    "kueue.x-k8s.io/pod-group-name": "Kueue",
    "scheduling.x-k8s.io/pod-group": "Coscheduling",
    "scheduling.k8s.io/group-name": "Volcano",
    "scheduling.volcano.sh/group-name": "Volcano",
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "training.kubeflow.org/job-name": "PyTorchJob",
}
_ANY_GANG_KEY = frozenset((*_GANG_KEYS, f"{_LWS}name"))
_MOST_COMMON_PARTS = 4096
_common_parts: dict[bytes, tuple[Pod, bool]] = {}
# OpenShift's Deployments whose emptyDir is scratch space. Their operator would undo a safe-to-evict annotation.
# The image registry is not one of them: with emptyDir storage, the volume holds the cluster's images.
_STATELESS_DEPLOYMENTS = {
    "openshift-monitoring": ("kube-state-metrics", "metrics-server", "prometheus-adapter", "thanos-querier"),
}
# The DaemonSet controller adds these to every pod that it makes.
_DAEMON_TOLERATIONS = [
    WireToleration(f"node.kubernetes.io/{condition}", "Exists", effect=effect)
    for effect, conditions in {
        "NoExecute": ("not-ready", "unreachable"),
        "NoSchedule": ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"),
    }.items()
    for condition in conditions
]


class _PodStatus(Wire):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: list[WireCondition] = []
    start_time: str | None = None
    nominated_node_name: str = ""
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: list[PodClaim] = []


class _Pod(Wire):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: _PodStatus = msgspec.field(default_factory=_PodStatus)


class _PodTemplate(Wire):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    template: _Pod = msgspec.field(default_factory=_Pod)


class _DaemonSet(Wire):
    metadata: ObjectMeta
    spec: _PodTemplate


class _BudgetSpec(Wire):
    selector: LabelSelector | None = None


class _BudgetStatus(Wire):
    disruptions_allowed: int = 0
    observed_generation: int | None = None


_pod, _pod_template = decoder(_Pod), decoder(_PodTemplate)
_daemon_set, _budget = decoder(_DaemonSet), object_decoder(_BudgetSpec, _BudgetStatus)


def decode_pod(raw: Json) -> Pod:
    wire = _pod(raw)
    pod = _to_pod(wire)
    if pod.node and pod.owner and _NAMES_ITS_NODE.search(raw):
        pod = replace(pod, pinned=True)
    if wire.status.phase == "Failed" and wire.status.reason:
        return replace(pod, failure=_kubelet_failure(wire.status, pod.started or pod.created, raw))
    return pod


def _kubelet_failure(status: _PodStatus, started: float, raw: Json) -> KubeletFailure | None:
    """None for a pod that ran, and was ended for a cause that is not the node's."""
    if status.reason == pod_failures.ADMISSION_ERROR:
        return pod_failures.admission_failure(status.message, started, raw)
    if status.reason == pod_failures.EVICTED:
        times = {each.type: parse_time(each.last_transition_time) for each in status.conditions}
        return pod_failures.eviction(status.message, times.get("DisruptionTarget") or max([started, *times.values()]))
    if status.reason == "DeadlineExceeded":
        return None
    # The kubelet words a refusal itself. Any other message may be anyone's, and a snapshot would keep it.
    refused = status.reason.startswith("OutOf") or status.reason.endswith(
        ("AffinityError", "AlignmentError", "Affinity")
    )
    return pod_failures.other(status.message if refused else "", started)


def decode_pod_template(raw: Json) -> Pod:
    wire = _pod_template(raw)
    return _from_template(wire.template, wire.metadata.namespace, wire.metadata.name)


def decode_daemon_set(raw: Json) -> Pod:
    """The pod that it puts on each node."""
    wire = _daemon_set(raw)
    template = wire.spec.template
    template.spec.tolerations += _DAEMON_TOLERATIONS
    template.metadata.owner_references = [OwnerReference("DaemonSet", wire.metadata.name, controller=True)]
    return _from_template(template, wire.metadata.namespace, wire.metadata.name)


def pod_from_template(template: dict[str, Any], namespace: str, name: str) -> Pod:
    """The pod that a workload's `{metadata, spec}` would make."""
    return _from_template(_pod(msgspec.json.encode(template)), namespace, name)


def decode_disruption_budget(raw: Json) -> DisruptionBudget:
    wire = _budget(raw)
    # The Eviction API refuses while the status is older than the spec.
    stale = wire.status.observed_generation is not None and wire.status.observed_generation < wire.metadata.generation
    return DisruptionBudget(
        namespace=wire.metadata.namespace,
        name=wire.metadata.name,
        selector=selector_of(wire.spec.selector),
        disruptions_allowed=0 if stale else wire.status.disruptions_allowed,
    )


def _from_template(template: _Pod, namespace: str, name: str) -> Pod:
    given, spec = template.metadata, template.spec
    meta = ObjectMeta(
        name, namespace, labels=given.labels, annotations=given.annotations, owner_references=given.owner_references
    )
    classes = tuple(v.ephemeral.volume_claim_template.spec.storage_class_name for v in spec.volumes if v.ephemeral)
    spec.volumes = [volume for volume in spec.volumes if not volume.ephemeral]
    return replace(_to_pod(_Pod(meta, spec)), volume_classes=classes, priority_class=spec.priority_class_name)


def _to_pod(wire: _Pod) -> Pod:
    meta, spec, status = wire.metadata, wire.spec, wire.status
    controller, created = meta.controller, parse_time(meta.creation_timestamp)
    common, asks_for_devices = _common_part(wire, controller)
    pod = replace(
        common,
        namespace=shared_text(meta.namespace),
        name=meta.name,
        uid=meta.uid,
        created=created,
        labels=labels_of(meta.labels),
        owner=shared(Owner(controller.kind, controller.name)) if controller else None,
        volume_claims=_volume_claims(wire) if spec.volumes else (),
        local_data=bool(spec.volumes) and _has_local_data(wire),
        device_claims=_device_claims(wire) if spec.resource_claims else (),
        gang=None
        if _ANY_GANG_KEY.isdisjoint(meta.labels) and _ANY_GANG_KEY.isdisjoint(meta.annotations)
        else _gang(meta),
        node=shared_text(spec.node_name),
        nominated_node=status.nominated_node_name,
        unschedulable=None if spec.node_name else _unschedulable(status, created),
        started=parse_time(status.start_time),
        start_times=_start_times(status) if asks_for_devices else None,
        ready=asks_for_devices and any((each.type, each.status) == ("Ready", "True") for each in status.conditions),
        waiting=_waiting(status),
        finished=status.phase in ("Succeeded", "Failed"),
        deleting=bool(meta.deletion_timestamp),
        gone_by=parse_time(meta.deletion_timestamp),
    )
    return _with_annotations(pod, meta.annotations, asks_for_devices) if meta.annotations else pod


def _with_annotations(pod: Pod, annotations: Mapping[str, str], asks_for_devices: bool) -> Pod:
    fraction, visible = gpu_fraction(annotations), pod.visible_devices or devices_by_cdi(annotations)
    return replace(
        pod,
        gpu_fraction=fraction,
        visible_devices=visible,
        as_daemon=annotations.get(_AS_DAEMON) == "true" and not (fraction or visible or asks_for_devices),
        scale_up_delay=_scale_up_delay(annotations[_DELAY]) if _DELAY in annotations else 0,
        provisioning_request=annotations.get(_CONSUMES_REQUEST) or annotations.get(_OLD_CONSUMES_REQUEST, ""),
        required_topology=annotations.get(REQUIRED_TOPOLOGY, "")[:_LONGEST_LABEL_KEY],
        static="kubernetes.io/config.mirror" in annotations,
        safe_to_evict={"true": True, "false": False}.get(annotations.get(SAFE_TO_EVICT, "").lower()),
    )


def _common_part(wire: _Pod, controller: OwnerReference | None) -> tuple[Pod, bool]:
    """What replicas have in common, worked out once, and whether they ask for devices."""
    spec, status = replace(wire.spec, volumes=[], node_name=wire.spec.node_name and "bound"), wire.status
    if spec.node_name and controller and controller.kind == "DaemonSet":  # its affinity only names its own node
        spec.affinity = replace(spec.affinity, node_affinity=None)
    by_labels = spec.affinity.pod_affinity or spec.affinity.pod_anti_affinity or spec.topology_spread_constraints
    labels = wire.metadata.labels if by_labels else {}
    statuses = status.container_statuses + status.init_container_statuses
    infeasible = ("PodResizePending", "Infeasible") in [(each.type, each.reason) for each in status.conditions]
    sizes = [(each.name, each.resources, each.allocated_resources) for each in statuses]
    # A digest, because the spec holds environment values, which must not stay in memory.
    key = blake2b(msgspec.json.encode((spec, labels, sizes, infeasible)), digest_size=16).digest()
    if found := _common_parts.get(key):
        return found
    needs = shared(_needs(spec, labels, requests_of(spec, statuses, infeasible)))
    common = Pod(
        namespace="",
        name="",
        needs=needs,
        visible_devices=devices_by_variable(spec),
        may_use_gpus_unseen=may_use_gpus_unseen(spec),
        prefers_spread=prefers_spread(spec),
        priority=spec.priority,
        preferred_nodes=() if spec.node_name else shared(preferred_nodes(spec.affinity.node_affinity)),
        scheduler=shared_text(spec.scheduler_name or "default-scheduler"),
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        grace_seconds=spec.termination_grace_period_seconds,
    )
    if len(_common_parts) >= _MOST_COMMON_PARTS:
        _common_parts.clear()
    _common_parts[key] = found = common, bool(spec.resource_claims) or any("/" in name for name in needs.requests)
    return found


def _needs(spec: PodSpec, labels: Mapping[str, str], requests: FrozenMap[int]) -> Needs:
    affinity = spec.affinity.node_affinity
    return Needs(
        requests=requests,
        per_container=per_container(spec, requests),
        node_selector=labels_of(spec.node_selector),
        node_affinity=node_terms(affinity.required_during_scheduling_ignored_during_execution) if affinity else (),
        tolerations=shared(tolerations(spec.tolerations)),
        affinity=pod_terms(spec.affinity.pod_affinity, labels),
        anti_affinity=pod_terms(spec.affinity.pod_anti_affinity, labels),
        spread=spreads(spec, labels),
        host_ports=tuple(host_ports(spec)),
    )


def _scale_up_delay(text: str) -> float:
    """As in the cluster autoscaler, one that is no duration is none."""
    try:
        return parse_duration(text)
    except UserError:
        return 0


def _volume_claims(wire: _Pod) -> tuple[str, ...]:
    return tuple(
        volume.persistent_volume_claim.claim_name
        if volume.persistent_volume_claim
        else f"{wire.metadata.name}-{volume.name}"
        for volume in wire.spec.volumes
        if volume.persistent_volume_claim or volume.ephemeral
    )


def _device_claims(wire: _Pod) -> tuple[DeviceClaimRef, ...]:
    generated = {each.name: each.resource_claim_name for each in wire.status.resource_claim_statuses}
    return tuple(
        DeviceClaimRef(each.resource_claim_name or generated.get(each.name, ""), each.resource_claim_template_name)
        for each in wire.spec.resource_claims
    )


def _gang(meta: ObjectMeta) -> GangRef | None:
    for key, kind in _GANG_KEYS.items():
        if name := meta.labels.get(key) or meta.annotations.get(key):
            return _gang_ref(kind, name, meta.annotations.get(_KUEUE_GROUP_SIZE, "") if kind == "Kueue" else "")
    # Each replica of a LeaderWorkerSet is a gang of its own. It takes the name of its leader pod.
    if (name := meta.labels.get(f"{_LWS}name")) and (group := meta.labels.get(f"{_LWS}group-index")):
        return _gang_ref("LeaderWorkerSet", f"{name}-{group}", meta.annotations.get(f"{_LWS}size", ""))
    return None


def _gang_ref(kind: str, name: str, size: str) -> GangRef:
    if not _NAME.fullmatch(name):  # an annotation can hold anything, and this name goes into our sentences
        name = ascii(name[:60])
    return shared(GangRef(kind, name, int(size) if size.isdecimal() and len(size) < 10 else 0))


def _waiting(status: _PodStatus) -> str:
    for each in (*status.init_container_statuses, *status.container_statuses):
        if each.state.waiting and each.state.waiting.reason not in ("", "ContainerCreating", "PodInitializing"):
            return shared_text(each.state.waiting.reason)
    return ""


def _start_times(status: _PodStatus) -> PodStartTimes | None:
    started = parse_time(status.start_time)
    return start_times(started, status.init_container_statuses, status.container_statuses, status.conditions)


def _unschedulable(status: _PodStatus, created: float) -> Unschedulable | None:
    for each in status.conditions:
        if (each.type, each.status, each.reason) == ("PodScheduled", "False", "Unschedulable"):
            return Unschedulable(parse_time(each.last_transition_time) or created, shared_text(each.message))
    return None


def _has_local_data(wire: _Pod) -> bool:
    disposable = wire.metadata.annotations.get(f"{SAFE_TO_EVICT}-local-volumes", "").replace(" ", "").split(",")
    volumes = [volume for volume in wire.spec.volumes if volume.name not in disposable]
    if any(volume.host_path for volume in volumes):
        return True
    on_disk = any(volume.empty_dir and not volume.empty_dir.medium for volume in volumes)
    return on_disk and not _is_stateless(wire.metadata)


def _is_stateless(meta: ObjectMeta) -> bool:
    owner = meta.controller
    if owner is None or owner.kind != "ReplicaSet":
        return False
    # A Deployment names its ReplicaSets after itself, with a hash at the end.
    names = _STATELESS_DEPLOYMENTS.get(meta.namespace, ())
    return owner.name in names or owner.name.rpartition("-")[0] in names
