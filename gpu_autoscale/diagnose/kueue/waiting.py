"""Where a Workload stands in its queue, and why it is not admitted."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, act, by_admin, either, wait
from gpu_autoscale.diagnose.kueue.admission import KueueRules, rules_of
from gpu_autoscale.diagnose.kueue.checks import why_not_admitted
from gpu_autoscale.diagnose.kueue.quota import QuotaTree
from gpu_autoscale.diagnose.overdue import A_MOMENT, unless_overdue
from gpu_autoscale.diagnose.wording import MOST_LISTED, listed, sentence
from gpu_autoscale.model.pods import Owner, Pod
from gpu_autoscale.model.quantities import CPU, MEMORY, Resources
from gpu_autoscale.model.queues import ClusterQueue, QueuedWork, Queues, Quota
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.text import count, span

# Kueue's own words for why a Workload has no quota.
_FOR_QUOTA, _TOO_LARGE = "insufficient unused quota", "maximum capacity"
_PASSING = re.compile("Pending the preemption|in PodsReady condition|no longer fits after|skipped because")


def work_of_pod(pod: Pod, analysis: Analysis) -> QueuedWork | None:
    """The Workload that the pod or its owner has, or else the one that is named after its pod group."""
    by_owner = analysis.once(_by_owner, lambda: _by_owner(analysis.evidence.queues))
    gang = (Owner(pod.gang.kind, pod.gang.name), Owner("Workload", pod.gang.name)) if pod.gang else ()
    found = (by_owner.get((pod.namespace, each)) for each in (Owner("Pod", pod.name), pod.owner, *gang))
    return next(filter(None, found), None)


def _by_owner(queues: Queues) -> dict[tuple[str, Owner | None], QueuedWork]:
    oldest_first = sorted((each for each in queues.work if not each.finished), key=lambda each: each.queued_at)
    return {(e.namespace, owner): e for e in oldest_first for owner in (*e.owners, Owner("Workload", e.name))}


def gpus_in(requests: Resources, analysis: Analysis) -> int:
    return sum(amount for name, amount in requests.items() if analysis.is_accelerator(name))


def in_order(work: QueuedWork) -> tuple[int, float, str]:
    """Kueue's order: by priority, and then by age."""
    return -work.priority, work.queued_at, work.name


def line_of(queue: str, analysis: Analysis) -> list[QueuedWork]:
    """What waits for quota in a ClusterQueue, in order."""

    def lines() -> dict[str, list[QueuedWork]]:
        queues, found = analysis.evidence.queues, defaultdict(list)
        for each in sorted(queues.work, key=in_order):
            if each.waiting and not each.reserved_in and each.requeue_at <= analysis.now:
                found[queues.cluster_queue_of(each)].append(each)
        return found

    return analysis.once(line_of, lines)[queue]


def place_in_line(work: QueuedWork, analysis: Analysis) -> int:
    """How many are ahead of it."""
    return bisect_left(line_of(analysis.evidence.queues.cluster_queue_of(work), analysis), in_order(work), key=in_order)


def explain(work: QueuedWork, analysis: Analysis) -> Answer:
    """Why a Workload is not admitted."""
    evicted = (sentence(f"it was evicted: {work.evicted_because}"),) if work.evicted_because else ()
    said = (sentence(f"Kueue said: {work.message}"),) if work.message and work.message != work.evicted_because else ()
    if not work.active:
        patch = f"""oc patch workload {work.name} -n {work.namespace} --type=merge -p '{{"spec":{{"active":true}}}}'"""
        answer = Answer(
            "WorkloadDeactivated", f"Its Workload, {work.name}, is deactivated.", act("Activate it.", patch)
        )
    elif work.reserved_in:
        answer = why_not_admitted(work, analysis)
    elif work.requeue_at > analysis.now:
        message = f"It is in backoff: Kueue queues it again in {span(work.requeue_at - analysis.now)}."
        answer = Answer("RequeueBackoff", message, act("Put right what had it evicted, or that may happen again."))
    else:
        answer = _why_no_quota(work, analysis)
    return replace(answer, evidence=(*answer.evidence, *evicted, *said))


def _why_no_quota(work: QueuedWork, analysis: Analysis) -> Answer:
    """What Kueue has written comes first. Our model adds the cure, or stands in where Kueue has written nothing."""
    queues, rules = analysis.evidence.queues, rules_of(analysis)
    name, said = queues.cluster_queue_of(work), "" if work.evicted_because else work.message
    if _TOO_LARGE in said and any(each.min_count for each in work.pod_sets):
        said = ""  # that is about all of its pods, and it would start with fewer
    queue, ahead = queues.cluster_queues.get(name), place_in_line(work, analysis)
    never = rules.never_admits(work)
    if never and (_FOR_QUOTA not in said or never.reason.startswith("Queue")):
        return never
    if queue and queue.strict_order and ahead and (stuck := _stuck_at_head(queue, rules, analysis)):
        return stuck
    if _PASSING.search(said):
        return Answer("WaitsInLine", "Kueue is making room for it, or waits for other work to start.", wait("Wait."))
    now = rules.assign_now(work.pod_sets, queue, Counter()) if queue else None
    if _FOR_QUOTA in said or (isinstance(now, Answer) and now.reason == "WaitsForQuota" and not _refuses(said)):
        return _waits_for_quota(work, queue, ahead, analysis)
    if isinstance(now, Answer) and now.reason == "WaitsForTopology":
        return now
    if queue and queue.strict_order and ahead:
        head = _title(line_of(name, analysis)[0], analysis)
        message = f"ClusterQueue {name} is StrictFIFO, so it waits behind {head}, although it would fit."
        return Answer("WaitsInLine", message, wait("Wait, or give it a higher priority."))
    if _refuses(said):
        reason = "ExceedsQuota" if _TOO_LARGE in said else "NotAdmitted"
        return Answer(
            reason, "Kueue does not admit it, and not for want of unused quota.", act("Put right what it says.")
        )
    if queue is None:
        return analysis.vouch_for(_waits_for_quota(work, queue, ahead, analysis))
    answer = Answer(
        "WaitsForAdmission", "There is quota for it, and Kueue has not admitted it yet.", wait("Wait a moment.")
    )
    return unless_overdue(answer, analysis.now - work.queued_at, A_MOMENT, by_admin("Check that Kueue runs."))


