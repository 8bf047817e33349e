"""Kubernetes quantities and durations. CPU is held in millicores, everything else in whole units or bytes."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from gpu_autoscale.model.errors import UserError

Resources = Mapping[str, int]

CPU, MEMORY, DISK, PODS, GPU = "cpu", "memory", "ephemeral-storage", "pods", "nvidia.com/gpu"
MIB, GIB = 2**20, 2**30

_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_NUMBER = r"(?:[0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})"
_QUANTITY = re.compile(rf"([+-]?{_NUMBER})(?:[eE]([+-]?[0-9]{{1,2}})|([KMGTPE]i|[numkMGTPE]?))")
_SIZE = re.compile(rf"({_NUMBER}) ?([KMGT])(?:i?B|i)", re.IGNORECASE)
_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|[wdhms])")
_DURATION = re.compile(f"(?:{_DURATION_PART.pattern}){{1,6}}")


@lru_cache(maxsize=4096)
def parse_quantity(text: str | float) -> Fraction:
    """The exact value of `500m`, `2Gi` or `1e3`."""
    found = _QUANTITY.fullmatch(str(text).strip())
    if not found:
        raise UserError(f"{str(text)[:40]!r} is not a quantity.", "Write it like 2, 500m or 16Gi.")
    number, exponent, suffix = found.groups()
    if suffix in _BINARY:
        return Fraction(number) * Fraction(_BINARY[suffix])
    return Fraction(number) * Fraction(10) ** (int(exponent) if exponent else _DECIMAL[suffix])


@lru_cache(maxsize=4096)
def parse_amount(resource: str, text: str | float) -> int:
    """A quantity in the model's unit for that resource, rounded up as the scheduler rounds it."""
    return math.ceil(parse_quantity(text) * (1000 if resource == CPU else 1))


def parse_size(text: str) -> Fraction:
    """As `parse_quantity`, and also as people write memory: 80GB, 80 GiB. Makers of GPUs mean 2**30 by GB."""
    if found := _SIZE.fullmatch(text.strip()):
        return parse_quantity(f"{found[1]}{found[2].upper()}i")
    return parse_quantity(text)


def is_bytes(resource: str) -> bool:
    return resource in (MEMORY, DISK) or resource.startswith("hugepages-")


def format_amount(resource: str, amount: int) -> str:
    """A quantity that parses back to exactly `amount`."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and is_bytes(resource):
        for suffix, size in reversed(_BINARY.items()):
            if amount % size == 0:
                return f"{amount // size}{suffix}"
    return str(amount)


def parse_duration(text: str) -> float:
    """Seconds in `90s`, `1h30m` or `14d`."""
    text = text.strip()
    if text != "0" and not _DURATION.fullmatch(text):
        raise UserError(f"{text[:40]!r} is not a duration.", "Write it like 90s, 10m, 1h30m or 14d.")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text))


def format_duration(seconds: float) -> str:
    """A duration that parses back to the nearest second."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{number}{unit}" for number, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if number) or "0s"
