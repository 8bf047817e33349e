"""Keeps a GPUPool's status under a fixed size, whatever the cluster holds.

etcd refuses an object over 1.5 MiB, and then nothing of the pool would be stored. The leader keeps its whole memory in
its process, so what is left out here is lost only when another leader takes over.
"""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from gpu_autoscale.model.text import one_line

Status = dict[str, Any]

MAX_STATUS_BYTES = 256 * 1024
MOST_REFUSALS = 100
MOST_HELD_NODES = 100
LONGEST_STORED_MESSAGE = 500


def bounded(status: Status) -> Status:
    """Applies the limits on counts and messages, and then leaves out the least valuable parts until it fits."""
    status = status | {"memory": _with_short_messages(status.get("memory", {}))}
    status = _keep_held_nodes(_keep_refusals(status, MOST_REFUSALS), MOST_HELD_NODES)
    for shrink in _LEAST_VALUABLE_FIRST:
        if len(msgspec.json.encode(status)) <= MAX_STATUS_BYTES:
            break
        status = shrink(status)
    return status


def _with_short_messages(stored: Any) -> Any:
    if isinstance(stored, list | tuple):
        return [_with_short_messages(item) for item in stored]
    if not isinstance(stored, Mapping):
        return stored
    shortened = {key: _with_short_messages(value) for key, value in stored.items()}
    if isinstance(message := shortened.get("message"), str):
        shortened["message"] = one_line(message)[:LONGEST_STORED_MESSAGE]
    return shortened


def _keep_refusals(status: Status, most: int) -> Status:
    """Those that last longest. A workload whose refusal is lost may cause one more scale-up."""
    refusals = status["memory"].get("refusals", [])
    if len(refusals) <= most:
        return status
    kept = sorted(refusals, key=lambda refusal: (-refusal["until"], refusal["workload"]))[:most]
    return status | {"memory": status["memory"] | {"refusals": kept}}


def _keep_held_nodes(status: Status, most: int) -> Status:
    return status | {"heldNodes": status.get("heldNodes", [])[:most]}


def _change_sets(status: Status, change: Callable[[Status], Status]) -> Status:
    sets = {name: change(memory) for name, memory in status["memory"].get("sets", {}).items()}
    return status | {"memory": status["memory"] | {"sets": sets}}


def _without_busy_machines(status: Status) -> Status:
    """The next leader sees for itself that they are usable, and no clock runs for them."""

    def change(memory: Status) -> Status:
        machines = memory.get("machines", {})
        return memory | {"machines": {name: each for name, each in machines.items() if each["stage"] != "Usable"}}

    return _change_sets(status, change)


def _without(status: Status, field: str) -> Status:
    return _change_sets(status, lambda memory: {key: value for key, value in memory.items() if key != field})


_LEAST_VALUABLE_FIRST: tuple[Callable[[Status], Status], ...] = (
    lambda status: _keep_held_nodes(status, 10),
    _without_busy_machines,
    lambda status: _without(status, "learned"),  # learned again from any running node
    lambda status: _without(status, "machines"),  # their clocks start again
    lambda status: status | {"memory": {}, "advice": [], "heldNodes": []},
)
