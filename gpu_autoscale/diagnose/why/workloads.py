"""Why a Job, a Deployment, a model server or any other owner of pods is as it is."""

from collections import Counter

from msgspec.structs import replace

from gpu_autoscale.diagnose import operators
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, act, wait
from gpu_autoscale.diagnose.fit.placement import MOST_PODS, fit
from gpu_autoscale.diagnose.fit.report import Fit, FitVerdict
from gpu_autoscale.diagnose.fit.resource_quotas import NamespaceQuotas
from gpu_autoscale.diagnose.kueue import waiting
from gpu_autoscale.diagnose.kueue.admission import rules_of
from gpu_autoscale.diagnose.overdue import A_MOMENT, unless_overdue
from gpu_autoscale.diagnose.why.owners import Ownership
from gpu_autoscale.diagnose.why.pods import oom_killed, why_pod
from gpu_autoscale.diagnose.wording import listed, sentence
from gpu_autoscale.model.evidence import PodState
from gpu_autoscale.model.pods import Owner, Pod
from gpu_autoscale.model.queues import QueuedWork
from gpu_autoscale.model.workloads import Workload, units_of


def why_workload(owner: Owner, namespace: str, analysis: Analysis) -> Answer:
    ownership = Ownership(analysis)
    workload = ownership.workloads.get((namespace, owner))  # None where only its pods were seen
    pods = [pod for pod in analysis.pods_by_namespace[namespace] if owner in ownership.of_pod(pod)]
    if workload and workload.outcome == "Complete":
        return Answer("Completed", "It has completed.", wait("Nothing."))
    if work := _unadmitted_work(owner, namespace, ownership, analysis):
        return waiting.explain(work, analysis)
    # Suspending a CronJob stops only its future jobs.
    still_runs = bool(pods) and owner.kind.endswith("CronJob")
    if workload and not still_runs and (halted := _halted(workload, analysis)):
        return analysis.vouch_for(halted) if workload.queue else halted
    answer = _why_its_pods(pods, analysis) if pods else None
    if _lacks_pods(workload, pods) and (answer is None or answer.reason == "Running"):
        answer = _cannot_create(owner, namespace, workload, bool(pods), ownership, analysis) or answer
    if answer:
        return answer
    if workload is None:
        return Answer("NoPods", "It is admitted, and has no pods yet.", wait("Wait a moment."))
    return _why_no_pods(workload, analysis)


def _unadmitted_work(owner: Owner, namespace: str, ownership: Ownership, analysis: Analysis) -> QueuedWork | None:
    """A Kueue Workload of the owner, or of something that it made. Only the newest of each object counts."""
    queued = [
        work
        for work in analysis.evidence.queues.work
        if work.namespace == namespace and not work.finished and owner in ownership.above(namespace, *work.owners)
    ]
    newest = {work.owners: work for work in sorted(queued, key=lambda work: work.queued_at)}
    return next((each for each in newest.values() if not each.admitted), None)


def _lacks_pods(workload: Workload | None, pods: list[Pod]) -> bool:
    live = [pod for pod in pods if not pod.finished]
    if workload is None:
        return not live
    return not workload.outcome and len(live) < sum(part.count for part in workload.parts)


def _why_its_pods(pods: list[Pod], analysis: Analysis) -> Answer:
    """The answer for the pod that is worst off, and of those the newest."""
    states = analysis.evidence.pod_states

    def trouble(pod: Pod) -> tuple[int, float]:
        verdict = None if analysis.missing_rights else analysis.plan.verdicts.get(pod.key)
        if verdict is not None and not verdict.node:
            return 6, pod.created  # no node, existing or new, will take it
        if not pod.node and not pod.finished:
            return 5, pod.created
        if operators.fault_of(pod, analysis):
            return 4, pod.created
        return {"Pending": 3, "Running": 2, "Failed": 1}.get(states.get(pod.key, PodState()).phase, 0), pod.created

    worst = max(pods, key=trouble)
    answer = why_pod(worst, analysis)
    phases = Counter(states.get(pod.key, PodState()).phase for pod in pods)
    evidence = [f"Its pods: {listed(f'{n} {phase}' for phase, n in phases.items())}. This is about {worst.name}."]
    if killed := [pod.name for pod in pods if pod is not worst and oom_killed(states.get(pod.key, PodState()))]:
        evidence.append(f"OOMKilled for lack of host memory: {listed(killed)}.")
    return replace(answer, evidence=(*evidence, *answer.evidence))


