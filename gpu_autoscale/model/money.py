"""The sharing of a pool's cost, which the report and the audit have in common."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class PoolUse(NamedTuple):
    cost: float
    billed_gpu_hours: float
    held_gpu_hours: Mapping[str, float]  # by user


class Share(NamedTuple):
    used: float  # the GPU-hours that it held, at their pool's mean price
    shared: float  # its part of the time that nobody held


def share_out(pools: Iterable[PoolUse]) -> tuple[dict[str, Share], float]:
    """Each user's share, and the cost of the pools that had no user. To the cent, they add up to the pools' costs."""
    used: Counter[str] = Counter()
    whole: Counter[str] = Counter()
    unassigned = 0
    for cost, billed, held in pools:
        cents, in_all, given, so_far = round(100 * cost), sum(held.values()), 0, 0.0
        if not in_all:
            unassigned += cents
            continue
        for user, hours in sorted(held.items()):  # rounding the running sum leaves no cent over
            so_far += hours
            own = round(cents * so_far / in_all) - given
            given += own
            whole[user] += own
            used[user] += min(own, round(cents * hours / billed)) if billed else own
    return {user: Share(used[user] / 100, (whole[user] - used[user]) / 100) for user in whole}, unassigned / 100
