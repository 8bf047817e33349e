"""Every veto on removing a node. A node may go only if all that is on it is known to be safe to lose."""

import math
from collections.abc import Collection

from gpu_autoscale.model.base import EMPTY
from gpu_autoscale.model.machines import Instance, Stage
from gpu_autoscale.model.nodes import REMOVAL_TAINT, Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons import Reason, machines
from gpu_autoscale.model.reasons.consolidation import PodMayNotMove
from gpu_autoscale.model.reasons.machines import HeldByPod
from gpu_autoscale.model.reasons.pools import Settling
from gpu_autoscale.planner.deadlines import Deadlines
from gpu_autoscale.planner.fit import tolerates
from gpu_autoscale.planner.fit.fractions import fraction_request
from gpu_autoscale.planner.fit.gpu_use import is_uncounted
from gpu_autoscale.planner.scale_up.demand import NEW_POD_TIMEOUT
from gpu_autoscale.planner.scale_up.phase import ScaleUp
from gpu_autoscale.planner.shapes.resources import is_vendor_resource
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup
from gpu_autoscale.planner.state.health import out_of_service
from gpu_autoscale.planner.workloads import controller_digest

REPLICATED = ("ReplicaSet", "ReplicationController")  # their pods are alike, and keep no state of their own
REPLACED = (*REPLICATED, "StatefulSet", "Job")
LEADER_WORKER_SET = "leaderworkerset.sigs.k8s.io/name"  # it restarts a whole group when one of its pods goes


class Gate:
    """Asking has no effect, except that there is a plan when a veto ends."""

    def __init__(self, state: ClusterState, up: ScaleUp, deadlines: Deadlines) -> None:
        self._state, self._up, self._deadlines = state, up, deadlines

    def on_node(self, machine: MachineState, *, replaced: bool = False) -> Reason | None:
        """What keeps the node, whatever its pods say."""
        group = self._state.group_of(machine)
        is_wanted = machine in self._up.reserved_for and not machine.failed_because
        if is_wanted and not (replaced and machine in self._up.only_for_spares):
            return machines.Reserved(self._up.reserved_for[machine])
        if group.mode is Mode.GROW_ONLY and not _has_nothing_to_lose(machine, group):
            return machines.GrowOnly()
        return (self._on_node_object(machine.node, group) if machine.node else None) or self.on_volumes(machine)

    def on_volumes(self, machine: MachineState) -> Reason | None:
        volumes = self._state.local_volumes.on(machine.node_name, machine.node.labels if machine.node else EMPTY)
        volume = next(volumes, None) if machine.node_name else None
        return machines.HeldByVolume(volume.reserved_for, volume.name) if volume else None

    def on_pods(self, machine: MachineState) -> Reason | None:
        """Why its pods may not be evicted. A GPU pod may be only with its owner's consent."""
        for pod in machine.gpu_pods_to_evict:
            if reason := why_never_moved(pod) or self._shared_volume(pod, machine):
                return reason
        for pod in machine.pods:
            if pod.safe_to_evict is False and pod.part_of_node and not pod.deleting and self._state.gpus_of(pod):
                return HeldByPod(pod.key, "NotSafeToEvict")
        for pod in machine.pods_to_evict:
            if machine.returning_workload and machine.returning_workload == controller_digest(pod):
                return HeldByPod(pod.key, "CameBack")
            if held := self._on_pod(pod):
                return held
        return None

    def on_new_pod(self, together: Collection[MachineState], due_at: float) -> Reason | None:
        """A scheduler may be about to bind a new pod. The wait is bounded, or a stream of them would keep the node."""
        pod = next(filter(None, map(self._up.may_be_bound_to.get, together)), None)
        waits = pod and due_at <= self._state.now and not self._deadlines.passed(due_at + NEW_POD_TIMEOUT)
        return machines.Reserved(pod) if pod and waits else None

    def _on_node_object(self, node: Node, group: NodeGroup) -> Reason | None:
        if node.updating:
            return machines.Updating()
        if theirs := out_of_service(node, group.spec.template.labels):
            return theirs
        if node.cordoned:
            return machines.Cordoned()
        if node.scale_down_disabled:
            return machines.ScaleDownDisabled()
        if node.hold_until == math.inf:
            return machines.HoldUnreadable()
        if not self._deadlines.passed(node.hold_until):
            return machines.OnHold(node.hold_until)
        pods = self._state.pods_by_node.get(node.name, ())
        return self._state.unknowns.about_node(node, pods, self._state.is_accelerator)

    def _on_pod(self, pod: Pod) -> HeldByPod | None:
        storage = self._state.snapshot.storage
        if pod.safe_to_evict is False:
            return HeldByPod(pod.key, "NotSafeToEvict")
        for name in pod.volume_claims:
            claim = storage.claims.get(f"{pod.namespace}/{name}")
            volume = storage.volumes.get(claim.volume) if claim else None
            if claim and volume and volume.node_local and not claim.safe_to_lose:
                return HeldByPod(pod.key, "LocalVolume", volume.name)
        if pod.pinned:
            return HeldByPod(pod.key, "Pinned")
        return None if pod.safe_to_evict else self._on_pod_without_consent(pod)

    def _on_pod_without_consent(self, pod: Pod) -> HeldByPod | None:
        if pod.may_use_gpus_unseen and not self._state.snapshot.gpu_stack.is_platform(pod.namespace):
            return HeldByPod(pod.key, "MayUseGpu")
        if pod.owner is None:
            return HeldByPod(pod.key, "NoController")
        if pod.owner.kind not in REPLICATED:
            return HeldByPod(pod.key, "NotReplicated", pod.owner.kind)
        if pod.local_data:
            return HeldByPod(pod.key, "LocalData")
        # The scheduler prefers the emptiest node, which is the one that is being emptied.
        return HeldByPod(pod.key, "ToleratesRemoval") if tolerates(pod.needs.tolerations, REMOVAL_TAINT) else None

    def _shared_volume(self, pod: Pod, machine: MachineState) -> PodMayNotMove | None:
        """The scheduler does not keep the users of a ReadWriteOnce volume together, and only one node can attach it."""
        for name in pod.volume_claims:
            claim = self._state.snapshot.storage.claims.get(f"{pod.namespace}/{name}")
            if claim is None or claim.access_modes & {"ReadWriteMany", "ReadOnlyMany"}:
                continue
            users = [each for each in machine.pods if each.namespace == pod.namespace and name in each.volume_claims]
            if len(users) > 1:
                return PodMayNotMove(pod.key, "SharedVolume", name)
        return None


