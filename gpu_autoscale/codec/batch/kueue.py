"""Kueue's objects, in v1beta1 and v1beta2."""

from collections import Counter
from typing import Any

import msgspec

from gpu_autoscale.codec.core.pods import pod_from_template
from gpu_autoscale.codec.meta import (
    Json,
    LabelSelector,
    ObjectMeta,
    Quantities,
    Wire,
    WireCondition,
    amounts_of,
    decoder,
    object_decoder,
    parse_time,
    selector_of,
)
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import Owner, Toleration
from gpu_autoscale.model.quantities import parse_amount
from gpu_autoscale.model.queues import (
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    Flavor,
    LocalQueue,
    QueuedWork,
    Quota,
    RequestConfig,
)
from gpu_autoscale.model.workloads import Part

_TOPOLOGY_ANNOTATIONS = tuple(
    f"kueue.x-k8s.io/podset-{kind}-topology" for kind in ("required", "preferred", "unconstrained", "slice-required")
)


class _FlavorTaint(Wire):
    key: str
    value: str = ""
    effect: str = ""


class _ResourceFlavorSpec(Wire):
    topology_name: str = ""
    node_taints: list[_FlavorTaint] = []
    node_labels: dict[str, str] = {}
    tolerations: list[Toleration] = []


_flavor = object_decoder(_ResourceFlavorSpec, Wire)


def decode_flavor(raw: Json) -> Flavor:
    wire = _flavor(raw)
    spec = wire.spec
    return Flavor(
        name=wire.metadata.name,
        node_labels=FrozenMap(spec.node_labels),
        tolerations=tuple(spec.tolerations),
        taints=tuple(Taint(key=each.key, value=each.value, effect=each.effect) for each in spec.node_taints),
        topology=spec.topology_name,
    )


class _ResourceQuota(Wire):
    name: str
    nominal_quota: str | float = 0
    borrowing_limit: str | float | None = None
    lending_limit: str | float | None = None
    total: str | float = 0


class _FlavorQuotas(Wire):
    name: str
    resources: list[_ResourceQuota] = []


class _ResourceGroup(Wire):
    flavors: list[_FlavorQuotas] = []


class _CheckRule(Wire):
    name: str
    on_flavors: list[str] = []


class _CheckStrategy(Wire):
    admission_checks: list[_CheckRule] = []


class _QueueSpec(Wire):
    """Of a ClusterQueue, a LocalQueue, or one of the small kinds that they refer to."""

    cohort: str = ""  # v1beta1
    cohort_name: str = ""
    resource_groups: list[_ResourceGroup] = []
    stop_policy: str = "None"
    namespace_selector: LabelSelector | None = None
    queueing_strategy: str = ""
    admission_checks: list[str] = []  # v1beta1
    admission_checks_strategy: _CheckStrategy = msgspec.field(default_factory=_CheckStrategy)
    cluster_queue: str = ""
    parent: str = ""  # v1alpha1
    parent_name: str = ""
    controller_name: str = ""
    preemption: dict[str, Any] = {}
    flavor_fungibility: dict[str, str] = {}
    parameters: dict[str, str] = {}
    provisioning_class_name: str = ""
    managed_resources: tuple[str, ...] = ()
    levels: list[dict[str, str]] = []


class _QueueStatus(Wire):
    flavors_reservation: list[_FlavorQuotas] = []
    conditions: list[WireCondition] = []


class _Queue(Wire):
    metadata: ObjectMeta
    spec: _QueueSpec = msgspec.field(default_factory=_QueueSpec)
    status: _QueueStatus = msgspec.field(default_factory=_QueueStatus)


_queue = decoder(_Queue)


