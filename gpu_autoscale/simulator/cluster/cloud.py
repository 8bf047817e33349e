"""The simulated Machine API, cloud and GPU Operator: machines come, are brought up, go, and are billed."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from gpu_autoscale.model.base import Labels
from gpu_autoscale.model.machines import GroupKind, Instance, Machine, NodeGroupSpec, ProviderError
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.cluster.clock import Timer
from gpu_autoscale.simulator.cluster.delete_policy import reconcile
from gpu_autoscale.simulator.cluster.hardware import (
    MIG_CONFIG,
    MIG_STATE,
    NFD_LABELS,
    OPERATOR_LABELS,
    Fault,
    SimulatedHardware,
)

_PROVIDER_ERRORS = {
    Fault.QUOTA: ProviderError("Quota", "the account's limit for this instance type is used up"),
    Fault.STOCK_OUT: ProviderError("Capacity", "the zone has no such instance to offer"),
}


@dataclass(slots=True)
class BillingRecord:
    """The time for which one machine is paid."""

    hardware: SimulatedHardware
    start: float
    end: float | None = None

    def hours(self, now: float) -> float:
        end = now if self.end is None else self.end
        return (end - self.start) / 3600


class SimulatedCloud:
    def __init__(self, cluster: SimulatedCluster, hardware: Mapping[str, SimulatedHardware]) -> None:
        self.hardware = hardware  # by MachineSet
        self.billing: dict[str, BillingRecord] = {}  # by machine
        self.peak_nodes = 0
        self.fault_for: Callable[[Machine], Fault | None] = lambda machine: None
        self.controller_lag = 0.0  # of the MachineSet controller
        self.teardown = 10.0  # from a Machine's deletion to the end of its bill
        self._cluster, self._clock = cluster, cluster.clock
        self._serials = {name: itertools.count(1) for name in hardware}
        self._timer = Timer(cluster.clock, self._reconcile)
        cluster.node_groups.watch(self._wake)
        cluster.machines.watch(self._wake)

    def billed_gpu_hours(self) -> float:
        return sum(record.hardware.gpus * record.hours(self._clock.now) for record in self.billing.values())

    def cost(self) -> float | None:
        """None unless every MachineSet has a price."""
        if any(hardware.hourly_price is None for hardware in self.hardware.values()):
            return None
        return sum((each.hardware.hourly_price or 0) * each.hours(self._clock.now) for each in self.billing.values())

    def start_with(self, name: str, nodes: int) -> None:
        """Adds nodes that are usable already."""
        hardware, node_group = self.hardware[name], self._cluster.node_groups[name]
        self._cluster.node_groups.change(name, replicas=node_group.replicas + nodes)
        for _ in range(nodes):
            machine = self._create(node_group)
            self.billing[machine.name] = BillingRecord(hardware, self._clock.now)
            self._join(machine, node_group)
            self._cluster.nodes.put(hardware.usable_node(self._cluster.nodes[machine.name]))

    def launch(self, node_group: NodeGroupSpec) -> str:
        """Creates a Machine, starts its bring-up, and returns its name."""
        machine = self._create(node_group)
        self._clock.run_steps(self._while_alive(machine.name, self._bring_up(machine, node_group)))
        return machine.name

    def delete(self, name: str) -> None:
        """Deletes a Machine, with whatever runs on it."""
        if name in self._cluster.machines and not self._cluster.machines[name].deleting:
            self._cluster.machines.change(name, deleting=True)
            self._cluster.nodes.change(name, cordoned=True)
            self._clock.after(self.teardown, lambda: self._finish_deletion(name))

    def interrupt(self, name: str) -> None:
        """The provider takes back a spot instance. Its Machine fails, and still counts as a replica."""
        self._terminate(name)
        self._fail(name, ProviderError("Other", "the instance is gone"), for_good=True)
        self._cluster.machines.change(name, instance=Instance.GONE)

    def _fail(self, name: str, error: ProviderError, *, for_good: bool) -> None:
        """Only in the Machine API does a failed Machine tie with one that is marked for deletion."""
        group = self._cluster.node_groups[self._cluster.machines[name].node_group]
        self._cluster.machines.change(name, error=error, goes_first=for_good and group.kind is GroupKind.MACHINE_SET)

    def _wake(self, before: object, after: object) -> None:
        self._timer.set(self._clock.now + self.controller_lag)

    def _reconcile(self) -> None:
        for node_group in self._cluster.node_groups.values():
            if node_group.paused:
                continue
            machines = self._cluster.machines_of(node_group.name)
            live = [machine for machine in machines if not machine.deleting]
            deleting = [machine for machine in machines if machine.deleting]
            if len(live) > node_group.replicas:
                self._cluster.random.shuffle(live)  # the Machine API breaks ties in no defined order
            missing, surplus = reconcile(node_group, live + deleting, self._clock.now)
            if node_group.rolling_out:  # its extra Machines are surge, and whatever drives the rollout deletes them
                surplus = []
            for _ in range(missing):
                self.launch(node_group)
            for machine in surplus:
                self.delete(machine.name)

    def _create(self, node_group: NodeGroupSpec) -> Machine:
        name = f"{node_group.name}-{next(self._serials[node_group.name])}"
        template = node_group.template.fingerprint
        machine = Machine(name=name, uid=name, node_group=node_group.name, created=self._clock.now, template=template)
        self._cluster.machines.put(machine)
        self.peak_nodes = max(self.peak_nodes, sum(each.replicas for each in self._cluster.node_groups.values()))
        return machine

    def _while_alive(self, name: str, steps: Iterator[float]) -> Iterator[float]:
        """Stops the steps once the machine has failed or is being deleted."""
        for seconds in steps:
            yield seconds
            machine = self._cluster.machines.get(name)
            if machine is None or machine.deleting or machine.error:
                return

    def _bring_up(self, machine: Machine, node_group: NodeGroupSpec) -> Iterator[float]:
        """Yields the seconds that each stage takes. Together they are the hardware's boot time."""
        name = machine.name
        hardware = self.hardware[node_group.name]
        fault = self.fault_for(machine)
        if fault in _PROVIDER_ERRORS:
            yield 0.02 * hardware.boot
            self._fail(name, _PROVIDER_ERRORS[fault], for_good=fault is Fault.QUOTA)
            return
        self.billing[name] = BillingRecord(hardware, self._clock.now)
        self._cluster.machines.change(name, provider_id=f"simulated:///{name}")
        yield 0.4 * hardware.boot
        if fault is Fault.NEVER_JOINS:
            return
        self._join(machine, node_group)
        yield 0.05 * hardware.boot
        if fault is not Fault.NEVER_LABELLED:
            yield from self._install_gpu_stack(name, hardware, fault)

    def _join(self, machine: Machine, node_group: NodeGroupSpec) -> None:
        name, hardware = machine.name, self.hardware[node_group.name]
        self._cluster.nodes.put(hardware.joined_node(machine, node_group, self._clock.now))
        self._cluster.machines.change(name, node=name)
        for pod in hardware.daemons:
            self._cluster.pods.put(replace(pod, name=f"{pod.name}-{name}", uid=f"{pod.name}-{name}", node=name))

    def _install_gpu_stack(self, name: str, hardware: SimulatedHardware, fault: Fault | None) -> Iterator[float]:
        self._label(name, NFD_LABELS)
        yield 0.05 * hardware.boot
        self._label(name, OPERATOR_LABELS)
        yield 0.35 * hardware.boot
        if fault is Fault.NO_DRIVER:
            return
        if MIG_CONFIG in self._cluster.nodes[name].labels:
            failed = fault is Fault.PARTITIONING_FAILS
            self._label(name, {"nvidia.com/mig.capable": "true", MIG_STATE: "failed" if failed else "pending"})
            if failed:
                return
        yield 0.15 * hardware.boot
        self._cluster.nodes.put(hardware.usable_node(self._cluster.nodes[name]))

    def _label(self, name: str, labels: Labels) -> None:
        node = self._cluster.nodes[name]
        self._cluster.nodes.put(replace(node, labels={**node.labels, **labels}))

    def _terminate(self, name: str) -> None:
        for pod in self._cluster.pods_on(name):
            self._cluster.pods.remove(pod.name)
        self._cluster.nodes.remove(name)
        if (record := self.billing.get(name)) and record.end is None:
            record.end = self._clock.now

    def _finish_deletion(self, name: str) -> None:
        self._terminate(name)
        self._cluster.machines.remove(name)
