"""What goes wrong: faults in the cloud and on nodes, pods that come at the worst moment, and a scaler that crashes."""

import math
from functools import partial

from msgspec.structs import replace

from gpu_autoscale.model.actions import WriteNodeGroup
from gpu_autoscale.model.machines import Instance
from gpu_autoscale.model.memory import Memory, Scratch
from gpu_autoscale.model.nodes import HOSTNAME, REMOVAL_TAINT
from gpu_autoscale.model.pods import NodeTerm, Owner
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.reasons.machines import FailedMachinesStay, RemadeTooFast
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.storage import Storage, Volume
from gpu_autoscale.planner.plan import plan
from gpu_autoscale.simulator.cluster.hardware import Fault
from gpu_autoscale.simulator.replay.scaler import SimulatedScaler
from tests import builders
from tests.builders import NOW
from tests.properties.world import FAULT_PERIOD, is_gpu_pod

LONGEST_LAG = 2.5  # seconds for which one cache is behind the others, over any number of plans


class FaultInjector:
    def __init__(self, world):
        self.world, self.cluster, self.clock, self.random = world, world.cluster, world.clock, world.random
        self.interrupted = set()  # machines that the provider took back, with whatever ran on them
        self._fault_rate = self.random.choice([0, 0.1, 0.4])
        self._health_check = self.random.random() < 0.3
        world.cloud.fault_for = self._fault_for
        self.cluster.machines.watch(self._check_health)
        faults = [
            self._interrupt,
            self._lose_gpus,
            self._cordon,
            self._set_error_reason,
            self._advise_for_a_while,
            self._stop,
            self._keep_a_volume,
            self._bind_cpu_pod,
            self._bind_cpu_pod,  # listed twice, to be twice as likely
        ]
        for _ in range(self.random.randint(0, 8)):
            fault = self.random.choice(faults)
            self.clock.at(NOW + self.random.uniform(0, FAULT_PERIOD), partial(self._inject, fault))

    @property
    def active(self):
        """Whether new faults may still begin."""
        return self.clock.now < NOW + FAULT_PERIOD

    def bind_gpu_pod(self, name):
        """A GPU pod with spec.nodeName, which no taint stops."""
        node = self.cluster.nodes.get(name)
        resource = next((r for r in node.allocatable if "/" in r), None) if node else None
        if resource and not any(map(is_gpu_pod, self.cluster.pods_on(name))):
            self._bind(builders.pod(resource=resource), name, self.random.uniform(5, 900))

    def _bind(self, pod, node, run_seconds):
        self.world.workloads.add(
            replace(pod, name=f"direct{len(self.world.workloads.submitted)}", node=node), run_seconds
        )

    def _fault_for(self, machine):
        by_chance = None
        if self.active and self.random.random() < self._fault_rate:
            by_chance = self.random.choice(list(Fault))
        fault = self.world.always_failing.get(machine.node_group, by_chance)
        if fault:
            self.world.faulty_machines.add(machine.name)
        return fault

    def _check_health(self, before, after):
        """A MachineHealthCheck deletes a failed Machine, and its MachineSet makes another."""
        if self._health_check and after and after.error and not (before and before.error):
            self.clock.after(self.random.choice([0.1, 5]), lambda: self.world.cloud.delete(after.name))

    def follow_advice(self, decided):
        """No scaler can safely get ahead of every health check. An administrator pauses it, once a pool says so."""
        stuck = (each for pool in decided.pools for each in pool.problems if isinstance(each, FailedMachinesStay))
        if any(isinstance(each.because, RemadeTooFast) for each in stuck):
            self._health_check = self.world.obstacles.quick_health_check = False

    def _inject(self, fault):
        machines = [machine for machine in self.cluster.machines.values() if self._may_be_hit(machine)]
        if machines:
            fault(self.random.choice(machines).name)

    def _may_be_hit(self, machine):
        """Once replicas are lowered, the scaler has no say until the MachineSet controller has deleted a Machine.

        No autoscaler could handle a fault in that moment, so none is injected then.
        """
        removal = self.cluster.node_groups[machine.node_group].removal
        scaling_down = removal is not None and removal.lowered
        return machine.node in self.cluster.nodes and not machine.deleting and not scaling_down

    def _later(self, undo):
        self.clock.after(self.random.choice([30, 600, 3000]), undo)

    def _interrupt(self, name):
        self.interrupted.add(name)
        if not self.cluster.machines[name].usable_at:
            self.world.faulty_machines.add(name)
        self.world.cloud.interrupt(name)

    def _stop(self, name):
        """The instance is stopped. Its pods are lost, and stay on the Node until the Machine is deleted."""
        if not self.cluster.machines[name].usable_at or self.world.obstacles.is_updating(name):
            return
        self.world.stopped.add(name)
        self.cluster.nodes.change(name, ready=False, silent_since=self.clock.now)
        self.cluster.machines.change(name, instance=Instance.STOPPED)
        self.clock.after(3 * 3600, lambda: self._start_again(name))

    def _start_again(self, name):
        if name in self.cluster.nodes and self._may_be_hit(self.cluster.machines[name]):
            self.world.stopped.discard(name)
            self.cluster.nodes.change(name, ready=True, silent_since=0)
            self.cluster.machines.change(name, instance=Instance.UNKNOWN)

    def _keep_a_volume(self, name):
        """A pod on the node has made a volume on its disks, which stays for some hours after the pod has gone."""
        if any(map(is_gpu_pod, self.cluster.pods_on(name))) and not self.cluster.machines[name].marked:
            affinity = (NodeTerm((Requirement(HOSTNAME, "In", (name,)),)),)
            self._set_volume(name, Volume(name=name, node_affinity=affinity, node_local=True, bound=True))
            self.clock.after(self.random.uniform(3600, 14_400), lambda: self._set_volume(name, None))

    def _set_volume(self, name, volume):
        objects = self.cluster.static_objects
        volumes = {key: each for key, each in {**objects.storage.volumes, name: volume}.items() if each}
        self.cluster.static_objects = replace(objects, storage=Storage(volumes=volumes))
        self.cluster.nodes.change(name)  # so that there is a plan

    def _lose_gpus(self, name):
        had = self.cluster.nodes[name].allocatable
        if any("/" in resource and amount for resource, amount in had.items()):
            self.cluster.nodes.change(name, allocatable={r: 0 if "/" in r else amount for r, amount in had.items()})
            self._later(lambda: self.cluster.nodes.change(name, allocatable=had))

    def _cordon(self, name):
        if self.world.obstacles.is_updating(name):
            return  # the operator that updates it owns both fields until it is done
        self.cluster.nodes.change(name, cordoned=True, updating=self.random.random() < 0.5)
        self._later(lambda: self._uncordon(name))

    def _uncordon(self, name):
        if self.world.obstacles.is_updating(name):
            return
        if name in self.cluster.machines and not self.cluster.machines[name].deleting:
            self.cluster.nodes.change(name, cordoned=False, updating=False)

    def _set_error_reason(self, name):
        """An errorReason on a working Machine makes it tie with one that is marked for deletion."""
        if self.world.kind != "MachineSet":
            return
        self.cluster.machines.change(name, goes_first=True)
        self._later(lambda: self._clear_error_reason(name))

    def _clear_error_reason(self, name):
        if name not in self.interrupted:
            self.cluster.machines.change(name, goes_first=False)

    def _advise_for_a_while(self, name):
        pool = self.world.pool_of(self.cluster.machines[name].node_group)
        if pool and pool.mode is not Mode.ADVISE:
            self.cluster.pools.change(pool.name, mode=Mode.ADVISE, generation=pool.generation + 1)
            self._later(lambda: self.cluster.pools.change(pool.name, mode=pool.mode, generation=pool.generation + 2))

    def _bind_cpu_pod(self, name):
        """A pod without GPUs lands on the node. Only a ReplicaSet's may be evicted."""
        owner = self.random.choice(
            [None, Owner("Job", "chore"), Owner("ReplicaSet", "web"), Owner("ReplicaSet", "web")]
        )
        self._bind(
            builders.pod(gpus=0, cpu=0.1, memory_gib=0.1, owner=owner), name, self.random.choice([900, math.inf])
        )


