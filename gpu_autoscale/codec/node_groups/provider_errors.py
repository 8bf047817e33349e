"""Classifies a cloud provider's error: quota, capacity, not offered. Providers keep its text, but not its code."""

import re
from collections.abc import Iterable

from gpu_autoscale.model.machines import Instance, ProviderError
from gpu_autoscale.model.reasons.machines import NOT_OFFERED

_LONGEST_MESSAGE = 400
_LONGEST_READ = 16_000
_VANISHED = "can't find created instance"  # the Machine API, on every platform

# Azure's two SDKs quote the response. Its `details` repeat the pair, so the last one is the most exact.
_AZURE_ERROR = re.compile(r'\b[Cc]ode"?[:=] ?"(\w+)",? ?"?[Mm]essage"?[:=] ?"((?:[^"\\]|\\.)*)"')
# Long, and no help in finding the cause.
_CLUTTER = re.compile(r"https?://\S+|-{10,}|Encoded authorization failure message: \S+|[\w+/=-]{100,}")


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


# Rate limits are worded much like quotas, so they are looked for first.
_THROTTLED = _any_of(
    r"Request ?Limit ?Exceeded",
    r"Rate.?(Limit.?)?Exceeded",
    "Throttl",
    r"Too ?Many ?Requests",
    "per minute",
)
_KINDS = {
    "Quota": _any_of(
        "more vCPU capacity than",  # AWS
        r"(Vcpu|Instance|Volume)LimitExceeded",
        r"Max ?Spot ?Instance ?Count ?Exceeded",
        "more instances .{0,20}than your current",
        "exceeding approved",  # Azure
        r"Quota.?Exceeded",  # Azure and GCP
        r"Quota '\w+' exceeded",
        r"(over|exceeds?( the)?) quota",  # IBM Cloud
    ),
    "Capacity": _any_of(
        r"Insufficient\w*(Capacity|Resources|Addresses)",  # AWS, bare metal
        "do not have sufficient",
        "no Spot capacity",
        r"(Unfulfillable|Reservation)Capacity",
        "does not have sufficient compatible and available capacity",
        "SpotMaxPriceTooLow",
        "Capacity Restrictions",  # Azure, under the same code as for a size that it does not offer
        "SkuNotAvailable.*Spot",
        r"Allocation ?Failed",
        r"Overconstrained\w*AllocationRequest",
        "RESOURCE_POOL_EXHAUSTED",  # GCP
        "does not have enough resources",
        "STOCKOUT",
        "cannot_start_capacity",  # IBM Cloud
        r"insufficient (\w+ )?(capacity|resources)",  # vSphere too
        "No host is compatible",
        "No available BareMetalHost",
    ),
    NOT_OFFERED: _any_of(
        "not supported in your requested Availability Zone",  # AWS
        "SkuNotAvailable",  # Azure
        "not available in the zone",  # GCP
    ),
}
_INSTANCE_STATES = {
    Instance.GONE: _any_of(
        _VANISHED,
        r"\bInstance(Missing|NotFound|Terminated)\b",
        r'EC2 instance (cannot be found|state "(terminated|shutting-down)")',
        "VM with provider id .* has been deleted",  # Cluster API on Azure
    ),
    Instance.STOPPED: _any_of(r"\bInstanceStopped\b"),
}


def instance_state(messages: Iterable[str]) -> Instance:
    """From the reasons and messages that a Machine's controllers give."""
    text = " ".join(message[:_LONGEST_READ] for message in messages)
    return next((state for state, words in _INSTANCE_STATES.items() if words.search(text)), Instance.UNKNOWN)


def provider_error(messages: Iterable[str], failed: bool, never_ran_on_gcp: bool = False) -> ProviderError | None:
    """A Machine that has failed always has an error.

    One that is still being tried has one only if waiting is pointless: a quota, a stock-out or a wrong zone.
    """
    cleaned = [" ".join(message[:_LONGEST_READ].split()) for message in messages if message.strip()]
    for message in cleaned:
        kind = next((kind for kind, pattern in _KINDS.items() if pattern.search(message)), None)
        if kind and not _THROTTLED.search(message):
            return ProviderError(kind, _cause(message, _KINDS[kind]))
    # GCP's provider never reads the result of an insert, so there a stock-out looks like a vanished instance.
    if never_ran_on_gcp and (vanished := next((each for each in cleaned if _VANISHED in each.lower()), None)):
        return ProviderError("Capacity", _cause(vanished))
    if failed:
        return ProviderError("Other", _cause(cleaned[0]) if cleaned else "the provider gave no reason")
    return None


def _cause(message: str, phrase: re.Pattern[str] | None = None) -> str:
    """The part of a long message that says what went wrong. `phrase` finds the words that must stay in it."""
    if len(message) <= _LONGEST_MESSAGE:
        return message
    quoted = [f"{code}: {text}" for code, text in _AZURE_ERROR.findall(message)]
    quoted = [each for each in quoted if phrase is None or phrase.search(each)]
    text = " ".join(_CLUTTER.sub(" ", quoted[-1] if quoted else message).split())
    if len(text) <= _LONGEST_MESSAGE:
        return text
    found = phrase.search(text) if phrase else None
    if found or quoted:
        start = max(0, found.start() - 100) if found else 0
        return _excerpt(text, start, _LONGEST_MESSAGE)
    # Go's errors put the cause last, after each caller's own prefix. Some clouds put it first, before their details.
    head, tail = text[:150], text[-(_LONGEST_MESSAGE - 155) :]
    return f"{head} ... {tail}"


def _excerpt(text: str, start: int, length: int) -> str:
    rest = f"...{text[start:]}" if start else text
    return rest if len(rest) <= length else f"{rest[: length - 3]}..."
