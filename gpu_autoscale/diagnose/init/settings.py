"""The ClusterAutoscaler's settings in a pool's terms: what carries over, and a remark on each that does not."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpu_autoscale.codec.plugin.evidence import CLUSTER_AUTOSCALER
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.evidence import ClusterAutoscaler, GpuLimit
from gpu_autoscale.model.machines import NodeGroupSpec
from gpu_autoscale.model.pools import BARE_METAL_READY_TIMEOUT, READY_TIMEOUT
from gpu_autoscale.model.quantities import format_duration, parse_duration

ACCELERATOR = "cluster-api/accelerator"  # the node label by whose value the cluster autoscaler counts GPUs
_IDLE, _PROVISION = "scaleDown.unneededTime", "maxNodeProvisionTime"
_DEALT_WITH = ("scaleDown.enabled", "resourceLimits.gpus", "podPriorityThreshold", "logVerbosity")


def _in_force(analysis: Analysis) -> ClusterAutoscaler | None:
    """OpenShift's operator acts only on the one named `default`."""
    return min(analysis.evidence.cluster_autoscalers, key=lambda each: each.name != "default", default=None)


def _flattened(spec: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in spec.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        elif value not in (None, "", []):
            flat[prefix + key] = value
    return flat


def _seconds(settings: Mapping[str, Any], path: str) -> float | None:
    try:
        return parse_duration(str(settings[path]))
    except (KeyError, UserError):
        return None


def timeouts(node_groups: Sequence[NodeGroupSpec], analysis: Analysis) -> dict[str, str]:
    """Fields for a GPUPool's spec."""
    autoscaler = _in_force(analysis)
    settings, fields = _flattened(autoscaler.spec) if autoscaler else {}, {}
    idle, provision = _seconds(settings, _IDLE), _seconds(settings, _PROVISION)
    if idle is not None:
        fields["idleTimeout"] = format_duration(idle)
    bare_metal = any(each.template.platform == "BareMetal" for each in node_groups)
    if provision and provision > (BARE_METAL_READY_TIMEOUT if bare_metal else READY_TIMEOUT):
        fields["readyTimeout"] = format_duration(provision)
    return fields


def gpu_limit_on(node_groups: Sequence[NodeGroupSpec], analysis: Analysis) -> GpuLimit | None:
    """The limit that counts the GPUs of all these MachineSets."""
    autoscaler = _in_force(analysis)
    labels = {each.template.labels.get(ACCELERATOR) for each in node_groups}
    return next((limit for limit in autoscaler.gpu_limits if labels == {limit.type}), None) if autoscaler else None


def settings_remarks(analysis: Analysis) -> Iterator[str]:
    autoscaler = _in_force(analysis)
    if CLUSTER_AUTOSCALER.resource in analysis.coverage.forbidden:
        yield f"This account may not list {CLUSTER_AUTOSCALER.resource}, so none of their settings is carried over."
    if autoscaler is None:
        return
    settings, dealt_with = _flattened(autoscaler.spec), set(_DEALT_WITH)
    if _seconds(settings, _IDLE) is not None:
        dealt_with.add(_IDLE)
        yield f"idleTimeout is the ClusterAutoscaler's {_IDLE}, {settings[_IDLE]}."
    if _seconds(settings, _PROVISION) is not None:
        dealt_with.add(_PROVISION)
        yield (
            f"The ClusterAutoscaler's {_PROVISION}, {settings[_PROVISION]}, becomes readyTimeout only where it is "
            "longer than the default, because readyTimeout has to cover the driver's installation too."
        )
    if not autoscaler.scales_down:
        yield "The ClusterAutoscaler has scaleDown.enabled: false. To keep that, use the mode GrowOnly, not Scale."
    if "podPriorityThreshold" in settings:
        flag = f"--min-pod-priority={settings['podPriorityThreshold']}"
        yield f"To keep the ClusterAutoscaler's podPriorityThreshold, run the scaler with {flag}."
    yield from _gpu_limit_remarks(autoscaler.gpu_limits, analysis)
    if others := [f"{path}: {value}" for path, value in settings.items() if path not in dealt_with]:
        yield "These settings of the ClusterAutoscaler have no counterpart, and will not apply to a pool:"
        yield from (f"  {each}" for each in others)


def _gpu_limit_remarks(limits: Sequence[GpuLimit], analysis: Analysis) -> Iterator[str]:
    in_use = {each.template.labels.get(ACCELERATOR) for each in analysis.node_groups.values()}
    for limit in limits:
        remark = f"The ClusterAutoscaler's GPU limit for {limit.type} is {limit.max}."
        if limit.type not in in_use:
            remark += f" It caps nothing today, because no MachineSet has that value in the label {ACCELERATOR}."
        if limit.min:
            remark += f" Its minimum, {limit.min}, is not carried over: use minNodes."
        yield remark
    if limits:
        yield (
            "maxNodes caps each pool alone. For one cap on all of the cluster's GPUs, run the scaler with "
            f"--max-gpus={sum(limit.max for limit in limits)}."
        )
