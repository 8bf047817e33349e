"""GPUPools for the GPU MachineSets that are in none."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpu_autoscale.codec.kinds import MACHINE_SET
from gpu_autoscale.codec.node_group_apis import api_of, pool_field
from gpu_autoscale.codec.ours.pools import API_VERSION
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.handover import WHERE_MACHINE_POOLS_ARE, autoscaler_words, handover_commands, own_limits
from gpu_autoscale.diagnose.init import Proposal, selection, settings
from gpu_autoscale.diagnose.wording import PLUGIN, SEVERAL_NODE_POOLS, listed, sentence
from gpu_autoscale.model.evidence import GpuLimit
from gpu_autoscale.model.gpu_stack import MIG_CONFIG, MIG_OFF, SHARING_CONFIG
from gpu_autoscale.model.machines import HIVE, NodeGroupSpec, Template
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.reasons.pools import ReplicasManagedElsewhere
from gpu_autoscale.model.shapes import Shape, ShapeOverride
from gpu_autoscale.planner.shapes import shape_of
from gpu_autoscale.planner.state.ownership import under_cluster_autoscaler

GUESSED_MAX_NODES = 2  # for a MachineSet with no MachineAutoscaler
SPOT_REMARK = (
    "These are spot machines, which the cloud can take back under a running job. Out of Advise mode, this pool is "
    "preferred to an on-demand one like it: limit it with spec.wakeFor, or a taint."
)
Prices = Callable[[Template], float | None]


class PoolDraft(NamedTuple):
    name: str
    node_groups: Sequence[NodeGroupSpec]
    min_nodes: int
    max_nodes: int
    capped_by: GpuLimit | None = None  # the ClusterAutoscaler's limit, where that lowered `max_nodes`


def most_replicas(node_group: NodeGroupSpec, analysis: Analysis) -> int:
    limits = own_limits(node_group, analysis)
    return limits.max_replicas if limits else max(node_group.replicas, GUESSED_MAX_NODES)


def shape_or_problem(node_group: NodeGroupSpec, analysis: Analysis) -> Shape | Reason:
    known = next((each.shape for _, each in analysis.node_group_reports if each.name == node_group.name), None)
    return known or shape_of(node_group, ShapeOverride(), None, analysis.snapshot)


def drafts(analysis: Analysis) -> list[PoolDraft]:
    """MachineSets that differ only in their zone share a pool. Spot and on-demand ones never do."""
    taken, groups = selection.pooled(analysis), defaultdict(list)
    for each in selection.chosen(analysis):
        if each.name not in taken:
            groups[pool_field(each), selection.node_type(each), each.template.spot, each.managed_by == HIVE].append(
                each
            )
    names, found = set() if analysis.implied else set(analysis.pools), []
    for sets in groups.values():
        name = unused_name(_name(sets[0]), names)
        names.add(name)
        found.append(_draft(name, sets, analysis))
    return sorted(found, key=lambda draft: draft.name)


def _draft(name: str, sets: Sequence[NodeGroupSpec], analysis: Analysis) -> PoolDraft:
    least = sum(limits.min_replicas for each in sets if (limits := own_limits(each, analysis)))
    most = max(least, sum(most_replicas(each, analysis) for each in sets))
    limit, shape = settings.gpu_limit_on(sets, analysis), shape_or_problem(sets[0], analysis)
    if limit and isinstance(shape, Shape) and shape.accelerators.get(GPU):
        allowed = max(least, limit.max // shape.accelerators[GPU])
        if allowed < most:
            return PoolDraft(name, sets, least, allowed, limit)
    return PoolDraft(name, sets, least, most)


def pools_for(analysis: Analysis, prices: Prices | None = None) -> Iterator[Proposal]:
    for draft in drafts(analysis):
        spec = {
            "minNodes": draft.min_nodes,
            "maxNodes": draft.max_nodes,
            **_group_limits(draft, analysis),
            **settings.timeouts(draft.node_groups, analysis),
        }
        remarks = (
            *_about(draft, analysis),
            *_limits(draft, analysis),
            *_beyond_the_machine_api(draft, analysis),
            *_handover(draft, analysis),
            *_exemptions(draft, analysis),
        )
        yield pool_proposal(draft.name, draft.node_groups, spec, remarks, prices)


def pool_proposal(
    name: str,
    groups: Sequence[NodeGroupSpec],
    spec: Mapping[str, object],
    remarks: Sequence[str],
    prices: Prices | None,
) -> Proposal:
    whole = {pool_field(groups[0]): [each.name for each in groups], **spec, "mode": "Advise"}
    found = {each.name: prices(each.template) for each in groups} if prices else {}
    if priced := {group: price for group, price in found.items() if price is not None}:
        whole["hourlyPrices"] = priced
    if unpriced := [group for group in found if group not in priced]:
        remarks = (*remarks, f"The price list has nothing for the type, region and market of {listed(unpriced)}.")
    manifest = {"apiVersion": API_VERSION, "kind": "GPUPool", "metadata": {"name": name}, "spec": whole}
    return Proposal(manifest, tuple(remarks))


def _group_limits(draft: PoolDraft, analysis: Analysis) -> dict[str, object]:
    limits = {each.name: own_limits(each, analysis) for each in draft.node_groups}
    groups = {name: {"maxNodes": each.max_replicas} for name, each in limits.items() if each}
    return {"groups": groups} if groups and len(limits) > 1 else {}


def _beyond_the_machine_api(draft: PoolDraft, analysis: Analysis) -> Iterator[str]:
    first = draft.node_groups[0]
    api = api_of(first)
    if not first.rules.can_pick_machine:
        yield "A NodePool cannot be told which node to drop, so it shrinks only to zero, once all its nodes are idle."
        if draft.max_nodes > len(draft.node_groups):
            yield SEVERAL_NODE_POOLS
    if api.in_management_cluster:
        yield f"The scaler needs an account on the management cluster: see `{PLUGIN} manifests --help`."
    elif api.group_kind != MACHINE_SET:
        flags = " ".join(dict.fromkeys(f"--cluster-api {api.locate(each.name)[0]}" for each in draft.node_groups))
        yield f"The scaler needs rights where its Machines are: install it from `{PLUGIN} manifests {flags}`."


def _name(node_group: NodeGroupSpec) -> str:
    template, layout = node_group.template, node_group.template.labels.get(MIG_CONFIG, MIG_OFF)
    parts = (
        template.attached_gpu or template.instance_type.removeprefix("Standard_") or node_group.name,
        "" if layout == MIG_OFF else f"mig-{layout.removeprefix('all-')}",
        template.labels.get(SHARING_CONFIG, ""),
        "reserved" if template.prepaid else "",
        "spot" if template.spot else "",
    )
    return re.sub("[^a-z0-9]+", "-", "-".join(parts).lower())[:55].strip("-") or "gpu"


def unused_name(base: str, taken: set[str]) -> str:
    name, number = base, 1
    while name in taken:
        number += 1
        name = f"{base}-{number}"
    return name


def _about(draft: PoolDraft, analysis: Analysis) -> Iterator[str]:
    shape = shape_or_problem(draft.node_groups[0], analysis)
    if isinstance(shape, Reason):
        yield sentence(shape.words(analysis.now))
    elif shape.accelerators:
        yield f"Each node offers {listed(amount_words(name, n) for name, n in shape.accelerators.items())}."
    if draft.node_groups[0].template.spot:
        yield SPOT_REMARK


def _limits(draft: PoolDraft, analysis: Analysis) -> Iterator[str]:
    limits = {each.name: own_limits(each, analysis) for each in draft.node_groups}
    if sources := [autoscaler_words(each) for each in limits.values() if each]:
        yield f"The limits come from {listed(sources)}."
    if sources and len(limits) > 1:
        yield "minNodes is their sum: a pool has no minimum for each node group, and does not balance zones."
    if draft.capped_by:
        yield f"maxNodes is lowered to keep within the ClusterAutoscaler's limit of {draft.capped_by.max} GPUs."
    if unlimited := [name for name, each in limits.items() if each is None]:
        yield f"maxNodes is a guess: no MachineAutoscaler gives a limit for {listed(unlimited)}."
    if fixed := [each.name for each in draft.node_groups if each.replicas and limits[each.name] is None]:
        yield f"In Scale mode, the idle nodes of {listed(fixed)} will be removed. To keep them, raise minNodes."


def _handover(draft: PoolDraft, analysis: Analysis) -> Iterator[str]:
    commands: list[str] = []
    for each in draft.node_groups:
        if each.autoscaler:
            commands += handover_commands(under_cluster_autoscaler(each, each.autoscaler))
            if not own_limits(each, analysis):
                yield f"The size annotations of {each.name} were copied from another MachineSet, and are not used."
    if commands:
        yield "To hand over from the cluster autoscaler, change the mode and run:"
        yield from (f"  {analysis.aimed(command)}" for command in commands)


def _exemptions(draft: PoolDraft, analysis: Analysis) -> Iterator[str]:
    """How to stop other controllers from resetting replicas. Their settings live in Git, so these are comments."""
    if argo := [each for each in draft.node_groups if each.managed_by == "Argo CD"]:
        yield "Argo CD would reset replicas, which drains busy nodes."
        yield "Add this to its Application, and then set replicasExempt: true on the pool:"
        yield from ("  spec:", "    ignoreDifferences:")
        for each in argo:
            kind, name = api_of(each).group_kind, api_of(each).locate(each.name)[1]
            yield from (f"    - group: {kind.group}", f"      kind: {kind.name}", f"      name: {name}")
            yield "      jsonPointers: [/spec/replicas]"
        yield from ("    syncPolicy:", "      syncOptions: [RespectIgnoreDifferences=true]")
    for each in draft.node_groups:
        if each.managed_by not in ("", "Argo CD"):
            yield sentence(ReplicasManagedElsewhere(each.ref, each.managed_by, each.machine_pool).words(analysis.now))
    if draft.node_groups[0].managed_by == HIVE:
        yield f"Leave this pool in Advise mode. {WHERE_MACHINE_POOLS_ARE}"
