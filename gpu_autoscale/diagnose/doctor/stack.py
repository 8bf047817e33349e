"""NFD, the GPU Operator, and the nodes that they bring up."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.diagnose import operators
from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer
from gpu_autoscale.diagnose.doctor.finding import Finding, Severity
from gpu_autoscale.diagnose.node_obstacles import lasting_fault
from gpu_autoscale.diagnose.overdue import stage_limit
from gpu_autoscale.diagnose.why.unhealthy_nodes import taken_out_of_service
from gpu_autoscale.diagnose.wording import PLUGIN, listed, sentence
from gpu_autoscale.model.gpu_stack import MIG_CONFIG, MIG_OFF
from gpu_autoscale.model.machines import ON_ITS_WAY, Stage
from gpu_autoscale.model.pools import READY_TIMEOUT
from gpu_autoscale.model.reasons.machines import DOING, WHERE_TO_LOOK
from gpu_autoscale.model.text import span
from gpu_autoscale.planner.shapes.mig import mig_strategy
from gpu_autoscale.planner.state.health import operands_turned_off, out_of_service


def _error(answer: Answer, subject: str) -> Finding:
    return Finding(answer.reason, Severity.ERROR, subject, answer.message, answer.advice.text, answer.advice.commands)


def missing_operators(analysis: Analysis) -> Iterator[Finding]:
    stack = analysis.snapshot.gpu_stack
    if stack.policy and stack.gpu_cluster:
        message = f"It excludes ClusterPolicy {stack.policy}: with both, the GPU Operator labels no new node."
        fix = "Delete one of them: keep the GPUCluster for DRA, or the ClusterPolicy for nvidia.com/gpu."
        yield Finding("GpuOperatorUnhealthy", Severity.ERROR, f"GPUCluster/{stack.gpu_cluster}", message, fix)
    if analysis.coverage.manifests:
        return
    if operators.nfd_is_missing(analysis):
        yield _error(operators.NFD_MISSING, "Cluster")
    if operators.operator_is_missing(analysis):
        yield _error(operators.OPERATOR_MISSING, "Cluster")


def unhealthy_operators(analysis: Analysis) -> Iterator[Finding]:
    pods = analysis.snapshot.pods
    for code, name, own in (
        ("NfdUnhealthy", "NFD", [pod for pod in pods if operators.is_nfd(pod, analysis)]),
        ("GpuOperatorUnhealthy", "the GPU Operator", [pod for pod in pods if operators.is_operand(pod, analysis)]),
    ):
        if failing := [(pod, fault) for pod in own if (fault := lasting_fault(pod, analysis))]:
            first, faults = failing[0][0], listed((f"{pod.name} ({fault})" for pod, fault in failing), most=3)
            message = f"Pods of {name} are failing, so new GPU nodes may never become usable: {faults}."
            yield Finding(
                code, Severity.ERROR, f"Pod/{first.key}", message, "Read the log.", (operators.logs_command(first),)
            )
    policy = analysis.evidence.operator
    coming_up = any(
        analysis.stage_of(node) is not Stage.USABLE for node in analysis.gpu_nodes if not operands_turned_off(node)
    )  # notReady is then normal
    if policy and policy.state == "notReady" and not coming_up:
        yield Finding(
            "GpuOperatorUnhealthy",
            Severity.ERROR,
            f"ClusterPolicy/{policy.name}",
            sentence(f"the GPU Operator says that it is not ready: {policy.message or 'it gives no reason'}"),
            "Find the pod that is not ready, and read its log.",
            (f"oc get pods -n {analysis.snapshot.gpu_stack.namespace}",),
        )


def stuck_nodes(analysis: Analysis) -> Iterator[Finding]:
    for placed in analysis.machines:
        if taken_out_of_service(placed, analysis):
            continue
        machine, since = placed.machine, analysis.since(placed)
        subject, why = f"{'Node' if machine.node else 'Machine'}/{placed.name}", (f"{PLUGIN} why node/{placed.name}",)
        usual = analysis.plan.memory.groups[placed.node_group.name].usual_seconds.get(machine.stage, 0)
        if machine.reason and machine.stage in (Stage.FAILED, Stage.DEGRADED):
            message = sentence(machine.reason.words(analysis.now))
            yield Finding("NodeStuck", Severity.ERROR, subject, message, advice_on(machine.reason).text, why)
        elif machine.stage in ON_ITS_WAY and since and analysis.now - since > stage_limit(machine.stage, usual):
            yield _slow(subject, machine.stage, analysis.now - since, why)
    for node in analysis.gpu_nodes:
        if node.name in analysis.plan.unhealthy_nodes or out_of_service(node):
            continue
        stage, age = analysis.stage_of(node), analysis.now - node.created
        if node.name not in analysis.by_name and stage in ON_ITS_WAY and age > READY_TIMEOUT and not node.updating:
            yield _slow(f"Node/{node.name}", stage, None, (f"{PLUGIN} why node/{node.name}",))


def _slow(subject: str, stage: Stage, seconds: float | None, commands: tuple[str, ...]) -> Finding:
    message = f"It has been {DOING[stage]} for {span(seconds)}." if seconds else f"It is still {DOING[stage]}."
    return Finding("NodeStuck", Severity.WARNING, subject, message, f"Look at {WHERE_TO_LOOK[stage]}.", commands)


def untolerated_taints(analysis: Analysis) -> Iterator[Finding]:
    for _, each in analysis.node_group_reports:
        if not operators.is_nvidia(each.shape):
            continue
        template = analysis.node_groups[each.name].template
        if found := operators.taint_against_nfd(template.taints, template.labels, analysis):
            yield _error(found, analysis.group_title(each.name, "/"))
        if found := operators.blocking_taint(template.taints, analysis):
            finding = _error(found, analysis.group_title(each.name, "/"))
            if analysis.snapshot.gpu_stack.installed:
                yield finding
            elif analysis.coverage.manifests:
                message = f"{finding.message} That is by default: no ClusterPolicy was given."
                yield replace(finding, severity=Severity.WARNING, message=message)


def mig_without_strategy(analysis: Analysis) -> Iterator[Finding]:
    stack = analysis.snapshot.gpu_stack
    if stack.sharing_config_map in stack.unreadable:
        return  # the device plugin's config may set the strategy
    for _, each in analysis.node_group_reports:
        labels = analysis.node_groups[each.name].template.labels
        layout = labels.get(MIG_CONFIG, MIG_OFF)
        if layout != MIG_OFF and stack.mig_manager and mig_strategy(labels, stack) == "none":
            yield Finding(
                "MigStrategyNone",
                Severity.WARNING,
                analysis.group_title(each.name, "/"),
                f"Its nodes get the MIG layout {layout}, but their MIG strategy is none, so no slice is offered.",
                "Set the ClusterPolicy's spec.mig.strategy to mixed.",
                (f"oc edit clusterpolicy {stack.policy}",),
            )


def missing_metrics(analysis: Analysis) -> Iterator[Finding]:
    policy, snapshot = analysis.evidence.operator, analysis.snapshot
    harm = "so nobody can tell a busy GPU from one that is only held"
    if policy and not (policy.exports_metrics and policy.has_service_monitor):
        if policy.exports_metrics:
            cause, field = "Prometheus is not told to scrape the DCGM exporter", "dcgmExporter.serviceMonitor"
        else:
            cause, field = "The DCGM exporter is off", "dcgmExporter"
        edit = (f"oc edit clusterpolicy {policy.name}",)
        yield Finding(
            "NoDcgmMetrics",
            Severity.WARNING,
            f"ClusterPolicy/{policy.name}",
            f"{cause}, {harm}.",
            f"Set spec.{field}.enabled to true.",
            edit,
        )
        return
    exported = any("dcgm-exporter" in pod.name for pod in (*snapshot.daemon_sets, *snapshot.pods))
    nvidia = any(name.startswith("nvidia.com/") for node in analysis.gpu_nodes for name in node.allocatable)
    if nvidia and not exported and analysis.saw(kinds.DAEMON_SET) and not analysis.coverage.manifests:
        message = f"No DCGM exporter runs, {harm}."
        yield Finding(
            "NoDcgmMetrics", Severity.WARNING, "Cluster", message, "Enable dcgmExporter in the ClusterPolicy."
        )


CHECKS = (
    missing_operators,
    unhealthy_operators,
    stuck_nodes,
    untolerated_taints,
    mig_without_strategy,
    missing_metrics,
)
