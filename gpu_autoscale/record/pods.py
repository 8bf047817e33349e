"""The entries of GPU pods, from one plan to the next."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from gpu_autoscale.catalog.accelerators import model_of_product
from gpu_autoscale.catalog.mig_slices import compute_share
from gpu_autoscale.model.gpu_stack import PRODUCT, SHARED_SUFFIX, label_number
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.owners import likely_owners
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import CPU, MEMORY, MIB
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pods import FitsNow, NeedsNewNode, NodeOnItsWay, NotYetJudged
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.fit.gpu_use import may_use_gpus
from gpu_autoscale.planner.shapes import accelerator_resources, physical_gpus
from gpu_autoscale.planner.shapes.resources import IsAccelerator, accelerators_in, sliced_profile
from gpu_autoscale.privacy.reasons import public_words
from gpu_autoscale.record.entries import PodRun, Wait
from gpu_autoscale.record.sighting import Sighting

MOST_WAITS = 20  # of a pod: its first ten reasons, and its last
MOST_WAITING = 500  # pods of a namespace whose reasons are followed; the others get their entry when they start
_LONGEST_MESSAGE = 400
_AT_ONCE = 2  # seconds; a need that is met so soon is not worth a line


def runs_after(runs: Mapping[str, PodRun], failed: Sequence[str], seen: Sighting) -> Iterator[PodRun]:
    """Every run that lasts, and those that have just ended. `runs` are by `identity`.

    `failed` names the machines that have just failed.
    """
    left, snapshot = dict(runs), seen.snapshot
    is_accelerator = accelerator_resources(snapshot.pools, snapshot.node_groups)
    fitter, nodes = Fitter(snapshot, {}, is_accelerator), {node.name: node for node in snapshot.nodes}
    with_gpus = {*seen.placed, *snapshot.devices.by_node, *(each.node for each in runs.values() if each.node)}
    with_gpus |= {name for name, node in nodes.items() if any(map(is_accelerator, node.capacity or node.allocatable))}
    pods = [each for each in snapshot.pods if each.node in with_gpus and each.uid not in seen.ended]
    pods += [replace(each, finished=True) for each in seen.ended.values() if each.node in with_gpus]
    for pod in [each for each in pods if not each.part_of_node]:
        run, ended_earlier = left.pop(pod.uid or pod.key, None), pod.finished and pod.uid not in seen.ended
        if run is None and (ended_earlier or not may_use_gpus(pod, is_accelerator) or not fitter.gpus_of(pod)):
            continue
        if run is None or not run.placed_at:
            run = _placed(run or _new(pod, seen), pod, nodes.get(pod.node), fitter.gpus_of(pod), is_accelerator, seen)
        if pod.finished:
            run = replace(run, end=max(seen.gone_at, run.placed_at), outcome="Failed" if pod.failure else run.outcome)
        yield replace(run, outcome="Deleted") if pod.deleting and not run.outcome else run
    followed: Counter[str] = Counter(each.namespace for each in left.values() if not each.placed_at)
    for verdict in (each for each in seen.plan.verdicts.values() if each.pod.uid not in seen.ended):
        run = left.pop(verdict.pod.uid or verdict.pod.key, None)
        followed[verdict.pod.namespace] += run is None
        if run or followed[verdict.pod.namespace] <= MOST_WAITING:
            yield _waiting(run or _new(verdict.pod, seen), verdict, failed, seen)
    unreadable = {each.uid for each in snapshot.unreadable if each.uid}
    for run in left.values():
        yield run if run.uid in unreadable else replace(run, end=max(seen.gone_at, run.placed_at, run.start))


def identity(run: PodRun) -> str:
    return run.uid or f"{run.namespace}/{run.name}"


def _new(pod: Pod, seen: Sighting) -> PodRun:
    return PodRun(
        namespace=pod.namespace,
        namespace_uid=seen.snapshot.namespace_uids.get(pod.namespace, ""),
        name=pod.name,
        uid=pod.uid,
        owners=tuple(f"{each.kind}/{each.name}" for each in likely_owners(pod)),
        start=min(pod.created or seen.now, seen.now),
        cpu_milli=pod.needs.requests.get(CPU, 0),
        memory_mib=pod.needs.requests.get(MEMORY, 0) // MIB,
    )


def _placed(
    run: PodRun, pod: Pod, node: Node | None, units: int, is_accelerator: IsAccelerator, seen: Sighting
) -> PodRun:
    at = max(seen.start_of(pod.started or seen.now), run.start)
    if pod.started and at > pod.started + 1 and not run.waits:  # it ran unseen, or under an entry that has ended
        run = replace(run, start=at, was_running=True)
    gpus = _physical(pod, node, units, is_accelerator) if node else units
    pool, group, _ = seen.placed.get(pod.node, ("", None, None))
    price = None
    if group and group.shape and group.shape.gpus and group.hourly_price is not None:
        price = round(group.hourly_price * gpus / group.shape.gpus, 6)
    return replace(run, placed_at=at, node=pod.node, pool=pool, gpus=round(gpus, 4), units=units, price=price)


def _physical(pod: Pod, node: Node, units: int, is_accelerator: IsAccelerator) -> float:
    if fraction := pod.gpu_fraction:
        memory = label_number(node.labels, "nvidia.com/gpu.memory")
        return fraction.devices * (fraction.portion or (min(fraction.memory_mib / memory, 1) if memory else 1))
    asked, offered = (accelerators_in(each, is_accelerator) for each in (pod.needs.requests, node.allocatable))
    if len(offered) == 1 and asked.keys() == offered.keys() and not sliced_profile(node.labels):
        [(resource, amount)] = offered.items()
        if compute_share(resource, None) == 1:  # whole GPUs, or equal shares of them
            return asked[resource] * min(physical_gpus(node, is_accelerator) / amount, 1) or units
    model = model_of_product(node.labels.get(PRODUCT, "").partition("-MIG")[0])
    parts = (
        amount
        * compute_share(sliced_profile(node.labels) or resource, model)
        / (label_number(node.labels, f"{resource.removesuffix(SHARED_SUFFIX)}.replicas") or 1)
        for resource, amount in asked.items()
    )
    return sum(parts) or units


def _waiting(run: PodRun, verdict: Verdict, failed: Sequence[str], seen: Sighting) -> PodRun:
    pod, reason = verdict.pod, verdict.reason
    if pod.unschedulable and not run.unschedulable_at:
        run = replace(run, unschedulable_at=pod.unschedulable.since, units=verdict.gpus)
    if verdict.pool and verdict.pool != run.pool:
        run = replace(run, pool=verdict.pool)
    for _, group, report in (seen.placed[name] for name in failed):
        if report.reason and run.waits and run.waits[-1].node_group == group.name:
            run = _with_wait(run, report.reason, "", seen)
    if isinstance(reason, NodeOnItsWay) and run.scale_up_delay is None and verdict.node in seen.placed:
        machine = seen.machines.get(seen.placed[verdict.node][2].name)
        if machine and machine.created >= run.unschedulable_at > 0:
            run = replace(run, scale_up_delay=machine.created - run.unschedulable_at)
    last = run.waits[-1] if run.waits else None
    if isinstance(reason, FitsNow | NotYetJudged) and (last or seen.now - run.start < 1):
        return run  # a moment's state says nothing about a wait
    if last and (last.reason, last.node_group) == (reason.code, verdict.node_group):
        return run
    return _with_wait(run, reason, verdict.node_group, seen)


def _with_wait(run: PodRun, reason: Reason, node_group: str, seen: Sighting) -> PodRun:
    if isinstance(reason, NodeOnItsWay):  # its own words are those of one stage
        message = public = f"a new node of {node_group or 'no node group'} is on its way"
    else:
        message, public = reason.words(seen.now), public_words(reason, run.namespace, seen.now)
    wait = Wait(
        at=seen.now,
        reason=reason.code,
        message=message[:_LONGEST_MESSAGE],
        public=None if public == message else public[:_LONGEST_MESSAGE],
        node_group=node_group,
    )
    kept = run.waits
    if kept and kept[-1].reason == NeedsNewNode.__name__ and seen.now - kept[-1].at < _AT_ONCE:
        kept = kept[:-1]
    elif len(kept) >= MOST_WAITS:
        kept = (*kept[: MOST_WAITS // 2], *kept[1 - MOST_WAITS // 2 :])
    return replace(run, waits=(*kept, wait))
