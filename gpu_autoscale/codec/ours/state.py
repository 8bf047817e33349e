"""The ConfigMap in which the leader publishes its settings, the month's spend, and what it remembers of node health."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec

from gpu_autoscale.codec.core.config_maps import decode_config_map
from gpu_autoscale.codec.meta import Json
from gpu_autoscale.codec.ours.migrations import migrated_state
from gpu_autoscale.codec.ours.stored import from_stored, to_stored
from gpu_autoscale.model.base import EMPTY, Frozen
from gpu_autoscale.model.gpu_stack import GpuSettings, GpuStack
from gpu_autoscale.model.health import HealthMemory
from gpu_autoscale.model.memory import Backoff, Memory, Spend
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.snapshot import Snapshot

STATE_NAME = "gpu-autoscale-state"
MOST_NODES = 200  # about 1 KiB each at most, in a ConfigMap that holds 1 MiB
MOST_SETTINGS_BYTES = 400_000


class State(Frozen, frozen=True, kw_only=True, rename="camel"):
    policy: Policy = Policy()
    spend: Spend = Spend()
    dry_run: bool = False
    health: Mapping[str, HealthMemory] = EMPTY  # by node
    evictions: tuple[Backoff, ...] = ()
    gpu_settings: GpuSettings | None = None  # for viewers, who may not read the operator's ConfigMaps


def state_to_store(snapshot: Snapshot, memory: Memory, *, dry_run: bool) -> State:
    """Only the nodes that have shown a symptom are stored, and the unhealthy ones first."""
    suspects = [(name, each) for name, each in memory.health.items() if each.has_symptoms]
    suspects.sort(key=lambda pair: (not pair[1].unhealthy_since, pair[0]))
    health = dict(suspects[:MOST_NODES])
    return State(
        policy=snapshot.policy,
        spend=memory.spend,
        dry_run=dry_run,
        health=health,
        evictions=memory.evictions,
        gpu_settings=_settings(snapshot.gpu_stack),
    )


@lru_cache(maxsize=1)
def _settings(stack: GpuStack) -> GpuSettings | None:
    settings = GpuSettings(mig_layouts=stack.mig_layouts, sharing=stack.sharing, unreadable=stack.unreadable)
    fits = len(msgspec.json.encode(settings)) <= MOST_SETTINGS_BYTES
    return settings if fits and settings != GpuSettings() else None


def decode_state(raw: Json) -> State:
    stored = msgspec.json.decode(decode_config_map(raw).data.get("state.json", "{}"))
    return from_stored(migrated_state(stored), State)


def encode_state(state: State) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": STATE_NAME, "labels": {"app.kubernetes.io/name": "gpu-autoscale"}},
        "data": {"state.json": msgspec.json.encode(to_stored(state)).decode()},
    }
