"""Reduces pods and node groups to the few classes and options that the search for the cheapest nodes compares.

The search slows down with the square of its input, and a cluster can have hundreds of node groups, most of them alike.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from gpu_autoscale.model.quantities import CPU, DISK, MEMORY, Resources
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.scale_up.cheapest import NodeOption, PodClass, cheapest, least_cost
from gpu_autoscale.planner.scale_up.demand import Placement
from gpu_autoscale.planner.scale_up.limits import Limits
from gpu_autoscale.planner.state.cluster import NodeGroup
from gpu_autoscale.planner.state.costs import NodeCost

MAX_CLASSES = 64  # past this, pods of similar size count as one class
MAX_OPTIONS = 12  # past this, only the most promising are compared; pods that they leave out take the cheapest node


def cheapest_groups(
    fitting: Mapping[Placement, frozenset[str]],
    groups: Sequence[NodeGroup],
    costs: Mapping[str, NodeCost],
    fitter: Fitter,
    limits: Limits,
) -> dict[Placement, Sequence[NodeGroup]]:
    """For each pod, the groups to take its node from, which are equivalent. `fitting` names those that it may use."""
    name_sets = list(dict.fromkeys(fitting.values()))
    if len(frozenset().union(*name_sets)) < 2:
        return {}
    equivalent = _equivalent_groups(groups, name_sets, costs, fitter)
    budget_of_pool = _shared_budgets(equivalent)
    budgets: dict[str, float] = defaultdict(float, gpus=limits.gpus_left(), money=limits.money_left())
    for pool, budget in budget_of_pool.items():
        budgets[budget] += max(limits.nodes_left(pool), 0)

    options, groups_of_option = [], {}
    for alike in equivalent:
        by_budget = defaultdict(list)
        for group in alike:
            by_budget[budget_of_pool[group.pool_name]].append(group)
        for budget, members in by_budget.items():
            first = members[0]
            assert first.shape
            uses = {budget: 1, "gpus": first.shape.gpus, "money": first.hourly_price or 0}
            if (left := sum(map(limits.nodes_left_in, members))) < math.inf:
                budgets[f"group {first.name}"], uses[f"group {first.name}"] = left, 1
            options.append(NodeOption(first.name, costs[first.name], fitter.empty_node(first.shape).free, uses))
            groups_of_option[first.name] = members

    pods_by_class = _alike_pods(fitting)
    classes = [_pod_class(placements, fitting[placements[0]]) for placements in pods_by_class]
    compared = _most_promising(options, classes)
    in_use = {budget: budgets[budget] for option in compared for budget in option.uses}
    chosen: dict[Placement, Sequence[NodeGroup]] = {}
    for placements, names in zip(pods_by_class, cheapest(classes, compared, in_use), strict=True):
        for placement, name in zip(placements, names, strict=False):
            chosen[placement] = groups_of_option[name]
    return chosen


def _equivalent_groups(
    groups: Iterable[NodeGroup], name_sets: Sequence[frozenset[str]], costs: Mapping[str, NodeCost], fitter: Fitter
) -> list[list[NodeGroup]]:
    """Groups are equivalent if their nodes cost the same, have the same room, and suit the same pods."""
    equivalent: dict[Hashable, list[NodeGroup]] = defaultdict(list)
    for group in groups:
        suits = tuple(group.name in names for names in name_sets)
        if group.shape and any(suits):
            room = frozenset(fitter.empty_node(group.shape).free.items())
            cost = costs[group.name]._replace(position=0)
            equivalent[cost, group.hourly_price, group.shape.gpus, room, suits].append(group)
    return list(equivalent.values())


def _shared_budgets(equivalent: Sequence[Sequence[NodeGroup]]) -> dict[str, str]:
    """For each pool, the name of its budget of nodes. Pools with the same choice of nodes add up their maxNodes."""
    choices: dict[str, set[int]] = defaultdict(set)
    for index, groups in enumerate(equivalent):
        for group in groups:
            choices[group.pool_name].add(index)
    first_pool: dict[frozenset[int], str] = {}
    return {pool: f"pool {first_pool.setdefault(frozenset(choice), pool)}" for pool, choice in choices.items()}


def _alike_pods(fitting: Mapping[Placement, frozenset[str]]) -> list[list[Placement]]:
    exact = _grouped(fitting, roughly=False)
    return exact if len(exact) <= MAX_CLASSES else _grouped(fitting, roughly=True)


def _grouped(fitting: Mapping[Placement, frozenset[str]], roughly: bool) -> list[list[Placement]]:
    alike: dict[Hashable, list[Placement]] = defaultdict(list)
    for placement, names in fitting.items():
        requests = placement.requirements.requests
        size = _rough_size(requests) if roughly else requests
        alike[frozenset(size.items()), names, _is_one_per_node(placement)].append(placement)
    return list(alike.values())


def _rough_size(requests: Resources) -> Resources:
    """Equal for pods whose CPU, memory and disk lie between the same powers of two."""
    return {name: amount.bit_length() if name in (CPU, MEMORY, DISK) else amount for name, amount in requests.items()}


def _is_one_per_node(placement: Placement) -> bool:
    needs = placement.pod.needs
    return bool(needs.anti_affinity or needs.host_ports)


def _pod_class(placements: Sequence[Placement], names: frozenset[str]) -> PodClass:
    first = placements[0]
    requests = {
        resource: max(placement.requirements.requests[resource] for placement in placements)
        for resource in first.requirements.requests
    }
    return PodClass(len(placements), requests, names, _is_one_per_node(first))


def _most_promising(options: Sequence[NodeOption], classes: Sequence[PodClass]) -> Sequence[NodeOption]:
    """Each class's best option, then each one's second best, and so on."""
    if len(options) <= MAX_OPTIONS:
        return options
    best_rank = dict.fromkeys((option.name for option in options), len(options))
    for pods in classes:
        ranked = sorted((least_cost(pods, option), option.name) for option in options if option.name in pods.options)
        for rank, (_, name) in enumerate(ranked):
            best_rank[name] = min(best_rank[name], rank)
    kept = set(sorted(best_rank, key=lambda name: best_rank[name])[:MAX_OPTIONS])
    return [option for option in options if option.name in kept]
