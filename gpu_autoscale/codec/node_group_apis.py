"""Every way of getting a machine. The scaler reaches them only through this module.

While OpenShift moves to Cluster API, it mirrors each MachineSet there under the same name. Such a pair is one node
group, under the Machine API's bare name, and is read and written where it is authoritative.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from gpu_autoscale.codec.cluster_api.api import MACHINE_DEPLOYMENTS, STANDALONE_SETS
from gpu_autoscale.codec.cluster_api.infrastructure import INFRASTRUCTURE, template_kind
from gpu_autoscale.codec.cluster_api.machines import NODE_POOL
from gpu_autoscale.codec.hypershift.api import NODE_POOLS
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.machine_api.api import MACHINE_SETS
from gpu_autoscale.codec.node_groups.api import Assembled, Listed, NodeGroupApi, Objects
from gpu_autoscale.model.machines import GroupKind, Machine, NodeGroupSpec
from gpu_autoscale.model.pools import Pool

APIS = (MACHINE_SETS, MACHINE_DEPLOYMENTS, NODE_POOLS)  # one for each field of a GPUPool
KINDS = tuple(kind for api in APIS for kind in api.kinds)
_BY_NAME = {api.name: api for api in (*APIS, STANDALONE_SETS)}


def api_of(group: NodeGroupSpec) -> NodeGroupApi:
    """For a group from a Snapshot. A pool's `group_kind` may differ: its MachineSet may have been handed over."""
    return api_named(group.kind)


def api_named(kind: GroupKind) -> NodeGroupApi:
    return _BY_NAME[kind]


def api_of_pool(pool: Pool) -> NodeGroupApi:
    return api_named(pool.group_kind)


def pool_field(group: NodeGroupSpec) -> str:
    """Where a GPUPool names the group. A MachineSet that was handed over to Cluster API stays in `machineSets`."""
    return (MACHINE_SETS if group.handed_over else api_of(group)).pool_field


def api_of_kind(kind: Kind) -> NodeGroupApi | None:
    if kind.group == INFRASTRUCTURE:
        return MACHINE_DEPLOYMENTS
    return next((api for api in APIS if kind in api.kinds), None)


def kind_of(found: Mapping[str, Any]) -> Kind | None:
    """The kind of an object from a file. A NodePool's Machines are Cluster API's, with an annotation."""
    if found["apiVersion"].startswith(f"{INFRASTRUCTURE}/") and found["kind"].endswith("MachineTemplate"):
        return template_kind(found["kind"])
    annotations = (found.get("metadata") or {}).get("annotations")
    apis = (NODE_POOLS, *APIS) if isinstance(annotations, dict) and NODE_POOL in annotations else APIS
    for kind in (kind for api in apis for kind in api.kinds):
        if kind.name == found["kind"] and found["apiVersion"] in map(kind.api_version, kind.versions):
            return kind
    return None


def to_list(pools: Iterable[Pool], objects: Objects) -> set[Listed]:
    """What these pools need to have listed. Ask again when it has been: the objects name further ones."""
    names: dict[GroupKind, set[str]] = {api.name: set() for api in APIS}
    for pool in pools:
        names[pool.group_kind].update(pool.node_groups)
    for group in objects(MACHINE_SETS.group_kind):
        if group.handed_over and group.name in names[MACHINE_SETS.name]:
            names[MACHINE_DEPLOYMENTS.name].add(_mirror_name(group.name))
    return {listed for api in APIS for listed in api.to_list(names[api.name], objects)}


def assemble(objects: Objects) -> Assembled:
    originals, *others = (api.assemble(objects) for api in APIS)
    groups = {group.name: group for each in others for group in each.groups}
    machines = [machine for each in others for machine in each.machines]
    handed_over = set()
    for index, original in enumerate(originals.groups):
        mirror = groups.get(_mirror_name(original.name))
        if mirror is None or mirror.kind != STANDALONE_SETS.name:
            continue
        del groups[mirror.name]
        if original.handed_over:
            handed_over.add(original.name)
            originals.groups[index] = _in_place_of(original, mirror)
            machines = as_members(originals.groups[index], machines)
        else:
            machines = [machine for machine in machines if machine.node_group != mirror.name]
    own_machines = [machine for machine in originals.machines if machine.node_group not in handed_over]
    return Assembled([*originals.groups, *groups.values()], own_machines + machines)


def as_members(group: NodeGroupSpec, machines: Sequence[Machine]) -> list[Machine]:
    """Machines as decoded from the group's `machine_kind`, with its own under the name that it has in a Snapshot."""
    full_name = "/".join(api_of(group).locate(group.name))
    return [replace(each, node_group=group.name) if each.node_group == full_name else each for each in machines]


def _mirror_name(name: str) -> str:
    return f"{STANDALONE_SETS.default_namespace}/{name}"


def _in_place_of(original: NodeGroupSpec, mirror: NodeGroupSpec) -> NodeGroupSpec:
    """A MachineAutoscaler or a GitOps tool that is still aimed at the original keeps its claim."""
    return replace(
        mirror,
        name=original.name,
        handed_over=True,
        autoscaler=mirror.autoscaler or original.autoscaler,
        managed_by=mirror.managed_by or original.managed_by,
    )
