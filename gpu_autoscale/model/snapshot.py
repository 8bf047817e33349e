"""Everything that a plan may depend on."""

from collections.abc import Mapping, Sequence

from gpu_autoscale.model.base import EMPTY, Frozen, Labels
from gpu_autoscale.model.devices import Devices
from gpu_autoscale.model.gangs import Gang, ProvisioningRequest
from gpu_autoscale.model.gpu_stack import GpuStack
from gpu_autoscale.model.jobs import JobRetries
from gpu_autoscale.model.machines import Machine, NodeGroupSpec
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import DisruptionBudget, Pod
from gpu_autoscale.model.pools import Policy, Pool
from gpu_autoscale.model.storage import Storage


class Unreadable(Frozen, frozen=True, kw_only=True):
    """An object that could not be decoded. Whatever it may affect is left alone."""

    kind: str
    name: str
    parent: str = ""  # a Pod's node, or a Machine's set, where that much could be read
    uid: str = ""
    error: str = ""


class UnavailableApi(Frozen, frozen=True):
    """An optional API that is installed and cannot be listed. Its objects in the snapshot may be old or missing."""

    resource: str  # such as jobsets.jobset.x-k8s.io
    error: str = ""


class Snapshot(Frozen, frozen=True, kw_only=True):
    pools: Sequence[Pool] = ()
    node_groups: Sequence[NodeGroupSpec] = ()
    machines: Sequence[Machine] = ()
    nodes: Sequence[Node] = ()
    pods: Sequence[Pod] = ()
    daemon_sets: tuple[Pod, ...] = ()  # their pod templates, each owned by its DaemonSet
    namespaces: Mapping[str, Labels] = EMPTY
    namespace_uids: Mapping[str, str] = EMPTY
    budgets: Sequence[DisruptionBudget] = ()
    jobs: Sequence[JobRetries] = ()
    gpu_stack: GpuStack = GpuStack()
    storage: Storage = Storage()
    devices: Devices = Devices()
    gangs: Sequence[Gang] = ()
    provisioning_requests: Sequence[ProvisioningRequest] = ()
    pod_templates: Sequence[Pod] = ()
    priorities: Mapping[str, int] = EMPTY  # by PriorityClass
    unreadable: Sequence[Unreadable] = ()
    unavailable: Sequence[UnavailableApi] = ()
    policy: Policy = Policy()
    memory: Memory = Memory()
