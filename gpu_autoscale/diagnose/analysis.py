"""A cluster at one moment, with the scaler's own plan for it. Every answer that the plugin gives starts here."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.cluster_api.machines import NODE_POOL
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.diagnose.answer import Advice, Answer
from gpu_autoscale.diagnose.wording import listed, sentence
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.evidence import Evidence, Leader, ObservedEvent
from gpu_autoscale.model.machines import NODE_GROUP_KINDS, GroupKind, NodeGroupSpec, Stage
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.plan import MachineReport, NodeGroupReport, Plan, PoolReport
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.pools import Mode, Pool
from gpu_autoscale.model.shapes import Shape
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.text import count, format_time
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.plan import Decided, decide, write
from gpu_autoscale.planner.shapes import accelerator_resources, bring_up_stage, has_accelerators
from gpu_autoscale.planner.state.stage_times import seconds_to_usable

Result = TypeVar("Result")
NO_LIMIT = 100_000  # the most that a GPUPool accepts
ASK_FOR_ROLE = "An administrator can grant that with the ClusterRole gpu-autoscale-viewer."
IN_MANAGEMENT_CLUSTER = "the management cluster"  # as the place of a resource that may not be listed
_GIVE_MANAGEMENT = "Give --management-kubeconfig, with an account that may read NodePools and their Machines."
_IMPLIED = "There is no GPUPool, so each GPU MachineSet is a pool, with its MachineAutoscaler's limits or none."
_IMPLIED_GROUPS = "There is no GPUPool, so each GPU node group is a pool, with its autoscaling limits or none."
ESSENTIAL = (kinds.POD, kinds.NODE, kinds.MACHINE_SET, kinds.MACHINE, kinds.GPU_POOL)
_LEASE_SLACK = 5  # seconds; the lists in one snapshot are not all read at the same moment


class Coverage(Frozen, frozen=True):
    """How much of the cluster was read. A kind that was not read is unknown, which is not the same as absent."""

    read: frozenset[str] = frozenset()  # resources, whether or not there were any
    forbidden: tuple[str, ...] = ()
    origin: str = ""  # the snapshot file; empty for a live cluster
    manifests: bool = False  # the objects are manifests that have not been applied
    skipped: tuple[str, ...] = ()  # what is wrong with each file of a folder that was left out
    unread: tuple[str, ...] = ()  # a sentence on each object in an API version that is not read
    read_in_project: frozenset[str] = frozenset()  # resources that could be listed only in the user's own project
    summary_trouble: str = ""  # why the scaler's summary, which would make up for missing rights, cannot be used
    management_kubeconfig: str = ""


class PoolMachine(NamedTuple):
    """A machine, with the MachineSet and the pool that it belongs to."""

    pool: PoolReport
    node_group: NodeGroupReport
    machine: MachineReport

    @property
    def name(self) -> str:
        return self.machine.node or self.machine.name


class Analysis:
    def __init__(self, snapshot: Snapshot, evidence: Evidence, coverage: Coverage, now: float) -> None:
        self.evidence, self.coverage, self.now = evidence, coverage, now
        self.node_groups = {each.name: each for each in snapshot.node_groups}
        self._own_pools = snapshot.pools
        self.implied = not snapshot.pools  # with no GPUPool, each GPU MachineSet is treated as a pool
        if self.implied:
            snapshot = _with_implied_pools(snapshot)
        if not self.saw(kinds.VOLUME_CLAIM) and not self.missing_rights:  # or else every claim would count as missing
            pods = [replace(pod, volume_claims=()) if pod.volume_claims else pod for pod in snapshot.pods]
            snapshot = replace(snapshot, pods=pods)
        self.snapshot = snapshot
        self.pools = {pool.name: pool for pool in snapshot.pools}
        self.nodes = {node.name: node for node in snapshot.nodes}
        self.is_accelerator: Callable[[str], bool] = accelerator_resources(snapshot.pools, snapshot.node_groups)

    def saw(self, kind: Kind) -> bool:
        return kind.resource in self.coverage.read

    def saw_in_project(self, kind: Kind) -> bool:
        return self.saw(kind) or kind.resource in self.coverage.read_in_project

    def vouch_for(self, answer: Answer, pod: Pod | None = None) -> Answer:
        """An analysis that sees only part of the cluster checks each answer about waiting work here."""
        return answer

    def for_reader(self, advice: Advice) -> Advice:
        """The advice as whoever asks can follow it."""
        return advice.for_a_team() if self.missing_rights else advice

    def notes_on(self, reasons: Iterable[str]) -> list[str]:
        """The notes for answers with these reasons."""
        return self.notes

    @cached_property
    def missing_rights(self) -> list[str]:
        """The resources that this account may not list, and without which no plan can be made."""
        return missing_rights(self.coverage.forbidden, self._own_pools)

    @property
    def ask_for_rights(self) -> str:
        elsewhere = all(right.endswith(IN_MANAGEMENT_CLUSTER) for right in self.missing_rights)
        return _GIVE_MANAGEMENT if self.missing_rights and elsewhere else ASK_FOR_ROLE

    def require_plan(self) -> None:
        if self.missing_rights:
            raise UserError(f"This account may not list {listed(self.missing_rights)}.", self.ask_for_rights)

    @cached_property
    def hosted(self) -> bool:
        """Its nodes come from NodePools, which are on another cluster."""
        return any(NODE_POOL in node.labels for node in self.nodes.values())

    def group_title(self, name: str, separator: str = " ") -> str:
        """A node group with its kind, such as `NodePool clusters/gpus`."""
        group = self.node_groups.get(name)
        return f"{group.kind.api_kind if group else 'node group'}{separator}{name}"

    def pool_subject(self, pool: str) -> str:
        """The object that a finding about a pool is about."""
        return self.group_title(pool, "/") if self.implied else f"GPUPool/{pool}"

    def aimed(self, command: str) -> str:
        """A printed `oc` command, with the management cluster's kubeconfig if its object is there."""
        if not any(f" -n {namespace} " in f"{command} " for namespace in self._management_namespaces):
            return command
        return f"{command} --kubeconfig={shlex.quote(self.coverage.management_kubeconfig or 'MANAGEMENT_KUBECONFIG')}"

    @cached_property
    def _management_namespaces(self) -> set[str]:
        groups = {name for name, each in self.node_groups.items() if node_group_apis.api_of(each).in_management_cluster}
        machines = (each.name for each in self.snapshot.machines if each.node_group in groups)
        return {name.partition("/")[0] for name in (*groups, *machines)}

    def with_snapshot(self, snapshot: Snapshot) -> "Analysis":
        """An analysis of a changed copy of the snapshot, with the same evidence and time."""
        analysis = Analysis(snapshot, self.evidence, self.coverage, self.now)
        analysis.implied, analysis.node_groups = self.implied, self.node_groups
        return analysis

    def bring_up_seconds(self, node_group: str, stage: Stage = Stage.REQUESTED, spent: float = 0) -> float | None:
        """The usual time until the GPUs can be used. None until a scaler has timed it."""
        memory = self.snapshot.memory.groups.get(node_group)
        return seconds_to_usable(memory.usual_seconds, self.shapes.get(node_group), stage, spent) if memory else None

    @cached_property
    def plan(self) -> Plan:
        return write(*self.decided)

    @cached_property
    def decided(self) -> Decided:
        return decide(self.snapshot, self.now)

    @cached_property
    def pods_by_node(self) -> Mapping[str, Sequence[Pod]]:
        """The unfinished pods that are bound to each node."""
        by_node = defaultdict(list)
        for pod in self.snapshot.pods:
            if pod.node and not pod.finished:
                by_node[pod.node].append(pod)
        return dict(by_node)

    @cached_property
    def events(self) -> Mapping[tuple[str, str], Sequence[ObservedEvent]]:
        """By their object's kind and name, which for a pod is namespace/name."""
        by_object = defaultdict(list)
        for each in self.evidence.events:
            by_object[each.kind, f"{each.namespace}/{each.name}" if each.kind == "Pod" else each.name].append(each)
        return dict(by_object)

    @cached_property
    def unreadable_groups(self) -> str:
        """A sentence on the node groups that may have GPUs for all that is known, or nothing."""
        broken = next((each for each in self.snapshot.unreadable if each.kind in NODE_GROUP_KINDS), None)
        return sentence(f"{broken.kind} {broken.name} could not be read: {broken.error}") if broken else ""

    @cached_property
    def fitter(self) -> Fitter:
        return Fitter(self.snapshot, self.pods_by_node, self.is_accelerator)

    @cached_property
    def fitter_without_work(self) -> Fitter:
        left = {name: [pod for pod in pods if pod.part_of_node] for name, pods in self.pods_by_node.items()}
        return Fitter(self.snapshot, left, self.is_accelerator)

    @cached_property
    def pods_by_namespace(self) -> Mapping[str, Sequence[Pod]]:
        by_namespace = defaultdict(list)
        for pod in self.snapshot.pods:
            by_namespace[pod.namespace].append(pod)
        return by_namespace

    def once(self, key: Hashable, work_out: Callable[[], Result]) -> Result:
        """For what takes a pass over the cluster, and is the same for many of its pods."""
        if key not in self._results:
            self._results[key] = work_out()
        result: Result = self._results[key]
        return result

    @cached_property
    def _results(self) -> dict[Hashable, Any]:
        return {}

    @cached_property
    def node_group_reports(self) -> list[tuple[PoolReport, NodeGroupReport]]:
        return [(pool, each) for pool in self.plan.pools for each in pool.node_groups]

    @cached_property
    def shapes(self) -> Mapping[str, Shape]:
        """By MachineSet, for those of the pools' whose shape is known."""
        return {each.name: each.shape for _, each in self.node_group_reports if each.shape}

    @cached_property
    def machines(self) -> list[PoolMachine]:
        return [PoolMachine(pool, each, machine) for pool, each in self.node_group_reports for machine in each.machines]

    @cached_property
    def by_name(self) -> Mapping[str, PoolMachine]:
        """The pools' machines, each under its own name and under its node's."""
        return {name: each for each in self.machines for name in (each.machine.name, each.name)}

    @cached_property
    def gpu_nodes(self) -> list[Node]:
        """The nodes that offer GPUs, once did, or are expected to."""
        return [node for node in self.snapshot.nodes if self.is_gpu_node(node)]

    def is_gpu_node(self, node: Node) -> bool:
        return (
            node.name in self.by_name
            or any(map(self.is_accelerator, (*node.capacity, *node.allocatable)))
            or self.stage_of(node) is not Stage.JOINED
        )

    @cached_property
    def offered(self) -> frozenset[str]:
        """The resources that some node has, or would have."""
        shapes = [each.shape for _, each in self.node_group_reports if each.shape]
        return frozenset().union(*(n.allocatable for n in self.snapshot.nodes), *(s.allocatable for s in shapes))

    def stage_of(self, node: Node) -> Stage:
        """How far bring-up has come, whether or not the node is in a pool."""
        placed = self.by_name.get(node.name)
        node_group = self.node_groups[placed.node_group.name] if placed else NodeGroupSpec(name="")
        shape = placed.node_group.shape if placed else None
        return bring_up_stage(node, node_group, shape, self.snapshot, self.is_accelerator)

    def since(self, placed: PoolMachine) -> float | None:
        """When the machine entered its stage. Only a scaler remembers that, so without one the objects must tell."""
        machine, remembered = placed.machine, self.snapshot.memory.groups.get(placed.node_group.name)
        if remembered and (before := remembered.machines.get(machine.name)) and before.stage is machine.stage:
            return machine.since
        node = self.nodes.get(machine.node)
        if node and machine.stage in (Stage.JOINED, Stage.LABELLED, Stage.DRIVER):
            drivers = [pod.created for pod in self.pods_by_node.get(node.name, ()) if "driver-daemonset" in pod.name]
            return max(machine.since, node.created, *drivers[:1]) or None
        return machine.since if 0 < machine.since < self.now else None

    @cached_property
    def leader(self) -> Leader | None:
        return live_leader(self.evidence.leases, self.now)

    @property
    def unattended(self) -> bool:
        """It is known that no scaler will act on the plan."""
        if self.implied or (self.leader is None and self.saw(kinds.LEASE)):
            return True
        return self.leader is not None and self.leader.name == kinds.ADVISOR_LEASE

    @cached_property
    def stalled(self) -> str:
        """What a leader that has stopped deciding says of that."""
        return next((pool.stalled for pool in self.evidence.pool_states if pool.stalled and self.leader), "")

    @cached_property
    def notes(self) -> list[str]:
        """What a reader must know to weigh any answer."""
        coverage, notes = self.coverage, []
        if coverage.origin and not coverage.manifests:
            notes.append(f"This is {coverage.origin}, as of {format_time(self.now)}.")
            if absent := [kind.plural for kind in ESSENTIAL[:2] if not self.saw(kind) and not self.missing_rights]:
                notes.append(f"It holds no {listed(absent, 'or')}, so this answer is partial.")
        if coverage.summary_trouble:
            notes.append(sentence(coverage.summary_trouble))
        if self.stalled:
            notes.append(f"The pools report that {self.stalled}.")
        for api in self.snapshot.unavailable:
            notes.append(f"{api.resource} cannot be listed, so this answer leaves them out. {api.error}")
        if coverage.skipped:
            notes.append(f"{count(len(coverage.skipped), 'file')} could not be read. The first: {coverage.skipped[0]}")
        notes += coverage.unread[:3]
        if self.missing_rights:
            return [
                *notes,
                f"This account may not list {listed(self.missing_rights)}, so this is partial. {self.ask_for_rights}",
            ]
        if self.implied and self.pools:
            only_machine_sets = all(each.group_kind is GroupKind.MACHINE_SET for each in self.pools.values())
            notes.append(_IMPLIED if only_machine_sets else _IMPLIED_GROUPS)
        elif self.implied and self.hosted and not self.node_groups:
            notes.append(f"This is a hosted cluster, and only the nodes that exist are counted. {_GIVE_MANAGEMENT}")
        elif self.implied and not coverage.manifests and not self.unreadable_groups:
            notes.append("There is no GPUPool and no GPU MachineSet, so only the nodes that exist are counted.")
        if forbidden := [right for right in coverage.forbidden if self._matters(right)]:
            notes.append(
                f"This account may not list {listed(forbidden)}, which could change the answer. {ASK_FOR_ROLE}"
            )
        notes += [f"{each.kind} {each.name} could not be read: {each.error}" for each in self.snapshot.unreadable[:3]]
        return notes

    def _matters(self, right: str) -> bool:
        stack = self.snapshot.gpu_stack
        return right != f"configmaps in {stack.namespace}" or bool(stack.unreadable)


