"""Slow and outdated nodes in a random history, and obstacles that pass: updates, taints and an absent scheduler."""

import random
from functools import partial

from msgspec.structs import replace

from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.simulator.cluster.scheduler import Scheduler
from tests.builders import NOW

SHARE_OF_HISTORIES = 0.5
STATUS_TAINT = Taint("status-taint.cluster-autoscaler.kubernetes.io/maintenance")
DRIVER_REBUILD = 900  # after an update, and within readyTimeout


class PausableScheduler(Scheduler):
    away_until = 0

    def _schedule(self):
        if self._cluster.clock.now < self.away_until:
            self._timer.set(self.away_until)
        else:
            super()._schedule()


class PassingObstacles:
    def __init__(self, world, seed, period):
        self._world, self._cluster, self._clock = world, world.cluster, world.clock
        self._random = rng = random.Random(f"obstacles {seed}")  # of its own, so that a seed's other choices stay
        self._updated_until = {}  # by node: when its driver is back
        self._altered = set()  # MachineSets whose Machines a webhook alters
        self.quick_health_check = False
        self.rolled_out = set()  # the machines that a rollout created or deleted
        if rng.random() > SHARE_OF_HISTORIES:
            return
        for name, hardware in world.hardware.items():
            if rng.random() < 0.2:  # no stage takes readyTimeout, and the whole takes up to twice that
                world.hardware[name] = replace(hardware, boot=rng.uniform(1300, 2400))
            if rng.random() < 0.1:
                self._altered.add(name)
        self.quick_health_check = rng.random() < 0.4
        self._cluster.machines.watch(self._on_machine)
        obstacles = [self._update_a_node, self._taint_a_node, self._pause_the_scheduler, self._change_a_template]
        for _ in range(rng.randint(1, 6)):
            self._clock.at(NOW + rng.uniform(0, period), rng.choice(obstacles))

    def is_updating(self, node):
        """With its driver's rebuild. The provider may take a node back meanwhile."""
        return node in self._cluster.nodes and self._clock.now < self._updated_until.get(node, 0)

    def _on_machine(self, before, after):
        if after and not before and after.node_group in self._altered:
            self._clock.after(0, lambda: self._cluster.machines.change(after.name, template="altered"))
        # A MachineHealthCheck that has the Machine deleted, and gone, before the next plan.
        failed = after and after.error and not after.node and not (before and before.error)
        if failed and self.quick_health_check and self._world.may_resize(after.node_group):
            self._clock.after(0, lambda: self._cluster.machines.remove(after.name))

    def a_working_node(self):
        """None that is being scaled down: no autoscaler could handle a fault in the moment before its deletion."""
        names = [
            machine.node
            for machine in self._cluster.machines.values()
            if machine.usable_at and not (machine.marked or machine.deleting) and machine.node in self._cluster.nodes
        ]
        nodes = [self._cluster.nodes[name] for name in names if not self.is_updating(name)]
        nodes = [node for node in nodes if node.allocatable == node.capacity and not node.cordoned]
        return self._random.choice(nodes) if nodes else None

    def _update_a_node(self):
        if node := self.a_working_node():
            seconds, change = self._random.choice([300, 1100, 3000]), partial(self._cluster.nodes.change, node.name)
            without_gpus = {name: 0 if "/" in name else amount for name, amount in node.allocatable.items()}
            change(updating=True, cordoned=True, allocatable=without_gpus)
            self._updated_until[node.name] = self._clock.now + seconds + DRIVER_REBUILD
            self._clock.after(seconds, lambda: change(updating=False, cordoned=False))
            self._clock.after(seconds + DRIVER_REBUILD, lambda: change(allocatable=node.allocatable))

    def _taint_a_node(self):
        if node := self.a_working_node():
            self._cluster.nodes.change(node.name, taints=(*node.taints, STATUS_TAINT))
            self._clock.after(self._random.choice([120, 2000]), partial(self._lift_the_taint, node.name))

    def _lift_the_taint(self, name):
        if node := self._cluster.nodes.get(name):
            self._cluster.nodes.change(name, taints=tuple(taint for taint in node.taints if taint != STATUS_TAINT))

    def _pause_the_scheduler(self):
        self._world.scheduler.away_until = self._clock.now + self._random.choice([90, 900, 2400])

    def _change_a_template(self):
        node_group = self._random.choice(list(self._cluster.node_groups.values()))
        template = replace(node_group.template, fingerprint=f"changed at {self._clock.now}")
        if node_group.rolling_out or (node_group.removal and node_group.removal.lowered):
            return
        rolls_out = node_group.kind != "MachineSet"
        self._cluster.node_groups.change(node_group.name, template=template, rolling_out=rolls_out)
        if rolls_out:
            self._clock.run_steps(self._roll_out(node_group.name))

    def _roll_out(self, name):
        """With a surge of one: a new Machine comes, and then an old one goes with whatever runs on it."""
        for old in [machine.name for machine in self._cluster.machines_of(name) if not machine.deleting]:
            self.rolled_out.add(self._world.cloud.launch(self._cluster.node_groups[name]))
            yield self._world.hardware[name].boot + 30
            self.rolled_out.add(old)
            self._world.cloud.delete(old)
            yield self._world.cloud.teardown + 1
        self._cluster.node_groups.change(name, rolling_out=False)
