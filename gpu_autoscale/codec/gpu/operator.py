"""The GPU Operator's ClusterPolicy, and the ConfigMaps that it names."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TypeVar

import msgspec

from gpu_autoscale.codec.core.config_maps import ConfigMap
from gpu_autoscale.codec.core.pod_spec import WireToleration, tolerations
from gpu_autoscale.codec.gpu.configs import parse_layouts, parse_sharing
from gpu_autoscale.codec.meta import Json, Wire, object_decoder, shared
from gpu_autoscale.model.base import EMPTY, FrozenMap
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gpu_stack import MIG_OFF, USUAL_NAMESPACE, GpuStack, KubeletTuning
from gpu_autoscale.model.pods import Pod

_BUILT_IN_LAYOUTS = "default-mig-parted-config"
_LAYOUTS_KEY = "config.yaml"
_VALIDATORS = ("nvidia-cuda-validator", "nvidia-device-plugin-validator")  # values of the label `app`
_SLICER_DAEMON_SET = "das-operator/das-daemonset"


_Parsed = TypeVar("_Parsed")


class _ConfigRef(Wire):
    name: str = ""
    default: str = ""


class _Operand(Wire):
    enabled: bool = True
    config: _ConfigRef = msgspec.field(default_factory=_ConfigRef)


class _Mig(Wire):
    strategy: str = ""


class _DaemonSets(Wire):
    tolerations: list[WireToleration] = []


class _SandboxWorkloads(Wire):
    enabled: bool = False
    default_workload: str = ""


class _ClusterPolicySpec(Wire):
    sandbox_workloads: _SandboxWorkloads = msgspec.field(default_factory=_SandboxWorkloads)
    mig: _Mig = msgspec.field(default_factory=_Mig)
    mig_manager: _Operand = msgspec.field(default_factory=_Operand)
    device_plugin: _Operand = msgspec.field(default_factory=_Operand)
    daemonsets: _DaemonSets = msgspec.field(default_factory=_DaemonSets)


class _ClusterPolicyStatus(Wire):
    state: str = ""
    namespace: str = ""


class _GpuClusterSpec(Wire):
    daemonsets: _DaemonSets = msgspec.field(default_factory=_DaemonSets)


_gpu_cluster = object_decoder(_GpuClusterSpec, _ClusterPolicyStatus)
_cluster_policy = object_decoder(_ClusterPolicySpec, _ClusterPolicyStatus)


def decode_cluster_policy(raw: Json) -> GpuStack:
    """The part of the stack that the ClusterPolicy holds itself."""
    wire = _cluster_policy(raw)
    spec, layouts = wire.spec, wire.spec.mig_manager.config
    return GpuStack(
        policy=wire.metadata.name,
        state=wire.status.state,
        namespace=wire.status.namespace or USUAL_NAMESPACE,
        tolerations=tolerations(spec.daemonsets.tolerations) or GpuStack().tolerations,
        device_plugin=spec.device_plugin.enabled,
        mig_manager=spec.mig_manager.enabled,
        mig_strategy=spec.mig.strategy,
        mig_config_map="" if layouts.name == _BUILT_IN_LAYOUTS else layouts.name,
        default_mig_layout=layouts.default or MIG_OFF,
        sharing_config_map=spec.device_plugin.config.name,
        default_sharing=spec.device_plugin.config.default,
        sandbox_workloads=spec.sandbox_workloads.enabled,
        default_workload=spec.sandbox_workloads.default_workload or "container",
    )


def decode_gpu_cluster(raw: Json) -> GpuStack:
    """It has a ClusterPolicy's tolerations and status, and runs no device plugin, MIG manager or GFD."""
    wire = _gpu_cluster(raw)
    return GpuStack(
        gpu_cluster=wire.metadata.name,
        state=wire.status.state,
        namespace=wire.status.namespace or USUAL_NAMESPACE,
        tolerations=tolerations(wire.spec.daemonsets.tolerations) or GpuStack().tolerations,
        device_plugin=False,
        mig_manager=False,
    )


def policy_in_force(policies: Iterable[GpuStack]) -> GpuStack:
    """The operator uses one ClusterPolicy, and marks any other `ignored`."""
    return min(policies, key=lambda policy: (policy.state == "ignored", policy.policy), default=GpuStack())


def assemble_gpu_stack(
    policies: Sequence[GpuStack],
    gpu_clusters: Sequence[GpuStack],
    config_maps: Iterable[ConfigMap],
    kubelets: Iterable[KubeletTuning],
    daemon_sets: Iterable[Pod] = (),
) -> GpuStack:
    """A config that cannot be read is listed in `unreadable`, and affects only the MachineSets that use it."""
    stack = policy_in_force(policies or gpu_clusters)
    files = {each.name: each.data for each in config_maps if each.namespace == stack.namespace}
    unreadable = {
        name: f"ConfigMap {name} was not found in {stack.namespace}"
        for name in (stack.mig_config_map, stack.sharing_config_map)
        if name and name not in files
    }

    def read(parse: Callable[[str], _Parsed], name: str, key: str, unreadable_key: str) -> _Parsed | None:
        parsed, problem = _parse_cached(parse, files[name].get(key, ""))
        if problem:
            unreadable[unreadable_key] = f"{key} in ConfigMap {name} cannot be read: {problem}"
        return parsed

    mig_map, sharing_map = stack.mig_config_map, stack.sharing_config_map
    layouts = read(parse_layouts, mig_map, _LAYOUTS_KEY, mig_map) if mig_map in files else None
    sharing = {key: read(parse_sharing, sharing_map, key, f"{sharing_map}/{key}") for key in files.get(sharing_map, ())}
    return shared(
        msgspec.structs.replace(
            stack,
            mig_layouts=layouts or EMPTY,
            sharing=FrozenMap({key: config for key, config in sharing.items() if config}),
            unreadable=FrozenMap(unreadable),
            gpu_cluster=policy_in_force(gpu_clusters).gpu_cluster,
            kubelets=tuple(kubelets),
            slicer=any(daemon_set.key == _SLICER_DAEMON_SET for daemon_set in daemon_sets),
        )
    )


def with_validators_marked(pods: Iterable[Pod], stack: GpuStack) -> list[Pod]:
    """Anyone can put a validator's label on a pod, so it counts only in the operator's namespace."""
    namespace = stack.namespace or USUAL_NAMESPACE
    marked = list(pods)
    for index, pod in enumerate(marked):
        if pod.namespace == namespace and pod.labels.get("app") in _VALIDATORS:
            marked[index] = msgspec.structs.replace(pod, validates_gpus=True)
    return marked


@lru_cache(maxsize=64)
def _parse_cached(parse: Callable[[str], _Parsed], text: str) -> tuple[_Parsed | None, str]:
    """YAML is slow to parse, so failures are remembered too."""
    try:
        return parse(text), ""
    except UserError as error:
        return None, error.cause
