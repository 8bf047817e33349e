"""What the kubelet reports about a pod and its containers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property

import msgspec

from gpu_autoscale.codec.core.pod_spec import Requirements
from gpu_autoscale.codec.meta import Json, Wire, WireCondition, decoder, object_decoder, parse_time
from gpu_autoscale.codec.raw_json import UNDECODABLE
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.evidence import (
    ContainerState,
    PodState,
)
from gpu_autoscale.model.quantities import MEMORY, parse_amount


class _ContainerSpec(Wire):
    name: str = ""
    image: str = ""
    resources: Requirements = msgspec.field(default_factory=Requirements)


class _StateDetail(Wire):
    reason: str = ""


class _ContainerState(Wire):
    waiting: _StateDetail = msgspec.field(default_factory=_StateDetail)
    terminated: _StateDetail = msgspec.field(default_factory=_StateDetail)
    running: _StateDetail | None = None


class _KubeletContainerStatus(Wire):
    name: str = ""
    state: _ContainerState = msgspec.field(default_factory=_ContainerState)
    last_state: _ContainerState = msgspec.field(default_factory=_ContainerState)


class _PodContainers(Wire):
    containers: list[_ContainerSpec] = []
    init_containers: list[_ContainerSpec] = []


class _KubeletPodStatus(Wire):
    phase: str = "Pending"
    reason: str = ""
    conditions: list[WireCondition] = []
    container_statuses: list[_KubeletContainerStatus] = []
    init_container_statuses: list[_KubeletContainerStatus] = []


_pod = object_decoder(_PodContainers, _KubeletPodStatus)


class _Name(Wire):
    name: str = ""
    namespace: str = ""


class _Named(Wire):
    metadata: _Name


_named = decoder(_Named)


class PodStates(Mapping[str, PodState]):
    """By namespace/name. An answer needs few of them, so each is decoded when it is asked for."""

    def __init__(self, pods: Sequence[Json]) -> None:
        self._pods, self._decode = pods, cache(lambda key: _decode_pod_state(self._raw[key]))

    @cached_property
    def _raw(self) -> dict[str, Json]:
        found = {}
        for raw in self._pods:
            with suppress(*UNDECODABLE):
                meta = _named(raw).metadata
                found[f"{meta.namespace}/{meta.name}"] = raw
        return found

    def __getitem__(self, key: str) -> PodState:
        try:
            return self._decode(key)
        except (*UNDECODABLE, UserError):
            return PodState()

    def __iter__(self) -> Iterator[str]:
        return iter(self._raw)

    def __len__(self) -> int:
        return len(self._raw)


def _decode_pod_state(raw: Json) -> PodState:
    wire = _pod(raw)
    status = wire.status
    statuses = {each.name: each for each in (*status.init_container_statuses, *status.container_statuses)}
    true_conditions = {each.type: each for each in status.conditions if each.status == "True"}
    containers = (*wire.spec.init_containers, *wire.spec.containers)
    return PodState(
        phase=status.phase,
        reason=status.reason,
        ready="Ready" in true_conditions,
        ready_changed_at=next((parse_time(e.last_transition_time) for e in status.conditions if e.type == "Ready"), 0),
        placed_at=parse_time(true_conditions["PodScheduled"].last_transition_time)
        if "PodScheduled" in true_conditions
        else 0,
        containers=tuple(
            _container(each, statuses.get(each.name, _KubeletContainerStatus()), index < len(wire.spec.init_containers))
            for index, each in enumerate(containers)
        ),
    )


def _container(spec: _ContainerSpec, status: _KubeletContainerStatus, init: bool) -> ContainerState:
    limit = spec.resources.limits.get(MEMORY)
    return ContainerState(
        name=spec.name,
        image=spec.image,
        init=init,
        running=status.state.running is not None,
        waiting=status.state.waiting.reason,
        oom_killed="OOMKilled" in (status.state.terminated.reason, status.last_state.terminated.reason),
        memory_limit=None if limit is None else parse_amount(MEMORY, limit),
    )
