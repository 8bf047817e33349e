"""Own or rent: what a useful GPU-hour costs on each side."""

from gpu_autoscale.audit.report import OwnOrRent
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.figures import money, percent

HOURS_A_YEAR = 8760


class OwnershipCosts(Frozen, frozen=True, kw_only=True):
    """Every cost is for one GPU."""

    hardware_cost: float
    depreciation_years: float
    power_cost: float  # a year
    staff_cost: float  # a year
    managed_price: float  # an hour
    managed_useful: float  # percent


def own_or_rent(figures: OwnershipCosts, useful_percent: float | None) -> OwnOrRent:
    yearly = figures.hardware_cost / figures.depreciation_years + figures.power_cost + figures.staff_cost
    owned_hour = yearly / HOURS_A_YEAR
    owned = owned_hour * 100 / useful_percent if useful_percent else None
    managed = figures.managed_price * 100 / figures.managed_useful
    break_even = 100 * owned_hour / managed
    if useful_percent is None:
        verdict = "Unknown"
    elif useful_percent >= break_even:
        verdict = "Own"
    else:
        verdict = "Rent"
    ours = f"{money(owned)} owned, at {percent(useful_percent)} useful, and " if owned else ""
    theirs = f"{money(managed)} rented, at {percent(figures.managed_useful)}"
    turn = f"Owning wins above {percent(break_even)} useful." if break_even <= 100 else "Owning never wins."
    return OwnOrRent(
        owned_gpu_hour=round(owned_hour, 4),
        owned_useful_percent=useful_percent,
        owned_useful_gpu_hour=None if owned is None else round(owned, 4),
        managed_gpu_hour=figures.managed_price,
        managed_useful_percent=figures.managed_useful,
        managed_useful_gpu_hour=round(managed, 4),
        break_even_useful_percent=round(break_even, 2),
        verdict=verdict,
        reason=f"A useful GPU-hour costs {ours}{theirs}. {turn}",
    )
