"""The floor that a pool's schedule sets."""

from collections.abc import Iterator
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo

from gpu_autoscale.model.pools import Window
from gpu_autoscale.planner.fleet import Clock, Group, PoolState

LEAD_MARGIN = 1.5  # over the usual bring-up time


def floor_of(state: PoolState, clock: Clock) -> int:
    floor = state.pool.min_nodes
    for window in state.pool.schedule:
        lead = max(map(_lead_time, state.groups), default=0)
        for opens, closes in _occurrences(window, clock.now):
            if not clock.passed(closes) and clock.passed(opens - lead):
                floor = max(floor, window.min_nodes)
    return min(floor, state.pool.max_nodes)


def _lead_time(group: Group) -> float:
    """How early to buy. Until a bring-up has been timed, it may take all of readyTimeout."""
    usual = LEAD_MARGIN * sum(group.usual_seconds.values())
    return min(usual, group.ready_timeout) if usual else group.ready_timeout


def _occurrences(window: Window, now: float) -> Iterator[tuple[float, float]]:
    """From yesterday's to next week's. Edges are wall-clock times, so they follow daylight saving."""
    zone = ZoneInfo(window.time_zone)
    today = datetime.combine(datetime.fromtimestamp(now, zone).date(), time(), zone)
    end = window.end if window.end > window.start else window.end + 24 * 60
    for offset in range(-1, 8):
        midnight = today + timedelta(days=offset)
        if midnight.weekday() in window.days:
            opens, closes = midnight + timedelta(minutes=window.start), midnight + timedelta(minutes=end)
            yield opens.timestamp(), closes.timestamp()
