"""Cluster API's Machines."""

from collections.abc import Mapping

import msgspec

from gpu_autoscale.codec.meta import (
    Json,
    Reference,
    Wire,
    WireCondition,
    object_decoder,
    parse_time,
)
from gpu_autoscale.codec.node_groups.annotations import OUR_MARK, usable_at
from gpu_autoscale.codec.node_groups.provider_errors import instance_state, provider_error
from gpu_autoscale.model.machines import Machine, ProviderError

GROUP, VERSIONS = "cluster.x-k8s.io", ("v1beta2", "v1beta1")
DELETE_MARK, PAUSED = f"{GROUP}/delete-machine", f"{GROUP}/paused"
# On a spot node whose provider reports that. Of the providers that we read, only AWS's does.
SPOT_LABEL = f"{GROUP}/interruptible"
DEPLOYMENT_LABEL, SET_LABEL = f"{GROUP}/deployment-name", f"{GROUP}/set-name"
NODE_POOL = "hypershift.openshift.io/nodePool"  # on what HyperShift makes: the NodePool's namespace/name


class VersionedStatus(Wire):
    conditions: list[WireCondition] = []
    failure_reason: str = ""
    failure_message: str = ""


class _Deprecated(Wire):
    v1beta1: VersionedStatus = msgspec.field(default_factory=VersionedStatus)


class ClusterApiStatus(VersionedStatus):
    """Each version of the API carries the other's conditions in a field of their own."""

    v1beta2: VersionedStatus = msgspec.field(default_factory=VersionedStatus)
    deprecated: _Deprecated = msgspec.field(default_factory=_Deprecated)
    node_ref: Reference = msgspec.field(default_factory=Reference)  # of a Machine

    def all_conditions(self) -> list[WireCondition]:
        return [*self.conditions, *self.v1beta2.conditions, *self.deprecated.v1beta1.conditions]

    def holds(self, condition: str) -> bool:
        return any(each.type == condition and each.status == "True" for each in self.all_conditions())


class _ClusterApiMachineSpec(Wire):
    provider_id: str = msgspec.field(default="", name="providerID")


class ClusterApiMachine(Machine, frozen=True, kw_only=True):
    """It refers to a copy of its template, so only its MachineSet can tell which template that was."""

    owner: str = ""  # its MachineSet, as namespace/name
    node_pool: str = ""
    paused: bool = False


_machine = object_decoder(_ClusterApiMachineSpec, ClusterApiStatus)


def decode_machine(raw: Json) -> ClusterApiMachine:
    wire = _machine(raw)
    meta, status = wire.metadata, wire.status
    mark = meta.annotations.get(DELETE_MARK)  # even an empty one counts
    owner = next((each.name for each in meta.owner_references if each.kind == "MachineSet"), "")
    owner = owner or meta.labels.get(SET_LABEL, "")
    return ClusterApiMachine(
        name=f"{meta.namespace}/{meta.name}",
        node_group=group_name(meta.namespace, meta.labels, owner),
        uid=meta.uid,
        created=parse_time(meta.creation_timestamp),
        node=status.node_ref.name,
        provider_id=wire.spec.provider_id,
        error=_error(status),
        instance=instance_state(_failures(status)),
        deleting=bool(meta.deletion_timestamp),
        deleting_since=parse_time(meta.deletion_timestamp),
        deletion_waits_for=next(
            (each.message[:500] for each in status.all_conditions() if each.type == "Deleting"), ""
        ),
        marked=mark == OUR_MARK,
        # Up to Cluster API 1.8, which serves only v1beta1, a failed Machine ties with a marked one.
        goes_first=mark not in (None, OUR_MARK) or bool(status.failure_reason or status.failure_message),
        usable_at=usable_at(meta.annotations),
        owner=f"{meta.namespace}/{owner}" if owner else "",
        node_pool=meta.annotations.get(NODE_POOL, ""),
        paused=PAUSED in meta.annotations,
    )


def group_name(namespace: str, labels: Mapping[str, str], node_group: str) -> str:
    """A Machine's MachineDeployment, or else its MachineSet. A control plane's Machine has neither."""
    name = labels.get(DEPLOYMENT_LABEL) or node_group
    return f"{namespace}/{name}" if name else ""


def _failures(status: ClusterApiStatus) -> list[str]:
    unready = (each for each in status.all_conditions() if (each.type, each.status) == ("InfrastructureReady", "False"))
    return [
        status.failure_message,
        status.deprecated.v1beta1.failure_message,
        *(f"{c.reason} {c.message}" for c in unready),
    ]


def _error(status: ClusterApiStatus) -> ProviderError | None:
    """From 1.11 no Machine is ever Failed: the provider retries, and says why in the condition InfrastructureReady."""
    old = status.deprecated.v1beta1
    failure = status.failure_message or old.failure_message or status.failure_reason or old.failure_reason
    if status.node_ref.name and not failure:
        return None
    conditions = (each for each in status.all_conditions() if each.type == "InfrastructureReady")
    return provider_error([failure, *(each.message for each in conditions if each.status == "False")], bool(failure))
