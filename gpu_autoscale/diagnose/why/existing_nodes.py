"""Why none of the GPU nodes that exist takes a pod, by the planner's own rules of fit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, act, either
from gpu_autoscale.diagnose.wording import MOST_LISTED, listed, sentence
from gpu_autoscale.model.gpu_stack import MIG_PREFIX
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import CPU, GPU
from gpu_autoscale.model.reasons import Reason, misfits
from gpu_autoscale.model.reasons.health import PROBLEMS, OutOfService
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.text import count
from gpu_autoscale.planner.fit import PodRequirements, SimulatedNode

_FAR = (
    misfits.NoSuchResource,
    misfits.OnlySlices,
    misfits.OnlyShares,
    misfits.TooWide,
    misfits.NoRoom,
    misfits.LabelMismatch,
)


class NodeMisfit(NamedTuple):
    hosts: Sequence[SimulatedNode]  # alike as far as this reason goes
    reason: Reason
    lasting: bool  # the pod would not fit even if the node were empty

    @property
    def host(self) -> SimulatedNode:
        return self.hosts[0]


class Findings(NamedTuple):
    diagnosis: Answer | None
    evidence: tuple[str, ...]


def findings_on(pod: Pod, analysis: Analysis) -> Findings:
    """Worked out once for all pods that fit the same nodes."""
    requirements = analysis.fitter.requirements_of(pod)
    if not isinstance(requirements, PodRequirements):
        return Findings(None, ())

    def work_out() -> Findings:
        found = list(_misfits_of(requirements, analysis))
        return Findings(diagnosis(pod, found, analysis), (*evidence(found, analysis.now), *holders(found, analysis)))

    return analysis.once((Findings, requirements.kind), work_out)


def _misfits_of(requirements: PodRequirements, analysis: Analysis) -> Iterator[NodeMisfit]:
    """Why the pod does not fit each GPU node.

    A reason that would hold on the empty node is preferred: waiting frees a busy GPU, but adds no toleration.
    """
    fitter, emptied = analysis.fitter, analysis.fitter_without_work
    when_empty = emptied.requirements_of(requirements.pod)
    if not isinstance(when_empty, PodRequirements):
        return
    for hosts in _alike_for(requirements, analysis):
        node = analysis.nodes[hosts[0].name]
        lasting = emptied.check(when_empty, emptied.existing_node(node))
        if trouble := _trouble_in_the_way(node, lasting, analysis):
            yield NodeMisfit(hosts, trouble, lasting=True)
        elif hosts[0].gpus and lasting:
            yield NodeMisfit(hosts, _as_slices(lasting), lasting=True)
        elif hosts[0].gpus:
            reason = fitter.check(requirements, hosts[0])
            if isinstance(reason, misfits.NoRoom) and reason.resource in requirements.accelerators:
                yield NodeMisfit(hosts, reason, lasting=False)
            else:  # they have the GPUs, and differ in all else that is free
                found = ((host, fitter.check(requirements, host)) for host in hosts)
                yield from (NodeMisfit([host], _as_slices(why), lasting=False) for host, why in found if why)


def _alike_for(requirements: PodRequirements, analysis: Analysis) -> list[list[SimulatedNode]]:
    """The GPU nodes, in groups with the same GPUs free that would treat the pod alike if they were empty."""
    needs = requirements.pod.needs
    selectors = [each for term in needs.node_affinity for each in term.labels]
    keys = tuple(sorted({*needs.node_selector, *(each.key for each in selectors)}))
    by_node = requirements.volumes or requirements.devices or requirements.fraction or requirements.topology
    apart = bool(by_node or needs.host_ports or any(term.fields for term in needs.node_affinity))

    def group() -> list[list[SimulatedNode]]:
        groups = defaultdict(list)
        for node in analysis.gpu_nodes:
            host, empty = analysis.fitter.existing_node(node), analysis.fitter_without_work.existing_node(node)
            alone = apart or node.taken_out_by or node.name in analysis.plan.unhealthy_nodes
            gpus = tuple(host.free.get(name, 0) for name in host.accelerators)
            state = (gpus, *empty.free.items(), *host.allocatable.items(), node.taints, node.cordoned)
            groups[node.name if alone else (state, *map(node.labels.get, keys))].append(host)
        return list(groups.values())

    return analysis.once((_alike_for, keys, apart), group)


def _trouble_in_the_way(node: Node, misfit_when_empty: Reason | None, analysis: Analysis) -> Reason | None:
    """The node's ill health, if that is what keeps the pod off it."""
    health = analysis.plan.unhealthy_nodes.get(node.name)
    if health is None:
        return OutOfService(node.taken_out_by) if node.taken_out_by and not misfit_when_empty else None
    match misfit_when_empty:
        case None:
            return None if health.is_supply else health.problem
        case misfits.TooWide(resource, needed) | misfits.NoSuchResource(resource, needed):
            return health.problem if needed <= node.capacity.get(resource, 0) else None
        case misfits.TaintNotTolerated(taint):
            return health.problem if taint.reports_node_state else None
        case misfits.NodeCordoned():
            return health.problem
    return None


