"""Why a node does not work, and will not by waiting."""

from gpu_autoscale.diagnose import operators
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, by_admin
from gpu_autoscale.diagnose.events import pod_warnings, quoted
from gpu_autoscale.diagnose.overdue import A_MOMENT, SLOW_START
from gpu_autoscale.diagnose.wording import listed, taint_words
from gpu_autoscale.model.evidence import PULL_FAILURES
from gpu_autoscale.model.gpu_stack import MIG_CONFIG, MIG_STATE, NFD
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.text import span
from gpu_autoscale.planner.shapes.bring_up import is_bring_up_taint

_DEPLOY = "nvidia.com/gpu.deploy."
_NEEDED_OPERANDS = ("driver", "container-toolkit", "device-plugin")
_GPU_CLASSES = (f"{NFD}pci-0300.present", f"{NFD}pci-0302.present")
_SAME_AGAIN = "Another node would fail in the same way."


def obstacle_on(node: Node, analysis: Analysis) -> Answer | None:
    if node.taken_out_by:
        return None
    if (stage := analysis.stage_of(node)) is Stage.USABLE or (node.silent_since and not node.updating):
        return fault_under_work(node, analysis)
    if stage is Stage.JOINED and operators.nfd_is_missing(analysis):
        return operators.NFD_MISSING
    if operators.operator_is_missing(analysis):
        return operators.OPERATOR_MISSING
    pods = analysis.pods_by_node.get(node.name, ())
    found = _in_labels(node, stage, analysis) or next(filter(None, (_in_pod(e, node, analysis) for e in pods)), None)
    if not found and stage is Stage.JOINED and not operators.nfd_workers(pods, analysis):
        found = operators.taint_against_nfd(node.taints, node.labels, analysis)
    if not found and analysis.snapshot.gpu_stack.installed:
        found = operators.blocking_taint(node.taints, analysis)
    return found or _left_over_taint(node, analysis)


def fault_under_work(node: Node, analysis: Analysis) -> Answer | None:
    """What is wrong with a node that may look fine to the scheduler, or to the pods on it."""
    if node.silent_since and not node.updating:
        silent = span(analysis.now - node.silent_since)
        return Answer(
            "NodeUnreachable",
            f"Node {node.name} is not Ready: its kubelet has not reported for {silent}.",
            by_admin("Check its instance at the provider, and its network.", f"oc describe node {node.name}"),
        )
    for pod in analysis.pods_by_node.get(node.name, ()):
        if _is_validator(pod, analysis) and (fault := lasting_fault(pod, analysis)):
            return Answer(
                "GpuValidationFailed",
                f"The GPU Operator's validation fails on node {node.name}, so CUDA may not work there: pod {pod.name} "
                f"is in {fault}.",
                by_admin(
                    "Read that pod's log, and the driver's. Cordon the node meanwhile.", operators.logs_command(pod)
                ),
            )
    return None


def _is_validator(pod: Pod, analysis: Analysis) -> bool:
    return operators.is_operand(pod, analysis) and "validator" in pod.name


def lasting_fault(pod: Pod, analysis: Analysis) -> str:
    """A validator waits for the driver and the toolkit by exiting, so it is restarted while a node comes up."""
    fault = operators.fault_of(pod, analysis)
    retrying = fault == "CrashLoopBackOff" and _is_validator(pod, analysis)
    return "" if retrying and analysis.now - (pod.started or pod.created) < SLOW_START else fault


