"""What is wrong with an unhealthy node, and what will be done about it."""

from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis, PoolMachine
from gpu_autoscale.diagnose.answer import Answer, wait
from gpu_autoscale.diagnose.wording import sentence
from gpu_autoscale.model.health import NodeHealth
from gpu_autoscale.model.nodes import UNHEALTHY_TAINT
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons.health import OutOfService, TooManyUnhealthyNodes
from gpu_autoscale.model.reasons.machines import GrowOnly
from gpu_autoscale.model.text import span
from gpu_autoscale.planner.state.health import out_of_service


def health_of(name: str, analysis: Analysis) -> Answer | None:
    """None for a healthy node. The message is a clause, so that `status` can put it in a table."""
    health = None if analysis.missing_rights else analysis.plan.unhealthy_nodes.get(name)
    if health is None:
        return None
    problem, placed = health.problem, analysis.by_name.get(name)
    message, advice, evidence = problem.words(analysis.now), advice_on(problem), []
    if health.out_of_service:
        evidence.append(sentence(f"it is left alone because {health.out_of_service.words(analysis.now)}"))
        return Answer(problem.code, message, wait("Leave it to whoever took it out of service."), tuple(evidence))
    if not health.is_supply:
        evidence.append("Its GPUs are not counted as free.")
    if any(taint.key == UNHEALTHY_TAINT.key for taint in analysis.nodes[name].taints):
        evidence.append(f"The taint {UNHEALTHY_TAINT.key} keeps new pods off it, and is lifted from time to time.")
    evidence.append(sentence(_outlook(health, placed, analysis)))
    return Answer(problem.code, message, advice, tuple(evidence))


def taken_out_of_service(placed: PoolMachine, analysis: Analysis) -> OutOfService | None:
    node = analysis.nodes.get(placed.machine.node)
    return out_of_service(node, analysis.node_groups[placed.node_group.name].template.labels) if node else None


def _outlook(health: NodeHealth, placed: PoolMachine | None, analysis: Analysis) -> str:
    now = analysis.now
    if placed is None or analysis.implied:
        return "it is in no pool, so nothing replaces it"
    if analysis.unattended:
        return "no scaler is leading to replace it"
    because = placed.node_group.advised_because
    if placed.pool.mode is Mode.GROW_ONLY:
        because = GrowOnly()
    if because:
        return f"it stays because {because.words(now)}"
    for problem in placed.pool.problems:
        if isinstance(problem, TooManyUnhealthyNodes):
            return problem.words(now)
    machine = placed.machine
    if machine.gpus_used:
        return "it will be removed once its GPU work has ended"
    if machine.remove_at is not None:
        return (
            "it is being removed"
            if machine.remove_at <= now
            else f"it will be removed in {span(machine.remove_at - now)}"
        )
    if machine.reason and health.replace_at is not None:
        return f"it stays because {machine.reason.words(now)}"
    return "it will be removed if its GPUs stay away for the pool's readyTimeout"