def decode_cluster_queue(raw: Json) -> ClusterQueue:
    wire = _queue(raw)
    spec, stopped = wire.spec, wire.spec.stop_policy != "None"
    inactive_messages = (
        c.message or c.reason for c in wire.status.conditions if c.type == "Active" and c.status == "False"
    )
    rules = [*map(_CheckRule, spec.admission_checks), *spec.admission_checks_strategy.admission_checks]
    return ClusterQueue(
        name=wire.metadata.name,
        cohort=spec.cohort_name or spec.cohort,
        quotas=_quotas(wire),
        inactive=next(inactive_messages, f"its stopPolicy is {spec.stop_policy}" if stopped else ""),
        stopped=stopped,
        namespace_selector=selector_of(spec.namespace_selector),
        strict_order=spec.queueing_strategy == "StrictFIFO",
        preempts_own=spec.preemption.get("withinClusterQueue", "Never") != "Never",
        reclaims=spec.preemption.get("reclaimWithinCohort", "Never") != "Never",
        avoids_borrowing=spec.flavor_fungibility.get("whenCanBorrow") == "TryNextFlavor",
        checks=FrozenMap({rule.name: tuple(rule.on_flavors) for rule in rules}),
    )


def decode_cohort(raw: Json) -> Cohort:
    wire = _queue(raw)
    return Cohort(name=wire.metadata.name, parent=wire.spec.parent_name or wire.spec.parent, quotas=_quotas(wire))


def _quotas(wire: _Queue) -> tuple[Quota, ...]:
    used = {(f.name, each.name): each.total for f in wire.status.flavors_reservation for each in f.resources}
    return tuple(
        Quota(
            flavor=flavor.name,
            resource=each.name,
            nominal=parse_amount(each.name, each.nominal_quota),
            borrowing_limit=None if each.borrowing_limit is None else parse_amount(each.name, each.borrowing_limit),
            lending_limit=None if each.lending_limit is None else parse_amount(each.name, each.lending_limit),
            used=parse_amount(each.name, used.get((flavor.name, each.name), 0)),
            group=index,
        )
        for index, group in enumerate(wire.spec.resource_groups)
        for flavor in group.flavors
        for each in flavor.resources
    )


def decode_local_queue(raw: Json) -> tuple[str, LocalQueue]:
    """With its namespace/name."""
    wire = _queue(raw)
    queue = LocalQueue(wire.spec.cluster_queue, stopped=wire.spec.stop_policy != "None")
    return f"{wire.metadata.namespace}/{wire.metadata.name}", queue


def decode_admission_check(raw: Json) -> AdmissionCheck:
    wire = _queue(raw)
    return AdmissionCheck(wire.metadata.name, wire.spec.controller_name, wire.spec.parameters.get("name", ""))


def decode_request_config(raw: Json) -> tuple[str, RequestConfig]:
    wire = _queue(raw)
    spec, given = wire.spec, wire.spec.parameters
    no_retry, processor = given.get("noRetry") == "true", given.get("processorInstance", "")
    return wire.metadata.name, RequestConfig(spec.provisioning_class_name, spec.managed_resources, no_retry, processor)


def decode_topology(raw: Json) -> tuple[str, tuple[str, ...]]:
    wire = _queue(raw)
    return wire.metadata.name, tuple(level["nodeLabel"] for level in wire.spec.levels)


def wants_topology(annotations: dict[str, Any]) -> bool:
    return any(key in annotations for key in _TOPOLOGY_ANNOTATIONS)


class _TopologyRequest(Wire):
    required: str = ""
    preferred: str = ""
    unconstrained: bool | None = None
    pod_set_slice_required_topology: str = ""


class _WorkloadPodSet(Wire):
    count: int = 1
    min_count: int | None = None
    topology_request: _TopologyRequest = msgspec.field(default_factory=_TopologyRequest)
    template: dict[str, Any] = {}


class _WorkloadSpec(Wire):
    queue_name: str = ""
    priority: int = 0
    active: bool = True
    pod_sets: list[_WorkloadPodSet] = []


