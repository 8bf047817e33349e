"""The next step for an unhealthy node, and for a taint that reports a node's state."""

from msgspec.structs import replace

from gpu_autoscale.diagnose.answer import Advice, act, by_admin, either
from gpu_autoscale.diagnose.wording import PLUGIN, toleration_for
from gpu_autoscale.model.nodes import ENDING_TAINT, PRESSURE_TAINTS, Taint
from gpu_autoscale.model.reasons.health import WorkloadBackingOff
from gpu_autoscale.privacy.digests import HIDDEN

_FOR_PRESSURE = {
    "DiskPressure": (
        "Keep models and data on a PersistentVolume",
        "give the node's machines a larger root volume (in a MachineSet, that is volumeSize, diskSizeGB or sizeGb in "
        "the providerSpec): its disk is full.",
    ),
    "MemoryPressure": ("Set each pod's memory request to what it really uses", "add nodes with more memory."),
    "PIDPressure": ("Start fewer processes and threads", "find the pod that has used up the node's process IDs."),
}
_PRESSURE_BY_RESOURCE = {"memory": "MemoryPressure", "pids": "PIDPressure"}


def for_pressure(condition: str, *commands: str) -> Advice:
    return either(*_FOR_PRESSURE[condition], *commands)


def for_shortage_of(resource: str) -> Advice:
    """`resource` is the one that the kubelet names when it evicts a pod."""
    return for_pressure(_PRESSURE_BY_RESOURCE.get(resource, "DiskPressure"))


def for_evicted_workload(reason: WorkloadBackingOff) -> Advice:
    advice, again = for_shortage_of(reason.resource), "A workload whose requests have changed is tried again at once."
    return replace(advice, text=f"{advice.text} {again}", ask=f"{advice.ask} {again}")


def for_broken_gpu(node: str) -> Advice:
    return by_admin(
        "Look for Xid errors in the node's kernel log, and read its device plugin's log. A reboot may cure it. "
        "If not, the machine must be replaced.",
        f"oc adm node-logs {node} --grep=NVRM",
        f"oc describe node {node}",
    )


def for_taint(taint: Taint) -> Advice:
    """A pod that tolerated a taint which reports a node's state would only fail on that node."""
    if taint.key in PRESSURE_TAINTS:
        return for_pressure(PRESSURE_TAINTS[taint.key])
    if taint.key == ENDING_TAINT.key:
        return by_admin("Give the pool another node group: the capacity of this one is ending.")
    if taint.reports_node_state:
        unfit = f"The taint {taint.key} says that the node is not fit for work now. Wait for it to go"
        return either(unfit, "mend the node.", f"{PLUGIN} doctor")
    if HIDDEN.search(taint.key):
        return by_admin("Say whether this project may use those nodes, and with which toleration.")
    return act(f"Add this to the pod's tolerations: {toleration_for(taint)}")
