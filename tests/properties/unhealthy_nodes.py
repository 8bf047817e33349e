"""Unhealthy nodes in a random history: single ones, whole MachineSets of them, and a pod that fills disks."""

import itertools
import random
from collections import Counter, defaultdict, deque
from functools import partial

from msgspec.structs import replace

from gpu_autoscale.model.health import FailureCause, KubeletFailure, NodeCondition
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import Owner
from gpu_autoscale.model.pools import READY_TIMEOUT, Mode
from tests import builders
from tests.builders import NOW

SHARE_OF_HISTORIES = 0.4
HOUR = 3600
LONG_FAULT, LASTING_FAULTS_END = 4 * HOUR, NOW + 10 * HOUR
DISK_PRESSURE = Taint("node.kubernetes.io/disk-pressure")
FILLER = Owner("ReplicaSet", "filler")


class UnhealthyNodes:
    def __init__(self, world, seed, period):
        self._world, self._cluster, self._clock = world, world.cluster, world.clock
        self._random = rng = random.Random(f"unhealthy {seed}")  # of its own, so that a seed's other choices stay
        self.planned = set()  # lets a test pick the histories that concern it
        self.ever = set()  # the nodes that have had a fault
        self.bad_machines = Counter()  # by MachineSet, of those whose every new node is unhealthy
        self.kept_too_long = []
        self._rejecting, self._bad_sets = set(), {}
        self._failed = defaultdict(partial(deque, maxlen=4))  # pods, by node
        self._last_busy, self._evicted_at = {}, []
        self._serials = itertools.count()
        if rng.random() > SHARE_OF_HISTORIES:
            return
        self._cluster.pods.watch(self._on_pod)
        self._cluster.nodes.watch(self._on_node)
        faults = [self._reject, self._lose_one_gpu, self._flap, self._report_a_fault, self._press, self._quarantine]
        for _ in range(rng.randint(1, 4)):
            fault, seconds = rng.choice(faults), rng.choice([120, 3000, LONG_FAULT])
            self._clock.at(NOW + rng.uniform(0, period), partial(self._hit_a_node, fault, seconds))
            if seconds == LONG_FAULT:
                self.planned.add("quarantine" if fault == self._quarantine else "lasting fault")
        of_new_nodes = [self._reject, self._reject, self._lose_one_gpu, self._report_a_fault, self._press, self._flap]
        for name in world.hardware:
            if rng.random() < 0.2:
                self._bad_sets[name] = rng.choice(of_new_nodes)
                self.planned.add("bad MachineSet")
        if rng.random() < 0.25:
            world.workloads.submit(builders.pod("filler", owner=FILLER), NOW + rng.uniform(0, period), 600)
            self.planned.add("disk filler")
        self._clock.at(LASTING_FAULTS_END + 1, self._restore_all_gpus)

    @property
    def failed_pods(self):
        """The simulated API server holds only unfinished pods."""
        return tuple(pod for node, pods in self._failed.items() if node in self._cluster.nodes for pod in pods)

    def must_not_scale_up(self, pod):
        """Its workload has just been evicted from a pool's node, and not for the first time."""
        return pod.owner == FILLER and len(self._evicted_at) > 1 and self._clock.now < self._evicted_at[-1] + 600

    # What kubelets and controllers do

    def _on_node(self, before, after):
        machine = self._cluster.machines.get(after.name) if before and after else None
        is_new = machine and not _gpus(before.capacity) and _gpus(after.capacity)
        if is_new and machine.node_group in self._bad_sets and self._clock.now < LASTING_FAULTS_END:
            self.bad_machines[machine.node_group] += 1
            self.ever.add(after.name)
            self._clock.after(0, partial(self._bad_sets[machine.node_group], after.name, LASTING_FAULTS_END))

    def _on_pod(self, before, after):
        pod = after or before
        if pod.node:
            self._last_busy[pod.node] = self._clock.now
        if after and after.node and not (before and before.node) and _gpus(after.needs.requests):
            if after.node in self._rejecting:
                self._clock.after(0, partial(self._fail, after.name, FailureCause.DEVICE_ERROR))
            elif after.owner == FILLER and self._clock.now < LASTING_FAULTS_END - 600:
                self._clock.after(300, partial(self._fill_the_disk, after.name))

    def _fail(self, name, cause):
        pod, now = self._cluster.pods.get(name), self._clock.now
        if pod is None:
            return
        self._failed[pod.node].append(replace(pod, finished=True, failure=KubeletFailure(cause, now, "it failed")))
        self._cluster.pods.remove(name)
        if pod.owner and not (pod.gang or pod.provisioning_request or pod.deleting):
            again = replace(pod, name=f"again{next(self._serials)}", node="", started=0)
            self._world.workloads.submit(again, now + self._random.choice([5, 90]), 600)

    def _fill_the_disk(self, name):
        if (pod := self._cluster.pods.get(name)) and pod.node in self._cluster.machines:
            self.ever.add(pod.node)
            self._fail(name, FailureCause.NODE_PRESSURE)
            self._press(pod.node, self._clock.now + 300)
            if self._world.pool_of(self._cluster.machines[pod.node].node_group):
                self._evicted_at.append(self._clock.now)

    # The faults

    def _hit_a_node(self, fault, seconds):
        node = self._world.obstacles.a_working_node()
        if node and not (node.gpu_fault or node.pressure):  # the end of the first fault would also end the second
            self.ever.add(node.name)
            if seconds == LONG_FAULT and fault in (self._flap, self._report_a_fault, self._press):
                self._clock.after(seconds - 1, partial(self._note_if_kept, node.name))
            fault(node.name, self._clock.now + seconds)

    def _set_until(self, name, until, **fields):
        self._cluster.nodes.change(name, **fields)
        cured = {field: getattr(builders.node(), field) for field in fields}
        self._clock.at(until, partial(self._cluster.nodes.change, name, **cured))

    def _reject(self, name, until):
        self._rejecting.add(name)
        self._clock.at(until, partial(self._rejecting.discard, name))

    def _lose_one_gpu(self, name, until):
        self._offer(name, lambda capacity: max(capacity - 1, 1))
        self._clock.at(until, partial(self._offer, name, lambda capacity: capacity))

    def _flap(self, name, until):
        if name in self._cluster.nodes and self._clock.now < until:
            self._offer(name, lambda capacity: 0)
            self._clock.after(30, partial(self._offer, name, lambda capacity: capacity))
            self._clock.after(240, partial(self._flap, name, until))

    def _offer(self, name, allocatable_of):
        node = self._cluster.nodes.get(name)
        if node and not self._world.obstacles.is_updating(name):
            gpus = {each: allocatable_of(capacity) for each, capacity in node.capacity.items() if "/" in each}
            self._cluster.nodes.change(name, allocatable={**node.allocatable, **gpus})

    def _restore_all_gpus(self):
        """Another kind of fault, when it ended, may have put back the allocatable of an unhealthy node."""
        for name in sorted(self.ever):
            self._offer(name, lambda capacity: capacity)

    def _report_a_fault(self, name, until):
        self._set_until(name, until, gpu_fault=NodeCondition("GpuMemWatch", self._clock.now))

    def _quarantine(self, name, until):
        self._report_a_fault(name, until)
        self._set_until(name, until, taken_out_by="NVSentinel")

    def _press(self, name, until):
        def set_taint(*added):
            if node := self._cluster.nodes.get(name):
                others = (taint for taint in node.taints if taint != DISK_PRESSURE)
                self._cluster.nodes.change(name, taints=(*others, *added))

        self._set_until(name, until, pressure=NodeCondition("DiskPressure", self._clock.now))
        set_taint(DISK_PRESSURE)
        self._clock.at(until, set_taint)

    def _note_if_kept(self, name):
        """The only node of a pool in Scale mode to have had a fault is gone by now, if it has long been empty."""
        machine = self._cluster.machines.get(name)
        if machine is None or not self._world.may_resize(machine.node_group):
            return
        pool = self._world.pool_of(machine.node_group)
        alone = len(self.ever) == 1 and not self._cluster.nodes[name].taken_out_by
        empty = all(pod.static for pod in self._cluster.pods_on(name))
        long_empty = empty and self._last_busy.get(name, 0) < self._clock.now - 2 * READY_TIMEOUT
        if alone and long_empty and pool.mode is not Mode.GROW_ONLY:
            self.kept_too_long.append(name)


def _gpus(resources):
    return sum(amount for name, amount in resources.items() if "/" in name)
