"""One shape from four sources: the pool's override, a node that was seen, the template, and the catalog."""

from collections.abc import Iterable
from functools import lru_cache

import msgspec

from gpu_autoscale.catalog.instances import platform_labels
from gpu_autoscale.model.base import FrozenMap, Labels
from gpu_autoscale.model.gpu_stack import GpuStack
from gpu_autoscale.model.machines import INTERRUPTIBLE, MachineSet, Template
from gpu_autoscale.model.nodes import ZONE, Taint
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import CPU, MEMORY
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.shapes import UnknownMigLayout, UnknownShape, UnknownSharing
from gpu_autoscale.model.shapes import LearnedShape, Shape, ShapeOverride, Source, digest
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.shapes.accelerators import Accelerators, accelerators_of, described
from gpu_autoscale.planner.shapes.allocatable import ROLE, allocatable
from gpu_autoscale.planner.shapes.bring_up import is_bring_up_taint
from gpu_autoscale.planner.shapes.hardware import Figure, figures, hardware_of
from gpu_autoscale.planner.shapes.mig import UnknownLayout, layout_name
from gpu_autoscale.planner.shapes.offer import UnknownConfig, fill, sharing_name, sharing_of
from gpu_autoscale.planner.shapes.resources import is_vendor_resource
from gpu_autoscale.planner.shapes.same import Same
from gpu_autoscale.planner.shapes.surroundings import Workers, daemons_on, workers_of

_NODE_LABELS = {
    "kubernetes.io/os": "linux",
    "beta.kubernetes.io/os": "linux",
    "kubernetes.io/arch": "amd64",
    f"{ROLE}worker": "",
    "node.kubernetes.io/instance-type": "{instance_type}",
    "beta.kubernetes.io/instance-type": "{instance_type}",
    "topology.kubernetes.io/region": "{region}",
    "failure-domain.beta.kubernetes.io/region": "{region}",
    ZONE: "{zone}",
    "failure-domain.beta.kubernetes.io/zone": "{zone}",
}


def shape_of(
    machine_set: MachineSet, override: ShapeOverride, learned: LearnedShape | None, snapshot: Snapshot
) -> Shape | Reason:
    """Asked about every MachineSet on every plan, so each step below is cached on what it depends on."""
    template, stack = machine_set.template, snapshot.gpu_stack
    if learned and learned.fingerprint != fingerprint_of(template, stack):
        learned = None
    workers = workers_of(snapshot.nodes)
    return _with_daemons(machine_set.name, template, override, learned, stack, workers, Same(snapshot.daemon_sets))


@lru_cache(maxsize=4096)
def fingerprint_of(template: Template, stack: GpuStack) -> str:
    """Changes when the template, or the MIG layout or sharing config that applies to it, does."""
    layout, sharing = layout_name(template.labels, stack), sharing_of(template.labels, stack)
    return digest(
        template.fingerprint,
        layout and (layout, stack.mig_strategy, stack.mig_layouts.get(layout)),
        sharing and (sharing.replicas, sharing.renames, sharing.strategy),
        stack.device_plugin,
    )


@lru_cache(maxsize=1024)
def _with_daemons(
    name: str,
    template: Template,
    override: ShapeOverride,
    learned: LearnedShape | None,
    stack: GpuStack,
    workers: Workers,
    daemon_sets: Same[tuple[Pod, ...]],
) -> Shape | Reason:
    shape = _bare_shape(name, template, override, learned, stack, workers)
    if isinstance(shape, Reason):
        return shape
    daemons = daemons_on(shape.labels, shape.taints, daemon_sets.value)
    return msgspec.structs.replace(shape, daemons=daemons)


@lru_cache(maxsize=1024)
def _bare_shape(
    name: str,
    template: Template,
    override: ShapeOverride,
    learned: LearnedShape | None,
    stack: GpuStack,
    workers: Workers,
) -> Shape | Reason:
    hardware = hardware_of(template)
    observed = learned or hardware.hints  # labels and taints that the template does not give
    declared = {**observed.labels, **template.labels, **override.labels}
    try:
        found = accelerators_of(template, override, learned, declared, stack)
    except UnknownLayout as problem:
        return UnknownMigLayout(name, layout_name(declared, stack), str(problem))
    except UnknownConfig as problem:
        return UnknownSharing(name, sharing_name(declared, stack), str(problem))

    predicted = allocatable(hardware.capacity, declared, stack.kubelets, workers.auto_sized)
    amounts = _allocatable(predicted, found, override, learned)
    missing = [f"spec.node.allocatable.{resource}" for resource in (CPU, MEMORY) if resource not in amounts]
    if missing or not found:
        return UnknownShape(name, (*([] if found else ["spec.node.gpus"]), *missing), template.instance_type)

    late = {**_filled(platform_labels().get(template.platform, {}), template), **workers.labels, **found.labels}
    sources = {resource: figure.source for resource, figure in amounts.items()} | {"gpus": found.gpus.source}
    sources["labels"] = Source.LEARNED if learned else Source.CATALOG if found.model else Source.TEMPLATE
    if found.devices:
        sources["devices"] = Source.OVERRIDE if override.devices else found.source
    shape = Shape(
        fingerprint=digest(fingerprint_of(template, stack), override),
        allocatable=FrozenMap({resource: figure.amount for resource, figure in amounts.items()}),
        accelerators=FrozenMap(found.resources),
        devices=found.devices,
        gpus=found.gpus.amount,
        labels=_labels(template, declared, {} if learned else late),  # a guess that a node belied must not buy again
        taints=_lasting([*observed.taints, *template.taints]),
        sources=FrozenMap({key: source.value for key, source in sources.items()}),
    )
    return described(shape, found.model, stack)


def _filled(patterns: Labels, template: Template) -> dict[str, str]:
    return fill(patterns, instance_type=template.instance_type, region=template.region, zone=template.zone)


def _labels(template: Template, declared: Labels, late: Labels) -> FrozenMap[str]:
    spot = {INTERRUPTIBLE: ""} if template.spot else {}
    labels = {**_filled(_NODE_LABELS, template), **spot, **hardware_of(template).labels, **late, **declared}
    return FrozenMap({"beta.kubernetes.io/arch": labels["kubernetes.io/arch"], **labels})


def _allocatable(
    predicted: dict[str, Figure], found: Accelerators | None, override: ShapeOverride, learned: LearnedShape | None
) -> dict[str, Figure]:
    seen = learned.allocatable if learned else {}
    return (
        predicted
        | figures({name: amount for name, amount in seen.items() if not is_vendor_resource(name)}, Source.LEARNED)
        | (figures(found.resources, found.source) if found else {})
        | {name: Figure(amount, Source.OVERRIDE) for name, amount in override.allocatable.items()}
    )


def _lasting(taints: Iterable[Taint]) -> tuple[Taint, ...]:
    return tuple({(taint.key, taint.effect): taint for taint in taints if not is_bring_up_taint(taint)}.values())
