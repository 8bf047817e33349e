"""MachineSets, Machines and MachineAutoscalers."""

from collections.abc import Iterable

import msgspec

from gpu_autoscale.codec.machine_api.templates import MachineSpec, spec_fingerprint, template_of
from gpu_autoscale.codec.meta import (
    Json,
    ObjectMeta,
    Reference,
    Wire,
    WireCondition,
    decoder,
    object_decoder,
    parse_time,
    unmet_message,
)
from gpu_autoscale.codec.node_groups.annotations import (
    MACHINE_AUTOSCALER,
    OUR_MARK,
    Replicas,
    annotated_autoscaler,
    removal_of,
    resized_of,
    size_annotations,
    usable_at,
)
from gpu_autoscale.codec.node_groups.managers import ManagedMeta, replicas_manager, replicas_writer
from gpu_autoscale.codec.node_groups.provider_errors import instance_state, provider_error
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import Autoscaler, Instance, Machine, NodeGroupSpec, ProviderError, ScalingRules

DELETE_MARK = "machine.openshift.io/delete-machine"
SET_LABEL = "machine.openshift.io/cluster-api-machineset"

_OLD_DELETE_MARK = "machine.openshift.io/cluster-api-delete-machine"
AUTOSCALER_ANNOTATIONS = (MACHINE_AUTOSCALER, *size_annotations("machine.openshift.io"))
_PAUSE_ANNOTATIONS = ("cluster.x-k8s.io/paused", "machine.openshift.io/paused")
_CLUSTER_API_AUTHORITY = ("ClusterAPI", "Migrating")
# In each provider's own spelling. On GCP, TERMINATED is an instance that is only stopped.
_STOPPED = ("stopped", "Stopped", "Deallocated", "STOPPED", "TERMINATED", "poweredOff", "SHUTOFF")
_INSTANCE_STATES = dict.fromkeys(_STOPPED, Instance.STOPPED) | {"terminated": Instance.GONE}


class _MachineTemplate(Wire):
    spec: MachineSpec = msgspec.field(default_factory=MachineSpec)


class _MachineSetSpec(Wire):
    replicas: Replicas = 1
    delete_policy: str = ""
    paused: bool = False
    template: _MachineTemplate = msgspec.field(default_factory=_MachineTemplate)
    authoritative_api: str = msgspec.field(default="", name="authoritativeAPI")


class _MachineSetStatus(Wire):
    conditions: list[WireCondition] = []
    authoritative_api: str = msgspec.field(default="", name="authoritativeAPI")


class _MachineSet(Wire):
    metadata: ManagedMeta
    spec: _MachineSetSpec
    status: _MachineSetStatus = msgspec.field(default_factory=_MachineSetStatus)


class _ProviderStatus(Wire):
    conditions: list[WireCondition] = []


class _MachineStatus(Wire):
    phase: str = ""
    node_ref: Reference = msgspec.field(default_factory=Reference)
    error_reason: str | None = None
    error_message: str | None = None
    provider_status: _ProviderStatus = msgspec.field(default_factory=_ProviderStatus)
    conditions: list[WireCondition] = []


class _MachineAutoscalerSpec(Wire):
    scale_target_ref: Reference
    min_replicas: int = 0
    max_replicas: int = 0


class _MachineAutoscaler(Wire):
    metadata: ObjectMeta
    spec: _MachineAutoscalerSpec


class MachineAutoscaler(Frozen, frozen=True):
    machine_set: str
    autoscaler: Autoscaler


_machine_set, _machine, _machine_autoscaler = (
    decoder(_MachineSet),
    object_decoder(MachineSpec, _MachineStatus),
    decoder(_MachineAutoscaler),
)


def decode_machine_set(raw: Json) -> NodeGroupSpec:
    wire = _machine_set(raw)
    meta = wire.metadata
    return NodeGroupSpec(
        name=meta.name,
        uid=meta.uid,
        resource_version=meta.resource_version,
        replicas=wire.spec.replicas,
        template=template_of(wire.spec.template.spec, meta.annotations),
        rules=scaling_rules(wire.spec.delete_policy or "Random"),
        paused=_is_paused(wire),
        handed_over=(wire.status.authoritative_api or wire.spec.authoritative_api) == "ClusterAPI",
        autoscaler=annotated_autoscaler(meta.annotations, "machine.openshift.io"),
        managed_by=replicas_manager(meta),
        machine_pool=meta.labels.get("hive.openshift.io/machine-pool", ""),
        replicas_writer=replicas_writer(meta),
        removal=removal_of(meta.annotations),
        resized=resized_of(meta.annotations),
    )


