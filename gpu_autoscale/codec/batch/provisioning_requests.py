"""ProvisioningRequests, with which Kueue asks for a job's nodes before it admits the job."""

from typing import Any

from gpu_autoscale.codec.meta import (
    Json,
    ObjectMeta,
    Reference,
    Wire,
    WireCondition,
    decoder,
    encode_condition,
    parse_time,
)
from gpu_autoscale.model.actions import AnswerProvisioningRequest
from gpu_autoscale.model.gangs import CHECK_CAPACITY, Condition, PodSet, ProvisioningRequest


class _RequestedPodSet(Wire):
    pod_template_ref: Reference
    count: int


class _ProvisioningRequestSpec(Wire):
    provisioning_class_name: str
    pod_sets: list[_RequestedPodSet]
    parameters: dict[str, str] = {}


class _ProvisioningRequestStatus(Wire):
    conditions: list[WireCondition] = []


class _ProvisioningRequest(Wire):
    metadata: ObjectMeta
    spec: _ProvisioningRequestSpec
    status: _ProvisioningRequestStatus | None = None


_provisioning_request = decoder(_ProvisioningRequest)


def decode_provisioning_request(raw: Json) -> ProvisioningRequest:
    wire = _provisioning_request(raw)
    conditions = wire.status.conditions if wire.status else []
    parameters, only_checks = wire.spec.parameters, wire.spec.provisioning_class_name == CHECK_CAPACITY
    valid_for = parameters.get("ValidUntilSeconds", "")
    return ProvisioningRequest(
        namespace=wire.metadata.namespace,
        name=wire.metadata.name,
        uid=wire.metadata.uid,
        resource_version=wire.metadata.resource_version,
        created=parse_time(wire.metadata.creation_timestamp),
        provisioning_class=wire.spec.provisioning_class_name,
        pod_sets=tuple(PodSet(each.pod_template_ref.name, each.count) for each in wire.spec.pod_sets),
        no_retry=only_checks and parameters.get("noRetry") == "true",
        processor=parameters.get("processorInstance", "") if only_checks else "",
        valid_for=int(valid_for) if not only_checks and valid_for.isdecimal() and len(valid_for) < 10 else None,
        conditions=tuple(
            Condition(
                each.type, each.status == "True", each.reason, each.message, parse_time(each.last_transition_time)
            )
            for each in conditions
        ),
    )


def provisioning_request_patch(action: AnswerProvisioningRequest) -> dict[str, Any]:
    """A merge patch for the status subresource."""
    return {
        "metadata": {"resourceVersion": action.provisioning_request.resource_version},
        "status": {"conditions": [encode_condition(condition) for condition in action.conditions]},
    }