def _target(workload: Workload) -> str:
    """Its kind, name and namespace, as arguments to `oc`."""
    kind = "job" if workload.resource == "jobs.batch" else workload.resource or workload.kind.lower()
    return f"{kind} {workload.name} -n {workload.namespace}"


def _halted(workload: Workload, analysis: Analysis) -> Answer | None:
    if workload.stopped_by:
        start = f"oc annotate {_target(workload)} {workload.stopped_by}-"
        message = f"It is stopped by the annotation {workload.stopped_by}, so it holds no GPU."
        return Answer("Stopped", message, wait("Nothing. To start it, remove the annotation.", start))
    if not workload.suspended_by:
        return None
    if workload.queue:
        if isinstance(found := rules_of(analysis).cluster_queue(workload.namespace, workload.queue), Answer):
            return found
        return Answer(
            "Suspended",
            f"It is suspended until Kueue admits it to queue {workload.queue}, and no Workload for it was seen.",
            act("Check that Kueue runs, and manages this namespace.", f"oc get workloads -n {workload.namespace}"),
        )
    patch = "false"
    for key in reversed(workload.suspended_by.split(".")):
        patch = f'{{"{key}":{patch}}}'
    resume = f"oc patch {_target(workload)} --type=merge -p '{patch}'"
    return Answer("Suspended", "It is suspended, so it has no pods.", act("Resume it.", resume))


def _cannot_create(
    owner: Owner, namespace: str, workload: Workload | None, has_pods: bool, ownership: Ownership, analysis: Analysis
) -> Answer | None:
    """From its controllers' Events, or else from the rules that would reject its pods."""
    if workload and workload.at_zero:
        return None
    causes = [
        event.message
        for event in analysis.evidence.events
        if event.reason == "FailedCreate"
        and event.namespace == namespace
        and owner in ownership.above(namespace, Owner(event.kind, event.name))
    ]
    if workload:
        quotas = NamespaceQuotas(namespace, analysis)
        one_of_each = units_of([replace(part, count=1, gang="") for part in workload.parts])
        rules = [unit[0].rejected or quotas.never_allows(unit) or quotas.take(unit, Counter()) for unit in one_of_each]
        # Events expire after an hour, and a snapshot leaves their text out, so the rules are the better source.
        if causes or workload.long_running or not has_pods:
            causes += filter(None, rules)
    if not causes:
        return None
    commands = (f"oc describe {_target(workload)}",) if workload else ()
    message = sentence(f"{'some of its' if has_pods else 'its'} pods cannot be created: {causes[-1]}")
    return Answer("FailedCreate", message, act("Put that right. A new node would not help.", *commands))


def _why_no_pods(workload: Workload, analysis: Analysis) -> Answer:
    describe = f"oc describe {_target(workload)}"
    if workload.outcome:
        return Answer(
            "Failed", sentence(f"it has failed: {workload.outcome_message}".rstrip(": ")), act("Submit it again.")
        )
    if workload.missing:
        return Answer(
            "MissingObject", f"It has no pods. {workload.missing}", act("Create it, or correct its name.", describe)
        )
    outlook = _outlook(workload, analysis)
    if outlook and outlook.verdict in (FitVerdict.NEVER, FitVerdict.INVALID):
        message = f"It has no pods, and they could not run. {outlook.message}"
        return Answer("CannotRun", message, act(outlook.next or "Correct it.", describe))
    evidence = (f"When it starts: {outlook.message}",) if outlook else ()
    if workload.at_zero:
        return Answer("ScaledToZero", "It is scaled to zero, and holds no GPU.", wait("Nothing."), evidence)
    if workload.kind.endswith("CronJob"):
        return Answer("NoPods", "It has no pods until its schedule starts a job.", wait("Nothing."), evidence)
    answer = Answer("NoPods", "It has no pods yet.", wait("Wait a moment.", describe), evidence)
    advice = act("Read its status and Events, and check that its controller runs.", describe)
    return unless_overdue(answer, analysis.now - (workload.created or analysis.now), A_MOMENT, advice)


def _outlook(workload: Workload, analysis: Analysis) -> Fit | None:
    """What `fit` says of its pods, where that can be told."""
    if analysis.missing_rights or workload.invalid or sum(part.count for part in workload.parts) > MOST_PODS:
        return None
    if any(work.namespace == workload.namespace for work in analysis.evidence.queues.work) and workload.queue:
        return None  # `fit` would charge its quota a second time
    return fit([workload], analysis)[0]
