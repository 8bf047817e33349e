"""Why a pod is as it is."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpu_autoscale.codec.core.events import COMPONENT
from gpu_autoscale.diagnose import operators
from gpu_autoscale.diagnose.analysis import ASK_FOR_ROLE, Analysis
from gpu_autoscale.diagnose.answer import Answer, act, either, wait
from gpu_autoscale.diagnose.events import SCALERS, node_warnings, pod_events, pod_warnings, quoted, with_warnings
from gpu_autoscale.diagnose.health import for_shortage_of
from gpu_autoscale.diagnose.kueue import waiting
from gpu_autoscale.diagnose.mistakes import misspelt
from gpu_autoscale.diagnose.node_obstacles import fault_under_work
from gpu_autoscale.diagnose.overdue import A_MOMENT, SLOW_START, unless_overdue
from gpu_autoscale.diagnose.units import Unit, unit_of
from gpu_autoscale.diagnose.why.pending import why_waiting, with_overdue
from gpu_autoscale.diagnose.why.unhealthy_nodes import health_of
from gpu_autoscale.diagnose.wording import listed, sentence
from gpu_autoscale.model.evidence import PULL_FAILURES, ContainerState, PodState
from gpu_autoscale.model.gpu_stack import SHARING_CONFIG
from gpu_autoscale.model.health import FailureCause, KubeletFailure
from gpu_autoscale.model.notebooks import exempt_command
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import GPU, MEMORY, format_amount
from gpu_autoscale.model.reasons.pods import NoPoolFits
from gpu_autoscale.model.text import count, span
from gpu_autoscale.planner.fit.scale_up_checks import selects_division

_CANNOT_START = {
    "FailedMount": "a volume cannot be mounted",
    "FailedAttachVolume": "a volume cannot be attached",
    "FailedCreatePodSandBox": "its sandbox cannot be created",
    "FailedPrepareDynamicResources": "the DRA driver there does not prepare its devices",
}


def why_pod(pod: Pod, analysis: Analysis) -> Answer:
    state = analysis.evidence.pod_states.get(pod.key, PodState())
    if pod.node or pod.finished:
        answer = _why_placed(pod, state, analysis)
        if not pod.finished:
            answer = _with_warnings(_with_its_node(answer, pod, analysis), pod, pod.node, analysis)
        return _with_pending_stop(answer, pod, analysis)
    verdict = None if analysis.missing_rights else analysis.plan.verdicts.get(pod.key)
    answer = why_waiting(verdict, analysis) if verdict else _without_a_verdict(pod, analysis)
    answer = analysis.vouch_for(answer, pod)
    if verdict and isinstance(verdict.reason, NoPoolFits):
        answer = waiting.with_flavors_part(answer, pod, analysis)
    if verdict:  # the leader's answer, which that compared with, has neither the time nor the Events
        answer = _with_warnings(with_overdue(answer, verdict, analysis), pod, verdict.node, analysis)
    if pod.unschedulable and pod.unschedulable.message:
        said = pod.unschedulable.message.partition(" preemption:")[0].partition(" no new claims")[0]
        return replace(answer, evidence=(*answer.evidence, sentence(f"the scheduler said: {said}")))
    return answer


def _with_warnings(answer: Answer, pod: Pod, node: str, analysis: Analysis) -> Answer:
    of_node = node_warnings(node, analysis) if node and not analysis.missing_rights else []
    return with_warnings(answer, [*pod_warnings(pod, analysis), *of_node], analysis)


def _with_its_node(answer: Answer, pod: Pod, analysis: Analysis) -> Answer:
    node = analysis.nodes.get(pod.node)
    if node is None or analysis.missing_rights or not analysis.fitter.gpus_of(pod):
        return answer
    trouble = health_of(node.name, analysis) or fault_under_work(node, analysis) or on_shares(pod, analysis)
    if trouble is None:
        return answer
    if answer.advice.needed:
        return replace(answer, evidence=(*answer.evidence, sentence(trouble.message)))
    advice = trouble.advice
    if trouble.reason != "OnlyShares":
        own = "Save its work, and run it again on another node"
        advice = either(own, f"{advice.text[0].lower()}{advice.text[1:]}", *advice.commands)
    return Answer(trouble.reason, f"{answer.message} {sentence(trouble.message)}", advice, answer.evidence)


def on_shares(pod: Pod, analysis: Analysis) -> Answer | None:
    """The scheduler does not tell shares from GPUs, so it may have put a pod that needs several on one."""
    node, needed = analysis.nodes.get(pod.node), pod.needs.requests.get(GPU, 0)
    if node is None or needed < 2 or unit_of(GPU, node.labels) is not Unit.SHARE:
        return None
    if selects_division(pod.needs, node.labels, SHARING_CONFIG, analysis.snapshot.node_groups):
        return None
    message = f"It asks for {needed} GPUs, and got shares on node {pod.node}, which may all be of one GPU."
    selector = "nvidia.com/gpu.sharing-strategy: none"
    return Answer("OnlyShares", message, act(f"To get whole GPUs, add {selector} to its nodeSelector."))


def _without_a_verdict(pod: Pod, analysis: Analysis) -> Answer:
    """It asks for no GPU, or too little of the cluster can be seen to plan."""
    work = waiting.work_of_pod(pod, analysis)
    if work and not work.admitted:
        return waiting.explain(work, analysis)
    for name in pod.needs.requests:
        if mistake := misspelt(name, analysis):
            return Answer("MisspeltResource", mistake, act("Correct the name, and create the pod again."))
    if not analysis.missing_rights:
        message = "It asks for no GPU, so no GPU node is added for it."
        return Answer("NotGpuWork", message, act("Go by what the scheduler said.", _describe(pod)))
    events = pod_events(pod, analysis)
    evidence = (*(quoted(event, analysis) for event in events[-3:]), *_pool_states(analysis))
    advice = act(f"For the whole answer, ask for the right to list {listed(analysis.missing_rights)}. {ASK_FOR_ROLE}")
    if trouble := analysis.coverage.summary_trouble:  # its last Event may be out of date too
        return Answer("Unknown", f"Cannot tell: {trouble}.", act("Ask an administrator."), evidence)
    if scalers := [event for event in events if event.source in SCALERS]:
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
    if pod.failure and (pod.failure.message or pod.failure.cause is not FailureCause.OTHER):
        return _failed_by_kubelet(pod, pod.failure, state, analysis)
    if state.phase == "Failed":
        cause = f" ({state.reason})" if state.reason else ""
        return Answer("Failed", f"It has failed{cause}.", act("Read its Events and its log.", _describe(pod)))
    if pod.deleting:
        answer = Answer("BeingDeleted", f"It is shutting down on node {pod.node}.", wait("Nothing."))
        advice = act(
            "Its grace period is over, and it still holds its GPUs. Look at its finalizers and its node.",
            _describe(pod),
        )
        return unless_overdue(answer, analysis.now - (pod.gone_by or analysis.now), A_MOMENT, advice)
    stuck = next((each for each in state.containers if each.waiting not in operators.STARTING), None)
    if stuck and stuck.waiting in PULL_FAILURES:
        message = f"It is placed on node {pod.node}, but its image {stuck.image} cannot be pulled ({stuck.waiting})."
        return Answer("ImagePullFailed", message, act("Check the image's name and the pull secret.", _describe(pod)))
    if stuck:
        message = f"It is placed on node {pod.node}, but container {stuck.name} is in {stuck.waiting}."
        if stuck.waiting.startswith(("Create", "Run")):  # it has never run, so it has no log
            return Answer("ContainerFailing", message, act("Put right what its Events name.", _describe(pod)))
        return Answer("ContainerFailing", message, act("Read its log and its Events.", operators.logs_command(pod)))
    slow = act("Read its Events and its log: it should be ready by now.", _describe(pod))
    if state.phase == "Pending":
        since = state.placed_at or pod.started or analysis.now
        return unless_overdue(_starting(pod, state, analysis), analysis.now - since, SLOW_START, slow)
    gpus = analysis.fitter.gpus_of(pod)
    holding = f" with {count(gpus, 'GPU')}" if gpus else ""
    if state.ready or not state.ready_changed_at:
        return Answer("Running", f"It is running on node {pod.node}{holding}.", wait("Nothing."))
    answer = Answer("Running", f"It is running on node {pod.node}{holding}, and is not ready.", wait("Wait."))
    return unless_overdue(answer, analysis.now - state.ready_changed_at, SLOW_START, slow)


def _with_pending_stop(answer: Answer, pod: Pod, analysis: Analysis) -> Answer:
    """`reclaim` has given its Notebook notice."""
    name = pod.labels.get("notebook-name")
    notebooks = (each for each in analysis.evidence.workloads if each.kind == "Notebook" and each.stop_after)
    notebook = next((each for each in notebooks if (each.namespace, each.name) == (pod.namespace, name)), None)
    told = [each.reason for each in pod_events(pod, analysis) if each.reason.startswith("IdleNot")]
    if notebook is None or pod.finished or told[-1:] == ["IdleNoticeWithdrawn"]:
        return answer
    notice = f"It has not used its GPU, so `reclaim` will stop it after {notebook.stop_after}, which ends its kernels."
    if answer.advice.needed:
        return replace(answer, evidence=(*answer.evidence, notice))
    advice = act("Use it, save your work and let it stop, or exempt it.", exempt_command(pod.namespace, notebook.name))
    return Answer("IdleNotebookNotice", f"{answer.message} {notice}", advice, answer.evidence)


def _failed_by_kubelet(pod: Pod, failure: KubeletFailure, state: PodState, analysis: Analysis) -> Answer:
    evicted = failure.cause is FailureCause.NODE_PRESSURE
    if failure.cause is FailureCause.OTHER:
        cure = "Put right what the kubelet names, and create it again."
        if state.reason == "TopologyAffinityError":
            cure = (
                "The kubelet wants its GPUs and CPUs on one NUMA node, which the scheduler cannot see. Ask for fewer, "
                "keep small pods off such nodes, or have the Topology Manager's policy loosened."
            )
        elif "shared resources" in failure.message:
            cure = "Ask for one share in each container, or select a pool of whole GPUs. A retry would fail too."
        return Answer(
            "Failed", sentence(f"it has failed ({state.reason}): {failure.message}"), act(cure, _describe(pod))
        )
    message = sentence(f"it has failed: node {pod.node} {'evicted' if evicted else 'rejected'} it: {failure.message}")
    if evicted:
        return Answer("Failed", message, for_shortage_of(failure.resource))
    if node := health_of(pod.node, analysis):
        return Answer("Failed", message, node.advice, (sentence(node.message), *node.evidence))
    return Answer("Failed", message, act("Create it again, unless its controller has.", _describe(pod)))


def _starting(pod: Pod, state: PodState, analysis: Analysis) -> Answer:
    events = pod_events(pod, analysis)
    so_far = f" ({span(analysis.now - since)} so far)" if (since := state.placed_at or pod.started) else ""
    placed, advice = f"It is placed on node {pod.node}", wait("Do not add a node. It has its GPUs already.")
    if init := next((each for each in state.containers if each.init and each.running), None):
        return Answer("Initializing", f"{placed}, and init container {init.name} is running{so_far}.", advice)
    last = next((each for each in reversed(events) if each.source != COMPONENT and each.reason != "Scheduled"), None)
    evidence = (quoted(last, analysis),) if last and last.reason != "FailedScheduling" else ()
    if last and last.reason != "FailedScheduling" and (last.reason in _CANNOT_START or last.warning):
        cause = f": {_CANNOT_START[last.reason]}" if last.reason in _CANNOT_START else ""
        advice = act("Put right what its Events name.", _describe(pod))
        return Answer(last.reason, f"{placed}, but cannot start{cause}.", advice, evidence)
    if last and last.reason == "Pulled":
        return Answer("Starting", f"{placed}, and its containers are starting{so_far}.", advice, evidence)
    image, pulling = listed(each.image for each in state.containers), last and last.reason == "Pulling"
    if not pulling:
        message = f"{placed}, and has not started{so_far}. No Event says why; the pull of {image} may take that long."
        return Answer("PullingImage", message, advice, evidence)
    advice = wait(f"{advice.text} A smaller image, or a nearer registry, starts sooner.")
    return Answer("PullingImage", f"{placed}, and is still pulling its image, {image}{so_far}.", advice, evidence)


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


def _describe(pod: Pod) -> str:
    return f"oc describe pod {pod.name} -n {pod.namespace}"
