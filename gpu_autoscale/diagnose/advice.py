"""The next step for each of the planner's reasons."""

from collections.abc import Callable
from typing import Any

from gpu_autoscale.codec.kinds import HOME
from gpu_autoscale.codec.node_group_apis import api_named
from gpu_autoscale.diagnose.answer import Advice, act, by_admin, either, wait
from gpu_autoscale.diagnose.handover import handover_advice, scale_machine_pool
from gpu_autoscale.diagnose.health import for_broken_gpu, for_evicted_workload, for_pressure, for_taint
from gpu_autoscale.diagnose.wording import PLUGIN, sentence
from gpu_autoscale.model.gpu_stack import MIG_PREFIX
from gpu_autoscale.model.machines import HIVE
from gpu_autoscale.model.nodes import ZONE
from gpu_autoscale.model.quantities import CPU, MEMORY
from gpu_autoscale.model.reasons import (
    Reason,
    consolidation,
    health,
    machines,
    misfits,
    outdated,
    pods,
    pools,
    shapes,
    warm,
)
from gpu_autoscale.model.reasons.spot import SpotNodeLost
from gpu_autoscale.model.storage import SAFE_TO_LOSE
from gpu_autoscale.privacy.reasons import Withheld

_NOTHING = wait("Nothing: it needs no help.")


def advice_on(reason: Reason) -> Advice:
    found = ADVICE.get(type(reason)) or by_admin("Check the cluster's setup.", f"{PLUGIN} doctor")
    advice = found if isinstance(found, Advice) else found(reason)
    if advice.needed and not advice.ask and type(reason).__module__ not in (pods.__name__, misfits.__name__):
        return by_admin(advice.text, *advice.commands)  # it is about a pool or a node
    return advice


def _edit(pool: str) -> str:
    return f"oc edit gpupool {pool}"


def _describe(reason: machines.ProviderFailed | machines.AnotherMachineCouldGo) -> str:
    return api_named(reason.group_kind).describe_command(reason.machine)


def _provider(cause: str, *commands: str) -> Advice:
    commands = (*commands, f"{PLUGIN} doctor")
    if cause == "Quota":
        return act("Have the cloud provider raise the account's quota for this instance type.", *commands)
    if cause == machines.NOT_OFFERED:
        return act(
            "Take the node group out of the pool, and add one in a zone that offers its type. It is not tried again "
            "until its template's type, zone, labels or taints change.",
            *commands,
        )
    if cause == "Capacity":
        elsewhere = "add a node group in another zone or of another type to the pool."
        return either("Wait for the next try", elsewhere, *commands)
    if any(cause == problem.__name__ for problem in (*health.PROBLEMS, machines.GpusLost)):
        text = "Check the driver version, the image and the root volume: its new nodes keep turning out unhealthy."
        return act(f"{text} An edit of the pool or the node group's template ends the wait.", f"{PLUGIN} doctor")
    return act("Find out why its machines fail.", *commands)


def _slices(reason: misfits.OnlySlices) -> Advice:
    one = "one nvidia.com/gpu"
    if reason.profiles and not reason.selectable:
        one = MIG_PREFIX + reason.profiles[-1]
    return by_admin(
        f"Add a pool of whole GPUs: a process can use only one MIG slice. If a slice will do, ask for {one}."
    )


def _no_room(reason: misfits.NoRoom) -> Advice:
    what = {CPU: "less CPU", MEMORY: "less memory"}.get(reason.resource, f"less {reason.resource}")
    if reason.daemon_set:
        namespace, _, name = reason.daemon_set.partition("/")
        return either(
            f"Ask for {what}",
            f"check the requests of DaemonSet {reason.daemon_set} and whether it must run there.",
            f"oc describe daemonset {name} -n {namespace}",
        )
    return either(f"Ask for {what}", "add larger nodes. The system and DaemonSets take part of every node.")


def _volume_elsewhere(reason: misfits.VolumeElsewhere) -> Advice:
    cure = "add a node group in the volume's zone to the pool."
    if reason.has is None and reason.requirement and reason.requirement.key.endswith("/zone"):
        cure += (
            " One whose template names no zone can declare it in the annotation "
            f"capacity.cluster-autoscaler.kubernetes.io/labels: {ZONE}=ZONE."
        )
    return either("Move the data", cure)


