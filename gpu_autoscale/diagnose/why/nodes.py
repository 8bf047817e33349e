"""What a GPU node is doing, and why it stays or goes."""

from msgspec.structs import replace

from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis, PoolMachine
from gpu_autoscale.diagnose.answer import Answer, act, by_admin, wait
from gpu_autoscale.diagnose.events import node_warnings, with_warnings
from gpu_autoscale.diagnose.handover import autoscaler_words, scale_machine_pool
from gpu_autoscale.diagnose.node_obstacles import obstacle_on
from gpu_autoscale.diagnose.overdue import stage_limit, unless_overdue
from gpu_autoscale.diagnose.why.unhealthy_nodes import health_of, taken_out_of_service
from gpu_autoscale.diagnose.wording import PLUGIN, listed, sentence
from gpu_autoscale.model.machines import HIVE, IN_SERVICE, ON_ITS_WAY, Stage
from gpu_autoscale.model.nodes import KARPENTER_POOL, Node
from gpu_autoscale.model.pools import READY_TIMEOUT
from gpu_autoscale.model.reasons.machines import DOING, WHERE_TO_LOOK, DeletionStuck
from gpu_autoscale.model.text import count, span
from gpu_autoscale.planner.state.health import out_of_service


def why_node(name: str, analysis: Analysis) -> Answer:
    """`name` is a node's, or a pool's machine's."""
    placed = analysis.by_name.get(name)
    node = analysis.nodes.get(placed.machine.node if placed else name)
    answer = state_of(placed, analysis) if placed else state_outside_pools(analysis.nodes[name], analysis)
    evidence = list(answer.evidence)
    if node and analysis.is_gpu_node(node) and (obstacle := obstacle_on(node, analysis)):
        if answer.reason not in ("Degraded", obstacle.reason):
            evidence.append(sentence(answer.message))
        evidence, answer = [*obstacle.evidence, *evidence], obstacle if answer.reason != obstacle.reason else answer
    if placed:
        evidence.append(f"It is machine {placed.machine.name} of {analysis.group_title(placed.node_group.name)}.")
    if placed and placed.machine.outdated:
        evidence.append("It is outdated: it was made before its node group's template changed.")
    pods = [pod for pod in analysis.pods_by_node.get(node.name if node else "", ()) if not pod.part_of_node]
    if work := [f"{pod.key} ({gpus})" for pod in pods if (gpus := analysis.fitter.gpus_of(pod))]:
        evidence.append(f"Its GPUs are held by {listed(work)}.")
    if others := [pod.key for pod in pods if not analysis.fitter.gpus_of(pod)]:
        evidence.append(f"Pods on it that use no GPU: {listed(others)}.")
    if counted := [
        key for key, each in analysis.plan.verdicts.items() if each.node == (placed.name if placed else name)
    ]:
        evidence.append(f"Pods that wait for it: {listed(counted)}.")
    answer = replace(answer, message=sentence(answer.message), evidence=tuple(evidence))
    return with_warnings(answer, node_warnings(name, analysis), analysis)


def state_of(placed: PoolMachine, analysis: Analysis) -> Answer:
    """The message is a clause, so that `status` can put it in a table."""
    machine, now, reason = placed.machine, analysis.now, placed.machine.reason
    if machine.stage is Stage.DELETING:
        if isinstance(reason, DeletionStuck):
            return Answer(reason.code, reason.words(now), advice_on(reason))
        return Answer("Deleting", "it is being deleted", wait("Nothing."))
    if unhealthy := health_of(machine.node, analysis):
        return unhealthy
    if machine.stage not in IN_SERVICE and (theirs := taken_out_of_service(placed, analysis)):
        return Answer(theirs.code, theirs.words(now), advice_on(theirs))
    if reason and machine.stage in (Stage.IDLE, Stage.FENCED):
        return Answer(reason.code, f"it is idle, and stays because {reason.words(now)}", advice_on(reason))
    if reason and (held := machine.blocked_by) and machine.stage is Stage.FAILED:
        return Answer(reason.code, f"{reason.words(now)}; it stays because {held.words(now)}", advice_on(held))
    if reason and machine.stage not in ON_ITS_WAY:
        return Answer(reason.code, reason.words(now), advice_on(reason))
    if machine.stage in DOING:
        return _coming(placed, analysis)
    if machine.remove_at is None:
        used = f"{machine.gpus_used} of its {count(machine.gpus, 'GPU')}"
        return Answer("InUse", f"{used} {'is' if machine.gpus_used == 1 else 'are'} in use", wait("Nothing."))
    return _idle(placed, machine.remove_at, analysis)


