"""The flags that `audit` and `reclaim` share: which Prometheus to read, and what a GPU costs."""

from collections.abc import Callable
from contextlib import suppress

import click

from gpu_autoscale.cli.options import DURATION, Command

FILE = click.Path(dir_okay=False)


def between(least: float, most: int) -> Callable[[str | float], float]:
    def number(text: str | float) -> float:
        with suppress(ValueError):
            if least <= float(text) <= most:  # false for NaN too
                return float(text)
        raise click.BadParameter(f"{text!r} is not a number from {least:g} to {most:,}, written like 4.10.")

    return number


MONEY = between(0, 10**9)


def _prices_by_pool(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    """A price that names no pool is under the empty name, and is the default."""
    pairs = (text.rpartition("=") for text in given)
    return {pool: MONEY(price) for pool, _, price in pairs}


def prices(command: Command) -> Command:
    """Adds `price`."""
    return click.option(
        "--price",
        multiple=True,
        callback=_prices_by_pool,
        metavar="[POOL=]PRICE",
        help="The price of one GPU for an hour, where the GPUPools give none. May be repeated.",
    )(command)


def prometheus(command: Command) -> Command:
    """Adds `prometheus`, `prometheus_token_file`, `prometheus_ca` and `timeout`."""
    flags = (
        click.option("--prometheus", metavar="URL", help="Read this Prometheus. It is not sent the cluster's token."),
        click.option("--prometheus-token-file", type=FILE, help="A bearer token for it."),
        click.option("--prometheus-ca", type=FILE, help="The authority that signed its certificate, or the route's."),
        click.option("--timeout", type=DURATION, default="2m", show_default=True, help="For one query."),
    )
    for flag in reversed(flags):
        command = flag(command)
    return command
