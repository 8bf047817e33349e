"""The third phase: one decision for each machine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpu_autoscale.model.plan import Event, Verdict
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.disruption.batch import choose_batch
from gpu_autoscale.planner.disruption.decision import IN_USE, Decision, Decisions
from gpu_autoscale.planner.disruption.judge import Judge
from gpu_autoscale.planner.disruption.methods import failed, idle, unhealthy
from gpu_autoscale.planner.disruption.methods.consolidation import Consolidation, Consolidator
from gpu_autoscale.planner.disruption.methods.outdated import Replacer
from gpu_autoscale.planner.disruption.stuck import problems
from gpu_autoscale.planner.events import event_on
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.scale_up.resize import Growth
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState


@dataclass(frozen=True, slots=True, kw_only=True)
class Disruption:
    decisions: Decisions
    removing: Mapping[str, Mapping[MachineState, Reason]]  # by node group: the due machines that go together now
    replacements: Mapping[str, Growth]  # by node group: nodes to add, so that outdated ones can go
    verdicts: Mapping[str, Verdict]  # in place of scale-up's, for the pods that an outdated node holds up
    consolidation: Consolidation
    problems: Mapping[str, Sequence[Reason]]  # by node group
    turns: Mapping[MachineState, float]  # the one node that each pool replaces or empties, and since when
    events: Sequence[Event]
    next_deadline: float | None

    def decision(self, machine: MachineState) -> Decision:
        return self.decisions.get(machine, IN_USE)


def disrupt(state: ClusterState, up: ScaleUp) -> Disruption:
    deadlines = Deadlines(state.now)
    judge = Judge(state, up, deadlines)
    replacer = judge_unused_machines(judge)
    consolidation = Consolidator(judge).run()
    growing = up.nodes_to_add.keys() | replacer.growth.keys()
    removing = {name: choose_batch(group, judge, scaling_up=name in growing) for name, group in state.groups.items()}
    return Disruption(
        decisions=judge.decisions,
        removing=removing,
        replacements=replacer.growth,
        verdicts=replacer.verdicts,
        consolidation=consolidation,
        problems={name: [*problems(g, judge.decisions, state.now, deadlines)] for name, g in state.groups.items()},
        turns=dict(budget.turn for budget in judge.pools.values() if budget.turn),
        events=[*_failure_events(state), *consolidation.events],
        next_deadline=deadlines.earliest,
    )


def judge_unused_machines(judge: Judge) -> Replacer:
    """Every method but consolidation. The earlier ones get the room and the budgets first."""
    replacer = Replacer(judge)
    for pool in judge.state.pools.values():
        idle.run_clocks(pool, judge)
        for proposal in (*failed.proposals(pool), *unhealthy.proposals(pool, judge)):
            judge.consider(proposal)
        replacer.replace_in(pool)
        for proposal in idle.proposals(pool, judge):
            judge.consider(proposal)
    return replacer


def _failure_events(state: ClusterState) -> Iterator[Event]:
    for pool in state.pools.values():
        for machine in pool.machines:
            if machine.failed_because and machine.failed_because.warning:
                yield event_on(pool.spec, machine.failed_because)