def scaling_rules(delete_policy: str) -> ScalingRules:
    return ScalingRules(
        nodeless_go_first=delete_policy == "Random",
        newcomers_go_first=delete_policy != "Oldest",
        # The controller's score for age rounds up to that of a marked Machine after about 374 days.
        ties_with_mark_after=365 * 86_400 if delete_policy == "Oldest" else None,
        delete_policy=delete_policy,
    )


def decode_machine(raw: Json) -> Machine:
    wire = _machine(raw)
    meta, status = wire.metadata, wire.status
    owner = next((owner.name for owner in meta.owner_references if owner.kind == "MachineSet"), "")
    mark = meta.annotations.get(DELETE_MARK, "")
    marked_by_others = mark not in ("", OUR_MARK) or bool(meta.annotations.get(_OLD_DELETE_MARK))
    return Machine(
        name=meta.name,
        node_group=owner or meta.labels.get(SET_LABEL, ""),
        uid=meta.uid,
        created=parse_time(meta.creation_timestamp),
        node=status.node_ref.name,
        provider_id=wire.spec.provider_id,
        template=spec_fingerprint(wire.spec),
        error=_error(status, on_gcp="machineType" in wire.spec.provider_spec.value),
        instance=_instance(meta, status),
        deleting=bool(meta.deletion_timestamp) or status.phase == "Deleting",
        deleting_since=parse_time(meta.deletion_timestamp),
        deletion_waits_for=unmet_message(status.conditions, ("Drainable", "Drained", "Terminable")),
        marked=mark == OUR_MARK,
        goes_first=marked_by_others or status.error_reason is not None or status.error_message is not None,
        usable_at=usable_at(meta.annotations),
    )


def decode_machine_autoscaler(raw: Json) -> MachineAutoscaler:
    wire = _machine_autoscaler(raw)
    target = wire.spec.scale_target_ref
    autoscaler = Autoscaler(wire.metadata.name, wire.spec.min_replicas, wire.spec.max_replicas)
    return MachineAutoscaler(target.name if target.kind in ("", "MachineSet") else "", autoscaler)


def with_autoscalers(
    machine_sets: Iterable[NodeGroupSpec], autoscalers: Iterable[MachineAutoscaler]
) -> list[NodeGroupSpec]:
    """A MachineAutoscaler counts from the moment it exists, before its operator has annotated the MachineSet."""
    by_set = {each.machine_set: each.autoscaler for each in autoscalers}
    targets = {autoscaler.name: machine_set for machine_set, autoscaler in by_set.items()}

    def resolved(machine_set: NodeGroupSpec) -> NodeGroupSpec:
        annotated = machine_set.autoscaler
        autoscaler = by_set.get(machine_set.name, annotated)
        if autoscaler is None:
            return machine_set
        copied_from = targets.get(annotated.name, "") if annotated else ""
        if copied_from not in ("", machine_set.name):
            autoscaler = msgspec.structs.replace(autoscaler, copied_from=copied_from)
        return msgspec.structs.replace(machine_set, autoscaler=autoscaler)

    return [resolved(each) for each in machine_sets]


def _is_paused(wire: _MachineSet) -> bool:
    return (
        wire.spec.paused
        or bool(wire.metadata.deletion_timestamp)
        or any(key in wire.metadata.annotations for key in _PAUSE_ANNOTATIONS)
        or any(each.type == "Paused" and each.status == "True" for each in wire.status.conditions)
        or (wire.status.authoritative_api or wire.spec.authoritative_api) in _CLUSTER_API_AUTHORITY
    )


def _instance(meta: ObjectMeta, status: _MachineStatus) -> Instance:
    if status.phase == "Failed" and (state := instance_state([status.error_message or ""])):
        return state
    return _INSTANCE_STATES.get(meta.annotations.get("machine.openshift.io/instance-state", ""), Instance.UNKNOWN)


def _error(status: _MachineStatus, on_gcp: bool) -> ProviderError | None:
    failed = status.phase == "Failed"
    if status.node_ref.name and not failed:  # it was created, whatever an old condition says
        return None
    conditions = (*status.provider_status.conditions, *status.conditions)
    failure_messages = [each.message for each in conditions if each.status == "False" or each.reason.endswith("Failed")]
    messages = [status.error_message or "", *failure_messages, status.error_reason or ""]
    return provider_error(messages, failed, never_ran_on_gcp=on_gcp and not status.node_ref.name)
