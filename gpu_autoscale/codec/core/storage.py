"""Volume claims, volumes and storage classes."""

import re
from collections.abc import Iterable

import msgspec

from gpu_autoscale.codec.core.pod_spec import NodeSelector, Requirements, VolumeSource, node_terms
from gpu_autoscale.codec.meta import (
    Expression,
    Json,
    ObjectMeta,
    Quantities,
    Reference,
    Wire,
    decoder,
    object_decoder,
    requirements,
    shared,
    shared_text,
)
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.pods import NodeTerm
from gpu_autoscale.model.quantities import parse_amount
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.storage import NODE_KEYS, SAFE_TO_LOSE, ZONE_LABELS, Storage, StorageClass, Volume, VolumeClaim

_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
# The drivers of block devices. A file system may say ReadWriteOnce too, and be mounted on several nodes all the same.
_DISKS = re.compile(r"\b(ebs|disk|pd|rbd|block|cinder|vsphere|powervs|longhorn|kubevirt)\b")


class _VolumeClaimSpec(Wire):
    volume_name: str = ""
    storage_class_name: str = ""
    access_modes: frozenset[str] = frozenset()
    resources: Requirements = msgspec.field(default_factory=Requirements)


class _VolumeAffinity(Wire):
    required: NodeSelector | None = None


class _Csi(Wire):
    driver: str = ""


class _VolumeSpec(Wire):
    csi: _Csi = msgspec.field(default_factory=_Csi)
    storage_class_name: str = ""
    access_modes: frozenset[str] = frozenset()
    capacity: Quantities = {}
    node_affinity: _VolumeAffinity = msgspec.field(default_factory=_VolumeAffinity)
    claim_ref: Reference | None = None
    local: VolumeSource | None = None
    host_path: VolumeSource | None = None


class _VolumeStatus(Wire):
    phase: str = ""


class _TopologyTerm(Wire):
    match_label_expressions: list[Expression] = []


class _StorageClass(Wire):
    metadata: ObjectMeta
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: list[_TopologyTerm] = []


class _Allocatable(Wire):
    count: int | None = None


class _NodeDriver(Wire):
    name: str
    allocatable: _Allocatable = msgspec.field(default_factory=_Allocatable)


class _CsiNodeSpec(Wire):
    drivers: list[_NodeDriver] = []


_csi_node = object_decoder(_CsiNodeSpec, Wire)
_claim, _volume, _class = (
    object_decoder(_VolumeClaimSpec, Wire),
    object_decoder(_VolumeSpec, _VolumeStatus),
    decoder(_StorageClass),
)


def decode_volume_claim(raw: Json) -> VolumeClaim:
    wire = _claim(raw)
    meta, spec, owner = wire.metadata, wire.spec, wire.metadata.controller
    return VolumeClaim(
        namespace=meta.namespace,
        name=meta.name,
        volume=spec.volume_name,
        storage_class=meta.annotations.get(_OLD_CLASS, spec.storage_class_name),
        size=_size(spec.resources.requests),
        access_modes=shared(spec.access_modes),
        selected_node=meta.annotations.get("volume.kubernetes.io/selected-node", ""),
        deleting=bool(meta.deletion_timestamp),
        ephemeral=owner is not None and owner.kind == "Pod" and meta.name.startswith(f"{owner.name}-"),
        safe_to_lose=meta.annotations.get(SAFE_TO_LOSE, "").lower() == "true",
    )


def decode_volume(raw: Json) -> Volume:
    wire = _volume(raw)
    meta, spec = wire.metadata, wire.spec
    terms = shared(node_terms(spec.node_affinity.required))
    names_a_node = any(each.key.endswith(NODE_KEYS) for term in terms for each in (*term.labels, *term.fields))
    return Volume(
        name=meta.name,
        node_affinity=terms,
        zones=tuple(Requirement(k, "In", tuple(meta.labels[k].split("__"))) for k in ZONE_LABELS if meta.labels.get(k)),
        node_local=bool(spec.local or spec.host_path or names_a_node),
        driver=shared_text(spec.csi.driver),
        on_one_node=spec.access_modes == {"ReadWriteOnce"} and _DISKS.search(spec.csi.driver) is not None,
        storage_class=meta.annotations.get(_OLD_CLASS, spec.storage_class_name),
        size=_size(spec.capacity),
        access_modes=shared(spec.access_modes),
        available=wire.status.phase == "Available" and not meta.deletion_timestamp,
        bound=wire.status.phase == "Bound",
        reserved_for=f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
    )


def decode_storage_class(raw: Json) -> StorageClass:
    wire = _class(raw)
    return StorageClass(
        name=wire.metadata.name,
        waits_for_consumer=wire.volume_binding_mode == "WaitForFirstConsumer",
        topologies=tuple(NodeTerm(requirements(each.match_label_expressions)) for each in wire.allowed_topologies),
        driver=wire.provisioner,
        provisions=wire.provisioner != "kubernetes.io/no-provisioner",
        default=wire.metadata.annotations.get("storageclass.kubernetes.io/is-default-class") == "true",
    )


def decode_csi_node(raw: Json) -> tuple[str, FrozenMap[int]]:
    """Its node, and how many volumes each driver can attach there."""
    wire = _csi_node(raw)
    limits = {each.name: count for each in wire.spec.drivers if (count := each.allocatable.count) is not None}
    return wire.metadata.name, shared(FrozenMap(limits))


def assemble_storage(
    claims: Iterable[VolumeClaim],
    volumes: Iterable[Volume],
    classes: Iterable[StorageClass],
    nodes: Iterable[tuple[str, FrozenMap[int]]],
) -> Storage:
    return Storage(
        claims={f"{claim.namespace}/{claim.name}": claim for claim in claims},
        volumes={volume.name: volume for volume in volumes},
        classes={each.name: each for each in classes},
        attach_limits=dict(nodes),
    )


def _size(quantities: Quantities) -> int:
    return parse_amount("storage", quantities.get("storage", 0))
