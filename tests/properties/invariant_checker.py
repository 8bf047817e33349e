"""The planner's guarantees, judged from the simulated cluster's own facts and not from the plan."""

import math
from collections import Counter
from contextlib import contextmanager

from gpu_autoscale.model.actions import AnswerProvisioningRequest, Evict, MarkMachine, SetTaints, WriteNodeGroup
from gpu_autoscale.model.nodes import REMOVAL_TAINT, UNHEALTHY_TAINT
from gpu_autoscale.model.pools import READY_TIMEOUT, Mode
from gpu_autoscale.model.reasons.machines import BringUpTimedOut
from tests.properties.world import is_gpu_pod, is_movable

MAX_PLANS = 20_000
MAX_LAUNCHES = 150  # for each node that a pool may have: two for each half hour of backoff, and a margin
MAX_BILLED_ATTEMPTS = 16  # at a MachineSet whose machines never work, after the fault period
MAX_UNHEALTHY_ROUNDS = 8  # in ten hours: six by the backoff, and two for edits of the pool or its template


class Violation(AssertionError):
    pass


def require(condition, invariant, detail):
    if not condition:
        raise Violation(f"{invariant}: {detail}")


class InvariantChecker:
    def __init__(self, world):
        self.world, self.cluster = world, world.cluster
        self.last_write = 0
        self.lagging = ""  # the kind of object whose cache was out of date for the current plan
        self.last_snapshot = None  # as the planner saw it
        self._launches = Counter()  # by MachineSet, billed or not
        self._last_scale_up = {}  # by pool
        self._plans, self._decremented = 0, set()
        self.cluster.machines.watch(self._on_machine)
        self.cluster.pods.watch(self._on_pod)

    def count_plan(self):
        self._plans += 1
        require(self._plans < MAX_PLANS, "becomes idle", "the planner keeps waking")

    @contextmanager
    def checking(self, action):
        """Checks one write: what it asks for, and then what it did to a MachineSet's replicas."""
        before = self.cluster.node_groups.get(action.name) if isinstance(action, WriteNodeGroup) else None
        self._check_action(action)
        yield
        self.last_write = self.cluster.clock.now
        if before is None:
            return
        change = self.cluster.node_groups[before.name].replicas - before.replicas
        require(change == 0 or self.world.may_resize(before.name), "only its own", f"resized {before.name}")
        if change > 0:
            self._last_scale_up[self.world.pool_of(before.name).name] = self.last_write
            self._check_scale_up(before, change)
        elif change < 0:
            self._check_scale_down(before, -change)

    def _check_action(self, action):
        match action:
            case Evict(name=name) if name in self.cluster.pods and is_gpu_pod(self.cluster.pods[name]):
                objection = self.world.movable_work.objection_to(action)
                require(objection is None, "moves only by consent", f"evicted {name}, though {objection}")
                require(not self.world.movable_work.fails_its_job(action), "no eviction fails a Job", f"evicted {name}")
                fits = self.lagging or self.world.movable_work.evicted_pods_fit(action)
                require(fits, "evicted pods fit together", f"evicted {name}")
            case Evict(name=name) if name in self.cluster.pods:
                require(is_movable(self.cluster.pods[name]), "no work lost", f"evicted {name}")
            case MarkMachine(name=name, marked=True) if name in self.cluster.machines:
                require(self.world.may_resize(self.cluster.machines[name].node_group), "only its own", f"marked {name}")
                require(self.world.kind != "NodePool", "only its own", f"marked {name} of a NodePool")
                spared = (
                    not self.world.obstacles.is_updating(name) or self.lagging == "nodes" or name in self.world.stopped
                )
                require(spared or name in self.world.unhealthy.ever, "an update is no fault", f"marked {name}")
                theirs = name in self.cluster.nodes and self.cluster.nodes[name].taken_out_by
                require(not theirs or self.lagging == "nodes", "a quarantined node is theirs", f"marked {name}")
            case AnswerProvisioningRequest(request, conditions) if any(each.type == "Failed" for each in conditions):
                require(not self._empty_pools_could_hold(request), "waits for what may pass", f"failed {request.name}")
            case SetTaints(node=name, taints=taints) if name in self.cluster.nodes:
                had = self.cluster.nodes[name].taints
                will_be_refused = action.resource_version != self.cluster.nodes[name].resource_version
                unchanged = _foreign_taints(had) == _foreign_taints(taints)
                require(unchanged or will_be_refused, "only its own", f"changed others' taints on {name}")
                if set(taints) - set(had):
                    machine = self.cluster.machines.get(name)
                    require(machine and self.world.may_resize(machine.node_group), "only its own", f"tainted {name}")

    def _on_machine(self, before, after):
        # A failed machine cannot be taken out of a NodePool that has others, so its remaking is not ours to stop.
        if after and not before and self.world.may_resize(after.node_group) and self.world.kind != "NodePool":
            self._launches[after.node_group] += 1
            limit = MAX_LAUNCHES * self.world.pool_of(after.node_group).max_nodes
            require(self._launches[after.node_group] <= limit, "no runaway", f"{after.name} was launched")
        elif after and not before:
            self._plans = 0  # a health check may remake someone else's machine for ever, and each causes a plan
        if before and after and after.deleting and not before.deleting and not self._rolled_out(after):
            staying = [pod.name for pod in self.cluster.pods_on(after.node) if not (pod.deleting or pod.static)]
            require(
                not staying or after.name in self.world.stopped, "no work lost", f"{after.name} went with {staying}"
            )
            has_volume = after.node in self.cluster.nodes and after.node in self.cluster.static_objects.storage.volumes
            require(not has_volume, "no volume lost", f"{after.name} was deleted")
            if after.goes_first and not after.marked:
                # The controller deleted a failed Machine and kept the marked one, which needs another decrement.
                self._decremented -= {machine.name for machine in self.cluster.machines_of(after.node_group)}

    def _rolled_out(self, machine):
        return machine.name in self.world.obstacles.rolled_out and not machine.marked

    def _on_pod(self, before, after):
        if after is None or (before and before.node):
            return
        if (machine := self.cluster.machines.get(after.node)) and not self._rolled_out(machine):
            require(not machine.deleting, "no work lost", f"{after.name} landed on {machine.name} as it was deleted")

    def _check_scale_up(self, node_group, bought):
        name, pool = node_group.name, self.world.pool_of(node_group.name)
        live = [machine for machine in self.cluster.machines_of(name) if not machine.deleting]
        if len(live) > node_group.replicas and not node_group.rolling_out:
            cancels_removal = any(self._is_held(machine) for machine in self._being_removed(node_group))
            require(cancels_removal, "safe removal", f"{name} grew during a decrement")
            return
        # A lagging cache may show a pod as waiting when it no longer is. That earns it a node, but never a second one.
        seen_waiting = [pod for pod in self.last_snapshot.pods if not pod.node]
        demands = (self.world.demand(), self.world.demand(seen_waiting))
        wanted = max(sum(count for pod, count in each if self._may_trigger(pod, name)) for each in demands)
        starting = [machine for machine in live if self._is_starting(machine)]
        coming = len(starting) + self._not_yet_created(node_group)
        detail = f"{name} bought {bought} with {coming} coming, for {wanted} pods"
        needed = coming + bought <= wanted + pool.min_nodes + _spares(pool)
        require(needed, "bought once", detail)
        without_instance = sum(map(self._without_instance, pool.node_groups))
        require(self._nodes_left(pool) + without_instance >= 0, "within limits", f"{pool.name} is above maxNodes")
        excused = sum(self._without_instance(each) * hardware.gpus for each, hardware in self.world.hardware.items())
        require(self._gpus_left() + excused >= 0, "within limits", f"{name} went past the GPU cap")

    def _may_trigger(self, pod, node_group):
        """A workload in backoff may still take a pool's spare capacity, which is then refilled."""
        in_backoff = self.world.unhealthy.must_not_scale_up(pod) and not _spares(self.world.pool_of(node_group))
        return self.world.per_node(pod, node_group) and not in_backoff

    def _check_scale_down(self, node_group, lowered):
        pool, marked = self.world.pool_of(node_group.name), self._being_removed(node_group)
        require(not node_group.rolling_out, "safe removal", f"{node_group.name} lowered during a rollout")
        to_zero = lowered == node_group.replicas
        require(to_zero or node_group.kind != "NodePool", "safe removal", f"{node_group.name} lowered, not to zero")
        removable = len(marked) + self._not_yet_created(node_group)
        require(lowered <= removable, "safe removal", f"{node_group.name} lowered without a mark")
        for machine in marked:
            require(machine.name not in self._decremented, "safe removal", f"two decrements for {machine.name}")
            self._decremented.add(machine.name)
            if node := self.cluster.nodes.get(machine.node):
                require(REMOVAL_TAINT in node.taints, "safe removal", f"{node.name} had no removal taint")
                require(
                    not node.cordoned or self.lagging == "nodes",
                    "safe removal",
                    f"{node.name} was cordoned by someone else",
                )
                require(pool.mode is not Mode.GROW_ONLY, "only its own", f"{pool.name} only grows")

    def _being_removed(self, node_group):
        """A NodePool has no marks: lowering its replicas takes every machine."""
        live = [machine for machine in self.cluster.machines_of(node_group.name) if not machine.deleting]
        return [machine for machine in live if machine.marked or node_group.kind == "NodePool"]

    def _empty_pools_could_hold(self, request):
        template = next(each for each in self.cluster.static_objects.pod_templates if each.name == request.name)
        room = sum(
            pool.max_nodes * max(self.world.per_node(template, name) for name in pool.node_groups)
            for pool in self.cluster.pools.values()
        )
        return room >= request.pod_sets[0].count

    def _is_starting(self, machine):
        node = self.cluster.nodes.get(machine.node)
        boot_seconds = min(READY_TIMEOUT, self.world.hardware[machine.node_group].boot)
        young = self.cluster.clock.now - machine.created < boot_seconds
        return young and not (machine.error or machine.marked) and (node is None or not _accelerators(node))

    def _not_yet_created(self, node_group):
        live = [machine for machine in self.cluster.machines_of(node_group.name) if not machine.deleting]
        return max(0, node_group.replicas - len(live))

    def _without_instance(self, name):
        """Of a node group whose launches the provider refuses: those replicas are not billed."""
        if not any(each.startswith(f"{name}-") for each in self.world.faulty_machines):
            return 0
        billed = [each for each in self.cluster.machines_of(name) if each.provider_id or each.node]
        return max(self.cluster.node_groups[name].replicas - len([each for each in billed if not each.deleting]), 0)

    def _nodes_left(self, pool):
        return pool.max_nodes - sum(self.cluster.node_groups[name].replicas for name in pool.node_groups)

    def _gpus_left(self):
        cap, used = self.cluster.static_objects.policy.max_gpus, 0
        for name, node_group in self.cluster.node_groups.items():
            billed = [machine for machine in self.cluster.machines_of(name) if not machine.error]
            used += self.world.hardware[name].gpus * (len(billed) + self._not_yet_created(node_group))
        return math.inf if cap is None else cap - used

    def check_steady_state(self, since):
        """The load has not changed for long, so nothing is moved or added, except where machines keep failing."""
        require(self.world.movable_work.last_move_at < since, "comes to an end", "pods are still moved")
        troubled = self.world.always_failing or self.world.unhealthy.planned
        for name, at in self._last_scale_up.items():
            require(at < since or troubled, "comes to an end", f"{name} still scales up")

    def check_work_ran(self, plan):
        """Long after the last fault, a pod may be waiting only if no working MachineSet can scale up for it."""
        stuck = _groups_with_stuck_machines(plan)
        for pod, pods in self.world.demand():
            for name, hardware in self.world.hardware.items():
                if (
                    name not in stuck
                    and self.world.may_resize(name)
                    and name not in self.world.always_failing
                    and self.world.per_node(pod, name)
                ):
                    nodes = math.ceil(pods / self.world.per_node(pod, name))
                    room = min(self._nodes_left(self.world.pool_of(name)), self._gpus_left() / hardware.gpus)
                    require(nodes > room, "placeable pods run", f"{pod.name} waits, and {name} could take it")

    def check_slow_nodes_were_kept(self, plan):
        """Only a machine with a fault, or one that replaced such a machine, may time out."""
        for event in plan.events:
            if isinstance(event.reason, BringUpTimedOut) and (
                machine := self.cluster.machines.get(event.reason.machine)
            ):
                remembered = plan.memory.groups[machine.node_group].machines[machine.name]
                faulty = [name for name in self.world.faulty_machines if name.startswith(f"{machine.node_group}-")]
                replaces_one = faulty and remembered.requested_at < machine.created - 10
                young = self.cluster.clock.now - machine.created < READY_TIMEOUT
                lost_its_gpus = self._has_gpus(machine)
                excused = (
                    young or replaces_one or lost_its_gpus or self.lagging or machine.name in self.world.faulty_machines
                )
                require(excused, "slow is not dead", f"{machine.name} timed out")

    def check_no_runaway(self, since):
        for name in self.world.always_failing:
            if pool := self.world.pool_of(name):
                billing = [r for machine, r in self.world.cloud.billing.items() if machine.startswith(f"{name}-")]
                billed = len([record for record in billing if record.start > since])
                require(billed <= MAX_BILLED_ATTEMPTS * pool.max_nodes, "no runaway", f"{name} bought {billed}")

    def check_unhealthy_nodes(self):
        """They are replaced, but not without end."""
        unhealthy = self.world.unhealthy
        require(not unhealthy.kept_too_long, "unhealthy nodes go", f"{unhealthy.kept_too_long} stayed")
        for name, machines in unhealthy.bad_machines.items():
            if self.world.may_resize(name):
                limit = MAX_UNHEALTHY_ROUNDS * self.world.pool_of(name).max_nodes
                require(machines <= limit, "replacement is bounded", f"{name} made {machines} unhealthy nodes")

    def check_idle(self, plan):
        """With no work left, each pool is at its minimum or says what keeps each node, and nothing is half done."""
        reports = {m.name: m for pool in plan.pools for each in pool.node_groups for m in each.machines}
        stuck = _groups_with_stuck_machines(plan)
        for pool in self.cluster.pools.values():
            if any(name in self.world.always_failing for name in pool.node_groups) and (
                pool.min_nodes or _spares(pool)
            ):
                continue  # it is right to keep trying to reach its minimum
            own = [
                m for name in pool.node_groups if self.world.may_resize(name) for m in self.cluster.machines_of(name)
            ]
            held = [machine for machine in own if pool.mode is Mode.GROW_ONLY or self._is_held(machine)]
            if self.world.kind == "NodePool":
                held = self._kept_in_node_pools(pool, own, held)
            free = [machine.name for machine in own if machine not in held]
            require(len(free) <= pool.min_nodes + _spares(pool), "returns to its minimum", f"{pool.name} keeps {free}")
            if stuck.isdisjoint(pool.node_groups):
                self._check_minimum_is_met(pool)
            for machine in own:
                if machine.deleting and self.world.kind == "NodePool":  # a health check is remaking it
                    continue
                require(reports[machine.name].reason, "names what holds it", f"{machine.name} stays with no reason")
                node = self.cluster.nodes.get(machine.node)
                clean = node and not {REMOVAL_TAINT, UNHEALTHY_TAINT} & set(node.taints) and not machine.marked
                if node is None and self.world.kind == "NodePool":  # a dead machine can go only with all the others
                    others = self.cluster.machines_of(machine.node_group)
                    clean = any(each.node in self.cluster.nodes for each in others) and machine.node_group in stuck
                require(clean, "nothing left behind", f"{machine.name} is tainted, marked or dead")
            for name in pool.node_groups:
                require(not self.cluster.node_groups[name].removal, "nothing left behind", f"an intent on {name}")
        if not self.world.always_failing:
            require(self.last_write < self.cluster.clock.now - 3600, "becomes idle", "it still writes")

    def _kept_in_node_pools(self, pool, machines, held):
        """A NodePool stays whole if one of its nodes is held, or if the pool would be too small without it."""
        working = Counter(machine.node_group for machine in machines if self._has_gpus(machine))
        kept = {machine.node_group for machine in held}
        kept |= {name for name, size in working.items() if working.total() - size < pool.min_nodes + _spares(pool)}
        for slot in pool.spare_slots:  # a narrower node that stays is of no use to it
            nodes = ((m.node_group, self.cluster.nodes[m.node]) for m in machines if self._has_gpus(m))
            wide = Counter(name for name, node in nodes if _accelerators(node) >= slot.gpus)
            kept |= {name for name, size in wide.items() if wide.total() - size < slot.count}
        return [machine for machine in machines if machine.node_group in kept]

    def _has_gpus(self, machine):
        return machine.node in self.cluster.nodes and _accelerators(self.cluster.nodes[machine.node]) > 0

    def _check_minimum_is_met(self, pool):
        if all(map(self.world.may_resize, pool.node_groups)) and self._gpus_left() == math.inf:
            nodes = pool.max_nodes - self._nodes_left(pool)
            require(nodes >= pool.min_nodes, "returns to its minimum", f"{pool.name} has only {nodes}")

    def _is_held(self, machine):
        return any(not (is_movable(pod) or pod.static) for pod in self.cluster.pods_on(machine.node))


def _spares(pool):
    """The most nodes that its spare capacity can take."""
    return pool.spare_gpus + sum(slot.count for slot in pool.spare_slots)


def _groups_with_stuck_machines(plan):
    return {each.node_group.name for pool in plan.pools for each in pool.problems if each.code == "FailedMachinesStay"}


def _foreign_taints(taints):
    return [taint for taint in taints if not taint.ours]


def _accelerators(node):
    return sum(amount for resource, amount in node.capacity.items() if "/" in resource)
