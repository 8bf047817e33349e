"""The pods and workloads that use GPU nodes."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.codec.workloads.decode import PROGRESS_DEADLINE
from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.doctor.finding import Finding, Severity
from gpu_autoscale.diagnose.fit import what_if
from gpu_autoscale.diagnose.mistakes import misspelt, mistakes_in
from gpu_autoscale.diagnose.operators import is_nfd, is_operand
from gpu_autoscale.diagnose.why.pods import on_shares
from gpu_autoscale.diagnose.wording import PLUGIN, listed, sentence
from gpu_autoscale.model.pods import Owner, Pod, Unschedulable
from gpu_autoscale.model.quantities import format_duration
from gpu_autoscale.model.reasons.pods import WiderThanEveryPool
from gpu_autoscale.model.text import count, span
from gpu_autoscale.model.workloads import Workload

KNATIVE_DEADLINE = 600  # its default, in seconds
ASSUMED_BRING_UP = 10 * 60  # seconds until a new node is usable, where no scaler has timed one
ASSUMED_LOAD = 5 * 60  # seconds to pull an image and load a model


def bring_up(analysis: Analysis) -> tuple[float, str]:
    """The longest of the pools' usual times to a usable node, and where that figure comes from."""
    timed = [seconds for _, each in analysis.node_group_reports if (seconds := analysis.bring_up_seconds(each.name))]
    return (max(timed), "measured") if timed else (ASSUMED_BRING_UP, "assumed")


def _title(workload: Workload) -> str:
    return f"{workload.kind}/{workload.namespace}/{workload.name}"


def _uses_gpus(workload: Workload, analysis: Analysis) -> bool:
    return any(analysis.fitter.gpus_of(part.pod) for part in workload.parts)


def _unapplied(analysis: Analysis) -> Sequence[Workload]:
    """The workloads given as manifests. Those in a cluster have passed validation, and are judged by their pods."""
    return analysis.evidence.workloads if analysis.coverage.manifests else ()


def invalid(analysis: Analysis) -> Iterator[Finding]:
    for workload in _unapplied(analysis):
        for mistake in mistakes_in(workload, analysis):
            yield Finding("InvalidWorkload", Severity.ERROR, _title(workload), mistake, "Correct the manifest.")


def misspelt_in_cluster(analysis: Analysis) -> Iterator[Finding]:
    """The API server accepts any resource name with a slash in it, and the pods then wait for ever."""
    if analysis.coverage.manifests:
        return
    for workload in analysis.evidence.workloads:
        if workload.owners or workload.outcome:
            continue
        names = {name for part in workload.parts for name in part.pod.needs.requests if "/" in name}
        for mistake in filter(None, (misspelt(name, analysis) for name in sorted(names))):
            yield Finding("InvalidWorkload", Severity.ERROR, _title(workload), mistake, "Correct the name.")


def not_judged(analysis: Analysis) -> Iterator[Finding]:
    for workload in _unapplied(analysis):
        title = _title(workload)
        if workload.unjudged:
            message, fix = f"It was not checked. {workload.unjudged}", "Check the pods that it makes."
            yield Finding("WorkloadNotJudged", Severity.WARNING, title, message, fix)
        elif not workload.resource and workload.caveats and _uses_gpus(workload, analysis):
            yield Finding("UnknownWorkloadKind", Severity.INFO, title, workload.caveats[0], "Nothing.")


def rejected_pods(analysis: Analysis) -> Iterator[Finding]:
    """By the LimitRanges and RuntimeClasses that come in the same files."""
    for workload in _unapplied(analysis):
        for why in filter(None, (part.rejected for part in workload.parts)):
            yield Finding("InvalidWorkload", Severity.ERROR, _title(workload), sentence(why), "Correct the manifest.")


def pods_without_gpus(analysis: Analysis) -> Iterator[Finding]:
    if len(analysis.gpu_nodes) == len(analysis.nodes) and not analysis.by_name:
        return  # every node has GPUs, so such pods have nowhere else to go
    for node in analysis.gpu_nodes:
        pods = [pod for pod in analysis.pods_by_node.get(node.name, ()) if not (pod.part_of_node or pod.deleting)]
        if others := [
            p.key for p in pods if not (analysis.fitter.gpus_of(p) or is_nfd(p, analysis) or is_operand(p, analysis))
        ]:
            tainted = any(taint.effect != "PreferNoSchedule" and not taint.ours for taint in node.taints)
            yield Finding(
                "PodsWithoutGpus",
                Severity.WARNING,
                f"Node/{node.name}",
                f"It runs {count(len(others), 'pod')} without GPUs, which can keep it alive: {listed(others)}.",
                "Take the GPU toleration off those pods." if tainted else "Taint the node, and move those pods.",
            )


def daemon_sets_with_gpus(analysis: Analysis) -> Iterator[Finding]:
    """Found from their pods too, since whoever runs this may not be allowed to list DaemonSets."""
    if not analysis.pools:
        return
    on_pool_nodes = [pod for name in analysis.by_name for pod in analysis.pods_by_node.get(name, ())]
    on_new_nodes = [pod for _, each in analysis.node_group_reports if each.shape for pod in each.shape.daemons]
    names = {
        f"DaemonSet/{pod.namespace}/{pod.owner.name}"
        for pod in (*on_pool_nodes, *on_new_nodes)
        if pod.owner and pod.owner.kind == "DaemonSet" and analysis.fitter.gpus_of(pod)
    }
    for name in sorted(names):
        yield Finding(
            "DaemonSetUsesGpus",
            Severity.WARNING,
            name,
            "Its pods take GPUs on a pool's nodes, but do not keep a node: an idle node is removed with its DaemonSet "
            "pods still running.",
            "Run the work as a Deployment or a Job. If it only monitors the GPUs, take out its GPU request.",
        )


