"""Figures as the terminal and the pages print them. Prices carry no currency, so neither does money."""

from gpu_autoscale.model.quantities import GIB, MIB

NONE = "-"
MADE_UP = "Made-up data. No cluster was measured."


def hours(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 or not value else f"{value:.1f}"


def money(value: float | None) -> str:
    if value is None:
        return NONE
    return f"{value:,.0f}" if abs(value) >= 100 or not value else f"{value:.2f}"


def percent(value: float | None) -> str:
    return NONE if value is None else f"{value:.0f}%"


def size(amount: float) -> str:
    return f"{amount / GIB:,.1f} GiB".replace(".0 ", " ") if abs(amount) >= GIB else f"{amount / MIB:.0f} MiB"
