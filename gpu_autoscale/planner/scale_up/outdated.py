"""Replace idle nodes that were made before their group's template changed, one at a time in each pool.

Most such nodes go by the idle timeout like any other. This is about those that the pool's minimum or its spare capacity
would keep for ever, and those that keep a waiting pod from the node it needs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gpu_autoscale.model.plan import Verdict
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import Reason, outdated
from gpu_autoscale.model.reasons.machines import GrowOnly, RollingOut
from gpu_autoscale.model.reasons.pods import GangDoesNotFit
from gpu_autoscale.planner.fit import PodRequirements
from gpu_autoscale.planner.scale_down.blockers import Blockers
from gpu_autoscale.planner.scale_up.demand import Placement
from gpu_autoscale.planner.scale_up.group_choice import NodeGroupSelector
from gpu_autoscale.planner.scale_up.limits import Limits
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup, PoolState


@dataclass(slots=True)
class Replacements:
    added_first: dict[str, Reason] = field(default_factory=dict)  # by node group; the old node goes later
    removed_first: dict[MachineState, Reason] = field(default_factory=dict)  # to make way for a waiting pod
    reasons: dict[str, Reason] = field(default_factory=dict)  # by pod, for those that an outdated node holds up

    def explain(self, verdict: Verdict) -> Verdict:
        reason = self.reasons.get(verdict.pod.key)
        if reason is None:
            return verdict
        if isinstance(verdict.reason, GangDoesNotFit):
            reason = replace(verdict.reason, because=reason)
        return replace(verdict, reason=reason)


class Replacer:
    def __init__(
        self,
        state: ClusterState,
        placements: Sequence[Placement],
        selector: NodeGroupSelector | None,
        limits: Limits,
        blockers: Blockers,
    ) -> None:
        """`placements` have been placed by `selector`, which is None only if there are none."""
        self._state, self._selector, self._limits, self._blockers = state, selector, limits, blockers
        self._waiting = [each for each in placements if not each.node and each.demand.may_scale_up]
        self._counted_on: dict[MachineState, list[Placement]] = {}
        for placement in placements:
            if placement.node and placement.node.machine:
                self._counted_on.setdefault(placement.node.machine, []).append(placement)
        self._result = Replacements()

    def replace_outdated_nodes(self, reserved_for: Mapping[MachineState, str]) -> Replacements:
        for pool in self._state.pools.values():
            idle = [
                machine
                for group in pool.groups
                for machine in group.machines
                if group.is_outdated(machine) and self._is_idle(machine, reserved_for)
            ]
            # One whose removal has begun comes first, so that the choice does not change half way.
            idle.sort(key=lambda machine: not machine.has_removal_taint)
            stays = {machine: self._why_it_stays(machine) for machine in idle}
            replaceable = [machine for machine in idle if stays[machine] is None]
            for machine in sorted(idle, key=lambda machine: machine not in replaceable):
                self._make_way(machine, stays[machine], pool, len(replaceable))
            for machine in replaceable:
                self._add_replacement(machine, pool)
        return self._result

    def _is_idle(self, machine: MachineState, reserved_for: Mapping[MachineState, str]) -> bool:
        """It runs no GPU work, and nothing but the pool's spare capacity is counted on it."""
        if not machine.in_service or machine.gpu_pods:
            return False
        counted = self._counted_on.get(machine)
        return all(each.demand.pool for each in counted) if counted else machine not in reserved_for

    def _why_it_stays(self, machine: MachineState) -> Reason | None:
        group = self._state.group_of(machine)
        if group.advice_only_reason:
            return group.advice_only_reason
        if group.spec.rolling_out or group.only_scales_to_zero:  # its own controller replaces it
            return RollingOut(group.ref)
        if group.spec.template.platform == "BareMetal":
            return outdated.MayNotComeBack(machine.name, bare_metal=True)
        return GrowOnly() if group.mode is Mode.GROW_ONLY else self._blockers.why_it_stays(machine)

    def _make_way(self, machine: MachineState, stays: Reason | None, pool: PoolState, replaceable: int) -> None:
        """Remove the node before its replacement exists, if a pod is waiting for just that."""
        group = self._state.group_of(machine)
        if not self._waiting or not self._could_swap(group):
            return
        helped = [each for each in self._waiting if self._would_be_helped(each, machine, max(replaceable, 1))]
        if not helped:
            return
        if stays is None and group.spec.template.prepaid:
            stays = outdated.MayNotComeBack(machine.name, bare_metal=False)
        reason: Reason = outdated.WaitsForReplacement(machine.node_name, group.ref)
        if stays:
            reason = outdated.OutdatedNodeInTheWay(machine.node_name, group.ref, stays)
        elif self._is_settled(pool, apart_from=machine):
            self._result.removed_first[machine] = outdated.OutdatedNodeRemoved(machine.node_name, helped[0].demand.name)
        for placement in helped:
            self._result.reasons.setdefault(placement.pod.key, reason)

    def _could_swap(self, group: NodeGroup) -> bool:
        """Whether the group could scale up if it had one node fewer. It could not in backoff, for instance."""
        self._limits.count(group, -1)
        blocker = self._limits.blocker(group)
        self._limits.count(group, 1)
        return blocker is None

    def _would_be_helped(self, placement: Placement, machine: MachineState, nodes: int) -> bool:
        """It fits the new shape and not the old node, and replacing so many nodes is enough for its whole gang."""
        group, shortfall = self._state.group_of(machine), placement.demand.shortfall
        if placement.demand.pool or self._selector is None or self._selector.misfit(placement, group):
            return False
        if shortfall and group.shape and shortfall.gpus_short > nodes * group.shape.offered_gpus:
            return False
        fitter = self._blockers.fitter  # it has no spare capacity counted on the old node
        requirements = fitter.requirements_of(placement.pod)
        if machine.node is None or not isinstance(requirements, PodRequirements):
            return False
        return fitter.check(requirements, fitter.existing_node(machine.node)) is not None

    def _add_replacement(self, machine: MachineState, pool: PoolState) -> None:
        """Add a node, if the old one would never go otherwise. Scale-down then finds the pool one node too large."""
        group = self._state.group_of(machine)
        if (
            group.shape
            and self._is_settled(pool)
            and self._stays_idle(machine, pool)
            and not self._limits.blocker(group)
        ):
            self._limits.count(group, 1)
            self._result.added_first[group.name] = outdated.ReplacesOutdatedNode(machine.node_name)

    def _stays_idle(self, machine: MachineState, pool: PoolState) -> bool:
        """The pool's minimum or its spare capacity keeps the node, and would keep a new one in its place."""
        spares, group = self._counted_on.get(machine, ()), self._state.group_of(machine)
        if self._selector and any(self._selector.misfit(spare, group) for spare in spares):
            return False
        in_service = [each for each in pool.machines if each.in_service]
        if len(in_service) <= pool.min_nodes:
            return True
        # While any node of the pool is simply idle, scale-down has not finished with the last replacement.
        return all(each.gpu_pods or each in self._counted_on for each in in_service)

    def _is_settled(self, pool: PoolState, apart_from: MachineState | None = None) -> bool:
        """No node is on its way in or, being outdated, on its way out. That makes it one replacement at a time."""
        for group in pool.groups:
            if self._limits.counted[group.name] and group.writable:
                return False
            for machine in group.machines:
                leaving = machine.has_removal_taint or machine.deleting or machine in self._result.removed_first
                if machine is not apart_from and (machine.upcoming or (leaving and group.is_outdated(machine))):
                    return False
        return True