def _held_by_pod(reason: machines.HeldByPod) -> Advice:
    if reason.cause == "ToleratesRemoval":
        return act(f"Give each toleration of pod {reason.pod} a key, so that it does not tolerate every taint.")
    if reason.cause in ("CameBack", "Pinned"):
        return act(f"Take out of the template of pod {reason.pod} what ties it to this node, such as a nodeName.")
    if reason.cause in ("DisruptionBudget", "SeveralBudgets", "NotEvicted"):
        namespace = reason.pod.partition("/")[0]
        return act(
            f"Give pod {reason.pod} one budget that allows an eviction, or move it.", f"oc get pdb -n {namespace}"
        )
    return act(
        f"Move or end pod {reason.pod}. If it is safe to evict, annotate it "
        'cluster-autoscaler.kubernetes.io/safe-to-evict: "true". A taint on the pool keeps such pods off.'
    )


def _held_by_volume(reason: machines.HeldByVolume) -> Advice:
    namespace, _, name = reason.claim.partition("/")
    return act(
        "Move the data and delete the claim. Or, if its owner can do without the data, they can say so on the claim.",
        f"oc annotate pvc {name} -n {namespace} {SAFE_TO_LOSE}=true",
    )


def _no_such_resource(reason: misfits.NoSuchResource) -> Advice:
    if reason.unknown:
        return by_admin(
            f"Put the amount of {reason.resource} in the GPUPool's spec.node.allocatable, if its nodes have any, or "
            "run one node so that it is learned. Otherwise it takes a pool that offers it."
        )
    if reason.offers:
        return either(f"Ask for {' or '.join(reason.offers)}", f"add a pool that offers {reason.resource}.")
    return either(f"Stop asking for {reason.resource}", "set the GPU nodes up to offer it, or add a pool that does.")


def _managed_elsewhere(reason: pools.ReplicasManagedElsewhere) -> Advice:
    if reason.manager == HIVE:
        return scale_machine_pool(reason.machine_pool)
    if not reason.can_be_exempted:
        return act(sentence(reason.words(0).partition("; ")[2]))
    return act(f"Have {reason.manager} leave replicas alone, then set spec.replicasExempt on the pool.")


def _contested(reason: pools.ReplicasContested) -> Advice:
    if reason.by.startswith("hive"):
        return scale_machine_pool("")
    return act("Stop whatever resets the replicas, then pause and resume the pool.")


def _at_maximum(reason: pools.PoolAtMaximum) -> Advice:
    if reason.because:
        return act(
            "See what becomes of the node that is of no use, or raise spec.maxNodes.",
            f"{PLUGIN} why pool/{reason.pool}",
        )
    if reason.max_nodes:
        return either("Wait for a GPU pod to end", "raise spec.maxNodes.", _edit(reason.pool))
    return act("Raise spec.maxNodes from 0.", _edit(reason.pool))


def _capped(reason: pools.GpuCapReached | pools.CostCapReached) -> Advice:
    edit = f"oc edit deployment gpu-autoscale -n {HOME}"
    if isinstance(reason, pools.GpuCapReached) and reason.adds > reason.cap:
        return act("Raise the scaler's cap: one node alone would pass it.", edit)
    if isinstance(reason, pools.CostCapReached) and reason.period == "monthly":
        return act("Raise the scaler's cap. Otherwise only a new month, or a free GPU on a running node, helps.", edit)
    return either("Wait for other work to end", "raise the scaler's cap.", edit)


def _withheld(reason: Withheld) -> Advice:
    if reason.code == pools.CostCapReached.__name__:
        return either("Wait for a GPU on a running node", "raise the cap on cost.")
    return by_admin(f"Run `{PLUGIN} why` on it: their answer has the details and the cure.")


def _kept_for_minimum(reason: machines.KeptForMinimum) -> Advice:
    if reason.window is None:
        return wait("To let it go, lower the pool's minNodes.")
    if reason.window.reservation:
        return wait("It can go when the reservation ends, or is cancelled.", f"{PLUGIN} reserve --list")
    return wait("It can go when that window of the pool's schedule closes.")


def _failed_machines_stay(reason: machines.FailedMachinesStay) -> Advice:
    if isinstance(reason.because, machines.OnlyScalesToZero):
        return act("Turn on autoRepair for the node group, or delete the failed Machines, so that they are remade.")
    return advice_on(reason.because)


