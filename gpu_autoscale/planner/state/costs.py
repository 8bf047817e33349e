"""What the GPU nodes cost: each one, all of them now, and so far this month."""

import operator
from collections.abc import Container, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from gpu_autoscale.model.memory import Spend
from gpu_autoscale.model.plan import Totals
from gpu_autoscale.model.quantities import CPU
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.planner.shapes import physical_gpus
from gpu_autoscale.planner.state.cluster import ClusterObjects, MachineState, NodeGroup

_DECIMALS = 6  # sums of floats are rounded, so that three nodes at 0.1 tie with one at 0.3


class NodeCost(NamedTuple):
    """A sort key for a node or a set of nodes. The price decides, and each later field only breaks ties."""

    price: float = 0  # for an hour
    gpus: float = 0
    divided_nodes: float = 0  # with MIG or time-slicing
    cpus: float = 0
    on_demand_nodes: float = 0
    position: float = 0  # of the node group in its pool


def node_costs(groups: Sequence[NodeGroup]) -> dict[str, NodeCost]:
    """The cost of one node of each group. One with no price is valued by its GPUs, at the highest known rate."""
    rates = [
        each.hourly_price / each.shape.gpus for each in groups if each.hourly_price and each.shape and each.shape.gpus
    ]
    gpu_rate = max(rates, default=1)
    costs = {}
    for position, group in enumerate(groups):
        shape = group.shape or Shape()
        costs[group.name] = NodeCost(
            price=round(shape.gpus * gpu_rate if group.hourly_price is None else group.hourly_price, _DECIMALS),
            gpus=shape.gpus,
            divided_nodes=1 if shape.mig_profiles or shape.shared else 0,
            cpus=round(shape.allocatable.get(CPU, 0) / 1000),
            on_demand_nodes=0 if group.spec.template.spot else 1,
            position=position,
        )
    return costs


def total_cost(costs: Sequence[NodeCost], counts: Sequence[float]) -> NodeCost:
    """Of so many nodes at each cost, field by field."""
    fields = zip(*costs, strict=True)
    return NodeCost(*[round(sum(map(operator.mul, values, counts)), _DECIMALS) for values in fields])


def totals(objects: ClusterObjects, groups: Iterable[NodeGroup], nodes_in_groups: Container[str]) -> Totals:
    """What the cluster-wide caps are compared with."""
    gpus, hourly, unpriced = 0, 0.0, None
    for group in groups:
        for machine in filter(_is_billed, group.machines):
            hourly += group.billed_price or 0
            if group.pool and group.billed_price is None:
                unpriced = group.ref
            if group.shape:
                gpus += group.shape.gpus
            elif machine.node:
                gpus += physical_gpus(machine.node, objects.is_accelerator)
    for name, node in objects.nodes.items():
        if name not in nodes_in_groups:
            gpus += physical_gpus(node, objects.is_accelerator)
    monthly = spent(objects.snapshot.memory.spend, objects.now)
    return Totals(gpus=gpus, hourly_cost=round(hourly, _DECIMALS), monthly_cost=monthly, unpriced=unpriced)


def updated_spend(previous: Spend, current: Totals, now: float) -> Spend:
    """The record changes only with the hourly rate, so that a quiet cluster causes no writes."""
    if current.hourly_cost == previous.hourly:
        return previous
    return Spend(amount=current.monthly_cost, hourly=current.hourly_cost, at=now)


def spent(spend: Spend, now: float) -> float:
    """So far in this calendar month, in UTC."""
    start = _month_start(now)
    recorded = spend.amount if spend.at >= start else 0
    seconds_since = max(now - max(spend.at, start), 0)
    return recorded + spend.hourly * seconds_since / 3600


def next_month_start(now: float) -> float:
    return _month_start(_month_start(now) + timedelta(days=32).total_seconds())


def _month_start(now: float) -> float:
    today = datetime.fromtimestamp(now, UTC)
    return datetime(today.year, today.month, 1, tzinfo=UTC).timestamp()


def _is_billed(machine: MachineState) -> bool:
    """Machines on their way in and on their way out are. One that the provider never created is not."""
    return machine.counts and not (machine.resource and machine.resource.error and machine.node is None)
