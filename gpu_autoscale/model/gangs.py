"""Work that starts all at once or not at all."""

from gpu_autoscale.model.base import Frozen

CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
ATOMIC_SCALE_UP = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"


class Gang(Frozen, frozen=True, kw_only=True):
    """A PodGroup, JobSet or PyTorchJob."""

    kind: str  # as in GangRef
    namespace: str
    name: str
    size: int  # pods that must exist together, with or without GPUs
    waits_for_quota: bool = False


class Condition(Frozen, frozen=True):
    type: str
    status: bool
    reason: str
    message: str
    since: float = 0


class PodSet(Frozen, frozen=True):
    template: str
    count: int


class ProvisioningRequest(Frozen, frozen=True, kw_only=True):
    """A ProvisioningRequest."""

    namespace: str
    name: str
    uid: str = ""
    resource_version: str = ""
    created: float = 0
    provisioning_class: str
    pod_sets: tuple[PodSet, ...]
    no_retry: bool = False
    processor: str = ""  # the name of the only scaler that may answer it
    valid_for: float | None = None  # seconds from its creation
    conditions: tuple[Condition, ...] = ()

    def true_since(self, condition_type: str) -> float | None:
        return next((c.since for c in self.conditions if c.type == condition_type and c.status), None)
