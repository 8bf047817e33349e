"""The user's side: from the summary and their own project's objects to what the planner takes as its input.

Other teams' pods become one pod on each node, which requests what they all do.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from msgspec.structs import replace

from gpu_autoscale.codec.ours.public_reasons import read_reason
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.health import NodeHealth
from gpu_autoscale.model.machines import IN_SERVICE, NodeGroupSpec, ScalingRules, Template
from gpu_autoscale.model.memory import Backoff, MachineMemory, Memory, NodeGroupMemory
from gpu_autoscale.model.nodes import HOSTNAME, Node
from gpu_autoscale.model.plan import MachineReport, NodeGroupReport, PoolReport, Totals
from gpu_autoscale.model.pods import Needs, Pod
from gpu_autoscale.model.pools import READY_TIMEOUT, GroupLimit, Mode, Policy, Pool
from gpu_autoscale.model.quantities import CPU, PODS
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.health import OutOfService
from gpu_autoscale.model.shapes import Shape, Source
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.storage import Storage, Volume
from gpu_autoscale.model.summary import PublicGroup, PublicMachine, PublicPool, PublicReason, Summary
from gpu_autoscale.planner.fit import Fitter
from gpu_autoscale.planner.shapes.resources import accelerators_in, is_vendor_resource
from gpu_autoscale.planner.state.cluster import ClusterState, MachineState, NodeGroup, PoolState
from gpu_autoscale.planner.state.observe import observe
from gpu_autoscale.privacy.digests import Vocabulary, hidden, short_digest

OTHER_PROJECTS, WAITING_PODS = "other projects", "waiting pods"  # with a space, so that no namespace has these names


class Obstacles(NodeGroupMemory, frozen=True, kw_only=True):
    """A node group's memory, with what blocks it for now. `fit` asks what could ever run by forgetting the memory."""

    blocker: Reason | None = None