def state_outside_pools(node: Node, analysis: Analysis) -> Answer:
    if not analysis.is_gpu_node(node):
        return Answer("NotGpuNode", "it has no GPU that the cluster knows of", wait("Nothing."))
    if unhealthy := health_of(node.name, analysis):
        return unhealthy
    if theirs := out_of_service(node):
        return Answer(theirs.code, theirs.words(analysis.now), advice_on(theirs))
    stage, host = analysis.stage_of(node), analysis.fitter.existing_node(node)
    if stage in DOING:
        where = WHERE_TO_LOOK[stage]
        answer = Answer("NodeOnItsWay", f"it is {DOING[stage]}", wait(f"If this lasts, look at {where}."))
        age = analysis.now - node.created if node.created and not node.updating else 0
        return unless_overdue(answer, age, READY_TIMEOUT, by_admin(f"Look at {where}."))
    free = f"{host.gpus_free} of its {count(host.gpus, 'GPU')} free"
    if karpenter := node.labels.get(KARPENTER_POOL):
        message = f"it is left to Karpenter's NodePool {karpenter}, and has {free}"
        return Answer("InNoPool", message, wait("Nothing: Karpenter decides when it goes."))
    message = f"it is in no pool, and has {free}"
    return Answer("InNoPool", message, wait("Nothing: only the nodes of a pool are added and removed."))


def usual_time(placed: PoolMachine, analysis: Analysis) -> float | None:
    return analysis.plan.memory.groups[placed.node_group.name].usual_seconds.get(placed.machine.stage)


def _coming(placed: PoolMachine, analysis: Analysis) -> Answer:
    stage, since, usual = placed.machine.stage, analysis.since(placed), usual_time(placed, analysis)
    times = [f"{span(analysis.now - since)} so far"] if since else []
    if usual:
        times.append(f"usually {span(usual)}")
    message = f"it is {DOING[stage]}" + (f" ({', '.join(times)})" if times else "")
    where = WHERE_TO_LOOK.get(stage, WHERE_TO_LOOK[Stage.DRIVER])
    look = by_admin(f"Look at {where}.")
    node = analysis.nodes.get(placed.machine.node)
    if stage not in ON_ITS_WAY and node and not node.updating:  # nothing says that they will come back
        if not node.ready:
            message, look = "it is not Ready", by_admin("Read its conditions.", f"oc describe node {node.name}")
        return Answer("Degraded", message, look)
    code = "NodeOnItsWay" if stage in ON_ITS_WAY else "Degraded"
    answer = Answer(code, message, wait(f"Wait. If this lasts, look at {where}."))
    lasted = analysis.now - since if since and not (node and node.updating) else 0
    return unless_overdue(answer, lasted, stage_limit(stage, usual), look)


def _idle(placed: PoolMachine, remove_at: float, analysis: Analysis) -> Answer:
    node_group = analysis.node_groups[placed.node_group.name]
    autoscaler = node_group.autoscaler
    if autoscaler:
        message = f"it is idle, and left to {autoscaler_words(autoscaler)}"
        return Answer("ManagedByMachineAutoscaler", message, wait("If it stays, read the cluster autoscaler's log."))
    if analysis.implied:
        advice = act("Set up a pool.", f"{PLUGIN} init")
        if node_group.managed_by == HIVE:
            advice = scale_machine_pool(node_group.machine_pool)
        return Answer("Unattended", "it is idle, and nothing removes it", advice)
    if because := placed.node_group.advised_because:
        return Answer(because.code, f"it is idle, and stays because {because.words(analysis.now)}", advice_on(because))
    if analysis.unattended:
        return Answer("Unattended", "it is idle, and no scaler is leading to remove it", act("Start the scaler."))
    keep = wait("Nothing. To keep it for longer, hold it.", f"{PLUGIN} hold {placed.name} --for 2h")
    if remove_at <= analysis.now:
        return Answer("IdleTooLong", "it is idle, and is being removed", keep)
    return Answer("Idle", f"it is idle, and will be removed in {span(remove_at - analysis.now)}", keep)
