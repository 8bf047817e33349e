"""The last check before replicas are lowered, on objects read from the API server and not from the cache."""

from collections.abc import Sequence

from gpu_autoscale.model.actions import WriteNodeGroup
from gpu_autoscale.model.machines import Machine, NodeGroupSpec
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.machines import AnotherMachineCouldGo, HeldByPod, RollingOut
from gpu_autoscale.model.reasons.pools import Settling


def recheck(
    action: WriteNodeGroup, group_spec: NodeGroupSpec, machines: Sequence[Machine], pods: Sequence[Pod]
) -> Reason | None:
    """Why the write could remove anything but the marked, empty machines."""
    expected = action.recheck
    if expected is None:
        return None
    for pod in pods:
        if pod.node in expected.nodes and not (pod.finished or pod.goes_with_node or pod.uid in expected.leaving):
            return HeldByPod(pod.key, "JustArrived")
    if group_spec.rolling_out:
        return RollingOut(group_spec.ref)
    live = [machine for machine in machines if machine.node_group == group_spec.name and not machine.deleting]
    staying = [machine for machine in live if machine.name not in expected.machines]
    if rival := next((machine for machine in staying if machine.marked or machine.goes_first), None):
        return AnotherMachineCouldGo(rival.name, group_spec.kind)
    # A Machine that has been linked to a node since the plan may have pods that nobody has looked at.
    removable = [
        machine
        for machine in live
        if machine.name in expected.machines
        and (machine.marked or not group_spec.rules.can_pick_machine)
        and machine.node in ("", *expected.nodes)
    ]
    if len(removable) != len(expected.machines) or len(staying) != action.replicas:
        return Settling(group_spec.ref)
    return None
