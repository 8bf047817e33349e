"""A correct setup of OpenShift's own cluster autoscaler."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gpu_autoscale.codec.kinds import MACHINE_API, MACHINE_AUTOSCALER, MACHINE_SET
from gpu_autoscale.codec.machine_api.machines import AUTOSCALER_ANNOTATIONS
from gpu_autoscale.codec.node_group_apis import api_of
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.handover import (
    own_limits,
    scale_machine_pool,
    stale_capacity_annotations,
)
from gpu_autoscale.diagnose.init import Proposal, selection
from gpu_autoscale.diagnose.init.pools import most_replicas, shape_or_problem, unused_name
from gpu_autoscale.diagnose.init.settings import ACCELERATOR
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gpu_stack import PRODUCT
from gpu_autoscale.model.machines import HIVE, NodeGroupSpec
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.shapes import Shape

_HINT = "capacity.cluster-autoscaler.kubernetes.io/"


def can_be_labelled(node_group: NodeGroupSpec, analysis: Analysis) -> bool:
    """The label has the autoscaler wait for nvidia.com/gpu, so a node that offers only other names must not have it."""
    shape = shape_or_problem(node_group, analysis)
    if not isinstance(shape, Shape) or GPU in shape.accelerators:
        return True
    return not any(name.startswith("nvidia.com/") for name in shape.accelerators)


def autoscalers_for(analysis: Analysis) -> Iterator[Proposal]:
    found = selection.chosen(analysis)
    chosen = [each for each in found if each.kind == MACHINE_SET.name]
    if found and not chosen:
        raise UserError("--stock sets up only the Machine API's MachineSets.", "Run `init` without it, for GPUPools.")
    sets = [each for each in chosen if each.managed_by != HIVE]
    under_hive = [
        f"Left out: MachineSet {each.name}. {scale_machine_pool(each.machine_pool).text}"
        for each in chosen
        if each.managed_by == HIVE
    ]
    others = [f"Left out: {analysis.group_title(each.name)}." for each in found if each not in chosen]
    if under_hive and not sets:
        raise UserError("Hive manages every GPU MachineSet.", scale_machine_pool(chosen[0].machine_pool).text)
    if not sets:
        return
    limits: Counter[str] = Counter()
    commands = []
    for node_group in sets:
        shape = shape_or_problem(node_group, analysis)
        label = _label(node_group, shape) if can_be_labelled(node_group, analysis) else ""
        if label and isinstance(shape, Shape):
            limits[label] += most_replicas(node_group, analysis) * (shape.accelerators.get(GPU) or shape.gpus)
        if copied := _copied_annotations(node_group, analysis):
            commands.append(api_of(node_group).remove_annotations_command(node_group.name, copied))
        if patch := _patch(node_group, label, shape):
            flags = f"-n {MACHINE_API} --type=merge -p {shlex.quote(patch)}"
            commands.append(f"oc patch machinesets.machine.openshift.io/{node_group.name} {flags}")
    remarks = [*under_hive, *others, *_changes(limits, analysis)]
    if commands:
        remarks.append(
            f"Run these first. The label {ACCELERATOR} stops a second scale-up while a driver installs, and is what "
            "the GPU limits count by. It reaches only new machines. Annotations that came with a copy are removed, "
            "and others tell the autoscaler of slices and shares."
        )
        remarks += [f"  {command}" for command in commands]
    yield Proposal(_cluster_autoscaler(limits, analysis), tuple(remarks))
    yield from (_machine_autoscaler(each, analysis) for each in sets)


def _copied_annotations(node_group: NodeGroupSpec, analysis: Analysis) -> list[str]:
    """OpenShift's operator refuses a MachineSet whose annotation names another MachineAutoscaler."""
    autoscaler, keys = node_group.autoscaler, stale_capacity_annotations(node_group)
    if autoscaler and (autoscaler.copied_from or not own_limits(node_group, analysis)):
        keys += AUTOSCALER_ANNOTATIONS
    return keys


