"""The next step for an unhealthy node, and for a taint that reports a node's state."""

from gpu_autoscale.diagnose.answer import Advice, act
from gpu_autoscale.diagnose.wording import PLUGIN, toleration_for
from gpu_autoscale.model.nodes import PRESSURE_TAINTS, Taint
from gpu_autoscale.model.reasons.health import WorkloadBackingOff

_FOR_PRESSURE = {
    "DiskPressure": (
        "The node's disk is full. Give its machines a larger root volume (in a MachineSet, that is volumeSize, "
        "diskSizeGB or sizeGb in the providerSpec), or keep models and data on a PersistentVolume."
    ),
    "MemoryPressure": "The node is out of memory. Set each pod's memory request to what it really uses.",
    "PIDPressure": "The node is out of process IDs. Find the pod that starts so many processes or threads.",
}
_PRESSURE_BY_RESOURCE = {"memory": "MemoryPressure", "pids": "PIDPressure"}


def for_pressure(condition: str, *commands: str) -> Advice:
    return act(_FOR_PRESSURE[condition], *commands)


def for_shortage_of(resource: str) -> Advice:
    """`resource` is the one that the kubelet names when it evicts a pod."""
    return for_pressure(_PRESSURE_BY_RESOURCE.get(resource, "DiskPressure"))


def for_evicted_workload(reason: WorkloadBackingOff) -> Advice:
    return act(
        f"{for_shortage_of(reason.resource).text} A workload whose requests have changed is tried again at once."
    )


def for_broken_gpu(node: str) -> Advice:
    return act(
        "Look for Xid errors in the node's kernel log, and read its device plugin's log. A reboot may cure it. "
        "If not, the machine must be replaced.",
        f"oc adm node-logs {node} --grep=NVRM",
        f"oc describe node {node}",
    )


def for_taint(taint: Taint) -> Advice:
    """A pod that tolerated a taint which reports a node's state would only fail on that node."""
    if taint.key in PRESSURE_TAINTS:
        return for_pressure(PRESSURE_TAINTS[taint.key])
    if taint.reports_node_state:
        text = f"The taint {taint.key} says that the node is not fit for work now. Wait for it to go, or mend the node."
        return act(text, f"{PLUGIN} doctor")
    return act(f"Add this to the pod's tolerations: {toleration_for(taint)}")
