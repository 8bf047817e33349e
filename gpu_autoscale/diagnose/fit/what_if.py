"""Adds pods that do not exist to a snapshot, and asks the planner what becomes of them."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.model.memory import Memory, NodeGroupMemory
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.reasons import Reason, pods
from gpu_autoscale.model.reasons.misfits import NoRoom
from gpu_autoscale.planner.fit import Fitter, PodRequirements, SimulatedNode


class WhatIf(NamedTuple):
    verdicts: list[Verdict]
    planned: Analysis  # the cluster with the new pods pending
    after: Analysis  # the same, but a pod that fits an existing node is bound to it, and one that fits nowhere is gone


def attempt(new: Sequence[Pod], analysis: Analysis) -> WhatIf:
    snapshot = analysis.snapshot
    planned = analysis.with_snapshot(replace(snapshot, pods=[*snapshot.pods, *new]))
    # The planner only places pods that may trigger a scale-up. The others take what room is left.
    verdicts, others = [], []
    for pod in new:
        verdict = planned.plan.verdicts.get(pod.key)
        if verdict is None or isinstance(verdict.reason, pods.Expendable):
            others.append(pod)
        else:
            verdicts.append(verdict)
    if others:
        verdicts += _on_the_nodes(others, planned)
    staying = [_bound(each) for each in verdicts if each.node]
    return WhatIf(verdicts, planned, analysis.with_snapshot(replace(snapshot, pods=[*snapshot.pods, *staying])))


def best_case(analysis: Analysis) -> Analysis:
    """The cluster with no workloads, cordons, caps or backoff. A pod that does not fit there never will."""
    snapshot = analysis.snapshot
    claims = {key: replace(claim, allocation=None, node_affinity=()) for key, claim in snapshot.devices.claims.items()}
    return analysis.with_snapshot(
        replace(
            snapshot,
            pods=[pod for pod in snapshot.pods if pod.part_of_node],
            nodes=[replace(node, cordoned=False, taints=_lasting(node.taints)) for node in snapshot.nodes],
            devices=replace(snapshot.devices, claims=claims),
            provisioning_requests=(),
            policy=Policy(min_pod_priority=-(2**31)),
            memory=Memory(
                groups={name: NodeGroupMemory(learned=each.learned) for name, each in snapshot.memory.groups.items()}
            ),
        )
    )


def _lasting(taints: Sequence[Taint]) -> tuple[Taint, ...]:
    return tuple(taint for taint in taints if not taint.key.startswith("node.kubernetes.io/"))


def _bound(verdict: Verdict) -> Pod:
    """A pod with device claims stays waiting, and is placed again: binding it would not allocate them."""
    placed = isinstance(verdict.reason, pods.FitsNow) and not verdict.pod.device_claims
    return replace(verdict.pod, node=verdict.node) if placed else verdict.pod


def _on_the_nodes(new: Sequence[Pod], analysis: Analysis) -> list[Verdict]:
    """Nodes without GPUs are tried first, so that a GPU pod later in the file keeps its CPU."""
    fitter = Fitter(analysis.snapshot, analysis.pods_by_node, analysis.is_accelerator)
    nodes_by_name = {node.name: fitter.existing_node(node) for node in analysis.snapshot.nodes}
    shapes = {each.name: each.shape for _, each in analysis.node_group_reports if each.shape}
    coming: dict[str, Verdict] = {}
    for verdict in analysis.plan.verdicts.values():
        if verdict.node and not isinstance(verdict.reason, pods.FitsNow) and verdict.node_group in shapes:
            coming[verdict.node] = verdict
            if verdict.node not in nodes_by_name or not nodes_by_name[verdict.node].gpus:
                nodes_by_name[verdict.node] = fitter.new_node(verdict.node, shapes[verdict.node_group])
        if verdict.node in nodes_by_name and isinstance(
            requirements := fitter.requirements_of(verdict.pod), PodRequirements
        ):
            fitter.place(requirements, nodes_by_name[verdict.node])
    ordered = sorted(
        nodes_by_name.values(), key=lambda simulated: (simulated.name in coming, simulated.gpus > 0, simulated.name)
    )
    verdicts = []
    for pod in new:
        verdict = _first_fit(pod, ordered, fitter)
        verdicts.append(
            replace(coming[verdict.node], pod=pod, gpus=verdict.gpus) if verdict.node in coming else verdict
        )
    return verdicts


def _first_fit(pod: Pod, nodes_by_name: Sequence[SimulatedNode], fitter: Fitter) -> Verdict:
    requirements, gpus = fitter.requirements_of(pod), fitter.gpus_of(pod)
    if isinstance(requirements, Reason):
        return Verdict(pod=pod, gpus=gpus, reason=requirements, is_demand=False)
    refusals: list[Reason] = []
    for simulated in nodes_by_name:
        if (refusal := fitter.check(requirements, simulated)) is None:
            fitter.place(requirements, simulated)
            return Verdict(pod=pod, gpus=gpus, reason=pods.FitsNow(simulated.name), node=simulated.name)
        refusals.append(refusal)
    # A tainted node was probably never meant for this pod, so a lack of room elsewhere is the better explanation.
    reason = min(refusals, key=lambda each: not isinstance(each, NoRoom), default=pods.NoPools())
    return Verdict(pod=pod, gpus=gpus, reason=reason, is_demand=False)