def _changes(limits: Counter[str], analysis: Analysis) -> Iterator[str]:
    existing = next(iter(analysis.evidence.cluster_autoscalers), None)
    if existing is None:
        yield "There was no ClusterAutoscaler. This one also puts any other MachineAutoscaler into effect."
        return
    for limit in existing.gpu_limits:
        if "/" in limit.type:
            yield (
                f"The GPU limit of {limit.max} for {limit.type} is dropped: a resource name caps nothing. The limits "
                f"below allow what the MachineAutoscalers do, {limits.total()} GPUs. Lower them if you meant the cap."
            )


def _label(node_group: NodeGroupSpec, shape: object) -> str:
    product = shape.labels.get(PRODUCT, "") if isinstance(shape, Shape) else ""
    made_up = re.sub("[^a-z0-9]+", "-", (product or node_group.template.instance_type).lower())[:63].strip("-")
    return node_group.template.labels.get(ACCELERATOR) or made_up or "gpu"


def _patch(node_group: NodeGroupSpec, label: str, shape: object) -> str:
    patch: dict[str, Any] = {}
    if label and ACCELERATOR not in node_group.template.labels:
        patch["spec"] = {"template": {"spec": {"metadata": {"labels": {ACCELERATOR: label}}}}}
    if isinstance(shape, Shape) and shape.accelerators and shape.accelerators != {GPU: shape.gpus}:
        resource, amount = max(
            shape.accelerators.items(), key=lambda pair: pair[1]
        )  # the annotations name one resource
        hints = node_group.template.hints
        if (hints.resource, hints.gpus) != (resource, amount):
            patch["metadata"] = {"annotations": {f"{_HINT}gpu-type": resource, f"{_HINT}gpu-count": str(amount)}}
    return json.dumps(patch, separators=(",", ":")) if patch else ""


def _cluster_autoscaler(limits: Counter[str], analysis: Analysis) -> dict[str, Any]:
    """A cluster has only one ClusterAutoscaler, so its settings that are not about GPUs are kept."""
    existing = next(iter(analysis.evidence.cluster_autoscalers), None)
    spec: dict[str, Any] = dict(existing.spec) if existing else {"scaleDown": {"enabled": True}}
    kept = {each.type: each for each in existing.gpu_limits if "/" not in each.type} if existing else {}
    gpus = {name: (0, most) for name, most in limits.items()} | {name: (e.min, e.max) for name, e in kept.items()}
    entries = [{"type": name, "min": least, "max": most} for name, (least, most) in sorted(gpus.items())]
    spec["resourceLimits"] = {**(spec.get("resourceLimits") or {}), "gpus": entries}
    return {
        "apiVersion": "autoscaling.openshift.io/v1",
        "kind": "ClusterAutoscaler",
        "metadata": {"name": "default"},
        "spec": spec,
    }


def _machine_autoscaler(node_group: NodeGroupSpec, analysis: Analysis) -> Proposal:
    autoscaler = own_limits(node_group, analysis)
    # Applying it under the name of another MachineSet's MachineAutoscaler would point that one here.
    taken = {each.autoscaler.name for each in analysis.node_groups.values() if each.autoscaler}
    name = autoscaler.name if autoscaler and autoscaler.name else unused_name(node_group.name, taken)
    manifest = {
        "apiVersion": MACHINE_AUTOSCALER.api_version(),
        "kind": MACHINE_AUTOSCALER.name,
        "metadata": {"name": name, "namespace": MACHINE_API},
        "spec": {
            "minReplicas": autoscaler.min_replicas if autoscaler else 0,
            "maxReplicas": max(1, most_replicas(node_group, analysis)),
            "scaleTargetRef": {
                "apiVersion": MACHINE_SET.api_version(),
                "kind": MACHINE_SET.name,
                "name": node_group.name,
            },
        },
    }
    remarks = [] if autoscaler else ["maxReplicas is a guess."]
    if node_group.name in selection.pooled(analysis):
        remarks.append("A GPUPool names this MachineSet. With this MachineAutoscaler, that pool will only advise.")
    if not can_be_labelled(node_group, analysis):
        remarks.append(f"Its nodes offer no {GPU}, so no label can cap them or stop a second scale-up.")
    if node_group.managed_by:
        remarks.append(f"{node_group.managed_by} manages this MachineSet's replicas. Tell it to leave them alone.")
    return Proposal(manifest, tuple(remarks))
