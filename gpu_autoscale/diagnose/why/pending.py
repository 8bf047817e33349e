"""Why a pod has no node: the planner's verdict, with the evidence for it and the next step."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from gpu_autoscale.codec.kinds import HOME
from gpu_autoscale.codec.node_group_apis import api_of
from gpu_autoscale.diagnose import operators, rollouts
from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Advice, Answer, act, by_admin, either, wait
from gpu_autoscale.diagnose.cold_start import start_estimate
from gpu_autoscale.diagnose.handover import autoscaler_words, scale_machine_pool
from gpu_autoscale.diagnose.kueue import waiting
from gpu_autoscale.diagnose.mistakes import misspelt
from gpu_autoscale.diagnose.node_obstacles import obstacle_on
from gpu_autoscale.diagnose.overdue import A_MOMENT, SLOW_START, stage_limit, unless_overdue
from gpu_autoscale.diagnose.why import existing_nodes
from gpu_autoscale.diagnose.wording import MOST_LISTED, PLUGIN, listed, requests_words, sentence
from gpu_autoscale.model.machines import HIVE, NodeGroupSpec, Stage
from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.reasons import Reason, misfits, pods, pools
from gpu_autoscale.model.reasons.health import PROBLEMS
from gpu_autoscale.model.reasons.pools import hive_pool_words
from gpu_autoscale.model.selectors import selects
from gpu_autoscale.model.text import count


def headline(verdict: Verdict, analysis: Analysis) -> Reason:
    """The verdict's reason. Where no pool fits, it is the reason of the pool that comes closest."""
    reason = verdict.reason
    if isinstance(reason, pods.NodeOnItsWay) and (placed := analysis.by_name.get(reason.name)):
        return replace(reason, since=analysis.since(placed) or analysis.now)
    if isinstance(reason, pods.NoPoolFits) and reason.rejections:
        return max((each.reason for each in reason.rejections), key=existing_nodes.closeness)
    return reason


def words(verdict: Verdict, analysis: Analysis) -> str:
    reason = verdict.reason
    advise_mode = isinstance(reason, pods.ScaleUpAdvised) and isinstance(reason.because, pools.AdviseMode)
    if analysis.implied and (advise_mode or isinstance(reason, pods.NeedsNewNode)):  # there is no GPUPool to name
        return f"it needs a new node from {analysis.group_title(verdict.node_group)}"
    if isinstance(reason, pools.PoolAtMaximum):
        limit = _limit_of(analysis.node_groups[reason.pool]) if analysis.implied else "spec.maxNodes"
        return f"pool {reason.pool} is at its maximum of {count(reason.max_nodes, 'node')} ({limit})"
    return (headline(verdict, analysis) if isinstance(reason, pods.NodeOnItsWay) else reason).words(analysis.now)


def why_waiting(verdict: Verdict, analysis: Analysis) -> Answer:
    pod, reason = verdict.pod, headline(verdict, analysis)
    work = waiting.work_of_pod(pod, analysis) if pod.gates else None
    if work and not work.admitted:
        return waiting.explain(work, analysis)
    answer = Answer(reason.code, sentence(words(verdict, analysis)), _advice(reason, analysis))
    evidence = [f"It asks for {asked}."] if (asked := requests_words(pod.needs.requests)) else []
    evidence += _unrequested_gpus(pod)
    if isinstance(reason, pods.NodeOnItsWay):
        node = analysis.nodes.get(reason.name)
        evidence += _on_its_way(reason, analysis)
        obstacle = obstacle_on(node, analysis) if node else _obstacle_ahead(verdict, analysis)
        if obstacle:
            evidence.append(answer.message)
            answer = obstacle
    elif verdict.is_demand and not isinstance(reason, pods.FitsNow):
        found = existing_nodes.findings_on(pod, analysis)
        answer = _with_the_nodes(answer, verdict, found.diagnosis, analysis)
        if instead := _instead_of_waiting(verdict, analysis):
            evidence.append(answer.message)
            answer = instead
        evidence += [
            *found.evidence,
            *_rejections(verdict, analysis),
            *_affinity_partners(verdict, analysis),
        ]
    return replace(answer, evidence=(*evidence, *_failures(verdict, analysis)))


def _instead_of_waiting(verdict: Verdict, analysis: Analysis) -> Answer | None:
    """The real cause, where the plan's answer would have someone wait for what cannot happen."""
    if deadlock := rollouts.deadlock_of(verdict, analysis):
        return deadlock[1]
    if isinstance(headline(verdict, analysis), misfits.NoSuchResource):
        for name in verdict.pod.needs.requests:
            if mistake := misspelt(name, analysis):
                return Answer("NoSuchResource", mistake, act("Correct the name, and create the pod again."))
    if analysis.snapshot.gpu_stack.only_claims and GPU in verdict.pod.needs.requests and not verdict.node:
        return None if GPU in analysis.offered else operators.ONLY_CLAIMS
    if isinstance(verdict.reason, pods.NeedsNewNode | pods.ScaleUpAdvised):
        return _obstacle_ahead(verdict, analysis)
    return None


