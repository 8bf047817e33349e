"""A hand-driven cluster: a test moves each machine itself, and the planner's writes are applied as they come."""

import itertools

from msgspec.structs import replace

from gpu_autoscale.model import actions
from gpu_autoscale.model.memory import Memory, Scratch
from gpu_autoscale.model.nodes import REMOVAL_TAINT
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.plan import plan
from gpu_autoscale.planner.removal.recheck import recheck
from gpu_autoscale.simulator.cluster import delete_policy
from tests import builders
from tests.builders import NOW

LONG_AGO = NOW - 86_400
BROUGHT_UP = {"feature.node.kubernetes.io/pci-10de.present": "true", "nvidia.com/gpu.present": "true"}


class FakeCluster:
    def __init__(self, *pools, sets=None, **snapshot):
        self.pools = list(pools or [builders.pool()])
        self.sets = {each.name: each for each in sets or [builders.machine_set()]}
        self.machines, self.nodes, self.pods, self.provisioning_requests = {}, {}, {}, {}
        self.extra, self.memory, self.now = snapshot, Memory(), NOW
        self.writes, self.events, self.made = [], [], 0
        self.controller_runs = True
        self._versions = itertools.count(1000)

    def add(self, *pods):
        self.pods |= {pod.name: pod for pod in pods}
        return self

    def change(self, table, name, **fields):
        if hasattr(table[name], "resource_version"):
            fields = {"resource_version": str(next(self._versions)), **fields}
        table[name] = replace(table[name], **fields)

    def running(self, name, node_group="whole", **node):
        """A machine that has been usable for a day."""
        self.machines[name] = builders.machine(name, node_group, created=LONG_AGO, usable_at=LONG_AGO)
        self.change(self.sets, node_group, replicas=self.sets[node_group].replicas + 1)
        self.join(name, **node)
        return self

    def join(self, name, labels=BROUGHT_UP, **node):
        template = self.sets[self.machines[name].node_group].template
        node = {"zone": template.zone, "taints": template.taints, **node}
        self.nodes[name] = builders.node(name, labels={**template.labels, **labels}, **node)
        self.change(self.machines, name, node=name)

    def restart(self):
        self.memory = replace(self.memory, scratch=Scratch())

    def look(self):
        snapshot = Snapshot(
            pools=self.pools,
            node_groups=list(self.sets.values()),
            machines=list(self.machines.values()),
            nodes=list(self.nodes.values()),
            pods=list(self.pods.values()),
            provisioning_requests=list(self.provisioning_requests.values()),
            memory=self.memory,
            **self.extra,
        )
        self.plan = plan(snapshot, self.now)
        self.memory = self.plan.memory
        return self.plan

    def settle(self):
        """Plan and write until there is nothing left to do at this moment."""
        for _ in range(20):
            made = self.look()
            self.events += made.events
            for step in made.steps:
                if all(map(self.apply, step.actions)):
                    self.events += step.events
            if made.steps and self.controller_runs:
                self.look()
            if not self.reconcile() and not made.steps and made.wake_at != self.now:
                return self
        raise AssertionError(f"the planner keeps writing: {made.steps}")

    def wait(self, seconds):
        """Let time pass, planning only when the planner asked to be woken."""
        end = self.now + seconds
        while (wake_at := self.settle().plan.wake_at) is not None and wake_at <= end:
            self.now = wake_at
        self.now = end
        return self

    def reconcile(self):
        """Do the MachineSet controller's work, and say whether there was any."""
        if not self.controller_runs:
            return False
        before = set(self.machines)
        for node_group in self.sets.values():
            own = [machine for machine in self.machines.values() if machine.node_group == node_group.name]
            # The Machine API breaks ties in any order. The worst for the planner is that its marked Machine stays.
            own.sort(key=lambda machine: machine.marked)
            missing, surplus = delete_policy.reconcile(node_group, own, self.now)
            for _ in range(missing):
                self.made += 1
                name = f"{node_group.name}-{self.made}"
                self.machines[name] = builders.machine(name, node_group.name, created=self.now)
            if node_group.rolling_out:  # its extra Machines are surge
                continue
            for machine in surplus:
                del self.machines[machine.name]
                self.nodes.pop(machine.node, None)
        return before != set(self.machines)

    def is_stale(self, action):
        """Whether the API server would refuse the write for its resourceVersion."""
        match action:
            case actions.WriteNodeGroup():
                return action.resource_version != self.sets[action.name].resource_version
            case actions.SetTaints():
                return action.resource_version != self.nodes[action.node].resource_version
            case actions.AnswerProvisioningRequest(provisioning_request=seen):
                return seen.resource_version != self.provisioning_requests[seen.name].resource_version
        return False

    def apply(self, action):
        if self.is_stale(action):
            return False
        match action:
            case actions.WriteNodeGroup(name=name):
                if recheck(action, self.sets[name], list(self.machines.values()), list(self.pods.values())):
                    return False
                replicas = self.sets[name].replicas if action.replicas is None else action.replicas
                self.change(self.sets, name, replicas=replicas, removal=action.removal, resized=action.resized)
            case actions.MarkMachine():
                self.change(self.machines, action.name, marked=action.marked)
            case actions.RecordUsable():
                self.change(self.machines, action.machine, usable_at=action.at or 0)
            case actions.SetTaints():
                self.change(self.nodes, action.node, taints=action.taints)
            case actions.Evict():
                del self.pods[action.name]
            case actions.AnswerProvisioningRequest():
                self.change(self.provisioning_requests, action.provisioning_request.name, conditions=action.conditions)
        self.writes.append(action)
        return True

    @property
    def replicas(self):
        return {name: each.replicas for name, each in self.sets.items() if each.replicas}

    @property
    def reports(self):
        return {m.name: m for pool in self.plan.pools for each in pool.node_groups for m in each.machines}

    def verdict(self, name="pod"):
        return self.plan.verdicts[f"team/{name}"].reason

    def said(self, code):
        return [event.reason.words(self.now) for event in self.events if event.reason.code == code]

    def has_removal_taint(self, name):
        return REMOVAL_TAINT in self.nodes[name].taints
