"""What a simulated MachineSet's machines really are, and how their nodes look at each stage of bring-up."""

from enum import Enum, auto

from msgspec.structs import replace

from gpu_autoscale.model.base import EMPTY, Frozen, Labels
from gpu_autoscale.model.machines import Machine, NodeGroupSpec
from gpu_autoscale.model.nodes import HOSTNAME, ZONE, Node
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.quantities import Resources

MIG_CONFIG, MIG_STATE = "nvidia.com/mig.config", "nvidia.com/mig.config.state"
NFD_LABELS = {"feature.node.kubernetes.io/pci-10de.present": "true"}
OPERATOR_LABELS = {
    "nvidia.com/gpu.present": "true",
    "nvidia.com/gpu.deploy.driver": "true",
    "nvidia.com/gpu.deploy.device-plugin": "true",
}


class Fault(Enum):
    """How one machine's bring-up goes wrong."""

    QUOTA = auto()
    STOCK_OUT = auto()
    NEVER_JOINS = auto()
    NEVER_LABELLED = auto()
    NO_DRIVER = auto()
    PARTITIONING_FAILS = auto()


class SimulatedHardware(Frozen, frozen=True, kw_only=True):
    """The true hardware of a MachineSet. The planner never sees this, and has to infer it as it does in a cluster."""

    gpus: int  # physical
    allocatable: Resources  # without accelerators
    accelerators: Resources
    labels: Labels = EMPTY  # from GPU Feature Discovery
    daemons: tuple[Pod, ...] = ()  # that every node runs
    boot: float = 600  # from purchase to usable
    hourly_price: float | None = None

    def joined_node(self, machine: Machine, node_group: NodeGroupSpec, now: float) -> Node:
        template = node_group.template
        labels = {HOSTNAME: machine.name}
        if template.zone:
            labels[ZONE] = template.zone
        return Node(
            name=machine.name,
            uid=machine.name,
            created=now,
            machine=machine.name,
            labels={**labels, **template.labels},
            taints=template.taints,
            capacity=self.allocatable,
            allocatable=self.allocatable,
        )

    def usable_node(self, node: Node) -> Node:
        partitioned = {MIG_STATE: "success"} if MIG_CONFIG in node.labels else {}
        labels = {**node.labels, **NFD_LABELS, **OPERATOR_LABELS, **self.labels, **partitioned}
        amounts = {**self.allocatable, **self.accelerators}
        return replace(node, labels=labels, capacity=amounts, allocatable=amounts)
