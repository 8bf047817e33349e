"""The rows of `status` for work that waits: Pending pods, and what Kueue has queued."""

from collections import Counter
from collections.abc import Iterator, Mapping

from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.diagnose import units
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.kueue import waiting as queues
from gpu_autoscale.diagnose.units import Unit
from gpu_autoscale.diagnose.why.pending import headline, words
from gpu_autoscale.diagnose.why.pods import why_pod
from gpu_autoscale.model.base import EMPTY, Frozen
from gpu_autoscale.model.reasons.pods import NoPools


class WaitingRow(Frozen, frozen=True, kw_only=True, rename="camel"):
    namespace: str
    name: str
    gpus: int
    by_unit: Mapping[Unit, int]
    seconds_waiting: int | None
    reason: str
    message: str
    pool: str = ""
    queue: str = ""


def waiting_rows(analysis: Analysis) -> Iterator[WaitingRow]:
    """A pod that Kueue gates is listed once, as queued."""
    pods = [pod for pod in analysis.snapshot.pods if not pod.node and not pod.finished and analysis.fitter.gpus_of(pod)]
    for pod in sorted(pods, key=lambda pod: (pod.created, pod.key)):
        work = queues.work_of_pod(pod, analysis) if pod.gates else None
        if work and work.waiting:
            continue
        verdict = None if analysis.missing_rights else analysis.plan.verdicts.get(pod.key)
        if verdict and not isinstance(verdict.reason, NoPools):
            reason, message = headline(verdict, analysis).code, words(verdict, analysis)
        else:
            answer = why_pod(pod, analysis)
            reason, message = answer.reason, answer.message
        yield WaitingRow(
            namespace=pod.namespace,
            name=pod.name,
            gpus=analysis.fitter.gpus_of(pod),
            by_unit=units.held_by(pod, analysis),
            seconds_waiting=seconds_since(pod.created, analysis),
            reason=reason,
            message=message,
            pool=verdict.pool if verdict else "",
        )


def queued_rows(analysis: Analysis) -> Iterator[WaitingRow]:
    known = analysis.evidence.queues
    places: Counter[str] = Counter()
    scope = "" if analysis.saw(evidence.QUEUED_WORK) else " of this project's"
    for work in sorted(known.work, key=queues.in_order):
        if not work.waiting:
            continue
        queue = known.cluster_queue_of(work)
        answer = queues.explain(work, analysis)
        reason, message = answer.reason, answer.message
        if reason == "WaitsForAdmissionCheck" and not answer.advice.needed:
            message = "has quota, and waits for an admission check"
        elif reason in ("WaitsForQuota", "WaitsInLine"):
            places[queue] += 1
            message = f"number {places[queue]} in line{scope}"
        if gpus := queues.gpus_in(work.requests, analysis):
            yield WaitingRow(
                namespace=work.namespace,
                name=work.owners[0].name if len(work.owners) == 1 else work.name,
                gpus=gpus,
                by_unit=units.by_unit(work.requests, EMPTY, gpus, analysis),
                seconds_waiting=seconds_since(work.queued_at, analysis),
                reason=reason,
                message=message,
                queue=queue or work.queue,
            )


def seconds_since(since: float | None, analysis: Analysis) -> int | None:
    return max(0, round(analysis.now - since)) if since else None