def _in_pod(pod: Pod, node: Node, analysis: Analysis) -> Answer | None:
    is_nfd = operators.is_nfd(pod, analysis)
    if not (is_nfd or operators.is_operand(pod, analysis)) or "dcgm" in pod.name:  # GPUs work without metrics
        return None
    code, cannot = "NfdUnhealthy" if is_nfd else "GpuOperatorUnhealthy", f"Node {node.name} cannot come up"
    fault, warnings = lasting_fault(pod, analysis), pod_warnings(pod, analysis)
    evidence = tuple(quoted(each, analysis) for each in warnings[-1:])
    describe, logs = f"oc describe pod {pod.name} -n {pod.namespace}", operators.logs_command(pod)
    if fault in PULL_FAILURES:
        image = next(e.image for e in analysis.evidence.pod_states[pod.key].containers if e.waiting == fault)
        advice = by_admin(f"Correct that image or its version in the operator's settings. {_SAME_AGAIN}", describe)
        return Answer(code, f"{cannot}: pod {pod.name} cannot pull its image {image} ({fault}).", advice, evidence)
    others = (each for each in analysis.pods_by_node[node.name] if not each.part_of_node)
    if fault and "driver-daemonset" in pod.name and (work := [e.key for e in others if analysis.fitter.gpus_of(e)]):
        message = f"The driver on node {node.name} cannot restart while pods use its GPUs: {pod.name} is in {fault}."
        return Answer(code, message, by_admin(f"Have {listed(work)} ended or moved. Then the driver starts.", logs))
    if fault:
        advice = by_admin(f"Read that pod's log. {_SAME_AGAIN}", logs)
        return Answer(code, f"{cannot}: pod {pod.name} is in {fault}.", advice, evidence)
    # Until the toolkit is ready, every operand fails to get its sandbox. A mount has no such excuse.
    unmounted = [each for each in warnings if each.reason == "FailedMount"]
    if unmounted and analysis.now - (pod.started or pod.created) > A_MOMENT:
        advice = by_admin(f"Create what it mounts in namespace {pod.namespace}. {_SAME_AGAIN}", describe)
        return Answer(
            code, f"{cannot}: pod {pod.name} cannot mount a volume.", advice, (quoted(unmounted[-1], analysis),)
        )
    return None


def _in_labels(node: Node, stage: Stage, analysis: Analysis) -> Answer | None:
    labels, cannot = node.labels, f"Node {node.name} cannot come up"
    if labels.get(MIG_STATE) == "failed":
        return Answer(
            "MigConfigFailed",
            f"{cannot}: the MIG manager failed to apply the layout {labels.get(MIG_CONFIG, '')}.",
            by_admin(
                f"Read the log of the MIG manager's pod there. To have it try again, set {MIG_CONFIG} to all-disabled "
                "and back.",
                f"oc get pods -n {analysis.snapshot.gpu_stack.namespace} --field-selector spec.nodeName={node.name}",
            ),
        )
    if empty := [_DEPLOY + each for each in _NEEDED_OPERANDS if labels.get(_DEPLOY + each) == ""]:
        message = f"{cannot}: the GPU Operator's pods need {listed(empty)} to be true, and not empty."
        return Answer("OperandsTurnedOff", message, by_admin("Set those labels on the node to true, or remove them."))
    if stage is Stage.JOINED and any(key in labels for key in _GPU_CLASSES):
        pci = (key.removeprefix(f"{NFD}pci-").partition(".")[0] for key in labels if key.startswith(f"{NFD}pci-"))
        if all(len(each) == 4 and each.startswith("0") for each in pci):
            return Answer(
                "NfdLabelsLackVendor",
                f"{cannot}: NFD labels its PCI devices by class alone, and the GPU Operator looks for the vendor.",
                by_admin(f"Add vendor to sources.pci.deviceLabelFields in the NodeFeatureDiscovery. {_SAME_AGAIN}"),
            )
    return None


def _left_over_taint(node: Node, analysis: Analysis) -> Answer | None:
    taints = (each for each in node.taints if is_bring_up_taint(each) and each.effect != "PreferNoSchedule")
    taint = next((each for each in taints if not each.key.startswith("node.kubernetes.io/")), None)
    if taint is None or node.updating or not node.created or analysis.now - node.created < SLOW_START:
        return None
    return Answer(
        "StartUpTaintStays",
        f"Node {node.name} is {span(analysis.now - node.created)} old, and still has the start-up taint "
        f"{taint_words(taint)}.",
        by_admin("Find out why the controller that should lift it has not.", f"oc describe node {node.name}"),
    )
