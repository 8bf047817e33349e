"""Machines and the sets that make them, free of any one machine API's field names."""

from enum import StrEnum

from gpu_autoscale.model.base import EMPTY, Frozen, FrozenMap
from gpu_autoscale.model.nodes import Taint

HIVE = "Hive"  # as `NodeGroupSpec.managed_by`. It manages the MachineSets of ROSA and OpenShift Dedicated.
INTERRUPTIBLE = "machine.openshift.io/interruptible-instance"  # the Machine API's label for a spot node
VIRTUAL_PLATFORMS = ("AWS", "Azure", "GCP", "IBMCloud", "KubeVirt", "Nutanix", "OpenStack", "PowerVS", "VSphere")


class Stage(StrEnum):
    REQUESTED = "Requested"  # replicas are raised, and no Machine exists yet
    PROVISIONING = "Provisioning"
    JOINED = "Joined"  # waiting for NFD
    LABELLED = "Labelled"  # waiting for the GPU Operator
    DRIVER = "Driver"  # waiting for the driver and the device plugin
    PARTITIONING = "Partitioning"
    USABLE = "Usable"
    IDLE = "Idle"
    FENCED = "Fenced"
    DELETING = "Deleting"
    DEGRADED = "Degraded"
    FAILED = "Failed"


ON_ITS_WAY = (Stage.REQUESTED, Stage.PROVISIONING, Stage.JOINED, Stage.LABELLED, Stage.DRIVER, Stage.PARTITIONING)
IN_SERVICE = (Stage.USABLE, Stage.IDLE, Stage.FENCED)


class GroupKind(StrEnum):
    MACHINE_SET = "MachineSet"
    MACHINE_DEPLOYMENT = "MachineDeployment"
    NODE_POOL = "NodePool"
    CLUSTER_API_MACHINE_SET = "ClusterAPIMachineSet"  # one that no MachineDeployment owns

    @property
    def api_kind(self) -> str:
        """The `kind` of its object."""
        return self.removeprefix("ClusterAPI")


NODE_GROUP_KINDS = tuple(dict.fromkeys(kind.api_kind for kind in GroupKind))


class GroupRef(Frozen, frozen=True):
    name: str
    kind: GroupKind = GroupKind.MACHINE_SET

    def __str__(self) -> str:
        return f"{self.kind.api_kind} {self.name}"


class ProviderError(Frozen, frozen=True):
    kind: str  # Quota, Capacity, NotOffered or Other
    message: str


class Instance(StrEnum):
    """What the provider says of a Machine's instance."""

    UNKNOWN = ""  # it may be running
    STOPPED = "stopped"
    GONE = "gone"


class Machine(Frozen, frozen=True, kw_only=True):
    name: str
    node_group: str = ""
    uid: str = ""
    created: float = 0
    node: str = ""  # empty until a controller has linked the two
    provider_id: str = ""
    template: str = ""  # fingerprint, comparable with its node group's
    error: ProviderError | None = None  # it has failed, or the provider cannot create it
    instance: Instance = Instance.UNKNOWN
    deleting: bool = False
    deleting_since: float = 0
    deletion_waits_for: str = ""  # in the words of its controller
    marked: bool = False  # carries our delete mark
    goes_first: bool = False  # someone else's mark, or an error reason, ties with our mark
    usable_at: float = 0  # annotation gpu-autoscale.io/usable-at


class Hints(Frozen, frozen=True, kw_only=True):
    """Capacity annotations that are written once, by hand or by a MachineAutoscaler, and so can go stale."""

    capacity: FrozenMap[int] = EMPTY
    gpus: int | None = None
    resource: str = ""  # the name that those GPUs have in allocatable
    dra_driver: str = ""
    labels: FrozenMap[str] = EMPTY
    taints: tuple[Taint, ...] = ()