class FaultyScaler(SimulatedScaler):
    """Its caches lag. Its writes fail, or succeed with the response lost. It is killed between them."""

    def __init__(self, faults, checker):
        super().__init__(faults.cluster)
        self._faults, self._checker, self._random = faults, checker, faults.random
        self._fault_rate = self._random.choice([0, 0.03, 0.15])
        self._stored, self._down_until = Memory(), 0
        self._previous_snapshot, self._lags_until = None, 0  # what a lagging cache shows, and until when

    def run_once(self):
        if self.cluster.clock.now < self._down_until:
            return
        self._stored = self.memory  # a plan's memory is saved only after its writes
        self._checker.count_plan()
        super().run_once()

    def decide(self):
        clock, snapshot = self.cluster.clock, self.cluster.snapshot(self.memory)
        snapshot = replace(snapshot, pods=(*snapshot.pods, *self._faults.world.unhealthy.failed_pods))
        if clock.now >= self._lags_until:
            self._checker.lagging = ""
            if self._previous_snapshot and self._fault_occurs():
                self._checker.lagging = self._random.choice(("pods", "nodes", "machines"))
                self._lags_until = clock.now + self._random.uniform(0.1, LONGEST_LAG)
                clock.at(self._lags_until, self.run_once)  # the cache catches up
        if kind := self._checker.lagging:
            snapshot = replace(snapshot, **{kind: getattr(self._previous_snapshot, kind)})
        self._previous_snapshot = self._checker.last_snapshot = snapshot
        decided = plan(snapshot, clock.now)
        self._checker.check_slow_nodes_were_kept(decided)
        self._faults.follow_advice(decided)
        return decided

    def write(self, action):
        # A write's response goes into the cache of its own kind. A lagging cache of another kind lags on.
        if not isinstance(action, WriteNodeGroup):
            self._previous_snapshot, self._lags_until = None, 0
        if self.cluster.clock.now < self._down_until:
            return False
        if self._fault_occurs():
            self._crash()
            return False
        if self._fault_occurs():
            return False  # the request never reached the API server
        scales_down = isinstance(action, WriteNodeGroup) and action.recheck
        if scales_down and self._faults.active and self._random.random() < 0.2:
            for name in action.recheck.nodes[:1]:
                self._faults.bind_gpu_pod(name)
        with self._checker.checking(action):
            done = super().write(action)
        if done and REMOVAL_TAINT in getattr(action, "taints", ()) and self._fault_occurs():
            self._faults.bind_gpu_pod(action.node)
        if done and self._fault_occurs():
            return False  # the write was made, but its response was lost
        return done

    def _fault_occurs(self):
        """A new random draw on each call."""
        return self._faults.active and self._random.random() < self._fault_rate

    def _crash(self):
        """Loses all that was not saved, and restarts a little later."""
        self.memory = replace(self._stored, scratch=Scratch())
        self._down_until = self.cluster.clock.now + self._random.uniform(1, 30)
        self.cluster.clock.at(self._down_until, self.run_once)