_BY_REASONS: dict[tuple[type[Reason], ...], Advice | Callable[[Any], Advice]] = {
    (Withheld,): _withheld,
    (pods.FitsNow, pods.FitsOnceFreed, pods.Nominated): wait("Wait a moment. Do not add a node."),
    (pods.NodeOnItsWay,): wait("Do not add a node. This one has room for the pod, which will start by itself."),
    (pods.NeedsNewNode, pods.TriggeredScaleUp): wait("Do not add a node. The scaler is adding one."),
    (pods.ScaleUpAdvised, pods.LearningDevices, pods.GangDoesNotFit): lambda r: advice_on(r.because),
    (pods.NoPools,): either("Wait for a GPU pod to end", "add GPU nodes."),
    (pods.NoPoolFits,): either(
        "Change what the pod asks for so that one of these pools suits it", "add one that does."
    ),
    (pods.WiderThanEveryPool, misfits.TooWide): lambda r: either(
        f"Ask for at most {r.has} in each pod and spread the work over several pods", "add wider nodes."
    ),
    (pods.MayNotWakePool,): lambda r: either("Use another pool", f"widen spec.wakeFor.{r.field} in the GPUPool."),
    (pods.SchedulerRefused,): act("Put right what the scheduler names. A changed pod or pool is tried again at once."),
    (SpotNodeLost,): wait("Nothing: a pod that is recreated gets a new node."),
    (pods.Gated,): act("Ask whoever set the gate. A new node would not help."),
    (pods.WaitsForQuota,): act("Wait for quota, or ask the queue's owner for more. A new node would not help."),
    (pods.BeingDeleted, machines.EvictedFromIdleNode, machines.RemovalCancelled): _NOTHING,
    (consolidation.Consolidating, consolidation.Consolidated, consolidation.EvictedToConsolidate): _NOTHING,
    (consolidation.ConsolidationOff, consolidation.RemovalTaintLifted): _NOTHING,
    (
        consolidation.MovedRecently,
        consolidation.PodsWaitForPool,
        consolidation.EmptyNodeWouldTakePods,
        consolidation.SpareWouldBeTaken,
        consolidation.AnotherNodeIsLeaving,
        consolidation.ConsolidationInBackoff,
    ): wait("Wait. The node is consolidated afterwards, if its pods still fit elsewhere."),
    (consolidation.PodMayNotMove,): act("Leave it, unless the pod's owner agrees that it may be restarted elsewhere."),
    (consolidation.MoveSavedNothing, consolidation.MovesKeepFailing): act(
        "Read the pool's Events, and check its minimum and spare capacity. An edit of the pool lets it try again."
    ),
    (consolidation.MoveTimedOut, consolidation.ConsolidationFailed): act(
        "Look at the Events of the evicted pods' workloads, to see why they were not replaced."
    ),
    (pods.PartOfNode,): by_admin("Look at the node that it belongs to.", f"{PLUGIN} doctor"),
    (pods.Expendable,): act("Wait for a free GPU, or give it a higher PriorityClass."),
    (pods.ScaleUpDelayed,): wait("Wait, or take that annotation off the pod."),
    (pods.NotYetJudged,): lambda r: wait(f"Wait a moment. If this lasts, scheduler {r.scheduler} may not be running."),
    (pods.TooManyPods,): act("Correct its count, or split the work."),
    (pods.NoDomainHolds,): lambda r: either(
        "Require a wider topology level, or only prefer this one",
        f"give the pool's nodes {r.key} in their template or in spec.node.labels, with room enough under one value.",
    ),
    (pods.GangIncomplete,): act("Find out why the rest of its pods are missing or held back."),
    (misfits.NoSuchResource,): _no_such_resource,
    (misfits.NoRoom,): _no_room,
    (misfits.NoRoomForFraction, misfits.GpuTooSmall): either("Ask for less of a GPU", "add nodes with larger GPUs."),
    (misfits.NoHami,): either(
        "Ask for whole GPUs", "give the pool's nodes the label that HAMi's device plugin selects."
    ),
    (misfits.SetAsideForVms,): by_admin("Add a pool whose nodes have nvidia.com/gpu.workload.config: container."),
    (misfits.OtherVendor,): lambda r: either("Take the variable out of the pod", f"add a pool of {r.vendor} GPUs."),
    (misfits.TooCostlyToCheck,): lambda r: act(f"Make its {r.part} fewer or simpler."),
    (misfits.OnlySlices,): _slices,
    (misfits.OnlyShares,): either(
        "If shares will do, select that pool by one of its sharing labels", "add a pool of whole GPUs."
    ),
    (misfits.OneSharePerContainer,): act("Ask for 1 in each container: two shares are no more GPU than one."),
    (misfits.NodeCordoned, machines.Cordoned): by_admin("Uncordon the node once whoever cordoned it has finished."),
    (misfits.TaintNotTolerated,): lambda r: for_taint(r.taint),
    (misfits.LabelMismatch,): either("Correct its nodeSelector or node affinity", "add nodes that carry the label."),
    (misfits.PortTaken,): act("Use another host port, or none."),
    (misfits.NoTopologyLabel, misfits.AffinityUnmet, misfits.AntiAffinityConflict, misfits.SpreadTooUneven): either(
        "Loosen the pod's affinity or topology spread", "add nodes where it would be met."
    ),
    (misfits.VolumeElsewhere,): _volume_elsewhere,
    (misfits.VolumeInUse, misfits.VolumeAttachedElsewhere): lambda r: act(
        f"Wait for pod {r.pod} to end, or give this one a claim of its own."
    ),
    (misfits.AttachLimitReached,): either("Use fewer volumes", "add another GPU node."),
    (misfits.VolumeNotBound,): lambda r: act(f"Find out why claim {r.claim} has no volume: its Events will say."),
    (misfits.MissingObject,): lambda r: act(f"Create {r.kind} {r.name}, or correct its name in the pod."),
    (misfits.ClaimElsewhere,): act("Make room on the node that has the claim's devices, or use a new claim."),
    (misfits.NoDevicesKnown, misfits.SelectorNotEvaluated, misfits.DevicesPresumed): by_admin(
        "Declare the pool's devices, with their attributes, in the GPUPool's spec.node.devices."
    ),
    (misfits.DevicesDoNotMatch,): either("Loosen the claim's count or selectors", "add a pool with such devices."),
    (shapes.UnknownShape,): lambda r: act(f"Set {' and '.join(r.fields)} in the GPUPool, or run one node."),
    (shapes.UnknownMigLayout, shapes.UnknownSharing): act("Correct the node group's label, or the ConfigMap."),
    (pools.InvalidSpec, pools.MachineSetMissing, pools.MachineSetShared): act(
        "Correct the GPUPool.", "oc get gpupools"
    ),
    (pools.ScaledByAnotherPool,): wait("Nothing. Take the node group out of this pool once you have compared them."),
    (pools.UnreadableObject,): lambda r: act(f"Correct or delete {r.kind} {r.name}."),
    (pools.ApiUnavailable,): lambda r: act(
        "Repair that API. Often the operator that serves its conversion webhook is down.", f"oc get {r.resource} -A"
    ),
    (pools.StaleView, pools.PlansFailing): act(
        "Read the scaler's log.", f"oc logs -n {HOME} -l app.kubernetes.io/name=gpu-autoscale --tail=50"
    ),
    (pools.AdviseMode,): lambda r: act("Let the pool act: set spec.mode to GrowOnly or Scale.", _edit(r.pool)),
    (pools.PoolPaused,): lambda r: act("Resume the pool.", f"{PLUGIN} resume {r.pool}"),
    (pools.MachineSetPaused,): act("Check with whoever paused the node group, or is moving it to Cluster API."),
    (pools.ManagedByMachineAutoscaler,): handover_advice,
    (pools.ReplicasManagedElsewhere,): _managed_elsewhere,
    (pools.ReplicasContested,): _contested,
    (pools.PoolAtMaximum,): _at_maximum,
    (pools.GroupAtMaximum,): lambda r: either(
        "Wait for a GPU pod to end", "add another node group to the pool, or raise that limit.", _edit(r.pool)
    ),
    (pools.CapacityNotBegun,): either("Wait until then", "add another node group to the pool."),
    (pools.CapacityEnding,): either(
        "Save the work that runs there", "give the pool another node group, or a later `until` in spec.groups."
    ),
    (pools.NotOffered,): _provider(machines.NOT_OFFERED),
    (pools.GpuCapReached, pools.CostCapReached): _capped,
    (pools.PriceUnknown,): act("Set spec.hourlyPrice on the pool."),
    (pools.BackingOff,): lambda r: _provider(r.cause),
    (pools.Settling,): wait("Wait for the node group to finish its last change."),
    (machines.ProviderFailed,): lambda r: _provider(r.kind, _describe(r)),
    (machines.BringUpTimedOut,): lambda r: act(f"Look at {machines.WHERE_TO_LOOK[r.stage]}.", f"{PLUGIN} doctor"),
    (machines.ReplacesFailedMachine, machines.NodeLost, machines.NodeDead): wait(
        "Nothing: it is replaced if a pod still needs it."
    ),
    (machines.DeletedDuringBringUp,): lambda r: act(
        "Look at the Events of the deleted Machine. If a MachineHealthCheck deleted it for being slow, raise its "
        "nodeStartupTimeout.",
        api_named(r.group_kind).events_command(r.machine),
    ),
    (machines.UpdateOverdue,): act(
        "Find out what holds up the update. A pod that cannot be drained is the usual cause.",
        "oc get machineconfigpools",
    ),
    (outdated.ReplacesOutdatedNode, outdated.OutdatedNodeRemoved): _NOTHING,
    (outdated.WaitsForReplacement,): wait("Do not add a node. The new one is added as soon as the old one has gone."),
    (outdated.OutdatedNodeInTheWay,): lambda r: advice_on(r.because),
    (outdated.MayNotComeBack,): lambda r: act(
        f"Raise spec.maxNodes. Or, if you are sure of getting another, delete Machine {r.machine} while it is idle."
    ),
    (outdated.TemplateAltered,): act(
        "Compare a new Machine's spec with the template, and put whatever was added to it in the template too."
    ),
    (machines.RollingOut,): act(
        "Let the rollout finish. If it replaces Machines only on deletion, delete the old ones."
    ),
    (machines.OnlyScalesToZero,): wait("Nothing. Several small node groups in one pool would give nodes back sooner."),
    (machines.FailedMachinesStay,): _failed_machines_stay,
    (machines.ScaleDownBlocked,): lambda r: advice_on(r.because),
    (machines.StoppedGrowing,): lambda r: act(
        "Find out why it failed, and why it stays. An edit of the pool or the template lets the group try again.",
        api_named(r.node_group.kind).describe_command(r.machine),
    ),
    (machines.DeletionStuck,): lambda r: act(
        "Clear what holds up its drain: a PodDisruptionBudget, a pod that does not end, or a lifecycle hook.",
        _describe(r),
    ),
    (machines.NodeUnreachable,): lambda r: act(
        "Check the instance at the provider. If it is dead, delete its Machine: until then its pods keep their GPUs.",
        f"oc describe node {r.node}",
    ),
    (machines.RemadeTooFast,): act(
        "Pause the MachineHealthCheck for a minute, with the annotation cluster.x-k8s.io/paused. A Machine API "
        "MachineSet whose deletePolicy is Random or Newest does not have this problem."
    ),
    (machines.GpusLost,): act("Look at the driver and device plugin pods on the node.", f"{PLUGIN} doctor"),
    (health.RejectsGpuPods, health.UnhealthyGpus, health.GpuFault): lambda r: for_broken_gpu(r.node),
    (health.GpusFlapping,): lambda r: act(
        "Find out why the node's device plugin, driver or kubelet keeps restarting.", f"oc describe node {r.node}"
    ),
    (health.NodePressure,): lambda r: for_pressure(r.condition, f"oc describe node {r.node}"),
    (health.WorkloadBackingOff,): for_evicted_workload,
    (health.OutOfService,): wait("Nothing: whoever took it out of service puts it back, or removes it."),
    (health.TooManyUnhealthyNodes,): act(
        "Look for what they have in common, such as a new driver or GPU Operator setting.", f"{PLUGIN} doctor"
    ),
    (machines.IdleTooLong, machines.NoLongerNeeded, machines.RemovalStarted): _NOTHING,
    (machines.Reserved, machines.RunsGpuWork, machines.Updating): _NOTHING,
    (machines.KeptForMinimum,): _kept_for_minimum,
    (warm.WindowInForce, warm.NextWindow, warm.BelowSpareSlots): _NOTHING,
    (warm.SpareSlotFitsNoNode,): act("Correct gpus or resource in spec.spareSlots, or add a wider node group."),
    (warm.SpareSlotsShort, pools.MinimumNotMet): lambda r: advice_on(r.because),
    (machines.GrowOnly,): act("Set the pool's spec.mode to Scale, or remove the machine by hand."),
    (machines.HoldUnreadable,): act(f"Use `{PLUGIN} hold` or `{PLUGIN} release`."),
    (machines.OnHold,): wait(f"To let it go sooner, use `{PLUGIN} release`."),
    (machines.ScaleDownDisabled,): act("Remove that annotation to let it go."),
    (machines.HeldByPod,): _held_by_pod,
    (machines.HeldByVolume,): _held_by_volume,
    (pods.StandsInForPod,): lambda r: wait(f"Nothing. Ask about pod {r.pod} instead."),
    (machines.AnotherMachineCouldGo, machines.MarkedMachineStayed): lambda r: act(
        f"Look at machine {r.machine}, and clear its error or delete mark.", _describe(r)
    ),
}
ADVICE = {reason: advice for reasons, advice in _BY_REASONS.items() for reason in reasons}
