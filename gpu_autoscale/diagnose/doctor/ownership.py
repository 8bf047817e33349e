"""What else scales a GPU node group, or says that it does."""

from collections.abc import Iterator

from gpu_autoscale.codec.node_group_apis import api_of
from gpu_autoscale.diagnose import handover
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.doctor.finding import Finding, Severity
from gpu_autoscale.diagnose.wording import PLUGIN, listed, sentence
from gpu_autoscale.model.machines import HIVE, NodeGroupSpec
from gpu_autoscale.model.plan import PoolReport
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import pools
from gpu_autoscale.model.shapes import Shape, ShapeOverride
from gpu_autoscale.planner.shapes import has_accelerators, shape_of
from gpu_autoscale.planner.state.ownership import under_cluster_autoscaler


def _gpu_node_groups(analysis: Analysis) -> list[NodeGroupSpec]:
    pooled = {each.name for _, each in analysis.node_group_reports}
    return [each for each in analysis.node_groups.values() if each.name in pooled or has_accelerators(each)]


def under_gitops(analysis: Analysis) -> Iterator[Finding]:
    for pool, each in analysis.node_group_reports:
        node_group = analysis.node_groups[each.name]
        exempt = not analysis.implied and analysis.pools[pool.name].replicas_exempt
        if node_group.managed_by == HIVE and exempt:
            yield _exempt_from_hive(pool, node_group)
        elif node_group.managed_by and not exempt:
            reason = pools.ReplicasManagedElsewhere(node_group.ref, node_group.managed_by, node_group.machine_pool)
            message, _, fix = reason.words(analysis.now).partition("; ")
            severity, fix = Severity.WARNING, sentence(fix)
            if node_group.managed_by == HIVE:
                fix = f"{fix} {handover.WHERE_MACHINE_POOLS_ARE}"
                if analysis.implied or pool.mode is Mode.ADVISE:
                    severity = Severity.INFO  # advice is all that can be had, and all that was asked for
                else:
                    fix = f"{fix} Pool {pool.name} can only advise, so set its spec.mode to Advise."
            subject = analysis.group_title(each.name, "/")
            yield Finding("ReplicasUnderGitOps", severity, subject, sentence(message), fix)


def _exempt_from_hive(pool: PoolReport, node_group: NodeGroupSpec) -> Finding:
    patch = '{"spec":{"mode":"Advise","replicasExempt":null}}'
    return Finding(
        "HiveHasNoExemption",
        Severity.WARNING,
        f"GPUPool/{pool.name}",
        f"It declares MachineSet {node_group.name} exempt, but Hive has no exemption. Hive will reset the replicas "
        "that the pool sets, which can drain a busy node.",
        f"Let the pool only advise. {handover.scale_machine_pool(node_group.machine_pool).text}",
        (f"oc patch gpupool {pool.name} --type=merge -p '{patch}'",),
    )


def copied_annotations(analysis: Analysis) -> Iterator[Finding]:
    for each in _gpu_node_groups(analysis):
        api, autoscaler = api_of(each), each.autoscaler
        if autoscaler is None or each.managed_by == HIVE:
            continue
        if autoscaler.copied_from or not handover.own_limits(each, analysis):
            origin = f"MachineSet {autoscaler.copied_from}" if autoscaler.copied_from else "another MachineSet"
            if autoscaler.annotations_only:
                harm = (
                    f"The cluster autoscaler keeps it between {autoscaler.min_replicas} and {autoscaler.max_replicas} "
                    "nodes because of them, and a pool can only advise on it."
                )
            else:
                harm = f"They keep its own MachineAutoscaler, {autoscaler.name}, from taking effect."
            yield Finding(
                "CopiedAutoscalerAnnotations",
                Severity.WARNING,
                analysis.group_title(each.name, "/"),
                f"It carries the autoscaler annotations of {origin}. {harm}",
                "Remove the annotations, from Git too if it is there. Leave every MachineAutoscaler as it is.",
                (api.remove_annotations_command(each.name, api.autoscaler_annotations),),
            )


def stale_capacity(analysis: Analysis) -> Iterator[Finding]:
    for each in _gpu_node_groups(analysis):
        if each.managed_by != HIVE and (keys := handover.stale_capacity_annotations(each)):
            yield Finding(
                "StaleCapacityAnnotations",
                Severity.WARNING if each.autoscaler else Severity.INFO,
                analysis.group_title(each.name, "/"),
                "Its capacity annotations describe another instance type, as after a copy. A pool ignores them, but "
                "the cluster autoscaler goes by them when it scales from zero.",
                "Remove them. OpenShift writes them again for the instance types that it knows.",
                (api_of(each).remove_annotations_command(each.name, keys),),
            )


def two_autoscalers(analysis: Analysis) -> Iterator[Finding]:
    reports = [] if analysis.implied else analysis.node_group_reports
    acting = [(pool, each) for pool, each in reports if pool.mode is not Mode.ADVISE]
    for theirs in _gpu_node_groups(analysis):
        autoscaler = handover.own_limits(theirs, analysis)
        if autoscaler is None:
            continue
        reason = under_cluster_autoscaler(theirs, autoscaler)
        title = analysis.group_title(theirs.name)
        subject = (
            f"MachineAutoscaler/{reason.autoscaler}" if reason.autoscaler else analysis.group_title(theirs.name, "/")
        )
        commands = handover.handover_commands(reason)
        own_pool = next((pool for pool, each in acting if each.name == theirs.name), None)
        overlapping = [
            pool.name
            for pool, each in acting
            if not each.advised_because and each.shape and _same_pods(each.shape, theirs, analysis)
        ]
        if own_pool and commands:
            message = (
                f"The cluster autoscaler scales {title}, which pool {own_pool.name} names too, so the pool "
                "only advises."
            )
            fix = "Delete it to hand over." if reason.autoscaler else handover.handover_advice(reason).text
            yield Finding("TwoAutoscalers", Severity.WARNING, subject, message, fix, commands)
        elif overlapping:
            message = (
                f"It and pool {listed(overlapping)} can both serve the same pod, and each would add a node for it."
            )
            # Deleting the MachineAutoscaler first would leave the MachineSet with no scaler, and lose its limits.
            fix = f"Move {title} into a pool, or give each side a taint of its own."
            if theirs.managed_by == HIVE:
                yield Finding(
                    "TwoAutoscalers", Severity.WARNING, subject, message, "Give each side a taint of its own."
                )
            else:
                yield Finding("TwoAutoscalers", Severity.WARNING, subject, message, fix, (f"{PLUGIN} init",))


def _same_pods(ours: Shape, node_group: NodeGroupSpec, analysis: Analysis) -> bool:
    """A pod that tolerates just one side's taints would fit the other too."""
    theirs = shape_of(node_group, ShapeOverride(), None, analysis.snapshot)
    if not isinstance(theirs, Shape) or not ours.accelerators.keys() & theirs.accelerators.keys():
        return False
    one, other = ({t.key for t in shape.taints if t.effect != "PreferNoSchedule"} for shape in (ours, theirs))
    return one <= other or other <= one


CHECKS = (under_gitops, copied_annotations, stale_capacity, two_autoscalers)
