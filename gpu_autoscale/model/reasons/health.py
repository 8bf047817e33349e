"""Why a node is unhealthy, and what is or is not done about it."""

from gpu_autoscale.model.reasons import Own, Problem, Public, Reason, quoting
from gpu_autoscale.model.text import span

_SHORT_OF = {"DiskPressure": "disk space", "MemoryPressure": "memory", "PIDPressure": "process IDs"}


class RejectsGpuPods(Problem, frozen=True):
    node: Public[str]
    pods: Public[int]
    message: str = ""

    def words(self, now: float) -> str:
        pods = "a GPU pod" if self.pods == 1 else f"{self.pods} GPU pods in a row"
        return f"the kubelet of node {self.node} has rejected {pods}{quoting(self.message)}"


class UnhealthyGpus(Problem, frozen=True):
    node: Public[str]
    resource: Public[str]
    allocatable: Public[int]
    capacity: Public[int]

    def words(self, now: float) -> str:
        return (
            f"the device plugin of node {self.node} reports {self.capacity - self.allocatable} of its "
            f"{self.capacity} {self.resource} as unhealthy, so {self.allocatable or 'none'} can be allocated"
        )


class GpusFlapping(Problem, frozen=True):
    node: Public[str]
    losses: Public[int]
    window: Public[float]

    def words(self, now: float) -> str:
        return (
            f"the GPUs of node {self.node} keep coming and going: it has lost them at least {self.losses} times "
            f"in {span(self.window)}"
        )


class NodePressure(Problem, frozen=True):
    node: Public[str]
    condition: Public[str]
    evicted: Public[bool]

    def words(self, now: float) -> str:
        evicted = ", and has evicted GPU work" if self.evicted else ""
        return f"node {self.node} is short of {_SHORT_OF.get(self.condition, 'a resource')} ({self.condition}){evicted}"


class GpuFault(Problem, frozen=True):
    node: str
    condition: str
    message: str
    gist = "the node reports a GPU fault"

    def words(self, now: float) -> str:
        return f"node {self.node} reports a GPU fault in its condition {self.condition}{quoting(self.message)}"


PROBLEMS = (RejectsGpuPods, UnhealthyGpus, GpusFlapping, NodePressure, GpuFault)


class OutOfService(Reason, frozen=True):
    by: str
    gist = "it has been taken out of service"
    says = "it has been taken out of service by {by}"


class TooManyUnhealthyNodes(Problem, frozen=True):
    pool: Public[str]
    unhealthy: Public[int]
    nodes: Public[int]
    says = (
        "{unhealthy} of the {nodes} nodes of pool {pool} are unhealthy, which points to a common "
        "cause, so none is removed for that"
    )


class WorkloadBackingOff(Problem, frozen=True):
    evictions: Own[int]
    until: Own[float]
    resource: Own[str]
    message: Own[str]

    def words(self, now: float) -> str:
        return (
            f"its workload has been evicted {self.evictions} times in a row, so it triggers no scale-up for another "
            f"{span(self.until - now)}; the kubelet said: {self.message.rstrip('. ')}"
        )
