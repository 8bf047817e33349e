"""OpenShift's own cluster autoscaler, for those who keep it."""

from collections.abc import Iterator

from gpu_autoscale.codec import kinds
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import act
from gpu_autoscale.diagnose.doctor.finding import Finding, Severity
from gpu_autoscale.diagnose.handover import own_limits
from gpu_autoscale.diagnose.init.cluster_autoscaler import can_be_labelled
from gpu_autoscale.diagnose.init.settings import ACCELERATOR
from gpu_autoscale.diagnose.wording import PLUGIN, listed
from gpu_autoscale.model.machines import HIVE, NodeGroupSpec
from gpu_autoscale.model.reasons.pools import hive_pool_words
from gpu_autoscale.planner.shapes import has_accelerators

_INIT = (f"{PLUGIN} init --stock",)
_ADD_LABEL = f"Label each GPU MachineSet's nodes {ACCELERATOR}, in spec.template.spec.metadata.labels."


def _scaled(analysis: Analysis) -> list[NodeGroupSpec]:
    """The GPU MachineSets that someone has meant the cluster autoscaler to scale."""
    node_groups = (each for each in analysis.node_groups.values() if each.kind == kinds.MACHINE_SET.name)
    return [each for each in node_groups if has_accelerators(each) and own_limits(each, analysis)]


def _may_scale_gpus(analysis: Analysis) -> bool:
    """False once it is known to scale none: its GPU settings are then no concern of anyone's."""
    if _scaled(analysis):
        return True
    if analysis.coverage.manifests:  # the files may leave the MachineSets and MachineAutoscalers out
        return analysis.implied
    return not analysis.saw(kinds.MACHINE_SET)


def _unlabelled(analysis: Analysis) -> list[str]:
    return [e.name for e in _scaled(analysis) if ACCELERATOR not in e.template.labels and can_be_labelled(e, analysis)]


def gpu_limits(analysis: Analysis) -> Iterator[Finding]:
    if not _may_scale_gpus(analysis):
        return
    labelled = (
        *(each.template.labels for each in analysis.node_groups.values()),
        *(n.labels for n in analysis.nodes.values()),
    )
    values = {labels[ACCELERATOR] for labels in labelled if ACCELERATOR in labels}
    all_seen = bool(analysis.node_groups) and set(analysis.evidence.autoscaler_targets) <= analysis.node_groups.keys()
    for autoscaler in analysis.evidence.cluster_autoscalers:
        for limit in autoscaler.gpu_limits:
            if "/" in limit.type or (all_seen and limit.type not in values):
                but = "not a resource name" if "/" in limit.type else "and no MachineSet or node has that one"
                yield Finding(
                    "GpuLimitCapsNothing",
                    Severity.ERROR,
                    f"ClusterAutoscaler/{autoscaler.name}",
                    f"gpus[].type: {limit.type} caps nothing. The type is a value of the node label "
                    f"{ACCELERATOR}, {but}.",
                    f"Use {listed(sorted(values), 'or')} as the type."
                    if values
                    else f"{_ADD_LABEL} Use its value as the type.",
                    _INIT,
                )


def duplicate_scale_ups(analysis: Analysis) -> Iterator[Finding]:
    if not _may_scale_gpus(analysis):
        return
    unlabelled, autoscalers = _unlabelled(analysis), analysis.evidence.cluster_autoscalers
    targets = analysis.evidence.autoscaler_targets
    unseen = analysis.coverage.manifests and (
        not analysis.node_groups or not set(targets) <= analysis.node_groups.keys()
    )
    for each in autoscalers:
        # The MachineSets may not be among the manifests. A limit that names a label's value suggests they have it.
        uses_label = bool(each.gpu_limits) and not any("/" in limit.type for limit in each.gpu_limits)
        if each.delay_after_add and (unlabelled or (unseen and not uses_label)):
            yield Finding(
                "DelayAfterAddIsNoGuard",
                Severity.WARNING,
                f"ClusterAutoscaler/{each.name}",
                f"delayAfterAdd: {each.delay_after_add} only delays scale-down. It does not stop a second scale-up "
                f"while a driver installs. The label {ACCELERATOR} on the MachineSet does.",
                _ADD_LABEL,
                _INIT,
            )
    for name in unlabelled:
        message = f"Without the label {ACCELERATOR}, the cluster autoscaler scales up again while a driver installs."
        node_group, advice = analysis.node_groups[name], act(_ADD_LABEL, *_INIT)
        if node_group.managed_by == HIVE:
            advice = act(f"Add the label {ACCELERATOR} to {hive_pool_words(node_group.machine_pool)}.")
        subject = f"MachineSet/{name}"
        yield Finding("AcceleratorLabelMissing", Severity.WARNING, subject, message, advice.text, advice.commands)


def mixed_mig(analysis: Analysis) -> Iterator[Finding]:
    for each in _scaled(analysis):
        if ACCELERATOR in each.template.labels and not can_be_labelled(each, analysis):
            yield Finding(
                "AcceleratorLabelNeverMet",
                Severity.WARNING,
                f"MachineSet/{each.name}",
                f"With the label {ACCELERATOR}, the cluster autoscaler waits for nvidia.com/gpu, "
                "which these nodes never offer.",
                "Take the label off, or let a GPUPool scale this MachineSet.",
            )


CHECKS = (gpu_limits, duplicate_scale_ups, mixed_mig)