def _obstacle_ahead(verdict: Verdict, analysis: Analysis) -> Answer | None:
    """Why the node that the pod is counted on will not come up, once it exists."""
    for _, each in analysis.node_group_reports:
        if each.name == verdict.node_group:
            return analysis.once(
                (_obstacle_ahead, each.name),
                partial(operators.obstacle_for, analysis.node_groups[each.name], each.shape, analysis),
            )
    return None


def _with_the_nodes(answer: Answer, verdict: Verdict, nodes: Answer | None, analysis: Analysis) -> Answer:
    """Combines the plan's answer, which is about new nodes, with why no existing node takes the pod."""
    may_be_stuck = not verdict.node and isinstance(
        verdict.reason, pods.NoPools | pools.BackingOff | pools.PoolAtMaximum
    )
    if may_be_stuck and (stuck := analysis.once(_stuck_node, lambda: _stuck_node(analysis))):
        return stuck
    if nodes is None:
        if isinstance(verdict.reason, pods.NoPools) and not analysis.gpu_nodes:
            if analysis.unreadable_groups:
                message = f"No node has a GPU. {analysis.unreadable_groups}"
                return replace(answer, message=message, advice=by_admin("Correct that node group."))
            message = "No node has a GPU, and there is no GPU node group to make one."
            return replace(answer, message=message, advice=by_admin("Add GPU nodes."))
        return answer
    busy = nodes.reason in ("GpusFragmented", "GpusTaken")
    if isinstance(verdict.reason, pods.NoPools) or (busy and isinstance(verdict.reason, pods.NoPoolFits)):
        return nodes
    unhealthy = any(nodes.reason == problem.__name__ for problem in PROBLEMS)
    if unhealthy and isinstance(verdict.reason, pods.NoPoolFits):
        return nodes
    if unhealthy and isinstance(verdict.reason, pools.PoolAtMaximum):  # no GPU pod's end would help
        return replace(answer, message=f"{answer.message} {nodes.message}", advice=nodes.advice)
    return replace(answer, message=f"{answer.message} {nodes.message}") if busy else answer


def _stuck_node(analysis: Analysis) -> Answer | None:
    """Where no node works at all, what keeps them from coming up is the cause, whatever else the plan ran into."""
    if any(analysis.stage_of(node) is Stage.USABLE for node in analysis.gpu_nodes):
        return None
    if not analysis.gpu_nodes and not analysis.pools and operators.nfd_is_missing(analysis):
        return replace(operators.NFD_MISSING, message=f"No node offers a GPU. {operators.NFD_MISSING.message}")
    return next(filter(None, (obstacle_on(node, analysis) for node in analysis.gpu_nodes)), None)


def _advice(reason: Reason, analysis: Analysis) -> Advice:
    if isinstance(reason, pools.PoolAtMaximum) and analysis.implied:
        limit = _limit_of(analysis.node_groups[reason.pool])
        return (
            either("Wait for a GPU pod to end", f"raise {limit}.") if reason.max_nodes else by_admin(f"Raise {limit}.")
        )
    if not isinstance(reason, pods.NeedsNewNode | pods.ScaleUpAdvised):
        return advice_on(reason)
    after = [each.after for each in analysis.plan.resizes if each.node_group == reason.node_group]
    node_group = analysis.node_groups[reason.node_group.name]
    api = api_of(node_group)
    by_hand = tuple(api.scale_command(node_group.name, replicas) for replicas in after[:1])
    autoscaler = node_group.autoscaler
    if autoscaler and analysis.implied:
        text = f"Leave it to {autoscaler_words(autoscaler)}. If no machine comes in a minute, check its setup."
        return wait(text, f"{PLUGIN} doctor")
    scaler_acts = isinstance(reason, pods.NeedsNewNode) and not analysis.unattended
    if node_group.managed_by == HIVE and not autoscaler and not scaler_acts:
        return scale_machine_pool(node_group.machine_pool)
    if analysis.implied:
        return by_admin(
            f"Add the node by hand, or set up pools with `{PLUGIN} init`. Nothing scales this {api.group_kind.name}.",
            *by_hand,
        )
    if isinstance(reason, pods.ScaleUpAdvised) and isinstance(reason.because, pools.AdviseMode):
        return by_admin("Add the node by hand, or set the pool's spec.mode to GrowOnly or Scale.", *by_hand)
    if analysis.stalled and isinstance(reason, pods.NeedsNewNode):
        return by_admin(
            "Repair the scaler, which has stopped deciding, or add the node by hand.", f"{PLUGIN} doctor", *by_hand
        )
    if analysis.unattended and isinstance(reason, pods.NeedsNewNode):
        return by_admin(
            "Start the scaler, or add the node by hand. No scaler is leading.", f"oc get pods -n {HOME}", *by_hand
        )
    return advice_on(reason)


