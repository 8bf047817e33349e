"""NodePools as node groups.

A NodePool cannot be told which node to drop. Its Machines are Cluster API's, in the hosted control plane's namespace,
and are only read.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from gpu_autoscale.codec.cluster_api import machines
from gpu_autoscale.codec.cluster_api.machines import NODE_POOL, ClusterApiMachine
from gpu_autoscale.codec.core.nodes import WireTaint
from gpu_autoscale.codec.hypershift.platforms import NodePoolPlatform, machine_of
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json, Wire, WireCondition, decoder, labels_of, parse_time
from gpu_autoscale.codec.node_groups.annotations import Replicas, removal_of, resized_of
from gpu_autoscale.codec.node_groups.api import Assembled, Listed, NodeGroupApi, Objects
from gpu_autoscale.codec.node_groups.capacity_annotations import hints_of
from gpu_autoscale.codec.node_groups.managers import ManagedMeta, replicas_manager, replicas_writer
from gpu_autoscale.model.machines import Autoscaler, GroupKind, NodeGroupSpec, ScalingRules, Template
from gpu_autoscale.model.shapes import digest

_RULES = ScalingRules(
    can_pick_machine=False, deleting_count_as_replicas=True, nodeless_go_first=False, newcomers_go_first=False
)
_NEW_TEMPLATE = "UpdatingPlatformMachineTemplate"
_UPDATES = ("UpdatingVersion", "UpdatingConfig", _NEW_TEMPLATE)


class _AutoScaling(Wire):
    min: Replicas = 0
    max: Replicas = 0


class _NodePoolSpec(Wire):
    cluster_name: str
    replicas: Replicas = 0
    auto_scaling: _AutoScaling | None = None
    paused_until: str | bool = ""
    arch: str = ""
    node_labels: dict[str, str] = {}
    taints: list[WireTaint] = []
    platform: NodePoolPlatform = msgspec.field(default_factory=NodePoolPlatform)


class _NodePoolStatus(Wire):
    conditions: list[WireCondition] = []


class _NodePool(Wire):
    metadata: ManagedMeta
    spec: _NodePoolSpec
    status: _NodePoolStatus = msgspec.field(default_factory=_NodePoolStatus)


class NodePool(NodeGroupSpec, frozen=True, kw_only=True):
    control_plane_namespace: str  # where its Machines are
    template_changed_at: float = 0  # while Machines that are older than this are being replaced


_node_pool = decoder(_NodePool)


def decode_node_pool(raw: Json) -> NodePool:
    wire = _node_pool(raw)
    meta, spec = wire.metadata, wire.spec
    holding = {each.type: each for each in wire.status.conditions if each.status == "True"}
    new_template = holding.get(_NEW_TEMPLATE)
    return NodePool(
        kind=GroupKind.NODE_POOL,
        name=f"{meta.namespace}/{meta.name}",
        uid=meta.uid,
        resource_version=meta.resource_version,
        replicas=spec.replicas,
        rules=_RULES,
        template=_template(wire),
        paused=_is_paused(spec, "ReconciliationActive" in holding) or bool(meta.deletion_timestamp),
        rolling_out=any(update in holding for update in _UPDATES),
        autoscaler=Autoscaler("", spec.auto_scaling.min, spec.auto_scaling.max) if spec.auto_scaling else None,
        managed_by=replicas_manager(meta),
        replicas_writer=replicas_writer(meta),
        removal=removal_of(meta.annotations),
        resized=resized_of(meta.annotations),
        control_plane_namespace=f"{meta.namespace}-{spec.cluster_name.replace('.', '-')}",
        template_changed_at=parse_time(new_template.last_transition_time) if new_template else 0,
    )


def decode_machine(raw: Json) -> ClusterApiMachine:
    machine = machines.decode_machine(raw)
    return replace(machine, node_group=machine.node_pool)


def _template(wire: _NodePool) -> Template:
    spec, machine = wire.spec, machine_of(wire.spec.platform)
    labels = {**spec.node_labels, NODE_POOL: wire.metadata.name}
    if spec.arch:
        labels["kubernetes.io/arch"] = spec.arch
    taints = tuple(taint.to_model() for taint in spec.taints)
    placed_by = spec.platform.aws.subnet if spec.platform.aws else machine.zone or machine.zone_number
    fingerprint = digest(
        (machine.platform, machine.instance_type, placed_by, machine.spot, machine.capacity, machine.gpus),
        labels,
        sorted((taint.key, taint.value, taint.effect) for taint in taints),
    )
    hints = hints_of(wire.metadata.annotations)
    return replace(machine, fingerprint=fingerprint, labels=labels_of(labels), taints=taints, hints=hints)


def _is_paused(spec: _NodePoolSpec, reconciling: bool) -> bool:
    """`pausedUntil` is a boolean or a time. We have no clock here, so a condition tells whether that has passed."""
    until = str(spec.paused_until).lower()
    if until in ("", "false", "f", "0"):
        return False
    return until in ("true", "t", "1") or not reconciling


NODE_POOL_KIND = Kind("NodePool", "hypershift.openshift.io", ("v1beta1",), "nodepools", decode_node_pool)
MACHINE = Kind("Machine", machines.GROUP, machines.VERSIONS, "machines", decode_machine)


def _to_list(names: Collection[str], objects: Objects) -> Iterator[Listed]:
    yield from (Listed(NODE_POOL_KIND, *name.split("/")) for name in names)
    for pool in objects(NODE_POOL_KIND):
        if pool.name in names:
            yield Listed(MACHINE, pool.control_plane_namespace)


def _assemble(objects: Objects) -> Assembled:
    pools: dict[str, NodePool] = {each.name: each for each in objects(NODE_POOL_KIND)}
    sizes = Counter(machine.node_group for machine in objects(MACHINE))
    assembled = Assembled([], [])
    for pool in pools.values():
        # With autoScaling it has no replicas of its own.
        assembled.groups.append(replace(pool, replicas=sizes[pool.name]) if pool.autoscaler else pool)
    for machine in objects(MACHINE):
        own = pools.get(machine.node_group)
        if own and machine.created >= own.template_changed_at:
            machine = replace(machine, template=own.template.fingerprint)
        assembled.machines.append(machine)
    return assembled


def _group_of_machine(metadata: Mapping[str, Any]) -> str:
    return str(metadata["annotations"][NODE_POOL])


NODE_POOLS = NodeGroupApi(
    name=GroupKind.NODE_POOL,
    pool_field="nodePools",
    taints_field="spec.taints",
    group_kind=NODE_POOL_KIND,
    machine_kind=MACHINE,
    in_management_cluster=True,
    to_list=_to_list,
    assemble=_assemble,
    group_of_machine=_group_of_machine,
)
