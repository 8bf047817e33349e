"""How long each stage of bring-up takes, for estimates and metrics."""

from collections.abc import Iterable, Iterator, Mapping

from gpu_autoscale.model.machines import IN_SERVICE, ON_ITS_WAY, Stage
from gpu_autoscale.model.plan import StageTime
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.planner.state.cluster import NodeGroup


def usual_seconds(group: NodeGroup, now: float) -> Mapping[str, float]:
    """A moving average for each stage."""
    usual = dict(group.previous.usual_seconds)
    for stage, seconds in _finished_stages(group, now):
        usual[stage] = moving_average(usual.get(stage), seconds)
    if any(each.in_service and each.previous and each.previous.stage in ON_ITS_WAY for each in group.machines):
        usual.setdefault(Stage.DRIVER, 0)  # it may pass unseen, and its time marks a bring-up as timed to its end
    return usual


def seconds_to_usable(
    usual: Mapping[str, float], shape: Shape | None, stage: Stage = Stage.REQUESTED, spent: float = 0
) -> float | None:
    """From `spent` seconds into a stage. None unless the stages to come have been timed, and 0 once it is overdue."""
    if stage not in ON_ITS_WAY:
        return None
    remaining = ON_ITS_WAY[ON_ITS_WAY.index(stage) :]
    # The others are often over between two plans.
    long_ones = (Stage.PROVISIONING, Stage.DRIVER, *([Stage.PARTITIONING] if shape and shape.mig_profiles else []))
    if not any(usual.get(each) for each in remaining) or any(
        each in remaining and each not in usual for each in long_ones
    ):
        return None
    return max(usual.get(stage, 0) - spent, 0) + sum(usual.get(each, 0) for each in remaining[1:])


def moving_average(usual: float | None, latest: float) -> int:
    return round(latest if usual is None else 0.7 * usual + 0.3 * latest)


def just_finished(groups: Iterable[NodeGroup], now: float) -> tuple[StageTime, ...]:
    return tuple(
        StageTime(group.pool.name, stage, seconds)
        for group in groups
        if group.pool
        for stage, seconds in _finished_stages(group, now)
    )


def _finished_stages(group: NodeGroup, now: float) -> Iterator[tuple[Stage, float]]:
    """The bring-up stages that machines have left since the last plan, other than by failing or being deleted."""
    for machine in group.machines:
        previous = machine.previous
        if previous is None or previous.stage is machine.stage or previous.stage not in ON_ITS_WAY:
            continue
        if machine.stage in ON_ITS_WAY or machine.stage in IN_SERVICE:
            yield previous.stage, now - previous.since
