"""Why none of the GPU nodes that exist takes a pod, by the planner's own rules of fit."""

from collections import defaultdict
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
from gpu_autoscale.planner.fit import Fitter, PodRequirements, SimulatedNode

_FAR = (
    misfits.NoSuchResource,
    misfits.OnlySlices,
    misfits.OnlyShares,
    misfits.TooWide,
    misfits.NoRoom,
    misfits.LabelMismatch,
)


class NodeMisfit(NamedTuple):
    host: SimulatedNode
    reason: Reason
    lasting: bool  # the pod would not fit even if the node were empty


def misfits_of(pod: Pod, analysis: Analysis, fitter: Fitter | None = None) -> list[NodeMisfit]:
    """Why the pod does not fit each GPU node.

    A reason that would hold on the empty node is preferred: waiting frees a busy GPU, but adds no toleration.
    """
    fitter = fitter or analysis.fitter
    node_pods = {
        node.name: [p for p in analysis.pods_by_node.get(node.name, ()) if p.part_of_node]
        for node in analysis.gpu_nodes
    }
    emptied = Fitter(analysis.snapshot, node_pods, analysis.is_accelerator)
    requirements, when_empty = fitter.requirements_of(pod), emptied.requirements_of(pod)
    if not isinstance(requirements, PodRequirements) or not isinstance(when_empty, PodRequirements):
        return []
    found = []
    for node in analysis.gpu_nodes:
        host = fitter.existing_node(node)
        if trouble := _trouble_in_the_way(node, emptied.check(when_empty, emptied.existing_node(node)), analysis):
            found.append(NodeMisfit(host, trouble, lasting=True))
        elif host.gpus and (reason := fitter.check(requirements, host)):
            lasting = emptied.check(when_empty, emptied.existing_node(node))
            found.append(NodeMisfit(host, _as_slices(lasting or reason), lasting is not None))
    return found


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
    alike, lines = defaultdict(list), []
    for each in sorted(found, key=lambda each: (each.lasting, -each.host.gpus_free)):
        if isinstance(each.reason, PROBLEMS):  # these name their node
            lines.append(sentence(each.reason.words(now)))
        else:
            alike[each.reason.words(now)].append(each.host.name)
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
        host, reason, _ = roomy[0]
        message = f"Node {host.name} has the GPUs free, but {reason.words(analysis.now)}."
        crowded = act("Wait for a pod there to end, or ask for less. A taint keeps other work off GPU nodes.")
        return Answer(reason.code, message, crowded if isinstance(reason, misfits.NoRoom) else advice_on(reason))
    if sum(free) >= needed:
        message = (
            f"{count(sum(free), 'GPU')} are free in total, but it needs {needed} on one node, and no node has more "
            f"than {max(free)} free."
        )
        return Answer(
            "GpusFragmented", message, either(f"Ask for {max(free)} in each pod, which fits now", "add a GPU node.")
        )
    total, cpu = sum(each.host.gpus for each in suitable), max(each.host.free.get(CPU, 0) for each in suitable)
    left = "none is free"
    if sum(free):
        left = f"only {sum(free)} of {total} {'is' if sum(free) == 1 else 'are'} free"
    message = f"The GPUs are taken: it needs {count(needed, 'GPU')}, and {left}."
    if cpu > 0 and cpu >= requests.get(CPU, 0):
        message += f" CPU is free ({amount_words(CPU, cpu)} on one node), but that does not help."
    return Answer("GpusTaken", message, either("Wait for a GPU pod to end", "add a GPU node."))


def holders(found: list[NodeMisfit], analysis: Analysis) -> list[str]:
    pods = [pod for each in found if not each.lasting for pod in analysis.pods_by_node.get(each.host.name, ())]
    held = sorted(
        ((gpus, pod.key) for pod in pods if (gpus := analysis.fitter.gpus_of(pod))), key=lambda pair: -pair[0]
    )
    return [f"The GPUs are held by {listed(f'{key} ({gpus})' for gpus, key in held)}."] if held else []
