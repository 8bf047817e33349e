"""What keeps NFD and the GPU Operator from bringing a node up. `why` and `doctor` both ask."""

from collections.abc import Iterable, Sequence

from gpu_autoscale.codec import kinds
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.answer import Answer, act
from gpu_autoscale.diagnose.wording import taint_words, toleration_for
from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.gpu_stack import GPU_PRESENT, NFD
from gpu_autoscale.model.machines import NodeGroupSpec, Stage
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import Pod, Toleration
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.planner.fit.matching import tolerates
from gpu_autoscale.planner.shapes.bring_up import is_bring_up_taint

STARTING = ("", "ContainerCreating", "PodInitializing")
_NFD = "node-feature-discovery"

NFD_MISSING = Answer(
    "NfdMissing",
    "Node Feature Discovery is not installed, so no node is labelled as having a GPU and none gets a driver.",
    act("Install the Node Feature Discovery Operator, and create a NodeFeatureDiscovery. Another node would not help."),
)
OPERATOR_MISSING = Answer(
    "GpuOperatorMissing",
    "The NVIDIA GPU Operator is not installed, or has no ClusterPolicy, so no node gets a driver or offers a GPU.",
    act("Install the NVIDIA GPU Operator, and create a ClusterPolicy. Another node would not help."),
)
ONLY_CLAIMS = Answer(
    "NoSuchResource",
    "No node will offer nvidia.com/gpu: with a GPUCluster, the GPU Operator gives out GPUs only by DRA.",
    act("Ask for the GPU through a ResourceClaim of DeviceClass gpu.nvidia.com. Another node would not help."),
)


def nfd_is_missing(analysis: Analysis) -> bool:
    return analysis.once(nfd_is_missing, lambda: _nfd_is_missing(analysis))


def _nfd_is_missing(analysis: Analysis) -> bool:
    snapshot = analysis.snapshot
    if not snapshot.nodes or _nvidia_works(analysis):
        return False
    labelled = any(key.startswith(NFD) for node in snapshot.nodes for key in node.labels)
    return not labelled and not any(is_nfd(pod, analysis) for pod in (*snapshot.daemon_sets, *snapshot.pods))


def operator_is_missing(analysis: Analysis) -> bool:
    if analysis.snapshot.gpu_stack.installed or not analysis.saw(kinds.CLUSTER_POLICY) or _nvidia_works(analysis):
        return False
    shapes = (each.shape for _, each in analysis.node_group_reports if each.shape)
    expected = any(name.startswith("nvidia.com/") for shape in shapes for name in shape.accelerators)
    return expected or any(analysis.stage_of(node) is Stage.LABELLED for node in analysis.gpu_nodes)


def is_nfd(pod: Pod, analysis: Analysis) -> bool:
    """Anyone can give a pod such a name, so it counts only where NFD is installed."""
    name = pod.owner.name if pod.owner else pod.name
    at_home = analysis.snapshot.gpu_stack.is_platform(pod.namespace) or pod.namespace in (_NFD, "nfd")
    return at_home and (name.startswith("nfd-") or _NFD in name)


def is_operand(pod: Pod, analysis: Analysis) -> bool:
    return pod.namespace == (analysis.snapshot.gpu_stack.namespace or kinds.GPU_OPERATOR)


def _untolerated(taints: Iterable[Taint], tolerations: Sequence[Toleration]) -> Taint | None:
    """The first taint that keeps such a pod off the node, and that will not lift by itself."""
    lasting = (t for t in taints if not (t.reports_node_state or is_bring_up_taint(t)))
    return next((each for each in lasting if not tolerates(tolerations, each)), None)


def taint_against_nfd(taints: Sequence[Taint], labels: Labels, analysis: Analysis) -> Answer | None:
    """A taint that keeps NFD's worker off a node, which then never gets the label that its driver waits for."""
    if GPU_PRESENT in labels or any(key.startswith(f"{NFD}pci-") for key in labels):
        return None
    snapshot = analysis.snapshot
    workers = analysis.once(
        nfd_workers, lambda: nfd_workers(snapshot.daemon_sets, analysis) or nfd_workers(snapshot.pods, analysis)
    )
    blocking = [_untolerated(taints, worker.needs.tolerations) for worker in workers]
    taint = blocking[0] if blocking and all(blocking) else None
    if taint is None:
        return None
    return Answer(
        "NfdLacksToleration",
        f"NFD's worker does not tolerate the taint {taint_words(taint)}, so the node is never labelled as having a "
        "GPU, and gets no driver.",
        act(
            f"Add {toleration_for(taint)} to the NodeFeatureDiscovery's spec.operand.workerTolerations, or to "
            "worker.tolerations if NFD came from its Helm chart. Another node would not help.",
            f"oc edit nodefeaturediscovery -n {workers[0].namespace}",
        ),
    )


def nfd_workers(pods: Iterable[Pod], analysis: Analysis) -> list[Pod]:
    return [pod for pod in pods if is_nfd(pod, analysis) and "worker" in pod.name]


def obstacle_for(node_group: NodeGroupSpec, shape: Shape | None, analysis: Analysis) -> Answer | None:
    """Why a new node of the MachineSet would not come up."""
    template = node_group.template
    if not is_nvidia(shape):
        return None
    against_nfd = taint_against_nfd(template.taints, template.labels, analysis)
    if against_nfd or not analysis.snapshot.gpu_stack.installed:
        return against_nfd
    return blocking_taint(template.taints, analysis)


def is_nvidia(shape: Shape | None) -> bool:
    """A node whose shape is unknown is taken to have NVIDIA's GPUs."""
    return shape is None or any(name.startswith("nvidia.com/") for name in shape.accelerators)


def blocking_taint(taints: Iterable[Taint], analysis: Analysis) -> Answer | None:
    """A lasting taint that keeps the driver off the node."""
    stack = analysis.snapshot.gpu_stack
    taint, kind = _untolerated(taints, stack.tolerations), "GPUCluster" if stack.only_claims else "ClusterPolicy"
    if taint is None:
        return None
    return Answer(
        "OperandsLackToleration",
        f"The GPU Operator's pods do not tolerate the taint {taint_words(taint)}, so no driver is installed.",
        act(
            f"Add {toleration_for(taint)} to the {kind}'s spec.daemonsets.tolerations. That list replaces "
            "the default, so keep nvidia.com/gpu in it too.",
            *([] if stack.only_claims else [f"oc edit clusterpolicy {stack.policy}".strip()]),
        ),
    )


def fault_of(pod: Pod, analysis: Analysis) -> str:
    """The kubelet's word for what is wrong with the pod, such as CrashLoopBackOff."""
    state = analysis.evidence.pod_states.get(pod.key)
    return next((each.waiting for each in state.containers if each.waiting not in STARTING), "") if state else ""


def logs_command(pod: Pod) -> str:
    return f"oc logs -n {pod.namespace} {pod.name} --all-containers"


def _nvidia_works(analysis: Analysis) -> bool:
    """Some node has come up, by whatever means."""
    up = (GPU_PRESENT in node.labels or analysis.stage_of(node) is Stage.USABLE for node in analysis.gpu_nodes)
    return analysis.once(_nvidia_works, lambda: any(up))
