"""Whether a device passes a CEL selector. The answer is None where it cannot be told."""

import re
from functools import lru_cache

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.devices import Device

_DRIVER_TEST = re.compile(r"""\s*device\.driver\s*==\s*["']([\w.-]+)["']\s*""")
_PRESENCE_TEST = re.compile(r"\bhas\s*\(|\bin\s+device\b")
_UNNAMED_ACCESS = re.compile(r"\b(size|all|exists|exists_one|map|filter)\s*\(|\+|\[\s*[^\s\"']")


@lru_cache(maxsize=1024)
def drivers_named(expression: str) -> tuple[str, ...]:
    return tuple(_DRIVER_TEST.findall(expression))


@lru_cache(maxsize=65536)
def passes(expression: str, device: Device) -> bool | None:
    if plain := _DRIVER_TEST.fullmatch(expression):
        return plain[1] == device.driver
    # The interpreter takes a third of a second to load, and most clusters never need it.
    from gpu_autoscale.planner.fit.cel import evaluate

    verdict = evaluate(expression, _as_seen_by(expression, device))
    return None if device.presumed and _PRESENCE_TEST.search(expression) else verdict


def _as_seen_by(expression: str, device: Device) -> Device:
    """The device without what the expression never mentions, so that a thousand like it are evaluated once."""
    everything = _UNNAMED_ACCESS.search(expression)

    def seen(name: str) -> bool:
        return bool(everything) or name.rpartition("/")[2] in expression

    return Device(
        driver=device.driver,
        attributes=FrozenMap({name: value for name, value in device.attributes.items() if seen(name)}),
        capacity=FrozenMap({name: value for name, value in device.capacity.items() if seen(name)}),
    )