class Template(Frozen, frozen=True, kw_only=True, cache_hash=True):
    """What a node group says about the machines it will make."""

    fingerprint: str = ""
    platform: str = ""  # BareMetal, one of VIRTUAL_PLATFORMS, or empty for one that we do not know
    instance_type: str = ""
    region: str = ""
    zone: str = ""  # as in a node's label
    zone_number: str = ""  # on Azure, where the template has no region to put in front of it
    spot: bool = False
    spot_label: str = INTERRUPTIBLE  # that its nodes get if they are spot; empty if its API gives them none
    prepaid: bool = False
    capacity_block: bool = False  # prepaid, and the provider terminates its instances at the end
    labels: FrozenMap[str] = EMPTY
    taints: tuple[Taint, ...] = ()
    capacity: FrozenMap[int] = EMPTY  # CPU, memory and disk, from the provider spec and the provider's own annotations
    gpus: int | None = None  # likewise
    attached_gpu: str = ""  # the cloud's name for GPUs that are added to an ordinary instance type
    hints: Hints = Hints()

    @property
    def virtual(self) -> bool:
        """Whether it is known that giving a machine back wipes nobody's physical host."""
        return self.platform in VIRTUAL_PLATFORMS


def platform_of(kind: str) -> str:
    """From the kind of a provider's spec or machine template, such as Metal3MachineTemplate."""
    lower = kind.lower().replace("ibmvpc", "ibmcloud").replace("ibmpowervs", "powervs")
    if lower.startswith(("baremetal", "metal3", "agent")):
        return "BareMetal"
    return next((each for each in VIRTUAL_PLATFORMS if lower.startswith(each.lower())), "")


class Removal(Frozen, frozen=True):
    """Our intent to remove these machines: annotation gpu-autoscale.io/removal."""

    machines: tuple[str, ...]
    since: float
    lowered: bool = False  # set in the same write as the decrement, so that there is only one


class Resized(Frozen, frozen=True):
    """Our last change of replicas, recorded in the same write: annotation gpu-autoscale.io/resized."""

    before: int
    after: int
    at: float


class Autoscaler(Frozen, frozen=True):
    """What puts a MachineSet under the cluster autoscaler: a MachineAutoscaler, or its annotations alone."""

    name: str
    min_replicas: int
    max_replicas: int
    annotations_only: bool = False  # no MachineAutoscaler is known to target it; `name` is what an annotation says
    copied_from: str = ""  # the MachineSet that the MachineAutoscaler named in its annotation really targets


class ScalingRules(Frozen, frozen=True, kw_only=True):
    """How a node group's controller acts on its replicas. The defaults are the Machine API's."""

    can_pick_machine: bool = True  # it deletes a marked Machine first. If not, the only safe scale-down is to zero
    deleting_count_as_replicas: bool = False  # so a Machine is replaced only once it has gone
    nodeless_go_first: bool = True  # a Machine without a node is deleted before any with one, even unmarked
    newcomers_go_first: bool = True  # and so is one that has only just been created
    ties_with_mark_after: float | None = None  # the age from which an unmarked Machine may go in a marked one's place
    delete_policy: str = "Random"  # the API's own setting, from which the last three follow


class NodeGroupSpec(Frozen, frozen=True, kw_only=True):
    """A node group as its API describes it. A MachineSet goes by a bare name, and any other by namespace/name."""

    name: str
    kind: GroupKind = GroupKind.MACHINE_SET
    uid: str = ""
    resource_version: str = ""
    replicas: int = 0
    template: Template = Template()
    rules: ScalingRules = ScalingRules()
    rolling_out: bool = False  # its controller is replacing its Machines, and may have more than replicas meanwhile
    paused: bool = False  # paused, being deleted, or handed to Cluster API
    handed_over: bool = False  # a MachineSet whose mirror in Cluster API is authoritative
    autoscaler: Autoscaler | None = None
    managed_by: str = ""  # Argo CD, Flux or Hive, where one of them manages replicas
    machine_pool: str = ""  # the Hive MachinePool that made it
    replicas_writer: str = ""  # the field manager that last set replicas
    removal: Removal | None = None
    resized: Resized | None = None

    @property
    def ref(self) -> GroupRef:
        return GroupRef(self.name, self.kind)
