"""What comes between a workload and the scheduler: Kueue, and the API server's admission of its pods."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, wait
from gpu_autoscale.diagnose.fit.report import FitVerdict
from gpu_autoscale.diagnose.fit.resource_quotas import NamespaceQuotas
from gpu_autoscale.diagnose.kueue import checks, topology
from gpu_autoscale.diagnose.kueue.admission import Assignment, Charged, rules_of
from gpu_autoscale.diagnose.kueue.waiting import line_of
from gpu_autoscale.diagnose.wording import listed, sentence
from gpu_autoscale.model.gangs import CHECK_CAPACITY
from gpu_autoscale.model.queues import PRIORITY_LABEL, ClusterQueue, Flavor
from gpu_autoscale.model.workloads import Unit, Workload, units_of

DEFAULT_QUEUE = "default"  # Kueue gives this LocalQueue, where there is one, the jobs that name none


class Stopped(NamedTuple):
    verdict: FitVerdict
    message: str
    next: str = ""


@dataclass
class Passage:
    """A workload's pods, as they would reach the scheduler."""

    in_kueue: Charged  # all the quota that is charged, earlier workloads included
    in_namespaces: Charged
    admitted: list[Unit] = field(default_factory=list)
    held: list[Unit] = field(default_factory=list)  # by a quota that is in use
    held_by: Stopped | None = None
    exceeds_quota: bool = False  # its pods could never all have quota at once
    no_scale_up: Answer | None = None  # why no node would be added for it
    unanswered: Stopped | None = None  # its admission check will not pass as things are
    flavor_note: str = ""  # where Kueue chose among flavors, what it chose
    left_out: int = 0  # the pods that Kueue does without, as the workload accepts fewer
    blocks: str = ""  # the StrictFIFO queue at whose head it would wait

    def hold(self, units: Sequence[Unit], message: str, advice: str = "") -> None:
        self.held += units
        self.held_by = self.held_by or Stopped(FitVerdict.WAITS, message, advice)


class Gatekeepers:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis, self._rules = analysis, rules_of(analysis)
        self._in_kueue: Charged = Counter()
        self._in_namespaces: Charged = Counter()
        self._heads: dict[str, tuple[int, str]] = {}  # by StrictFIFO queue: the priority and name of what we left there

    def charge(self, workload: Workload, passage: Passage) -> None:
        """Later workloads get the quota that this one leaves."""
        self._in_kueue, self._in_namespaces = passage.in_kueue, passage.in_namespaces
        if passage.blocks:
            mine = (_priority(workload, self._analysis), workload.name)
            self._heads[passage.blocks] = max(self._heads.get(passage.blocks, mine), mine, key=lambda each: each[0])

    def pass_through(self, workload: Workload, analysis: Analysis) -> Passage | Stopped:
        """`analysis` has the pods of earlier workloads in it."""
        quotas = NamespaceQuotas(workload.namespace, self._analysis)
        if rejected := next((part.rejected for part in workload.parts if part.rejected), ""):
            return Stopped(FitVerdict.NEVER, sentence(rejected), "Change its pods, or ask the namespace's owner.")
        if rejected := next(filter(None, map(quotas.never_allows, dict.fromkeys(units_of(workload.parts)))), ""):
            return Stopped(FitVerdict.NEVER, sentence(rejected), "Change its pods, or have the quota changed.")
        classes = {part.pod.priority_class for part in workload.parts} - {"", *self._analysis.snapshot.priorities}
        if classes and self._analysis.saw(kinds.PRIORITY_CLASS):
            return Stopped(FitVerdict.NEVER, f"PriorityClass {listed(classes)} does not exist.", "Correct its name.")
        queue = self._queue(workload)
        if isinstance(queue, Stopped):
            return queue
        passage = Passage(self._in_kueue.copy(), self._in_namespaces.copy())
        passage.exceeds_quota = bool(quotas.never_allows(workload.parts))
        from_kueue: list[Unit] | Stopped
        if queue:
            from_kueue = _through_kueue(workload, queue, self._head_of(queue, workload), passage, analysis)
        else:  # only Kueue reads a required topology
            from_kueue = units_of([replace(e, pod=replace(e.pod, required_topology="")) for e in workload.parts])
        if isinstance(from_kueue, Stopped):
            return from_kueue
        for unit in from_kueue:
            if short := quotas.take(unit, passage.in_namespaces):
                passage.hold([unit], sentence(f"its pods cannot all be created yet: {short}"))
            else:
                passage.admitted.append(unit)
        return passage

    def _head_of(self, queue: ClusterQueue, workload: Workload) -> str:
        """What a StrictFIFO queue would keep ahead of it."""
        heads = [(each.priority, each.name) for each in line_of(queue.name, self._analysis)[:1]]
        heads += [self._heads[queue.name]] if queue.name in self._heads else []
        priority = _priority(workload, self._analysis)
        return next((name for theirs, name in heads if theirs >= priority), "") if queue.strict_order else ""

    def _queue(self, workload: Workload) -> ClusterQueue | Stopped | None:
        name, known = workload.queue, self._analysis.evidence.queues
        if not name and workload.queued_whole and f"{workload.namespace}/{DEFAULT_QUEUE}" in known.local_queues:
            name = DEFAULT_QUEUE
        queue = self._rules.cluster_queue(workload.namespace, name) if name else None
        if isinstance(queue, Answer):
            local = known.local_queues.get(f"{workload.namespace}/{name}")
            behind = known.cluster_queues.get(local.cluster_queue) if local else None
            if (local and local.stopped) or (behind and behind.stopped):  # on purpose, like a paused pool
                return Stopped(FitVerdict.WAITS, queue.message, queue.advice.text)
            return _stopped(queue)
        if queue is None:
            return None
        if shut_out := self._rules.shuts_out(queue, workload.namespace):
            return _stopped(shut_out)
        wanted = workload.labels.get(PRIORITY_LABEL)
        if wanted and wanted not in known.priorities and self._analysis.saw(evidence.WORK_PRIORITY):
            return Stopped(FitVerdict.NEVER, f"WorkloadPriorityClass {wanted} does not exist.", "Correct its label.")
        if any(known.checks[name].controller == topology.MULTI_KUEUE for name in queue.checks if name in known.checks):
            return Stopped(FitVerdict.UNKNOWN, f"ClusterQueue {queue.name} sends it to another cluster.", "Ask there.")
        return queue


