"""A pool's minimum at this moment: minNodes, or more for a window of its schedule or for a reservation."""

from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from gpu_autoscale.model.pools import Pool, TimeWindow, Window
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.state.cluster import NodeGroup
from gpu_autoscale.planner.state.stage_times import seconds_to_usable

LEAD_MARGIN = 1.5  # over the usual bring-up time


class PoolMinimum(NamedTuple):
    nodes: int
    window: TimeWindow | None = None  # the one that raises it above minNodes
    next_window: TimeWindow | None = None


def minimum_now(pool: Pool, groups: Sequence[NodeGroup], now: float, deadlines: Deadlines) -> PoolMinimum:
    """Windows do not add up: the highest counts."""
    nodes, in_force = min(pool.min_nodes, pool.max_nodes), None
    if not pool.schedule and not pool.reservations:
        return PoolMinimum(nodes)
    windows = _windows_to_come(pool, now)
    add_ahead = max(map(lead_time, groups), default=0)
    # The lead time shrinks once a bring-up has been timed. Nodes that were added under the longer one must stay, so
    # those that the pool already has are kept from the earliest that it could have been.
    keep_ahead = max([add_ahead, *(group.ready_timeout for group in groups)])
    present = len([each for group in groups for each in group.machines if each.in_service or each.upcoming])
    for window in windows:
        for deadline in (window.start - keep_ahead, window.start - add_ahead, window.start, window.end):
            deadlines.add(deadline)
        wanted = 0
        if now >= window.start - add_ahead:
            wanted = window.min_nodes
        elif now >= window.start - keep_ahead:
            wanted = min(window.min_nodes, present)
        if wanted > nodes:
            nodes, in_force = wanted, window
    later = (window for window in windows if window.start > now and window is not in_force)
    return PoolMinimum(nodes, in_force, next(later, None))


def _windows_to_come(pool: Pool, now: float) -> list[TimeWindow]:
    """Those that have not ended and that raise the minimum, in the order of their starts."""
    scheduled = [occurrence for window in pool.schedule for occurrence in _occurrences(window, now)]
    capped = (replace(each, min_nodes=min(each.min_nodes, pool.max_nodes)) for each in (*pool.reservations, *scheduled))
    relevant = [each for each in capped if each.end > now and each.min_nodes > pool.min_nodes]
    return sorted(relevant, key=lambda window: window.start)


def lead_time(group: NodeGroup) -> float:
    """How long before a window to scale up. Until a whole bring-up has been timed, it may take all of readyTimeout."""
    usual = seconds_to_usable(group.usual_seconds, group.shape)
    return min(LEAD_MARGIN * usual, group.longest_bring_up) if usual else group.ready_timeout


def _occurrences(window: Window, now: float) -> Iterator[TimeWindow]:
    """From yesterday's to next week's. Edges are wall-clock times, so they follow daylight saving."""
    zone = ZoneInfo(window.time_zone)
    today = datetime.combine(datetime.fromtimestamp(now, zone).date(), time(), zone)
    end = window.end if window.end > window.start else window.end + 24 * 60
    for offset in range(-1, 8):
        midnight = today + timedelta(days=offset)
        if midnight.weekday() in window.days:
            opens, closes = midnight + timedelta(minutes=window.start), midnight + timedelta(minutes=end)
            yield TimeWindow(start=opens.timestamp(), end=closes.timestamp(), min_nodes=window.min_nodes)
