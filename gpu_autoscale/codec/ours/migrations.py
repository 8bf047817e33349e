"""Brings what release 6f509cb and earlier stored into today's form, in which every backoff is one kind of record."""

from typing import Any

_REFUSAL = {"machineSet": "nodeGroup", "expires": "until", "refusedAt": "failedAt", "count": "failures"}
_EVICTION = {"count": "failures", "lastAt": "failedAt", "resource": "cause"}


def migrated_memory(stored: Any) -> Any:
    """A pool's `status.memory`. Raises TypeError or AttributeError if it is damaged."""
    return stored | {
        "sets": {name: _migrated_group(group) for name, group in stored.get("sets", {}).items()},
        "refusals": [_backoff(each, _REFUSAL) for each in stored.get("refusals", ())],
    }


def migrated_state(stored: Any) -> Any:
    return stored | {"evictions": [_backoff(each, _EVICTION) for each in stored.get("evictions", ())]}


def _migrated_group(group: Any) -> Any:
    moves = group.get("consolidation", {})
    if "backoffUntil" not in moves:
        return group
    return group | {"consolidation": moves | {"backoff": _backoff(moves, {"backoffUntil": "until"})}}


def _backoff(stored: Any, new_names: dict[str, str]) -> Any:
    return {"failures": 1, "failedAt": 0} | {new_names.get(key, key): value for key, value in stored.items()}
