"""Node groups that would not give a working GPU node, or not give it back."""

import re
from collections.abc import Iterator

from gpu_autoscale.catalog.instances import architecture
from gpu_autoscale.codec.machine_api.copying import provider_spec
from gpu_autoscale.codec.machine_api.gpu_rules import faults, image_of
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.doctor.finding import Finding, Severity
from gpu_autoscale.diagnose.init.selection import pooled
from gpu_autoscale.diagnose.wording import SEVERAL_NODE_POOLS, listed
from gpu_autoscale.model.nodes import KARPENTER_POOL, Node
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.planner.shapes import has_accelerators

_UNKNOWN_TYPE = re.compile("instance type unknown|unknown instance type|fetching machine type", re.IGNORECASE)


def would_not_boot(analysis: Analysis) -> Iterator[Finding]:
    """By the rules that `init --gpu` follows."""
    raw = analysis.evidence.machine_sets
    sets = [(each, provider_spec(raw[name])) for name, each in analysis.node_groups.items() if name in raw]
    images = {
        image_of(spec): architecture(each.template.platform, each.template.instance_type)
        for each, spec in sets
        if each.replicas and not has_accelerators(each)
    }
    for group, spec in sets:
        for fault in faults(spec, group.template, images.get(image_of(spec), "")):
            severity = Severity.WARNING if fault.id == "SecureBoot" else Severity.ERROR
            yield Finding(fault.id, severity, f"MachineSet/{group.name}", fault.message, fault.fix)


def unknown_type(analysis: Analysis) -> Iterator[Finding]:
    """The provider looks a type up even at zero replicas, to annotate the MachineSet with its size."""
    for name, group in analysis.node_groups.items():
        template, events = group.template, analysis.events.get(("MachineSet", name), ())
        is_ours = has_accelerators(group) or name in pooled(analysis) or any(t.key == GPU for t in template.taints)
        if is_ours and any(each.warning and _UNKNOWN_TYPE.search(each.message) for each in events):
            place = template.zone if template.platform == "GCP" else template.region
            yield Finding(
                "InstanceTypeUnknown",
                Severity.ERROR,
                f"MachineSet/{name}",
                f"The provider has reported that it knows no instance type {template.instance_type} in {place}.",
                "Correct its spelling, or choose a type that is offered there.",
            )


def shrinks_only_whole(analysis: Analysis) -> Iterator[Finding]:
    if analysis.implied:
        return
    for pool in analysis.plan.pools:
        groups = [analysis.node_groups[each.name] for each in pool.node_groups]
        if len(groups) == 1 and not groups[0].rules.can_pick_machine and pool.max_nodes > 1:
            yield Finding(
                "PoolShrinksOnlyWhole",
                Severity.INFO,
                f"GPUPool/{pool.name}",
                f"{analysis.group_title(groups[0].name)} cannot be told which node to drop, so one busy node keeps up "
                f"to {pool.max_nodes - 1} idle.",
                SEVERAL_NODE_POOLS,
            )


def beside_karpenter(analysis: Analysis) -> Iterator[Finding]:
    """Karpenter's own NodePools are not read, so it goes by the GPU nodes that they have made."""
    if analysis.implied:
        return
    acting = [(pool, e.shape) for pool, e in analysis.node_group_reports if e.shape and pool.mode is not Mode.ADVISE]
    for node in analysis.gpu_nodes:
        if KARPENTER_POOL not in node.labels:
            continue
        if overlapping := [pool.name for pool, shape in acting if _take_the_same_pods(node, shape)]:
            yield Finding(
                "TwoAutoscalers",
                Severity.WARNING,
                f"NodePool.karpenter.sh/{node.labels[KARPENTER_POOL]}",
                f"Karpenter and pool {listed(overlapping)} can both serve the same pod, and each would add a node.",
                "Give each side a taint of its own.",
            )


def _take_the_same_pods(node: Node, shape: Shape) -> bool:
    theirs, ours = (
        {taint.key for taint in taints if taint.effect != "PreferNoSchedule" and not taint.reports_node_state}
        for taints in (node.taints, shape.taints)
    )
    return bool(shape.accelerators.keys() & node.allocatable.keys()) and (theirs <= ours or ours <= theirs)


CHECKS = (would_not_boot, unknown_type, shrinks_only_whole, beside_karpenter)