def _refuses(said: str) -> bool:
    return bool(re.search(r"couldn't assign flavors|doesn't|is inactive|[Ff]ailed|invalid|exceed", said))


def _stuck_at_head(queue: ClusterQueue, rules: KueueRules, analysis: Analysis) -> Answer | None:
    """A StrictFIFO queue admits nothing past a workload that does not fit."""
    head = line_of(queue.name, analysis)[0]
    obstacle, title = rules.never_admits(head), _title(head, analysis)
    if obstacle is None or obstacle.reason not in ("ExceedsQuota", "NoFlavorFits", "NoNodesForTopology"):
        return None
    message = f"ClusterQueue {queue.name} is StrictFIFO, and {title} ahead of it can never be admitted."
    advice = act("Have that workload corrected or removed, or set queueingStrategy to BestEffortFIFO.")
    return Answer("QueueBlocked", message, advice, (f"About {title}: {obstacle.message}",))


def _waits_for_quota(work: QueuedWork, queue: ClusterQueue | None, ahead: int, analysis: Analysis) -> Answer:
    name, tree = analysis.evidence.queues.cluster_queue_of(work), rules_of(analysis).tree
    where = f"queue {work.queue}" + (f" (ClusterQueue {name})" if name else "")
    place = f"{count(ahead, 'workload')} ahead of it" if ahead else "nothing ahead of it"
    message = f"It waits for quota in {where}, with {place}{'' if queue else ' in this project'}."
    asked = count(gpus_in(work.requests, analysis), "GPU")
    evidence = [f"Workload {work.name} asks for {asked}, and has waited {span(analysis.now - work.queued_at)}."]
    if queue:
        wanted = [quota for quota in queue.quotas if work.requests.get(quota.resource)]
        short = [q for q in wanted if tree.room(queue, (q.flavor, q.resource), {}) < work.requests[q.resource]]
        usage = [_usage(queue, q, tree) for q in wanted if q in short or analysis.is_accelerator(q.resource)]
        message = " ".join((message, *usage[:1]))
        evidence += [*usage[1:], *analysis.once((_holders, name), lambda: list(_holders(queue, analysis)))]
    if ahead:
        first = [_title(each, analysis) for each in line_of(name, analysis)[: min(ahead, MOST_LISTED - 1)]]
        more = [f"{ahead - len(first)} more"] * (ahead > len(first))
        evidence.append(f"Ahead of it: {listed([*first, *more])}.")
    advice = wait("Wait for quota, or ask the queue's owner for more. A new node would not help.")
    return Answer("WaitsForQuota", message, advice, tuple(evidence))


def with_flavors_part(answer: Answer, pod: Pod, analysis: Analysis) -> Answer:
    """For an admitted pod that fits no node: what its flavor added to its nodeSelector is not its owner's doing."""
    work, known = work_of_pod(pod, analysis), analysis.evidence.queues.flavors
    flavor = (
        next((known[name] for name in work.flavors if name in known and known[name].node_labels), None)
        if work
        else None
    )
    if flavor is None:
        return answer
    labels = listed(f"{key}={value}" for key, value in flavor.node_labels.items())
    message = f"{answer.message} Kueue gave it flavor {flavor.name}, which added {labels} to its nodeSelector."
    own = "Submit it again with a nodeSelector for another flavor's labels"
    return replace(answer, message=message, advice=either(own, "make one flavor of the pools that differ in size."))


def _usage(queue: ClusterQueue, quota: Quota, tree: QuotaTree) -> str:
    nominal, most = amount_words(quota.resource, quota.nominal), tree.ceiling(queue, (quota.flavor, quota.resource))
    used = amount_words(quota.resource, quota.used) if quota.resource in (CPU, MEMORY) else quota.used
    borrowing = f", and may borrow up to {amount_words(quota.resource, most)} in all" if most > quota.nominal else ""
    return f"The queue uses {used} of its {nominal} in flavor {quota.flavor}{borrowing}."


def _holders(queue: ClusterQueue, analysis: Analysis) -> Iterator[str]:
    queues = analysis.evidence.queues
    holding = [
        work for work in queues.work if work.reserved_in and not work.finished and gpus_in(work.requests, analysis)
    ]
    holding.sort(key=lambda work: -gpus_in(work.requests, analysis))
    if own := [_title(work, analysis) for work in holding if work.reserved_in == queue.name]:
        yield f"Its quota is held by {listed(own)}."
    cohort = {name for name, each in queues.cluster_queues.items() if queue.cohort and each.cohort == queue.cohort}
    others: Counter[str] = Counter()
    for work in holding:
        if work.reserved_in in cohort - {queue.name}:
            others[work.reserved_in] += gpus_in(work.requests, analysis)
    if others:
        uses = (f"{name} uses {count(gpus, 'GPU')}" for name, gpus in others.most_common())
        yield f"In cohort {queue.cohort}, {listed(uses)}."


def _title(work: QueuedWork, analysis: Analysis) -> str:
    name = work.owners[0].name if len(work.owners) == 1 else work.name
    return f"{work.namespace}/{name} ({count(gpus_in(work.requests, analysis), 'GPU')})"
