"""Why a pod is as it is."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpu_autoscale.codec.core.events import COMPONENT
from gpu_autoscale.diagnose import operators
from gpu_autoscale.diagnose.analysis import ASK_FOR_ROLE, Analysis
from gpu_autoscale.diagnose.answer import Answer, act, wait
from gpu_autoscale.diagnose.health import for_shortage_of
from gpu_autoscale.diagnose.kueue import waiting
from gpu_autoscale.diagnose.mistakes import misspelt
from gpu_autoscale.diagnose.why.pending import why_waiting
from gpu_autoscale.diagnose.why.unhealthy_nodes import health_of
from gpu_autoscale.diagnose.wording import listed, sentence
from gpu_autoscale.model.evidence import ContainerState, ObservedEvent, PodState
from gpu_autoscale.model.health import FailureCause, KubeletFailure
from gpu_autoscale.model.notebooks import exempt_command
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import MEMORY, format_amount
from gpu_autoscale.model.text import count, span

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


def why_pod(pod: Pod, analysis: Analysis) -> Answer:
    state = analysis.evidence.pod_states.get(pod.key, PodState())
    if pod.node or pod.finished:
        return _with_pending_stop(_why_placed(pod, state, analysis), pod, analysis)
    verdict = None if analysis.missing_rights else analysis.plan.verdicts.get(pod.key)
    answer = why_waiting(verdict, analysis) if verdict else _without_a_verdict(pod, analysis)
    answer = analysis.vouch_for(answer, pod)
    if pod.unschedulable and pod.unschedulable.message:
        said = pod.unschedulable.message.partition(" preemption:")[0].partition(" no new claims")[0]
        return replace(answer, evidence=(*answer.evidence, sentence(f"the scheduler said: {said}")))
    return answer


def _without_a_verdict(pod: Pod, analysis: Analysis) -> Answer:
    """It asks for no GPU, or too little of the cluster can be seen to plan."""
    work = waiting.work_of_pod(pod, analysis.evidence.queues)
    if work and not work.admitted:
        return waiting.explain(work, analysis)
    for name in pod.needs.requests:
        if mistake := misspelt(name, analysis):
            return Answer("MisspeltResource", mistake, act("Correct the name, and create the pod again."))
    if not analysis.missing_rights:
        message = "It asks for no GPU, so no GPU node is added for it."
        return Answer("NotGpuWork", message, act("Go by what the scheduler said.", _describe(pod)))
    events = _pod_events(pod, analysis)
    evidence = (*(_quoted(event, analysis) for event in events[-3:]), *_pool_states(analysis))
    advice = act(f"For the whole answer, ask for the right to list {listed(analysis.missing_rights)}. {ASK_FOR_ROLE}")
    if trouble := analysis.coverage.summary_trouble:  # its last Event may be out of date too
        return Answer("Unknown", f"Cannot tell: {trouble}.", act("Ask an administrator."), evidence)
    if scalers := [event for event in events if event.source in (COMPONENT, "cluster-autoscaler")]:
        last = scalers[-1]
        if last.reason in ("TriggeredScaleUp", "NodeOnItsWay"):
            advice = wait("Do not add a node. One was added for it.")
        return Answer(last.reason, sentence(last.message), advice, evidence)
    return Answer("Unknown", "It has no node, and no scaler has said why in its Events.", advice, evidence)


def _pool_states(analysis: Analysis) -> Iterator[str]:
    for pool in analysis.evidence.pool_states:
        if pool.mode:
            counts = f"{count(pool.nodes, 'node')} ({pool.on_their_way} on their way)"
            remarks = "".join(f"; {remark}" for remark in pool.remarks)
            yield f"Pool {pool.name} has {counts}, and {pool.gpus_used} of {pool.gpus} GPUs in use{remarks}."


def _why_placed(pod: Pod, state: PodState, analysis: Analysis) -> Answer:
    if killed := oom_killed(state):
        return _out_of_memory(killed)
    if state.phase == "Succeeded":
        return Answer("Completed", "It has completed, and holds no GPU.", wait("Nothing."))
    if pod.failure and pod.failure.cause is not FailureCause.OTHER:
        return _failed_by_kubelet(pod, pod.failure, analysis)
    if state.phase == "Failed":
        cause = f" ({state.reason})" if state.reason else ""
        return Answer("Failed", f"It has failed{cause}.", act("Read its Events and its log.", _describe(pod)))
    if pod.deleting:
        return Answer("BeingDeleted", f"It is shutting down on node {pod.node}.", wait("Nothing."))
    stuck = next((each for each in state.containers if each.waiting not in operators.STARTING), None)
    if stuck and stuck.waiting in _PULL_FAILURES:
        message = f"It is placed on node {pod.node}, but its image {stuck.image} cannot be pulled ({stuck.waiting})."
        return Answer("ImagePullFailed", message, act("Check the image's name and the pull secret.", _describe(pod)))
    if stuck:
        message = f"It is placed on node {pod.node}, but container {stuck.name} is in {stuck.waiting}."
        return Answer("ContainerFailing", message, act("Read its log and its Events.", operators.logs_command(pod)))
    if state.phase == "Pending":
        return _starting(pod, state, analysis)
    gpus = analysis.fitter.gpus_of(pod)
    holding = f" with {count(gpus, 'GPU')}" if gpus else ""
    return Answer("Running", f"It is running on node {pod.node}{holding}.", wait("Nothing."))


def _with_pending_stop(answer: Answer, pod: Pod, analysis: Analysis) -> Answer:
    """`reclaim` has given its Notebook notice."""
    name = pod.labels.get("notebook-name")
    notebooks = (each for each in analysis.evidence.workloads if each.kind == "Notebook" and each.stop_after)
    notebook = next((each for each in notebooks if (each.namespace, each.name) == (pod.namespace, name)), None)
    told = [each.reason for each in _pod_events(pod, analysis) if each.reason.startswith("IdleNot")]
    if notebook is None or pod.finished or told[-1:] == ["IdleNoticeWithdrawn"]:
        return answer
    notice = f"It has not used its GPU, so `reclaim` will stop it after {notebook.stop_after}, which ends its kernels."
    if answer.advice.needed:
        return replace(answer, evidence=(*answer.evidence, notice))
    advice = act("Use it, save your work and let it stop, or exempt it.", exempt_command(pod.namespace, notebook.name))
    return Answer("IdleNotebookNotice", f"{answer.message} {notice}", advice, answer.evidence)


def _failed_by_kubelet(pod: Pod, failure: KubeletFailure, analysis: Analysis) -> Answer:
    evicted = failure.cause is FailureCause.NODE_PRESSURE
    message = sentence(f"it has failed: node {pod.node} {'evicted' if evicted else 'rejected'} it: {failure.message}")
    if evicted:
        return Answer("Failed", message, for_shortage_of(failure.resource))
    if node := health_of(pod.node, analysis):
        return Answer("Failed", message, node.advice, (sentence(node.message), *node.evidence))
    return Answer("Failed", message, act("Create it again, unless its controller has.", _describe(pod)))


def _starting(pod: Pod, state: PodState, analysis: Analysis) -> Answer:
    events = _pod_events(pod, analysis)
    so_far = f" ({span(analysis.now - since)} so far)" if (since := state.placed_at or pod.started) else ""
    placed, advice = f"It is placed on node {pod.node}", wait("Do not add a node. It has its GPUs already.")
    if init := next((each for each in state.containers if each.init and each.running), None):
        return Answer("Initializing", f"{placed}, and init container {init.name} is running{so_far}.", advice)
    last = next((each for each in reversed(events) if each.source != COMPONENT and each.reason != "Scheduled"), None)
    evidence = (_quoted(last, analysis),) if last and last.reason != "FailedScheduling" else ()
    if last and last.reason in ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"):
        return Answer(last.reason, f"{placed}, but cannot start.", act("Read its Events.", _describe(pod)), evidence)
    if last and last.reason == "Pulled":
        return Answer("Starting", f"{placed}, and its containers are starting{so_far}.", advice, evidence)
    image = listed(each.image for each in state.containers)
    surely = "" if last and last.reason == "Pulling" else "most likely "
    advice = wait(f"{advice.text} A smaller image, or a nearer registry, starts sooner.")
    return Answer(
        "PullingImage", f"{placed}, and is {surely}still pulling its image, {image}{so_far}.", advice, evidence
    )


def oom_killed(state: PodState) -> ContainerState | None:
    return next((each for each in state.containers if each.oom_killed), None)


def _out_of_memory(container: ContainerState) -> Answer:
    cause = f"Container {container.name} was OOMKilled: it ran out of host memory, not GPU memory."
    if container.memory_limit is None:
        message = f"{cause} It has no memory limit, so the node itself ran out."
        return Answer("OOMKilled", message, act("Give it a memory request for what it really uses, and a limit."))
    message = f"{cause} Its limit is {format_amount(MEMORY, container.memory_limit)}."
    advice = act("Raise its memory limit, or use fewer data loader workers. A larger GPU would not help.")
    return Answer("OOMKilled", message, advice)


def _events(kind: str, namespace: str, name: str, analysis: Analysis) -> list[ObservedEvent]:
    return [
        each for each in analysis.evidence.events if (each.kind, each.namespace, each.name) == (kind, namespace, name)
    ]


def _pod_events(pod: Pod, analysis: Analysis) -> list[ObservedEvent]:
    """Oldest first, without those of an earlier pod of the same name."""
    own = (
        each for each in _events("Pod", pod.namespace, pod.name, analysis) if each.uid in ("", pod.uid) or not pod.uid
    )
    # Event times are whole seconds. Within one second, a scale-up is later than any Event about what blocked it.
    return sorted(own, key=lambda each: (each.at, each.reason == "TriggeredScaleUp"))


def _quoted(event: ObservedEvent, analysis: Analysis) -> str:
    return sentence(f"Event {event.reason}, {span(analysis.now - event.at)} ago: {event.message}")


def _describe(pod: Pod) -> str:
    return f"oc describe pod {pod.name} -n {pod.namespace}"
