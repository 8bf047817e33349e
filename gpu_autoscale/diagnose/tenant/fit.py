"""`fit` from the summary: the administrator's verdict, or Unknown with what stands in the way of one."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.fit.gatekeepers import DEFAULT_QUEUE
from gpu_autoscale.diagnose.fit.placement import WorkloadPlacer, require_size
from gpu_autoscale.diagnose.fit.report import Fit, FitVerdict
from gpu_autoscale.diagnose.tenant.analysis import SummaryAnalysis, summarised_cluster
from gpu_autoscale.diagnose.tenant.doubts import NO_GPUS
from gpu_autoscale.diagnose.tenant.waiting import ASK_AN_ADMINISTRATOR
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.machines import IN_SERVICE
from gpu_autoscale.model.summary import Summary
from gpu_autoscale.model.workloads import Workload
from gpu_autoscale.privacy.digests import readable, short_digest, words_of

# The summary stands in for these, or a doubt about the pod itself covers what it leaves out of them.
_SUMMARISED = frozenset(kind.resource for kind in (*kinds.KINDS, kinds.LEASE) if kind is not kinds.PRIORITY_CLASS)


def fit(
    workloads: Sequence[Workload], own: Analysis, summary: Summary, namespace: str, memory: float | None
) -> list[Fit]:
    require_size(workloads)
    cluster = summarised_cluster(own, summary, namespace, _words(workloads, own))
    analysis = SummaryAnalysis(cluster.snapshot(), own, cluster)
    placer = WorkloadPlacer(analysis, len(workloads), memory)
    unsettled = _not_caught_up(analysis)  # why the room that is left is not known
    about_to_be_bound = any(each.promised and each.stage in IN_SERVICE for each in cluster.machines.values())
    fits: list[Fit] = []
    for workload in workloads:
        analysis.doubts.clear()
        found = placer.place(workload)
        if found.verdict not in (FitVerdict.INVALID, FitVerdict.UNKNOWN):
            found = _checked(found, workload, unsettled, analysis)
            if found.verdict is FitVerdict.UNKNOWN:
                if not fits and any(doubt.why == NO_GPUS for doubt in analysis.doubts):
                    found = _by_its_gpu_pods(found, workload, analysis, memory)
                unsettled = unsettled or f"it comes after {workload.name}, of which that cannot be told"
        # With these pods on them, the planner may choose other nodes for those. Work that waits may start in part.
        if about_to_be_bound and (found.nodes or found.verdict is FitVerdict.WAITS):
            unsettled = unsettled or f"it comes after {workload.name}, while other pods are about to be placed"
        fits.append(found)
    return fits


def _words(workloads: Sequence[Workload], own: Analysis) -> Iterator[str]:
    for workload in workloads:
        for part in workload.parts:
            yield from words_of(part.pod)
    for flavor in own.evidence.queues.flavors.values():
        yield from (*flavor.node_labels, *flavor.node_labels.values())
        yield from (word for each in flavor.tolerations for word in (each.key, each.value))


def _not_caught_up(analysis: SummaryAnalysis) -> str:
    published = {digest for entry in analysis.cluster.summary.verdicts for digest in entry.pods}
    for pod in analysis.cluster.own.pods:
        waits = not pod.node and not pod.finished and analysis.fitter.gpus_of(pod)
        if waits and short_digest(pod.uid) not in published:
            return f"the scaler's summary does not have pod {pod.name} yet, which is ahead of it"
    return ""


def _checked(found: Fit, workload: Workload, unsettled: str, analysis: SummaryAnalysis) -> Fit:
    never = found.verdict is FitVerdict.NEVER
    # That it can never run is judged on the empty cluster, so what holds only for now does not matter to that.
    doubts = [doubt for doubt in analysis.doubts if not (never and doubt.as_it_is)]
    reasons = [*_unread(workload, analysis), *(doubt.why for doubt in doubts if doubt.about_the_verdict)]
    if unsettled and not never:
        reasons.append(unsettled)
    if reasons:
        return _unknown(found, reasons[0])
    if doubts and found.verdict is FitVerdict.AFTER_SCALE_UP:
        message = f"It needs nodes that are starting or can be added. Cannot tell how many: {doubts[0].why}."
        return replace(found, message=message, node_groups=(), seconds_to_start=None)
    return replace(found, message=readable(found.message), next=readable(found.next))


def _by_its_gpu_pods(found: Fit, workload: Workload, analysis: SummaryAnalysis, memory: float | None) -> Fit:
    """What can be told of a workload with a launcher or a head: if its GPU pods can never run, neither can it."""
    parts = tuple(part for part in workload.parts if analysis.fitter.gpus_of(part.pod))
    if not parts:
        return found
    cluster = analysis.cluster
    [alone] = fit([replace(workload, parts=parts)], analysis.own, cluster.summary, cluster.namespace, memory)
    if alone.verdict is FitVerdict.NEVER:
        return replace(alone, pods=found.pods)
    if alone.verdict is FitVerdict.UNKNOWN:
        return found
    return replace(found, message=f"{found.message} Its GPU pods alone get {alone.verdict}: {alone.message}")


def cannot_tell(workloads: Sequence[Workload], own: Analysis, why: str) -> list[Fit]:
    blanks = (
        Fit(
            kind=each.kind,
            namespace=each.namespace,
            name=each.name,
            verdict=FitVerdict.UNKNOWN,
            message="",
            pods=sum(part.count for part in each.parts),
            gpus=sum(part.count * own.fitter.gpus_of(part.pod) for part in each.parts),
        )
        for each in workloads
    )
    return [_unknown(blank, why) for blank in blanks]


def _unknown(found: Fit, why: str) -> Fit:
    return Fit(
        kind=found.kind,
        namespace=found.namespace,
        name=found.name,
        verdict=FitVerdict.UNKNOWN,
        message=f"Cannot tell: {why}.",
        pods=found.pods,
        gpus=found.gpus,
        next=ASK_AN_ADMINISTRATOR,
    )


def _unread(workload: Workload, analysis: SummaryAnalysis) -> Iterator[str]:
    """What an administrator's answer rests on, besides the plan. A kind that is not ruled out here counts."""
    rights = [right for right in analysis.coverage.forbidden if right.partition(" ")[0] not in _SUMMARISED]
    if not _may_be_queued(workload, analysis):
        rights = [right for right in rights if evidence.FLAVOR.group not in right]
    if not any(part.pod.priority_class for part in workload.parts):
        rights = [right for right in rights if right != kinds.PRIORITY_CLASS.resource]
    if rights:
        yield f"this account may not list {listed(rights, most=3)}"


def _may_be_queued(workload: Workload, analysis: SummaryAnalysis) -> bool:
    has_default = f"{workload.namespace}/{DEFAULT_QUEUE}" in analysis.evidence.queues.local_queues
    may_have_default = has_default or not analysis.saw_in_project(evidence.LOCAL_QUEUE)
    return bool(workload.queue) or (workload.queued_whole and may_have_default)