def too_wide(analysis: Analysis) -> Iterator[Finding]:
    found = {
        f"{each.pod.owner.kind}/{each.pod.namespace}/{each.pod.owner.name}" if each.pod.owner else f"Pod/{key}": reason
        for key, each in analysis.plan.verdicts.items()
        if isinstance(reason := each.reason, WiderThanEveryPool)
    }
    for workload in _unapplied(analysis):
        new = [
            replace(part.pod, name=f"#{n}", unschedulable=Unschedulable(analysis.now))
            for n, part in enumerate(workload.parts)
        ]
        for verdict in what_if.attempt(new, analysis).verdicts:
            if isinstance(verdict.reason, WiderThanEveryPool):
                found[_title(workload)] = verdict.reason
    for subject, wide in found.items():
        yield Finding(wide.code, Severity.ERROR, subject, sentence(wide.words(analysis.now)), advice_on(wide).text)


def landed_on_shares(analysis: Analysis) -> Iterator[Finding]:
    for node in analysis.gpu_nodes:
        for pod in analysis.pods_by_node.get(node.name, ()):
            if found := on_shares(pod, analysis):
                yield Finding(found.reason, Severity.WARNING, f"Pod/{pod.key}", found.message, found.advice.text)


def short_deadlines(analysis: Analysis) -> Iterator[Finding]:
    seconds, basis = bring_up(analysis)
    cold = seconds + ASSUMED_LOAD
    scales = bool(analysis.pools) or analysis.coverage.manifests
    served = {
        (each.namespace, f"{each.name}-predictor")
        for each in analysis.evidence.workloads
        if each.kind == "InferenceService"
    }
    for workload in analysis.evidence.workloads:
        deadline = workload.progress_deadline or analysis.evidence.knative_deadline or KNATIVE_DEADLINE
        generated = (workload.namespace, workload.name) in served
        if scales and workload.knative and not generated and deadline < cold and _uses_gpus(workload, analysis):
            yield Finding(
                "ProgressDeadlineTooShort",
                Severity.WARNING,
                _title(workload),
                f"Knative gives a revision {span(deadline)} to start, and a cold start takes about {span(cold)}: "
                f"{span(seconds)} for a node ({basis}), and then the image and the model.",
                f"Set the annotation {PROGRESS_DEADLINE}: {format_duration(2 * cold // 60 * 60)} "
                "on its pod template or predictor.",
            )


def vertical_autoscalers(analysis: Analysis) -> Iterator[Finding]:
    on_gpus = {(w.namespace, Owner(w.kind, w.name)) for w in analysis.evidence.workloads if _uses_gpus(w, analysis)}
    on_gpus |= {
        (pod.namespace, each) for pod in analysis.snapshot.pods if analysis.fitter.gpus_of(pod) for each in _owners(pod)
    }
    for each in analysis.evidence.vertical_autoscalers:
        if (each.namespace, each.target) in on_gpus:
            acts = ", and can evict a running GPU pod to change its CPU or memory" if each.acts else ""
            yield Finding(
                "VerticalAutoscalerOnGpus",
                Severity.WARNING if each.acts else Severity.INFO,
                f"VerticalPodAutoscaler/{each.namespace}/{each.name}",
                f"It targets GPU workload {each.target.kind} {each.target.name}. It ignores GPUs{acts}.",
                f'Set its updateMode to "Off", and size the workload with `{PLUGIN} audit`.',
            )


def _owners(pod: Pod) -> Iterator[Owner]:
    """A Deployment names its ReplicaSets, and a CronJob its Jobs, after itself."""
    if pod.owner:
        yield pod.owner
        if parent := {"ReplicaSet": "Deployment", "Job": "CronJob"}.get(pod.owner.kind):
            yield Owner(parent, pod.owner.name.rpartition("-")[0])


def no_quota(analysis: Analysis) -> Iterator[Finding]:
    teams = sorted({p.namespace for p in analysis.snapshot.pods if not p.part_of_node and analysis.fitter.gpus_of(p)})
    quotas = (quota for queue in analysis.evidence.queues.cluster_queues.values() for quota in queue.quotas)
    unknown = evidence.CLUSTER_QUEUE.resource in analysis.coverage.forbidden
    if len(teams) > 1 and not unknown and not any(analysis.is_accelerator(quota.resource) for quota in quotas):
        yield Finding(
            "NoQuota",
            Severity.WARNING,
            "Cluster",
            f"{len(teams)} namespaces use GPUs ({listed(teams)}) with no Kueue quota, so one can take them all.",
            "Install Kueue, and give each team a queue.",
            (f"{PLUGIN} init --kueue --teams {','.join(teams[:8])}",),
        )


CHECKS = (
    invalid,
    misspelt_in_cluster,
    not_judged,
    rejected_pods,
    pods_without_gpus,
    daemon_sets_with_gpus,
    too_wide,
    landed_on_shares,
    short_deadlines,
    vertical_autoscalers,
    no_quota,
)
