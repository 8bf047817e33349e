"""Idle nodes that were made before their group's template changed, one at a time in each pool.

Most such nodes go by the idle timeout like any other. This is about those that keep a waiting pod from the node it
needs, which are removed first, and those that the pool's minimum or spare capacity would keep for ever, which get a
replacement first.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason, outdated
from gpu_autoscale.model.reasons.machines import RollingOut
from gpu_autoscale.model.reasons.pods import GangDoesNotFit
from gpu_autoscale.planner.disruption.decision import Proposal
from gpu_autoscale.planner.disruption.judge import Judge
from gpu_autoscale.planner.fit import PodRequirements
from gpu_autoscale.planner.scale_up.group_choice import may_not_wake
from gpu_autoscale.planner.scale_up.limits import Limits
from gpu_autoscale.planner.scale_up.phase import Unplaced
from gpu_autoscale.planner.scale_up.resize import Growth
from gpu_autoscale.planner.state.cluster import MachineState, NodeGroup, PoolState


class Replacer:
    def __init__(self, judge: Judge) -> None:
        self._judge, self._state, self._up = judge, judge.state, judge.up
        self._fitter = self._state.new_fitter()  # it has no spare capacity counted on the old nodes
        self._limits = Limits(self._state, judge.deadlines)
        for name, nodes in self._up.nodes_to_add.items():
            self._limits.count(self._state.groups[name], nodes)
        self.growth: dict[str, Growth] = {}  # by node group
        self.verdicts: dict[str, Verdict] = {}  # of the pods that an outdated node holds up

    def replace_in(self, pool: PoolState) -> None:
        idle = [m for group in pool.groups for m in group.machines if group.is_outdated(m) and self._is_idle(m)]
        if not idle:
            return
        # One whose removal has begun comes first, so that the choice does not change half way.
        idle.sort(key=lambda machine: not machine.has_removal_taint)
        stays = {machine: self._why_it_stays(machine) for machine in idle}
        replaceable = [machine for machine in idle if stays[machine] is None]
        arriving = any(each.upcoming for each in pool.machines) or any(
            group.writable and group.name in self._up.nodes_to_add for group in pool.groups
        )
        budget = self._judge.pools[pool.name]
        for group in pool.groups:
            own = sorted((m for m in idle if m.group_name == group.name), key=lambda m: stays[m] is not None)
            waiting = self._waiting_for(group, max(len(replaceable), 1)) if own and self._up.unplaced else []
            for machine in own:
                helped = [each for each in waiting if not self._fits(each.pod, machine)]
                if helped:
                    self._make_way(machine, stays[machine], helped, now=not arriving)
                if len(helped) == len(waiting):  # the other nodes have nothing to add to their answers
                    break
        if not (arriving or budget.on_turn() or idle[0].has_removal_taint):
            self._add_replacement(replaceable, pool)

    def _is_idle(self, machine: MachineState) -> bool:
        """It runs no GPU work, and nothing but the pool's spare capacity is counted on it."""
        up = self._up
        wanted = machine in up.may_be_bound_to or (machine in up.reserved_for and machine not in up.only_for_spares)
        return machine.in_service and not machine.gpu_pods and not wanted

    def _why_it_stays(self, machine: MachineState) -> Reason | None:
        group = self._state.group_of(machine)
        if group.advice_only_reason:
            return group.advice_only_reason
        if group.spec.rolling_out or group.only_scales_to_zero:  # its own controller replaces it
            return RollingOut(group.ref)
        if group.spec.template.platform == "BareMetal":
            return outdated.MayNotComeBack(machine.name, bare_metal=True)
        return self._judge.objection(machine, replaced=True)

    def _waiting_for(self, group: NodeGroup, nodes: int) -> list[Unplaced]:
        """The pods that would get a node if the group swapped so many. None would while it is in backoff, say."""
        self._limits.count(group, -1)
        blocker = self._limits.blocker(group)
        self._limits.count(group, 1)
        if blocker or group.shape is None or group.pool is None:
            return []
        return [
            each
            for each in self._up.unplaced
            if each.gpus_short <= nodes * group.shape.offered_gpus and group.name not in each.refused_groups
            if not may_not_wake(each.pod, group.pool) and self._fits_new_node(each.pod, group)
        ]

    def _make_way(self, machine: MachineState, stays: Reason | None, helped: Sequence[Unplaced], now: bool) -> None:
        """Proposes to remove the node before its replacement exists."""
        group = self._state.group_of(machine)
        if stays is None and group.spec.template.prepaid:
            stays = outdated.MayNotComeBack(machine.name, bare_metal=False)
        reason: Reason = outdated.WaitsForReplacement(machine.node_name, group.ref)
        if stays:
            reason = outdated.OutdatedNodeInTheWay(machine.node_name, group.ref, stays)
        elif now:
            because = outdated.OutdatedNodeRemoved(machine.node_name, helped[0].demand)
            self._judge.consider(Proposal(machines={machine: because}, replaced=True, one_at_a_time=True))
        for each in helped:
            if verdict := self._up.verdicts.get(each.pod.key):
                in_gang = verdict.reason if isinstance(verdict.reason, GangDoesNotFit) else None
                explained = replace(verdict, reason=replace(in_gang, because=reason) if in_gang else reason)
                self.verdicts.setdefault(each.pod.key, explained)

    def _add_replacement(self, replaceable: Sequence[MachineState], pool: PoolState) -> None:
        """Add a node, if an old one would never go otherwise. The pool is then one node too large, and that goes."""
        spares, in_service = self._up.only_for_spares, [each for each in pool.machines if each.in_service]
        wanted = self._up.reserved_for.keys() | self._up.may_be_bound_to.keys()
        # While any node of the pool is simply idle, the last replacement has not finished.
        if len(in_service) > pool.min_nodes and not all(each.gpu_pods or each in wanted for each in in_service):
            return
        for machine in replaceable:
            group = self._state.group_of(machine)
            on_it = self._up.placed_pods[machine.node_name] if machine in spares else ()
            if (
                group.shape
                and all(self._fits_new_node(pod, group) for pod in on_it)
                and not self._limits.blocker(group)
            ):
                self._limits.count(group, 1)
                self.growth[group.name] = Growth(1, outdated.ReplacesOutdatedNode(machine.node_name))
                return

    def _fits_new_node(self, pod: Pod, group: NodeGroup) -> bool:
        found = self._fitter.requirements_of(pod)
        return bool(
            isinstance(found, PodRequirements) and group.shape and not self._fitter.check_new_node(found, group.shape)
        )

    def _fits(self, pod: Pod, machine: MachineState) -> bool:
        found = self._fitter.requirements_of(pod)
        assert machine.node and isinstance(found, PodRequirements)
        return not self._fitter.check(found, self._fitter.existing_node(machine.node))
