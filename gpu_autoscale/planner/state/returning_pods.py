"""Notices a pod that lands on a node again after being evicted from it, so that it is not evicted over and over.

The removal taint does not keep off a pod whose template names the node, or whose scheduler ignores taints. Nothing in
the pod says so beforehand. But evictions start only after the wait for late bindings, so any pod that appears on the
node after that has got past the taint.
"""

from gpu_autoscale.model.memory import Scratch
from gpu_autoscale.planner.state.cluster import MachineState
from gpu_autoscale.planner.workloads import controller_digest


def returning_workload(machine: MachineState, scratch: Scratch) -> str:
    """The digest of a workload that has come back to the machine. It is forgotten once other GPU work has it."""
    before = scratch.pods_before_eviction.get(machine.name)
    if before is not None:
        for pod in machine.pods:
            if pod.uid not in before and not pod.goes_with_node:
                return controller_digest(pod)
    known = machine.previous.returning_workload if machine.previous else ""
    return known if known and (not machine.gpu_pods or known in map(controller_digest, machine.gpu_pods)) else ""