class SummarisedCluster:
    def __init__(self, summary: Summary, own: Snapshot, namespace: str, words: Iterable[str], saw_claims: bool) -> None:
        """`own` has what the user could list in `namespace`. `words` are those by which their pods select nodes."""
        self.summary, self.own, self.namespace = summary, own, namespace
        self.vocabulary, self.saw_claims = Vocabulary(words), saw_claims
        self.groups = {group.name: group for group in summary.groups}
        in_groups = (machine for group in summary.groups for machine in group.machines)
        # By the name that the planner gives each: its node's, or until there is one, its machine's.
        self.machines = {each.node_name or each.name: each for each in (*in_groups, *summary.other_nodes)}
        self.shapes = {group.name: self._shape(group) for group in summary.groups}
        self.nodes = {name: self._node(name, machine) for name, machine in self.machines.items()}

    def is_accelerator(self, resource: str) -> bool:
        return resource in self.summary.accelerators or is_vendor_resource(resource)

    def snapshot(self, waiting: Iterable[Pod] = ()) -> Snapshot:
        """The summary counts the user's waiting pods already, so only those in `waiting` are in it as themselves."""
        placed = [pod for pod in self.own.pods if pod.node or pod.finished]
        return Snapshot(
            pools=[self._pool(pool) for pool in self.summary.pools],
            node_groups=[self._node_group(group) for group in self.summary.groups],
            nodes=list(self._existing_nodes()),
            pods=[*placed, *waiting, *self._others(placed)],
            namespaces=self.own.namespaces,
            storage=self._storage(),
            unreadable=self.own.unreadable,
            policy=Policy(max_gpus=self.summary.max_gpus, min_pod_priority=self.summary.min_pod_priority),
            memory=Memory(groups={group.name: _memory(group) for group in self.summary.groups}),
        )

    def state(self, snapshot: Snapshot, now: float) -> ClusterState:
        """As the leader observed it, with the pods, cordons and memory of a changed copy of `snapshot()`."""
        in_snapshot = {node.name: node for node in snapshot.nodes}
        nodes = {
            name: in_snapshot[name] if machine.stage in IN_SERVICE else self.nodes[name]
            for name, machine in self.machines.items()
            if machine.supply
        }
        pods_only = observe(replace(snapshot, pools=(), node_groups=(), nodes=list(nodes.values())), now)
        specs = {pool.name: pool for pool in snapshot.pools}
        pool_of = {name: specs[pool.name] for pool in self.summary.pools for name in pool.groups}
        groups = {name: self._group(group, pool_of.get(name), snapshot, nodes) for name, group in self.groups.items()}
        pools = {
            pool.name: PoolState(
                spec=specs[pool.name],
                groups=[groups[name] for name in pool.groups],
                problems=(),
                replicas=pool.replicas,
                min_nodes=0,  # nodes are added for the minimum only after every pod has been placed
            )
            for pool in self.summary.pools
        }
        return dataclasses.replace(
            pods_only,
            snapshot=replace(snapshot, nodes=list(nodes.values())),
            is_accelerator=self.is_accelerator,
            gpus_of=Fitter(snapshot, pods_only.pods_by_node, self.is_accelerator).gpus_of,
            finished_pods_by_node={},
            unhealthy_nodes={},  # the summary says which nodes are supply
            pools=pools,
            groups=groups,
            machines_by_node={
                each.node.name: each for group in groups.values() for each in group.machines if each.node
            },
            totals=Totals(gpus=self.summary.gpus, hourly_cost=0, monthly_cost=0),
        )

    @cached_property
    def reports(self) -> tuple[PoolReport, ...]:
        return tuple(
            PoolReport(
                name=pool.name,
                mode=pool.mode,
                min_nodes=pool.min_nodes,
                max_nodes=pool.max_nodes,
                node_groups=tuple(self._report(self.groups[name]) for name in pool.groups),
                problems=tuple(map(read_reason, pool.problems)),
                window=pool.window,
                next_window=pool.next_window,
            )
            for pool in self.summary.pools
        )

    def _report(self, group: PublicGroup) -> NodeGroupReport:
        machines = tuple(
            MachineReport(
                name=each.name,
                node=each.node_name,
                stage=each.stage,
                since=each.since,
                gpus=each.gpus,
                gpus_used=each.gpus_used,
                remove_at=each.remove_at,
                reason=_read(each.reason),
                outdated=each.outdated,
            )
            for each in group.machines
        )
        return NodeGroupReport(
            name=group.name,
            replicas=group.replicas,
            shape=self.shapes[group.name],
            machines=machines,
            advised_because=_read(group.advice_only_reason),
            hourly_price=None,
        )

    def _pool(self, pool: PublicPool) -> Pool:
        namespaces: tuple[str, ...] = ()
        if pool.namespaces is not None:
            listed = short_digest(self.own.namespace_uids.get(self.namespace, "")) in pool.namespaces
            namespaces = (self.namespace if listed else OTHER_PROJECTS,)
        return Pool(
            name=pool.name,
            node_groups=pool.node_groups,
            group_kind=pool.group_kind,
            min_nodes=pool.min_nodes,
            max_nodes=pool.max_nodes,
            group_limits=FrozenMap({name: GroupLimit(max_nodes=self.groups[name].max_nodes) for name in pool.groups}),
            mode=pool.mode,
            paused=pool.paused,
            namespaces=namespaces,
            pod_selector=self.vocabulary.selector(pool.pod_selector),
        )

    def _node_group(self, group: PublicGroup) -> NodeGroupSpec:
        template = Template(spot=group.spot, labels=self.vocabulary.labels(group.template_labels))
        rules = ScalingRules(can_pick_machine=group.can_pick_machine)
        return NodeGroupSpec(name=group.name, kind=group.kind, replicas=group.replicas, template=template, rules=rules)

    def _shape(self, group: PublicGroup) -> Shape | None:
        shape = group.shape
        if shape is None:
            return None
        room = self.vocabulary.amounts(shape.node.room)
        taken = Needs(requests=FrozenMap({CPU: shape.cpu - room.get(CPU, 0), PODS: -1}))  # it is not one more pod
        return Shape(
            allocatable=FrozenMap({**room, CPU: shape.cpu}),
            daemons=(Pod(namespace="", name="DaemonSets", static=True, needs=taken),),
            accelerators=FrozenMap(accelerators_in(room, self.is_accelerator)),
            gpus=shape.gpus,
            labels=self.vocabulary.labels(shape.node.labels),
            taints=self.vocabulary.taints(shape.node.taints),
            mig_profiles=shape.mig_profiles,
            slices_as_gpus=shape.slices_as_gpus,
            shared=shape.shared,
            one_per_container=shape.one_per_container,
            device_memory=shape.device_memory,
            sources=FrozenMap({"labels": Source.LEARNED if shape.learned else Source.CATALOG}),
        )

    def _node(self, name: str, machine: PublicMachine) -> Node:
        room = self.vocabulary.amounts(machine.node.room)
        return Node(
            name=name,
            labels={**self.vocabulary.labels(machine.node.labels), HOSTNAME: name},
            taints=self.vocabulary.taints(machine.node.taints),
            capacity=room,
            allocatable=room,
            cordoned=machine.node.cordoned,
            machine=machine.name,
        )

    def _existing_nodes(self) -> Iterator[Node]:
        for name, machine in self.machines.items():
            if machine.node_name:
                starting = machine.supply and machine.stage not in IN_SERVICE  # its room is what it will have
                yield replace(self.nodes[name], allocatable={}) if starting else self.nodes[name]

    def _others(self, own_pods: Iterable[Pod]) -> Iterator[Pod]:
        own: dict[str, Counter[str]] = {}
        for pod in own_pods:
            if not (pod.finished or pod.part_of_node):
                own.setdefault(pod.node, Counter()).update({**pod.needs.requests, PODS: 1})
        for name, machine in self.machines.items():
            used = Counter(self.vocabulary.amounts(machine.used)) - own.get(name, Counter())
            for namespace, requests in (
                (OTHER_PROJECTS, used),
                (WAITING_PODS, self.vocabulary.amounts(machine.promised)),
            ):
                if requests:
                    # The planner adds one to `pods` for the pod itself.
                    needs = Needs(requests=FrozenMap({**requests, PODS: requests.get(PODS, 0) - 1}))
                    yield Pod(namespace=namespace, name=name, uid=f"{namespace}/{name}", node=name, needs=needs)

    def _storage(self) -> Storage:
        by_digest = {name: volumes for volumes in self.summary.volumes for name in volumes.names}
        known = {}
        for claim in self.own.storage.claims.values():
            if public := by_digest.get(short_digest(claim.volume)):
                affinity, zones = self.vocabulary.terms(public.node_affinity), self.vocabulary.selector(public.zones)
                known[claim.volume] = Volume(name=claim.volume, node_affinity=affinity, zones=zones)
        return replace(self.own.storage, volumes=known)

    def _group(self, group: PublicGroup, pool: Pool | None, snapshot: Snapshot, nodes: Mapping[str, Node]) -> NodeGroup:
        memory = snapshot.memory.groups.get(group.name, NodeGroupMemory())
        machines = [
            MachineState(
                name=each.name,
                group_name=group.name,
                node=nodes[each.node_name or each.name],
                gpus=each.gpus,
                stage=each.stage,
                stage_since=each.since,
            )
            for each in group.machines
            if each.supply
        ]
        return NodeGroup(
            spec=self._node_group(group),
            pool=pool,
            previous=memory,
            mode=(pool and pool.mode) or Mode.ADVISE,
            ready_timeout=READY_TIMEOUT,
            hourly_price=group.price_rank,
            live_machines=group.replicas,
            machines=machines,
            shape=self.shapes[group.name],
            shape_problem=_read(group.shape_problem),
            usual_seconds=group.usual_seconds,
            backoff=memory.backoff,
            advice_only_reason=_read(group.advice_only_reason),
            known_blocker=memory.blocker if isinstance(memory, Obstacles) else None,
        )

    @cached_property
    def unhealthy_nodes(self) -> dict[str, NodeHealth]:
        return {
            name: NodeHealth(
                problem=read_reason(each.health.problem),
                since=0,
                is_supply=each.health.is_supply,
                replace_at=each.health.replace_at,
                blames_node_group=False,
                out_of_service=OutOfService("someone else") if each.health.out_of_service else None,
            )
            for name, each in self.machines.items()
            if each.health
        }

    def is_as_it_is(self, snapshot: Snapshot) -> bool:
        """And not emptied of its workloads and obstacles, as `fit` does to ask what could ever run."""
        return snapshot.policy.min_pod_priority == self.summary.min_pod_priority

    def omits_label(self, key: str) -> bool:
        return key in self.summary.omitted_labels or hidden(key) in self.summary.omitted_labels


def _memory(group: PublicGroup) -> Obstacles:
    # Of a past failure, the planner needs only when it was. If its backoff still lasts, that is the blocker.
    failure = Backoff(failures=1, failed_at=group.failed_at, until=0, cause="", message="")
    return Obstacles(
        machines={
            each.name: MachineMemory(stage=each.stage, since=each.since, requested_at=0) for each in group.machines
        },
        usual_seconds=group.usual_seconds,
        pod_start=group.pod_start,
        backoff=failure if group.failed_at else None,
        blocker=_read(group.blocker),
    )


def _read(reason: PublicReason | None) -> Reason | None:
    return read_reason(reason) if reason else None