class _PodSetAssignment(Wire):
    resource_usage: Quantities = {}
    flavors: dict[str, str] = {}
    delayed_topology_request: str = ""


class _Admission(Wire):
    cluster_queue: str = ""
    pod_set_assignments: list[_PodSetAssignment] = []


class _AdmissionCheckState(Wire):
    name: str
    state: str = ""
    message: str = ""


class _WorkloadStatus(Wire):
    admission: _Admission = msgspec.field(default_factory=_Admission)
    conditions: list[WireCondition] = []
    admission_checks: list[_AdmissionCheckState] = []
    requeue_state: dict[str, Any] = {}


class _KueueWorkload(Wire):
    metadata: ObjectMeta
    spec: _WorkloadSpec = msgspec.field(default_factory=_WorkloadSpec)
    status: _WorkloadStatus = msgspec.field(default_factory=_WorkloadStatus)


_workload = decoder(_KueueWorkload)


def decode_queued_work(raw: Json) -> QueuedWork:
    wire = _workload(raw)
    meta, status = wire.metadata, wire.status
    true_conditions = {each.type: each for each in status.conditions if each.status == "True"}
    evicted, reserved = true_conditions.get("Evicted"), true_conditions.get("QuotaReserved")
    assigned = status.admission.pod_set_assignments
    # Kueue sends work that timed out waiting for its pods to the back of the queue.
    requeued = evicted.last_transition_time if evicted and evicted.reason == "PodsReadyTimeout" else ""
    quota_messages = (
        each.message for each in status.conditions if each.type == "QuotaReserved" and each.status == "False"
    )
    return QueuedWork(
        namespace=meta.namespace,
        name=meta.name,
        owners=tuple(Owner(each.kind, each.name) for each in meta.owner_references),
        queue=wire.spec.queue_name,
        priority=wire.spec.priority,
        queued_at=parse_time(requeued or meta.creation_timestamp),
        requests=_requests(wire),
        pod_sets=() if status.admission.cluster_queue else tuple(_part(each, meta) for each in wire.spec.pod_sets),
        reserved_in=status.admission.cluster_queue,
        admitted="Admitted" in true_conditions,
        active=wire.spec.active,
        finished="Finished" in true_conditions,
        message=next(quota_messages, ""),
        flavors=tuple(dict.fromkeys(flavor for each in assigned for flavor in each.flavors.values())),
        reserved_at=parse_time(reserved.last_transition_time) if reserved else 0,
        check_failed=any(each.state in ("Retry", "Rejected") for each in status.admission_checks),
        lacks_topology=any(each.delayed_topology_request == "Pending" for each in assigned),
        requeue_at=parse_time(status.requeue_state.get("requeueAt")),
        evicted_because=evicted.message if evicted else "",
        pending_checks=FrozenMap({c.name: c.message for c in status.admission_checks if c.state != "Ready"}),
    )


def _part(pod_set: _WorkloadPodSet, meta: ObjectMeta) -> Part:
    """With the fewest pods that Kueue may admit."""
    pod = pod_from_template(pod_set.template, meta.namespace, meta.name)
    return Part(
        pod=msgspec.structs.replace(pod, required_topology=pod_set.topology_request.required),
        count=pod_set.min_count or pod_set.count,
        min_count=pod_set.min_count,
        wants_topology=pod_set.topology_request != _TopologyRequest(),
    )


def _requests(wire: _KueueWorkload) -> FrozenMap[int]:
    """The quota that it holds, which after a partial admission is less than it asked for. With none, its requests."""
    total: Counter[str] = Counter()
    for assignment in wire.status.admission.pod_set_assignments:
        total.update(amounts_of(assignment.resource_usage))
    if not total:
        for pod_set in wire.spec.pod_sets:
            pod = pod_from_template(pod_set.template, wire.metadata.namespace, wire.metadata.name)
            total.update({name: amount * pod_set.count for name, amount in pod.needs.requests.items()})
    return FrozenMap(total)
