"""How pools and their MachineSets are set up."""

from collections.abc import Iterator

from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.node_group_apis import api_of
from gpu_autoscale.codec.plugin import evidence
from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import act
from gpu_autoscale.diagnose.doctor.finding import Finding, Severity
from gpu_autoscale.diagnose.handover import scale_machine_pool
from gpu_autoscale.diagnose.spend import unpriced_under_cap
from gpu_autoscale.diagnose.why.nodes import state_of
from gpu_autoscale.diagnose.wording import PLUGIN, listed, sentence
from gpu_autoscale.model.machines import HIVE, Stage
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import pools
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.planner.shapes.resources import sliced_profile

_CHECKED_BELOW = (pools.ReplicasManagedElsewhere, pools.ManagedByMachineAutoscaler)
_MEANT_TO_STAY = ("KeptForMinimum", "Reserved", "OnHold", "Updating", "Idle", "IdleTooLong")


def pool_problems(analysis: Analysis) -> Iterator[Finding]:
    for pool in analysis.plan.pools:
        for problem in pool.problems:
            left_out = analysis.coverage.manifests and isinstance(problem, pools.MachineSetMissing)
            if not left_out and not isinstance(problem, _CHECKED_BELOW):
                advice, subject = advice_on(problem), analysis.pool_subject(pool.name)
                severity = Severity.WARNING if problem.warning else Severity.INFO
                if isinstance(problem, pools.InvalidSpec | pools.MachineSetMissing | pools.MachineSetShared):
                    severity = Severity.ERROR
                yield Finding(
                    problem.code, severity, subject, sentence(problem.words(analysis.now)), advice.text, advice.commands
                )
    for broken_object in analysis.snapshot.unreadable:
        message, subject = f"It cannot be read: {broken_object.error}", f"{broken_object.kind}/{broken_object.name}"
        yield Finding("UnreadableObject", Severity.ERROR, subject, message, "Correct it.")


def no_scaler(analysis: Analysis) -> Iterator[Finding]:
    acting = [pool.name for pool in analysis.plan.pools if pool.mode is not Mode.ADVISE]
    if acting and analysis.unattended and not analysis.implied and not analysis.coverage.manifests:
        message = f"No scaler is leading, so nothing scales {listed(acting)}."
        yield Finding(
            "NoScaler", Severity.WARNING, "Cluster", message, "Start the scaler.", (f"oc get pods -n {kinds.HOME}",)
        )


def untainted(analysis: Analysis) -> Iterator[Finding]:
    for _, each in analysis.node_group_reports:
        taints = (*analysis.node_groups[each.name].template.taints, *(each.shape.taints if each.shape else ()))
        if all(taint.effect == "PreferNoSchedule" for taint in taints):
            resource = next(iter(each.shape.accelerators), "") if each.shape else ""
            key = resource if resource and not resource.startswith("nvidia.com/") else "nvidia.com/gpu"
            node_group = analysis.node_groups[each.name]
            field = api_of(node_group).taints_field
            if node_group.managed_by == HIVE:
                field = f"the taints of {pools.hive_pool_words(node_group.machine_pool)}"
            yield Finding(
                "PoolNotTainted",
                Severity.WARNING,
                analysis.group_title(each.name, "/"),
                "Its GPU nodes have no taint, so any pod can land on one and keep it from being removed.",
                f"Add {{key: {key}, effect: NoSchedule}} to {field}, and a toleration to GPU pods.",
            )


def slices(analysis: Analysis) -> Iterator[Finding]:
    shapes = {each.name: each.shape for _, each in analysis.node_group_reports}
    sliced = {name: shape for name, shape in shapes.items() if shape and _only_slices(shape)}
    outside = [node for node in analysis.gpu_nodes if node.name not in analysis.by_name]
    whole_nodes = [n for n in outside if n.allocatable.get("nvidia.com/gpu") and not sliced_profile(n.labels)]
    if sliced and len(sliced) == len(shapes) and not whole_nodes:
        yield Finding(
            "OnlyMigPools",
            Severity.WARNING,
            "Cluster",
            f"Every GPU node group is cut into MIG slices ({listed(sliced)}), so no whole-GPU tune can run.",
            "Add one without the label nvidia.com/mig.config. At zero replicas it costs nothing.",
        )
    whole = [shape for name, shape in shapes.items() if shape and name not in sliced]
    usual = {"nvidia.com/gpu", *(taint.key for shape in whole for taint in shape.taints)}
    singles = {analysis.group_title(name, "/"): shape.taints for name, shape in sliced.items() if shape.slices_as_gpus}
    singles |= {f"Node/{node.name}": node.taints for node in outside if sliced_profile(node.labels)}
    for subject, taints in singles.items():
        if all(taint.key in usual or taint.effect == "PreferNoSchedule" for taint in taints):
            yield Finding(
                "SlicesPassAsGpus",
                Severity.WARNING,
                subject,
                "With MIG strategy `single` its slices are offered as nvidia.com/gpu, so a tune that asks for whole "
                "GPUs can land on them and run out of memory.",
                "Set the ClusterPolicy's spec.mig.strategy to mixed, or give these nodes a taint of their own and add "
                "it to spec.daemonsets.tolerations.",
            )


def _only_slices(shape: Shape) -> bool:
    return shape.slices_as_gpus or (bool(shape.mig_profiles) and "nvidia.com/gpu" not in shape.accelerators)


def unpriced_nodes(analysis: Analysis) -> Iterator[Finding]:
    for each in unpriced_under_cap(analysis):
        yield Finding(each.reason, Severity.WARNING, "Cluster", each.message, each.advice.text)


def idle_nodes(analysis: Analysis) -> Iterator[Finding]:
    for placed in analysis.machines:
        if placed.machine.node in analysis.plan.unhealthy_nodes:  # it has a finding of its own
            continue
        if placed.machine.stage is Stage.IDLE and (state := state_of(placed, analysis)).reason not in _MEANT_TO_STAY:
            if state.reason == "ManagedByMachineAutoscaler" and _cluster_autoscaler_scales_down(analysis):
                continue
            message, advice = sentence(state.message), state.advice
            if state.reason == "ManagedByMachineAutoscaler":
                advice = act("Enable scaleDown in the ClusterAutoscaler.")
            yield Finding(
                "IdleNodeStays", Severity.WARNING, f"Node/{placed.name}", message, advice.text, advice.commands
            )
    sets = {machine.node: analysis.node_groups.get(machine.node_group) for machine in analysis.snapshot.machines}
    for node in analysis.gpu_nodes:
        node_group, host = sets.get(node.name), analysis.fitter.existing_node(node)
        if (
            node_group
            and not node_group.autoscaler
            and node.name not in analysis.by_name
            and 0 < host.gpus == host.gpus_free
        ):
            message = (
                f"It is idle, and no pool names its {analysis.group_title(node_group.name)}, so nothing removes it."
            )
            advice = act("Add it to a pool.", f"{PLUGIN} init")
            if node_group.managed_by == HIVE:
                advice = scale_machine_pool(node_group.machine_pool)
            yield Finding("IdleNodeStays", Severity.WARNING, f"Node/{node.name}", message, advice.text, advice.commands)


def _cluster_autoscaler_scales_down(analysis: Analysis) -> bool:
    autoscalers = analysis.evidence.cluster_autoscalers
    return any(each.scales_down for each in autoscalers) if analysis.saw(evidence.CLUSTER_AUTOSCALER) else True


CHECKS = (pool_problems, no_scaler, untainted, slices, idle_nodes, unpriced_nodes)
