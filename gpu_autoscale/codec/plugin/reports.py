"""Events, Leases, and the status and settings that the plugin quotes in its answers."""

import msgspec

from gpu_autoscale.codec.core.config_maps import decode_config_map
from gpu_autoscale.codec.meta import (
    Json,
    ObjectMeta,
    Reference,
    Wire,
    WireCondition,
    decoder,
    object_decoder,
    parse_time,
)
from gpu_autoscale.model.evidence import (
    Leader,
    ObservedEvent,
    OperatorState,
    PublishedPool,
)
from gpu_autoscale.model.quantities import parse_duration
from gpu_autoscale.model.reasons.pools import PlansFailing, StaleView

KNATIVE_CONFIG, KNATIVE_DEADLINE = "config-deployment", "progress-deadline"
_STALLED = (StaleView.__name__, PlansFailing.__name__)


class _Series(Wire):
    last_observed_time: str | None = None


class _CoreEvent(Wire):
    metadata: ObjectMeta
    involved_object: Reference
    type: str = ""
    reason: str = ""
    message: str = ""
    series: _Series = msgspec.field(default_factory=_Series)
    source: dict[str, str] = {}
    reporting_component: str = ""
    last_timestamp: str | None = None
    event_time: str | None = None


class _HeldLeaseSpec(Wire):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: str = ""


class _PoolStatus(Wire):
    mode: str = ""
    nodes: int = 0
    on_their_way: int = 0
    gpus: int = 0
    gpus_in_use: int = 0
    pending_pods: int = 0
    conditions: list[WireCondition] = []


class _Toggle(Wire):
    enabled: bool = True


class _Exporter(_Toggle):
    service_monitor: _Toggle = msgspec.field(default_factory=_Toggle)


class _OperatorSpec(Wire):
    dcgm_exporter: _Exporter = msgspec.field(default_factory=_Exporter)


class _OperatorStatus(Wire):
    state: str = ""
    conditions: list[WireCondition] = []


_event, _lease, _pool, _policy = (
    decoder(_CoreEvent),
    object_decoder(_HeldLeaseSpec, Wire),
    object_decoder(Wire, _PoolStatus),
    object_decoder(_OperatorSpec, _OperatorStatus),
)


def decode_event(raw: Json) -> ObservedEvent:
    wire = _event(raw)
    subject, last = wire.involved_object, wire.series.last_observed_time or wire.last_timestamp or wire.event_time
    return ObservedEvent(
        kind=subject.kind,
        namespace=subject.namespace or wire.metadata.namespace,
        name=subject.name,
        uid=subject.uid,
        reason=wire.reason,
        message=wire.message,
        source=wire.source.get("component") or wire.reporting_component,
        at=parse_time(last or wire.metadata.creation_timestamp),
        warning=wire.type == "Warning",
    )


def decode_lease(raw: Json) -> Leader:
    wire = _lease(raw)
    spec, renewed = wire.spec, parse_time(wire.spec.renew_time)
    return Leader(wire.metadata.name, spec.holder_identity, renewed + spec.lease_duration_seconds, renewed)


def decode_published_pool(raw: Json) -> PublishedPool:
    wire = _pool(raw)
    status = wire.status
    return PublishedPool(
        name=wire.metadata.name,
        mode=status.mode,
        nodes=status.nodes,
        on_their_way=status.on_their_way,
        gpus=status.gpus,
        gpus_used=status.gpus_in_use,
        pending_pods=status.pending_pods,
        remarks=tuple(condition.message for condition in status.conditions if condition.message),
        stalled=next((each.message for each in status.conditions if each.reason in _STALLED), ""),
    )


def decode_operator(raw: Json) -> OperatorState:
    wire = _policy(raw)
    errors = (each.message for each in wire.status.conditions if each.type == "Error" and each.status == "True")
    return OperatorState(
        name=wire.metadata.name,
        state=wire.status.state,
        message=next(errors, ""),
        exports_metrics=wire.spec.dcgm_exporter.enabled,
        has_service_monitor=wire.spec.dcgm_exporter.service_monitor.enabled,
    )


def decode_progress_deadline(raw: Json) -> float | None:
    text = decode_config_map(raw).data.get(KNATIVE_DEADLINE)
    return parse_duration(text) if text else None
