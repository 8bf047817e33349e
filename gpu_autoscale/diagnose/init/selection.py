"""Which MachineSets `init` sets up, and what it says of those that it leaves out."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.handover import own_limits
from gpu_autoscale.model.gpu_stack import MIG_CONFIG, MIG_OFF, SHARING_CONFIG
from gpu_autoscale.model.machines import NODE_GROUP_KINDS, NodeGroupSpec
from gpu_autoscale.planner.shapes import has_accelerators


def node_type(node_group: NodeGroupSpec) -> Hashable:
    """Equal for MachineSets whose nodes differ only in their zone, or in being spot."""
    template = node_group.template
    labels = template.labels
    hardware = (template.instance_type or node_group.name, template.attached_gpu, template.gpus, template.prepaid)
    return hardware, labels.get(MIG_CONFIG, MIG_OFF), labels.get(SHARING_CONFIG), frozenset(template.taints)


def pooled(analysis: Analysis) -> set[str]:
    """The MachineSets that a GPUPool names."""
    return set() if analysis.implied else {name for pool in analysis.pools.values() for name in pool.node_groups}


def gpu_node_groups(analysis: Analysis) -> list[NodeGroupSpec]:
    """Those with GPUs by their template or, as on vSphere and bare metal, by a node that they have made."""
    gpu_nodes = {node.name for node in analysis.gpu_nodes}
    seen = {machine.node_group for machine in analysis.snapshot.machines if machine.node in gpu_nodes}
    return [each for name, each in sorted(analysis.node_groups.items()) if name in seen or has_accelerators(each)]


def unused(analysis: Analysis) -> dict[str, str]:
    """The GPU MachineSets that were passed over in favour of one like them, each with that one's name.

    To scale such a MachineSet would put work in a zone, or on spot machines, where the administrator has not.
    """
    in_pools, alike = pooled(analysis), defaultdict(list)
    for each in gpu_node_groups(analysis):
        alike[node_type(each)].append(each)
    found = {}
    for sets in alike.values():
        autoscaled = [each for each in sets if own_limits(each, analysis)]
        on_demand = [each for each in sets if not each.template.spot and (each.replicas or each.name in in_pools)]
        for each in sets:
            preferred = autoscaled + on_demand if each.template.spot else autoscaled
            if preferred and not each.replicas and each not in autoscaled and each.name not in in_pools:
                found[each.name] = preferred[0].name
    return found


def chosen(analysis: Analysis) -> list[NodeGroupSpec]:
    left_out = unused(analysis)
    return [each for each in gpu_node_groups(analysis) if each.name not in left_out]


def left_out_remarks(analysis: Analysis) -> Iterator[str]:
    for name, preferred in unused(analysis).items():
        spot = "spot " if analysis.node_groups[name].template.spot else ""
        yield (
            f"Left out: {spot}{analysis.group_title(name)}. It has no nodes and no autoscaling limits, while "
            f"{preferred} is in use for the same GPUs. Add it yourself if you want it scaled."
        )
    known = {each.name for each in gpu_node_groups(analysis)} | pooled(analysis)
    if others := sorted(analysis.node_groups.keys() - known):
        yield f"Left out, because nothing shows that they have GPUs: {', '.join(others)}."
    for broken in analysis.snapshot.unreadable:
        if broken.kind in NODE_GROUP_KINDS:
            yield f"Left out: {broken.kind} {broken.name}, which could not be read: {broken.error}"
