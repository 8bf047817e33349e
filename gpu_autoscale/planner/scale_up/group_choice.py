"""Choose the node groups that new nodes come from."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pods import LearningDevices, MayNotWakePool, Rejection
from gpu_autoscale.model.selectors import selects
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.scale_up.demand import Placement
from gpu_autoscale.planner.scale_up.limits import Limits
from gpu_autoscale.planner.scale_up.node_options import cheapest_groups
from gpu_autoscale.planner.scale_up.scheduler_feedback import SchedulerFeedback
from gpu_autoscale.planner.scale_up.supply import CandidateNode, NodeFilter, Supply
from gpu_autoscale.planner.state.cluster import ClusterState, NodeGroup
from gpu_autoscale.planner.state.costs import NodeCost, node_costs

Preference = tuple[bool, bool, float]


def preference(group: NodeGroup) -> Preference:
    """Lowest first, whatever the cost. Last come advice, capacity that is about to end, and a group that has failed."""
    return not group.writable, group.ending is not None, group.backoff.failed_at if group.backoff else 0


def may_not_wake(pod: Pod, pool: Pool) -> Reason | None:
    if pool.namespaces and pod.namespace not in pool.namespaces:
        return MayNotWakePool("namespaces")
    return None if selects(pool.pod_selector, pod.labels) else MayNotWakePool("podSelector")


class NodeGroupSelector:
    def __init__(
        self, state: ClusterState, fitter: Fitter, supply: Supply, limits: Limits, feedback: SchedulerFeedback
    ) -> None:
        self._state, self._fitter, self._supply, self._limits, self._feedback = state, fitter, supply, limits, feedback
        groups = [group for pool in state.pools.values() for group in pool.groups]
        self.costs = node_costs(groups)
        self.groups = sorted(groups, key=lambda group: (preference(group), self.costs[group.name]))
        self._preferences = {group.name: preference(group) for group in groups}
        self._has_groups_to_spread = any(group.only_scales_to_zero for group in groups)
        self._misfits: dict[tuple[Hashable, str], Reason | None] = {}  # by kind of pod and node group

    def place_on_new_nodes(
        self, placements: Sequence[Placement], groups: Sequence[NodeGroup], allowed: NodeFilter | None = None
    ) -> None:
        """Add nodes from `groups` for the pods, as far as the limits go."""
        unblocked = [group for group in groups if not self._limits.blocker(group)]
        suitable = {each: [group for group in unblocked if not self.misfit(each, group)] for each in placements}
        liked = {each: self._best_liked(each.pod, fitting) for each, fitting in suitable.items()}
        chosen = self._cheapest_groups(liked)
        for placement in placements:
            in_order = liked[placement]
            if in_order is not suitable[placement]:
                in_order = list(dict.fromkeys((*in_order, *suitable[placement])))
            if node := self._node_for(placement, chosen.get(placement, ()), in_order, allowed):
                self._supply.place(placement, node)

    def misfit(self, placement: Placement, group: NodeGroup) -> Reason | None:
        """Why a new node of this group would be of no use to the pod."""
        pool, pod, requirements = group.pool, placement.pod, placement.requirements
        if group.shape is None or pool is None:
            return group.shape_problem
        if requirements.too_costly:
            return requirements.too_costly
        key = (requirements.kind, group.name)
        if requirements.depends_on_other_pods or key not in self._misfits:
            self._misfits[key] = self._fitter.check_new_node(requirements, group.shape)
        if misfit := self._misfits[key]:
            return misfit
        if not placement.demand.pool and (excluded := may_not_wake(pod, pool)):  # its own spare capacity always may
            return excluded
        if group.name in placement.refused_groups:
            return self._feedback.reason(pod, group.ref)
        return None

    def rejections(self, placement: Placement) -> tuple[list[Rejection], list[Rejection]]:
        """The groups that would suit the pod but may not scale up, and those that would not suit it."""
        blocked, unsuitable = [], []
        for group in self.groups:
            if misfit := self.misfit(placement, group):
                unsuitable.append(Rejection(group.pool_name, group.name, misfit))
            elif blocker := self._blocker(placement, group):
                blocked.append(Rejection(group.pool_name, group.name, blocker))
        for pool in self._state.pools.values():
            for name, problem in pool.left_out.items():
                shape = self._state.groups[name].shape if name in self._state.groups else None
                misfit = self._fitter.check_new_node(placement.requirements, shape) if shape else None
                misfit = misfit or may_not_wake(placement.pod, pool.spec)
                (blocked if shape and not misfit else unsuitable).append(Rejection(pool.name, name, misfit or problem))
        return blocked, unsuitable

    def _node_for(
        self,
        placement: Placement,
        chosen: Sequence[NodeGroup],
        suitable: Sequence[NodeGroup],
        allowed: NodeFilter | None,
    ) -> CandidateNode | None:
        """A node of a chosen group, else room on a node added for another pod, else a node of any suitable group."""
        for group in chosen:
            if node := self._supply.find_in(group, placement, allowed):
                return node
        for group in self._smallest_first(chosen):
            if node := self._add_node(group, placement):
                return node
        if node := self._supply.find(placement, allowed):
            return node
        for group in self._smallest_first(suitable):
            if node := self._supply.find_in(group, placement, allowed) or self._add_node(group, placement):
                return node
        return None

    def _best_liked(self, pod: Pod, groups: Sequence[NodeGroup]) -> Sequence[NodeGroup]:
        """Without the groups that cost the same as one that the pod prefers."""
        if not pod.preferred_nodes:
            return groups
        scores, best = {}, defaultdict[Hashable, int](int)
        for group in groups:
            labels, cost = group.shape.labels if group.shape else {}, self.costs[group.name]
            score = sum(weight for weight, wanted in pod.preferred_nodes if wanted and selects(wanted, labels))
            equals = (self._preferences[group.name], cost.price, cost.gpus)
            scores[group], best[equals] = (equals, score), max(best[equals], score)
        return [group for group, (equals, score) in scores.items() if score == best[equals]]

    def _smallest_first(self, groups: Sequence[NodeGroup]) -> Sequence[NodeGroup]:
        """Spread nodes over equally good groups that only scale to zero, so that each can be given back sooner."""
        if not self._has_groups_to_spread:
            return groups

        def order(group: NodeGroup) -> tuple[Preference, NodeCost, int]:
            size = group.replicas + self._limits.counted[group.name] if group.only_scales_to_zero else 0
            return self._preferences[group.name], self.costs[group.name]._replace(position=0), size

        return sorted(groups, key=order)

    def _add_node(self, group: NodeGroup, placement: Placement) -> CandidateNode | None:
        if group.shape is None or self._blocker(placement, group) or self.misfit(placement, group):
            return None
        self._limits.count(group, 1)
        return self._supply.add_node(group, group.shape)

    def _blocker(self, placement: Placement, group: NodeGroup) -> Reason | None:
        if placement.backoff:
            return placement.backoff
        # Where the fit is only a guess, one node is enough to find out.
        has_a_node = group.replicas or self._limits.counted[group.name]
        if has_a_node and group.shape and (guess := self._fitter.is_guess(placement.requirements, group.shape)):
            return LearningDevices(group.ref, guess)
        return self._limits.blocker(group)

    def _cheapest_groups(
        self, suitable: Mapping[Placement, Sequence[NodeGroup]]
    ) -> Mapping[Placement, Sequence[NodeGroup]]:
        """For each pod, the equivalent groups that make the cheapest set of nodes. Empty if there is no choice."""
        preferred = {}
        for placement, groups in suitable.items():
            if groups:
                best = self._preferences[groups[0].name]
                preferred[placement] = frozenset(
                    group.name for group in groups if self._preferences[group.name] == best
                )
        return cheapest_groups(preferred, self.groups, self.costs, self._fitter, self._limits)