def _has_nothing_to_lose(machine: MachineState, group: NodeGroup) -> bool:
    """It failed before it had a Node, or a cloud says that its instance is gone. A host can outlive its Node object."""
    if not machine.failed_because:
        return False
    is_gone = machine.resource is not None and machine.resource.instance is Instance.GONE
    is_silent = machine.node is None or machine.node.silent_since > 0
    return not (machine.node_name or machine.usable_at) or (is_gone and is_silent and group.spec.template.virtual)


def why_never_moved(pod: Pod) -> PodMayNotMove | None:
    """Of a GPU pod, going by the pod alone."""
    if pod.gang:
        return PodMayNotMove(pod.key, "Gang", f"{pod.gang.kind} {pod.gang.name}")
    if LEADER_WORKER_SET in pod.labels:
        return PodMayNotMove(pod.key, "Gang", f"LeaderWorkerSet {pod.labels[LEADER_WORKER_SET]}")
    if pod.provisioning_request:
        return PodMayNotMove(pod.key, "Gang", f"ProvisioningRequest {pod.provisioning_request}")
    if pod.owner is None or pod.owner.kind not in REPLACED:
        return PodMayNotMove(pod.key, "NoController")
    if fraction_request(pod) or (pod.visible_devices and is_uncounted(pod, is_vendor_resource)):
        return PodMayNotMove(pod.key, "GpuNotCounted")
    if not pod.safe_to_evict:
        return PodMayNotMove(pod.key, "NoConsent")
    if tolerates(pod.needs.tolerations, REMOVAL_TAINT):
        return PodMayNotMove(pod.key, "ToleratesEveryTaint")
    return None


def whole_group_must_go(group: NodeGroup, going: Collection[MachineState]) -> Reason | None:
    """Of a group that scales down only to zero, while another of its machines works or is on its way."""
    if not group.only_scales_to_zero:
        return None
    staying = next((each for each in group.machines if each not in going and (each.in_service or each.upcoming)), None)
    return machines.OnlyScalesToZero(group.ref, staying.node_name or staying.name) if staying else None


def wrong_machine_could_go(group: NodeGroup, due: Collection[MachineState]) -> Reason | None:
    """Lowering replicas does not name a Machine. This says why the controller might pick one that is not due."""
    staying = [machine for machine in group.machines if machine not in due and machine.stage is not Stage.DELETING]
    if group.spec.rolling_out:
        return machines.RollingOut(group.ref)
    if staying and group.only_scales_to_zero:
        return machines.OnlyScalesToZero(group.ref, staying[0].node_name or staying[0].name)
    if group.scaling_down or any(machine.resource is None for machine in staying):
        return Settling(group.ref)
    # A Machine that is created after the recheck has no delete mark, so the controller may take another in its place.
    any_could_go = not group.spec.rules.newcomers_go_first and any(machine.resource is None for machine in due)
    deleting = any(machine.stage is Stage.DELETING for machine in group.machines)
    if staying and any_could_go and deleting and group.spec.rules.deleting_count_as_replicas:
        return Settling(group.ref)  # the missing Machine is created when the deletion ends, and no other is at fault
    for machine in staying:
        if machine.resource and (machine.resource.goes_first or any_could_go):
            return machines.AnotherMachineCouldGo(machine.name, group.spec.kind)
    return None