def _limit_of(node_group: NodeGroupSpec) -> str:
    """Where the maximum of a MachineSet that is in no GPUPool is set."""
    if node_group.managed_by == HIVE:
        return f"the maxReplicas of {hive_pool_words(node_group.machine_pool)}"
    if node_group.autoscaler and node_group.autoscaler.annotations_only:
        return "its node-group-max-size annotation"
    if node_group.autoscaler and not node_group.autoscaler.name:
        return f"the {node_group.kind}'s spec.autoScaling.max"
    return "its MachineAutoscaler's maxReplicas"


def _on_its_way(reason: pods.NodeOnItsWay, analysis: Analysis) -> Iterator[str]:
    if placed := analysis.by_name.get(reason.name):
        yield f"The node is in pool {placed.pool.name}, and will offer {count(placed.machine.gpus, 'GPU')}."
        if (left := seconds_left(reason, placed.node_group.name, analysis)) is not None:
            yield start_estimate(left, placed.node_group.name, analysis)


def seconds_left(reason: pods.NodeOnItsWay, node_group: str, analysis: Analysis) -> float | None:
    """None for a node that is late, of which earlier ones say nothing."""
    spent = analysis.now - reason.since
    return analysis.bring_up_seconds(node_group, reason.stage, spent) if spent < (reason.usual_seconds or 0) else None


def _rejections(verdict: Verdict, analysis: Analysis) -> list[str]:
    alike = defaultdict(list)
    for each in verdict.rejections:
        if each.reason is not verdict.reason:
            alike[each.pool, each.reason.words(analysis.now)].append(each.node_group)
    lines = [f"A new node in pool {pool} ({listed(sets, most=3)}): {said}." for (pool, said), sets in alike.items()]
    return lines[:MOST_LISTED]


def _affinity_partners(verdict: Verdict, analysis: Analysis) -> Iterator[str]:
    pod = verdict.pod
    for term in pod.needs.affinity if isinstance(headline(verdict, analysis), misfits.AffinityUnmet) else ():
        own = (each for each in analysis.pods_by_namespace[pod.namespace] if not each.finished)
        partners = [e for e in own if e.node and term.selector is not None and selects(term.selector, e.labels)]
        if partners:
            yield f"The pods that its affinity selects: {listed(f'{e.name} on node {e.node}' for e in partners)}."


def _failures(verdict: Verdict, analysis: Analysis) -> list[str]:
    """What the provider said, where the pod has moved on to another MachineSet."""
    if not verdict.node:
        return []
    problems = [p for pool in analysis.plan.pools if pool.name == verdict.pool for p in pool.problems]
    return [
        sentence(each.words(analysis.now)) for each in problems if isinstance(each, pools.BackingOff | pools.NotOffered)
    ]


def _unrequested_gpus(pod: Pod) -> list[str]:
    """What makes it a GPU pod, where its requests do not show that."""
    if fraction := pod.gpu_fraction:
        part = f"{fraction.portion:.0%}" if fraction.portion else f"{fraction.memory_mib:,.0f} MiB"
        gpus = "a GPU" if fraction.devices == 1 else f"each of {fraction.devices} GPUs"
        return [f"Its annotations ask for {part} of {gpus}."]
    if pod.visible_devices:
        return ["Its environment or a CDI annotation gives it the node's GPUs, whatever it requests."]
    return []


def with_overdue(answer: Answer, verdict: Verdict, analysis: Analysis) -> Answer:
    reason, pod = headline(verdict, analysis), verdict.pod
    if isinstance(reason, pods.NodeOnItsWay):
        advice = by_admin("Find out what holds its node up.", f"{PLUGIN} why node/{reason.name}")
        return unless_overdue(
            answer, analysis.now - reason.since, stage_limit(reason.stage, reason.usual_seconds), advice
        )
    if isinstance(reason, pods.NotYetJudged) and pod.created:
        advice = either("Correct its schedulerName", f"check that scheduler {reason.scheduler} runs.")
        return unless_overdue(answer, analysis.now - pod.created, A_MOMENT, advice)
    if isinstance(reason, pods.Nominated):  # the pods that it preempts are shutting down
        ends = [each.gone_by for each in analysis.pods_by_node.get(pod.nominated_node, ())]
        advice = by_admin(f"Find out why the pods that it preempts on node {pod.nominated_node} do not end.")
        return unless_overdue(answer, analysis.now - min(filter(None, ends), default=analysis.now), A_MOMENT, advice)
    # A scaler times this itself, and then takes it as a refusal. Without one, only the pod's own time tells.
    if isinstance(reason, pods.FitsNow) and analysis.unattended and pod.unschedulable and pod.unschedulable.since:
        advice = act("Ask again in a minute. If it still waits, go by what the scheduler said: it sees more.")
        return unless_overdue(answer, analysis.now - pod.unschedulable.since, SLOW_START, advice)
    return answer