def diagnosis(pod: Pod, found: list[NodeMisfit], analysis: Analysis) -> Answer | None:
    if suitable := [each for each in found if not each.lasting]:
        return _no_room(pod, suitable, analysis)
    if not found:
        return None
    if unhealthy := next((each for each in found if isinstance(each.reason, PROBLEMS)), None):
        message = f"No healthy GPU node can take it: {unhealthy.reason.words(analysis.now)}."
        return Answer(unhealthy.reason.code, message, advice_on(unhealthy.reason))
    nearest = max(found, key=lambda each: (closeness(each.reason), each.host.gpus))
    message = f"No GPU node can take it. On {nearest.host.name}, {nearest.reason.words(analysis.now)}."
    return Answer(nearest.reason.code, message, advice_on(nearest.reason))


def closeness(reason: Reason) -> int:
    """Ranks misfits: the higher the rank, the less the pod has to change in order to fit."""
    unknown_device = isinstance(reason, misfits.NoSuchResource) and reason.unknown
    if unknown_device or type(reason).__module__ != misfits.__name__:
        return len(_FAR) + 1  # the pod may fit as it is: the trouble is the pool's
    return _FAR.index(type(reason)) if type(reason) in _FAR else len(_FAR)


def evidence(found: list[NodeMisfit], now: float) -> list[str]:
    alike, lines = defaultdict[str, list[str]](list), []
    for each in sorted(found, key=lambda each: (each.lasting, -each.host.gpus_free)):
        if isinstance(each.reason, PROBLEMS):  # these name their node
            lines.append(sentence(each.reason.words(now)))
        else:
            alike[each.reason.words(now)] += [host.name for host in each.hosts]
    lines += [
        sentence(f"{'node' if len(names) == 1 else 'nodes'} {listed(names, most=3)}: {words}")
        for words, names in alike.items()
    ]
    return lines[:MOST_LISTED]


def _as_slices(reason: Reason) -> Reason:
    if isinstance(reason, misfits.NoSuchResource) and reason.resource == GPU and reason.offers:
        profiles = tuple(name.removeprefix(MIG_PREFIX) for name in reason.offers if name.startswith(MIG_PREFIX))
        return misfits.OnlySlices(reason.needed, profiles) if len(profiles) == len(reason.offers) else reason
    return reason


def _no_room(pod: Pod, suitable: list[NodeMisfit], analysis: Analysis) -> Answer:
    needed, requests = analysis.fitter.gpus_of(pod), pod.needs.requests
    resource = next((name for name in requests if analysis.is_accelerator(name)), "")
    free = [max(0, each.host.free.get(resource, 0)) if resource else each.host.gpus_free for each in suitable]
    if roomy := [each for each, gpus in zip(suitable, free, strict=True) if gpus >= needed]:
        host, reason = roomy[0].host, roomy[0].reason
        message = f"Node {host.name} has the GPUs free, but {reason.words(analysis.now)}."
        crowded = act("Wait for a pod there to end, or ask for less. A taint keeps other work off GPU nodes.")
        return Answer(reason.code, message, crowded if isinstance(reason, misfits.NoRoom) else advice_on(reason))
    in_all = sum(gpus * len(each.hosts) for each, gpus in zip(suitable, free, strict=True))
    if in_all >= needed:
        message = (
            f"{count(in_all, 'GPU')} are free in total, but it needs {needed} on one node, and no node has more "
            f"than {max(free)} free."
        )
        return Answer(
            "GpusFragmented", message, either(f"Ask for {max(free)} in each pod, which fits now", "add a GPU node.")
        )
    total = sum(each.host.gpus * len(each.hosts) for each in suitable)
    cpu = max(host.free.get(CPU, 0) for each in suitable for host in each.hosts)
    left = "none is free"
    if in_all:
        left = f"only {in_all} of {total} {'is' if in_all == 1 else 'are'} free"
    message = f"The GPUs are taken: it needs {count(needed, 'GPU')}, and {left}."
    if cpu > 0 and cpu >= requests.get(CPU, 0):
        message += f" CPU is free ({amount_words(CPU, cpu)} on one node), but that does not help."
    return Answer("GpusTaken", message, either("Wait for a GPU pod to end", "add a GPU node."))


def holders(found: list[NodeMisfit], analysis: Analysis) -> list[str]:
    suitable = [each.hosts for each in found if not each.lasting]

    def work_out() -> list[str]:
        pods = [pod for hosts in suitable for host in hosts for pod in analysis.pods_by_node.get(host.name, ())]
        held = sorted(((n, pod.key) for pod in pods if (n := analysis.fitter.gpus_of(pod))), key=lambda pair: -pair[0])
        return [f"The GPUs are held by {listed(f'{key} ({gpus})' for gpus, key in held)}."] if held else []

    return analysis.once((holders, *((hosts[0].name, len(hosts)) for hosts in suitable)), work_out)
