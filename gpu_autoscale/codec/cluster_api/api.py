"""MachineDeployments, and MachineSets that have no owner, as node groups.

A MachineDeployment keeps one MachineSet for each revision of its template. A delete mark orders the Machines of one
MachineSet only, so while several have Machines, fewer replicas could cost another one a busy node. That is
`rolling_out`, and it is also set where the MachineSet of some Machine has not been seen.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from gpu_autoscale.codec.cluster_api import groups, machines
from gpu_autoscale.codec.cluster_api.groups import ClusterApiCluster, ClusterApiGroup
from gpu_autoscale.codec.cluster_api.infrastructure import TEMPLATE_KINDS, in_failure_domain, template_kind
from gpu_autoscale.codec.cluster_api.machines import GROUP, VERSIONS, ClusterApiMachine
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.node_groups.annotations import MACHINE_AUTOSCALER, size_annotations
from gpu_autoscale.codec.node_groups.api import Assembled, Listed, NodeGroupApi, Objects
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import GroupKind, Template

MACHINE_DEPLOYMENT = Kind("MachineDeployment", GROUP, VERSIONS, "machinedeployments", groups.decode_deployment)
MACHINE_SET = Kind("MachineSet", GROUP, VERSIONS, "machinesets", groups.decode_set)
MACHINE = Kind("Machine", GROUP, VERSIONS, "machines", machines.decode_machine)
CLUSTER = Kind("Cluster", GROUP, VERSIONS, "clusters", groups.decode_cluster)

_OUTDATED = "outdated"  # as `Machine.template`: unequal to every fingerprint


def _node_groups(objects: Objects) -> list[ClusterApiGroup]:
    deployments = {each.name: each for each in objects(MACHINE_DEPLOYMENT)}
    standalone = [each for each in objects(MACHINE_SET) if not each.deployment and each.name not in deployments]
    return [*deployments.values(), *standalone]


def _to_list(names: Collection[str], objects: Objects) -> Iterator[Listed]:
    for namespace in {name.partition("/")[0] for name in names}:
        yield from (Listed(kind, namespace) for kind in (MACHINE_DEPLOYMENT, MACHINE_SET, MACHINE, CLUSTER))
    for group in _node_groups(objects):
        if group.name in names and group.source.template_kind:
            yield Listed(template_kind(group.source.template_kind), group.namespace)


def _assemble(objects: Objects) -> Assembled:
    clusters = {each.name: each for each in objects(CLUSTER)}
    hardware = {
        (name, each.namespace, each.name): each.machine
        for name in {group.source.template_kind for group in _node_groups(objects)}
        for each in objects(template_kind(name))
    }
    sets_of, machines_of = defaultdict(list), defaultdict(list)
    for each in objects(MACHINE_SET):
        sets_of[each.deployment or each.name].append(each)
    for machine in objects(MACHINE):
        machines_of[machine.node_group].append(machine)

    assembled = Assembled([], [])
    for group in _node_groups(objects):
        sets, own = sets_of[group.name], machines_of.pop(group.name, [])
        machine_template = hardware.get((group.source.template_kind, group.namespace, group.source.template_name))
        complete = replace(
            _under_cluster(group, clusters.get(group.cluster)),
            template=_template(group, machine_template),
            rolling_out=_is_rolling_out(group, sets, own),
        )
        assembled.groups.append(complete)
        assembled.machines.extend(_with_templates(group, sets, own))
    assembled.machines.extend(machine for others in machines_of.values() for machine in others)
    return assembled


def _template(group: ClusterApiGroup, hardware: Template | None) -> Template:
    """Without the infrastructure template, the annotations must tell. They outrank its status."""
    own = group.template
    if hardware is None:
        return own
    placed = in_failure_domain(hardware, group.source.failure_domain)
    hints = replace(own.hints, labels=FrozenMap(placed.hints.labels | own.hints.labels))
    if hints.gpus is None:
        hints = replace(hints, gpus=placed.hints.gpus, resource=hints.resource or placed.hints.resource)
    return replace(placed, fingerprint=own.fingerprint, labels=own.labels, taints=own.taints, hints=hints)


def _under_cluster(group: ClusterApiGroup, cluster: ClusterApiCluster | None) -> ClusterApiGroup:
    if cluster and cluster.paused:
        group = replace(group, paused=True)
    # A ClusterClass resets replicas unless the Cluster's topology is seen to leave them out.
    if group.topology_name is not None:
        left_alone = cluster is not None and group.topology_name in cluster.without_replicas
        return replace(group, managed_by="" if left_alone else groups.CLUSTER_CLASS)
    return group


def _is_rolling_out(group: ClusterApiGroup, sets: Sequence[ClusterApiGroup], own: Sequence[ClusterApiMachine]) -> bool:
    """The condition RollingOut comes late, and not at all before Cluster API 1.9, so the MachineSets are compared."""
    in_use = {machine.owner for machine in own} | {each.name for each in sets if each.replicas}
    current = {each.name for each in sets if each.revision == group.revision}
    # A paused Machine may be the mirror of one in the Machine API, which would overwrite our mark.
    return group.rolling_out or len(in_use) > 1 or not in_use <= current or any(machine.paused for machine in own)


def _with_templates(
    group: ClusterApiGroup, sets: Sequence[ClusterApiGroup], own: Iterable[ClusterApiMachine]
) -> Iterator[ClusterApiMachine]:
    """Labels and taints reach existing Machines in place, so only their hardware can be outdated."""
    outdated = {each.name for each in sets if each.source != group.source}
    for machine in own:
        yield replace(machine, template=_OUTDATED if machine.owner in outdated else group.template.fingerprint)


def _group_of_machine(metadata: Mapping[str, Any]) -> str:
    labels = metadata["labels"]
    return machines.group_name(metadata["namespace"], labels, labels.get(machines.SET_LABEL, ""))


MACHINE_DEPLOYMENTS = NodeGroupApi(
    name=GroupKind.MACHINE_DEPLOYMENT,
    pool_field="machineDeployments",
    taints_field="its bootstrap configuration and its annotation capacity.cluster-autoscaler.kubernetes.io/taints",
    group_kind=MACHINE_DEPLOYMENT,
    machine_kind=MACHINE,
    other_kinds=(MACHINE_SET, CLUSTER, *TEMPLATE_KINDS),
    default_namespace=groups.OPENSHIFT_NAMESPACE,
    delete_mark=machines.DELETE_MARK,
    autoscaler_annotations=(MACHINE_AUTOSCALER, *size_annotations(GROUP)),
    to_list=_to_list,
    assemble=_assemble,
    group_of_machine=_group_of_machine,
)
# These are listed and assembled with the MachineDeployments. Only the kind that is written differs.
STANDALONE_SETS = replace(MACHINE_DEPLOYMENTS, name=GroupKind.CLUSTER_API_MACHINE_SET, group_kind=MACHINE_SET)
