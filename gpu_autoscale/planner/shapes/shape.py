"""Builds a shape from four sources, the most trusted first: the pool's override, a node, the template, the catalog."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from gpu_autoscale.catalog.instances import platform_labels
from gpu_autoscale.model.base import FrozenMap, Labels
from gpu_autoscale.model.gpu_stack import GpuStack
from gpu_autoscale.model.machines import GroupRef, NodeGroupSpec, Template
from gpu_autoscale.model.nodes import REGION, STATUS_TAINT, ZONE, Taint
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import CPU, MEMORY
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.shapes import UnknownMigLayout, UnknownShape, UnknownSharing
from gpu_autoscale.model.shapes import LearnedShape, Shape, ShapeOverride, Source
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.shapes.accelerators import Accelerators, accelerators_of, with_accelerator_details
from gpu_autoscale.planner.shapes.allocatable import ROLE, allocatable
from gpu_autoscale.planner.shapes.bring_up import is_bring_up_taint
from gpu_autoscale.planner.shapes.device_plugin import UnknownSharingConfig, fill_labels, sharing_name
from gpu_autoscale.planner.shapes.fingerprints import configuration_fingerprint, shape_fingerprint
from gpu_autoscale.planner.shapes.hardware import SourcedAmount, hardware_of, with_source
from gpu_autoscale.planner.shapes.identity_key import IdentityKey
from gpu_autoscale.planner.shapes.mig import UnknownLayout, layout_name
from gpu_autoscale.planner.shapes.resources import is_vendor_resource
from gpu_autoscale.planner.shapes.surroundings import WorkerSettings, daemons_on, in_cluster_region, worker_settings

_NODE_LABELS = {
    "kubernetes.io/os": "linux",
    "beta.kubernetes.io/os": "linux",
    "kubernetes.io/arch": "amd64",
    f"{ROLE}worker": "",
    "node.kubernetes.io/instance-type": "{instance_type}",
    "beta.kubernetes.io/instance-type": "{instance_type}",
    REGION: "{region}",
    "failure-domain.beta.kubernetes.io/region": "{region}",
    ZONE: "{zone}",
    "failure-domain.beta.kubernetes.io/zone": "{zone}",
}


def shape_of(
    group_spec: NodeGroupSpec, override: ShapeOverride, learned: LearnedShape | None, snapshot: Snapshot
) -> Shape | Reason:
    """Called for every node group in every plan, so each step below is cached on what it depends on."""
    template, stack = in_cluster_region(group_spec.template, snapshot.nodes), snapshot.gpu_stack
    if learned and learned.fingerprint != configuration_fingerprint(template, stack):
        learned = None
    workers = worker_settings(snapshot.nodes)
    return _with_daemons(group_spec.ref, template, override, learned, stack, workers, IdentityKey(snapshot.daemon_sets))


@lru_cache(maxsize=1024)
def _with_daemons(
    group: GroupRef,
    template: Template,
    override: ShapeOverride,
    learned: LearnedShape | None,
    stack: GpuStack,
    workers: WorkerSettings,
    daemon_sets: IdentityKey[tuple[Pod, ...]],
) -> Shape | Reason:
    shape = _without_daemons(group, template, override, learned, stack, workers)
    if isinstance(shape, Reason):
        return shape
    daemons = daemons_on(shape.labels, shape.taints, daemon_sets.value, template.platform)
    return msgspec.structs.replace(shape, daemons=daemons)


@lru_cache(maxsize=1024)
def _without_daemons(
    group: GroupRef,
    template: Template,
    override: ShapeOverride,
    learned: LearnedShape | None,
    stack: GpuStack,
    workers: WorkerSettings,
) -> Shape | Reason:
    hardware = hardware_of(template)
    observed = learned or hardware.hints  # labels and taints that the template does not give
    declared = {**observed.labels, **template.labels, **override.labels}
    try:
        found = accelerators_of(template, override, learned, declared, stack)
    except UnknownLayout as problem:
        return UnknownMigLayout(group, layout_name(declared, stack), str(problem))
    except UnknownSharingConfig as problem:
        return UnknownSharing(group, sharing_name(declared, stack), str(problem))

    predicted = allocatable(hardware.capacity, declared, stack.kubelets, workers.auto_sized, workers.kubelet_minor)
    amounts = _allocatable(predicted, found, override, learned)
    missing = [f"spec.node.allocatable.{resource}" for resource in (CPU, MEMORY) if resource not in amounts]
    if not found:
        return UnknownShape(group, ("spec.node.gpus", *missing), template.instance_type)
    if missing:
        return UnknownShape(group, tuple(missing), template.instance_type)

    # Labels that operators add after the node has joined. Once a real node has been seen, only its labels count, so
    # that a wrong guess causes one scale-up at most.
    guessed_labels = {}
    if not learned:
        platform = _fill_from_template(platform_labels().get(template.platform, {}), template, declared)
        guessed_labels = {**platform, **workers.labels, **found.labels}
    sources = {resource: sourced.source for resource, sourced in amounts.items()} | {"gpus": found.gpus.source}
    if learned:
        sources["labels"] = Source.LEARNED
    else:
        sources["labels"] = Source.CATALOG if found.model else Source.TEMPLATE
    if found.devices:
        sources["devices"] = Source.OVERRIDE if override.devices else found.source
    shape = Shape(
        fingerprint=shape_fingerprint(template, stack, override),
        allocatable=FrozenMap({resource: sourced.amount for resource, sourced in amounts.items()}),
        accelerators=FrozenMap(found.resources),
        devices=found.devices,
        gpus=found.gpus.amount,
        labels=_labels(template, declared, guessed_labels),
        taints=_permanent_taints([*observed.taints, *template.taints]),
        sources=FrozenMap({key: source.value for key, source in sources.items()}),
    )
    return with_accelerator_details(shape, found.model, stack)


def _fill_from_template(patterns: Labels, template: Template, declared: Labels) -> dict[str, str]:
    """Where the template has no zone, one declared zone label gives the others, such as the CSI driver's."""
    zone = template.zone or declared.get(ZONE, "")
    return fill_labels(patterns, instance_type=template.instance_type, region=template.region, zone=zone)


def _labels(template: Template, declared: Labels, guessed: Labels) -> FrozenMap[str]:
    spot = {template.spot_label: ""} if template.spot and template.spot_label else {}
    labels = {
        **_fill_from_template(_NODE_LABELS, template, declared),
        **spot,
        **hardware_of(template).labels,
        **guessed,
        **declared,
    }
    return FrozenMap({"beta.kubernetes.io/arch": labels["kubernetes.io/arch"], **labels})


def _allocatable(
    predicted: dict[str, SourcedAmount],
    found: Accelerators | None,
    override: ShapeOverride,
    learned: LearnedShape | None,
) -> dict[str, SourcedAmount]:
    amounts = dict(predicted)
    if learned:
        others = {name: amount for name, amount in learned.allocatable.items() if not is_vendor_resource(name)}
        amounts |= with_source(others, Source.LEARNED)
    if found:
        amounts |= with_source(found.resources, found.source)
    return amounts | {name: SourcedAmount(amount, Source.OVERRIDE) for name, amount in override.allocatable.items()}


def _permanent_taints(taints: Iterable[Taint]) -> tuple[Taint, ...]:
    """Without start-up and status taints. Of two with the same key and effect, the later one counts."""
    lasting = (taint for taint in taints if not (is_bring_up_taint(taint) or taint.key.startswith(STATUS_TAINT)))
    by_key = {(taint.key, taint.effect): taint for taint in lasting}
    return tuple(by_key.values())