def _priority(workload: Workload, analysis: Analysis) -> int:
    own = analysis.evidence.queues.priorities.get(workload.labels.get(PRIORITY_LABEL, ""))
    of_pods = (analysis.snapshot.priorities.get(part.pod.priority_class, 0) for part in workload.parts)
    return next(of_pods, 0) if own is None else own


def _through_kueue(
    workload: Workload, queue: ClusterQueue, behind: str, passage: Passage, analysis: Analysis
) -> list[Unit] | Stopped:
    """The pods that Kueue would admit now. The rest are recorded in `passage`."""
    rules, admitted = rules_of(analysis), []
    flavors: list[Flavor] = []
    has_choice = len({quota.flavor for quota in queue.quotas}) > len({quota.group for quota in queue.quotas})
    if has_choice and queue.avoids_borrowing and queue.cohort:
        return _not_followed(queue, "chooses among its flavors by flavorFungibility")
    # Replicas are alike, so once one is held the rest are too.
    held: dict[Unit, list[Unit]] = {}
    for batch in [workload.parts] if workload.queued_whole else units_of(workload.parts):
        if batch in held:
            passage.held += held[batch]
            continue
        now = rules.assign_most(batch, queue, passage.in_kueue)
        if behind:
            message = f"ClusterQueue {queue.name} is StrictFIFO, and Workload {behind} waits ahead of it."
            now = Answer("WaitsInLine", message, wait("Wait, or give it a higher priority."))
        whole = isinstance(now, Assignment) and sum(e.count for e in now.parts) == sum(e.count for e in batch)
        least = [replace(part, count=part.min_count or part.count) for part in batch]
        given = now if isinstance(now, Assignment) else rules.assign_ever(least, queue)
        if isinstance(given, Answer):
            return _stopped(given)
        if not (whole or behind) and _may_preempt(workload, queue, analysis):
            return _not_followed(queue, "may preempt other work for it")
        units = _as_checked(given, queue, passage, analysis)
        if isinstance(units, Stopped):
            return units
        flavors += given.flavors
        if isinstance(now, Answer):
            held[batch], passage.blocks = units, queue.name
            passage.hold(units, now.message, now.advice.text)
        else:
            passage.in_kueue.update(given.usage)
            passage.left_out += sum(e.count for e in batch) - sum(e.count for e in given.parts)
            admitted += units
    if flavors and has_choice:
        passage.flavor_note = (
            f"Kueue gives it flavor {listed(each.name for each in flavors)}, the first with the quota, whether or not "
            "its nodes suit. A nodeSelector on another flavor's labels chooses that one."
        )
    if held and not has_choice and isinstance(rules.assign_ever(workload.parts, queue), Answer):
        passage.exceeds_quota = True
    return admitted


def _as_checked(given: Assignment, queue: ClusterQueue, passage: Passage, analysis: Analysis) -> list[Unit] | Stopped:
    """Under a ProvisioningRequest, or a topology, the pods start all together or not at all."""
    known, resources = analysis.evidence.queues, {name for part in given.parts for name in part.pod.needs.requests}
    requests = checks.requests_made(given.flavors, queue, resources, known)
    if isinstance(requests, Answer):
        return _stopped(requests)
    if requests and (unanswered := checks.nobody_answers(resources, analysis)):
        passage.unanswered = Stopped(FitVerdict.WAITS, unanswered.message, analysis.for_reader(unanswered.advice).text)
    if any(each.provisioning_class == CHECK_CAPACITY for each in requests):
        if not topology.nodes_can_hold(given.parts, analysis, emptied=True):
            return _stopped(checks.ONLY_CHECKS)
        passage.no_scale_up = checks.ONLY_CHECKS
    for flavor in given.flavors:
        if topology.needs_existing_nodes(flavor, queue, known):
            passage.no_scale_up = topology.no_room(flavor, queue, emptied=False)
    if requests or any(flavor.topology for flavor in given.flavors):
        return [tuple(replace(part, gang="admitted", gang_replicas=1) for part in given.parts)]
    return units_of(given.parts)


def _may_preempt(workload: Workload, queue: ClusterQueue, analysis: Analysis) -> bool:
    known, priority = analysis.evidence.queues, _priority(workload, analysis)
    holders = [each for each in known.work if each.reserved_in and not each.finished]
    own = queue.preempts_own and any(each.reserved_in == queue.name and each.priority < priority for each in holders)
    return own or (queue.reclaims and bool(queue.cohort) and any(each.reserved_in != queue.name for each in holders))


def _not_followed(queue: ClusterQueue, what: str) -> Stopped:
    return Stopped(FitVerdict.UNKNOWN, f"ClusterQueue {queue.name} {what}, which is not followed here.", "Submit it.")


def _stopped(answer: Answer) -> Stopped:
    verdict = FitVerdict.UNKNOWN if answer.reason == "Unknown" else FitVerdict.NEVER
    return Stopped(verdict, " ".join((answer.message, *answer.evidence[:2])), answer.advice.text)
