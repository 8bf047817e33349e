"""Who else scales a MachineSet, and how to take it over without harm to any other.

Red Hat's procedure makes a GPU MachineSet by copying a worker's, annotations and all. The cluster autoscaler acts on
the copied size annotations, while the MachineAutoscaler that they name goes on scaling the workers. So a
MachineAutoscaler is only ever offered for deletion when it was seen to target the MachineSet in question.
"""

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.node_group_apis import api_named
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Advice, act, by_admin, wait
from gpu_autoscale.model.machines import Autoscaler, GroupKind, NodeGroupSpec
from gpu_autoscale.model.reasons.pools import ManagedByMachineAutoscaler, hive_pool_words
from gpu_autoscale.planner.shapes.hardware import hardware_of, has_copied_size

WHERE_MACHINE_POOLS_ARE = "On ROSA and OSD, use `rosa`, `ocm` or the Hybrid Cloud Console; elsewhere, Hive's cluster."
_UPSTREAM, _PROVIDER = "capacity.cluster-autoscaler.kubernetes.io/", "machine.openshift.io/"


def autoscaler_words(autoscaler: Autoscaler) -> str:
    if autoscaler.annotations_only or not autoscaler.name:
        return "the cluster autoscaler"
    return f"MachineAutoscaler {autoscaler.name}"


def handover_commands(reason: ManagedByMachineAutoscaler) -> tuple[str, ...]:
    api = api_named(reason.node_group.kind)
    if reason.machine_pool is not None or not api.autoscaler_annotations:
        return ()
    commands = []
    if reason.autoscaler:
        commands.append(f"oc delete machineautoscaler {reason.autoscaler} -n {kinds.MACHINE_API}")
    # The operator takes the annotations off only where they name the MachineAutoscaler that is being deleted.
    if reason.copied_from or not reason.autoscaler:
        commands.append(api.remove_annotations_command(reason.node_group.name, api.autoscaler_annotations))
    return tuple(commands)


def handover_advice(reason: ManagedByMachineAutoscaler) -> Advice:
    if reason.machine_pool is not None:
        limits = f"To change its limits, edit {hive_pool_words(reason.machine_pool)}."
        return wait(f"Leave it to the cluster autoscaler. {limits} {WHERE_MACHINE_POOLS_ARE}")
    if (
        reason.node_group.kind is GroupKind.NODE_POOL
    ):  # no command: a count that is out of date by then would remove busy nodes
        text = (
            "Leave it to the cluster autoscaler. To hand over, remove the NodePool's spec.autoScaling, and in the same "
            "edit set spec.replicas to the number of Machines that it has then."
        )
    elif reason.autoscaler:
        text = "Leave it to the cluster autoscaler, or hand over by deleting the MachineAutoscaler."
    elif reason.copied_from:
        text = f"Remove the copied annotations. Keep the MachineAutoscaler: it scales MachineSet {reason.copied_from}."
    else:
        text = (
            "To hand over, remove the annotations. If they come back, a MachineAutoscaler targets this MachineSet: "
            "delete that one, and no other."
        )
    return act(text, *handover_commands(reason))


def scale_machine_pool(machine_pool: str) -> Advice:
    """Hive resets a MachineSet's replicas, and on ROSA and OSD nobody may write them."""
    pool = hive_pool_words(machine_pool)
    return by_admin(
        f"Scale {pool}, or turn on its autoscaling: Hive manages this MachineSet. {WHERE_MACHINE_POOLS_ARE}"
    )


def own_limits(node_group: NodeGroupSpec, analysis: Analysis) -> Autoscaler | None:
    """The size limits that someone chose for this MachineSet, as against those that came with a copy."""
    autoscaler = node_group.autoscaler
    if autoscaler is None or not autoscaler.annotations_only or not autoscaler.name:
        return autoscaler
    if analysis.saw(kinds.MACHINE_AUTOSCALER) and not analysis.coverage.manifests:
        return None  # the one that the annotation names is gone, or targets another MachineSet
    namesakes = [e for e in analysis.node_groups.values() if e.autoscaler and e.autoscaler.name == autoscaler.name]
    return autoscaler if len(namesakes) == 1 and not autoscaler.copied_from else None


def stale_capacity_annotations(node_group: NodeGroupSpec) -> list[str]:
    """The keys of the capacity annotations that describe another instance type than the MachineSet's."""
    template = node_group.template
    hardware, keys = hardware_of(template), []
    if has_copied_size(template):
        keys += [f"{_PROVIDER}{name}" for name in ("vCPU", "memoryMb", "GPU")]
    if hardware.hints != template.hints:
        keys += [f"{_UPSTREAM}{name}" for name in ("cpu", "memory", "gpu-count", "gpu-type")]
    elif template.hints.gpus == 0 and template.gpus:
        keys += [f"{_UPSTREAM}{name}" for name in ("gpu-count", "gpu-type")]
    return keys