def missing_rights(forbidden: Iterable[str], pools: Iterable[Pool]) -> list[str]:
    """Those of `forbidden` without which no plan can be made. A kind of node group counts once a pool names one."""
    of_node_groups = (kind for pool in pools for kind in node_group_apis.api_of_pool(pool).kinds if not kind.optional)
    names = {kind.resource for kind in (*ESSENTIAL, *of_node_groups)}
    return [right for right in forbidden if right.partition(" ")[0] in names]


def live_leader(leases: Iterable[Leader], now: float) -> Leader | None:
    """The live Lease of the scaler, or else that of the advisor."""
    live = {each.name: each for each in leases if each.holder and each.expires + _LEASE_SLACK > now}
    return live.get(kinds.SCALER_LEASE) or live.get(kinds.ADVISOR_LEASE)


def _with_implied_pools(snapshot: Snapshot) -> Snapshot:
    """Makes a pool of each GPU MachineSet, with the limits of its MachineAutoscaler.

    The MachineAutoscalers are then removed, or the plan would say no more than that they manage the MachineSets.
    """
    autoscaled = {each.template.instance_type for each in snapshot.node_groups if each.autoscaler} - {""}

    def is_unused_twin(each: NodeGroupSpec) -> bool:
        """The cluster autoscaler will scale the one like it, so the plan must prefer that one too."""
        return not each.autoscaler and not each.replicas and each.template.instance_type in autoscaled

    pools = [
        Pool(
            name=each.name,
            node_groups=(each.name,),
            group_kind=each.kind,
            min_nodes=min(each.autoscaler.min_replicas, NO_LIMIT) if each.autoscaler else 0,
            max_nodes=each.autoscaler.max_replicas if each.autoscaler else NO_LIMIT,
            replicas_exempt=True,
            mode=Mode.ADVISE if is_unused_twin(each) else None,
        )
        for each in snapshot.node_groups
        if has_accelerators(each)
    ]
    return replace(snapshot, pools=pools, node_groups=[replace(each, autoscaler=None) for each in snapshot.node_groups])
