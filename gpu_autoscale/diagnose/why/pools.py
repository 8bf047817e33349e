"""Why a pool has the nodes that it has."""

from collections import Counter

from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import ASK_FOR_ROLE, NO_LIMIT, Analysis
from gpu_autoscale.diagnose.answer import Answer, act, wait
from gpu_autoscale.diagnose.why.nodes import why_node
from gpu_autoscale.diagnose.why.pending import why_waiting
from gpu_autoscale.diagnose.wording import MOST_LISTED, listed, sentence
from gpu_autoscale.model.machines import ON_ITS_WAY
from gpu_autoscale.model.plan import PoolReport, Verdict
from gpu_autoscale.model.reasons import misfits, pods
from gpu_autoscale.model.text import count


def why_pool(name: str, analysis: Analysis) -> Answer:
    """Leads with whatever someone has to act on: the pool's own problem, a pod that it cannot serve, or a node."""
    if analysis.missing_rights:
        return _as_reported(name, analysis)
    pool = next(each for each in analysis.plan.pools if each.name == name)
    verdicts = [each for each in analysis.plan.verdicts.values() if _wants(each, name)]
    machines = [each for each in analysis.machines if each.pool.name == name]
    problems = [Answer(each.code, sentence(each.words(analysis.now)), advice_on(each)) for each in pool.problems]
    one_of_each = {each.reason.code: each for each in verdicts}.values()
    about_pods = [_about(f"Pod {each.pod.key}", why_waiting(each, analysis)) for each in one_of_each]
    unused = [each for each in machines if not each.machine.gpus_used or each.machine.reason]
    shown = {(each.machine.stage, type(each.machine.reason)): each for each in unused}.values()
    about_nodes = [_about(f"Node {each.name}", why_node(each.name, analysis)) for each in shown]

    warnings = [answer for answer, problem in zip(problems, pool.problems, strict=True) if problem.warning]
    urgent = next((each for each in (*warnings, *about_pods, *about_nodes) if each.advice.needed), None)
    answer = urgent or _steady_state(pool, bool(verdicts), analysis)
    evidence = [_size(pool, analysis), *(sentence(each.words(analysis.now)) for each in pool.window_reasons)]
    if verdicts:
        evidence.append(f"Waiting for it: {listed(each.pod.key for each in verdicts)}.")
    details = [each.message for each in (*problems, *about_pods, *about_nodes) if each is not answer]
    return Answer(answer.reason, answer.message, answer.advice, (*evidence, *details[: 2 * MOST_LISTED]))


def _wants(verdict: Verdict, pool: str) -> bool:
    """The pod is counted on the pool, or would fit it if the pool could grow."""
    if verdict.pool or verdict.node:
        return verdict.pool == pool and not isinstance(verdict.reason, pods.FitsNow)
    rejections = (each for each in verdict.rejections if each.pool == pool)
    return any(type(each.reason).__module__ != misfits.__name__ for each in rejections)


def _about(subject: str, answer: Answer) -> Answer:
    return Answer(answer.reason, f"{subject}: {answer.message}", answer.advice)


def _steady_state(pool: PoolReport, pods_wait: bool, analysis: Analysis) -> Answer:
    machines = [machine for each in pool.node_groups for machine in each.machines]
    resizes = [each for each in analysis.plan.resizes if each.pool == pool.name]
    if resizes:
        reason = resizes[0].reason
        changes = (f"{each.node_group} from {each.before} to {each.after}" for each in resizes)
        message = f"It needs to scale {listed(changes)}: {reason.words(analysis.now)}"
        because = resizes[0].advised_because
        advice = advice_on(because) if because else wait("Nothing.")
        if analysis.unattended and not because:
            advice = act("No scaler is leading. Start it, or scale the node group by hand.")
        return Answer(reason.code, sentence(message), advice)
    if starting := [each for each in machines if each.stage in ON_ITS_WAY]:
        return Answer("NodeOnItsWay", f"It has {count(len(starting), 'node')} starting.", wait("Do not add a node."))
    if not machines and not pods_wait:
        return Answer("ScaledToZero", "It has no nodes, as no pod needs one.", wait("Nothing."))
    used, total = sum(each.gpus_used for each in machines), sum(each.gpus for each in machines)
    return Answer("InUse" if used else "Idle", f"Pods use {used} of its {count(total, 'GPU')}.", wait("Nothing."))


def _size(pool: PoolReport, analysis: Analysis) -> str:
    stages = Counter(machine.stage for each in pool.node_groups for machine in each.machines)
    nodes = count(stages.total(), "node")
    if stages:
        nodes += f" ({listed(f'{number} {stage}' for stage, number in stages.items())})"
    most = "no maximum" if pool.max_nodes == NO_LIMIT else f"a maximum of {pool.max_nodes}"
    mode = "" if analysis.implied else f", in mode {pool.mode}"
    return f"It has {nodes}, a minimum of {pool.min_nodes} and {most}{mode}."


def _as_reported(name: str, analysis: Analysis) -> Answer:
    """For someone who may not read nodes: what the scaler last wrote in the pool's status."""
    advice = wait(f"For the whole answer, ask for the right to list {listed(analysis.missing_rights)}. {ASK_FOR_ROLE}")
    state = next((each for each in analysis.evidence.pool_states if each.name == name and each.mode), None)
    if state is None:
        return Answer("Unknown", "No scaler has reported on it.", act(advice.text))
    message = f"It has {count(state.nodes, 'node')}, and {state.gpus_used} of {count(state.gpus, 'GPU')} in use."
    return Answer("Unknown", message, advice, tuple(map(sentence, state.remarks)))
