"""Why a pod does not fit a node. Each reads as a clause after "pool tuning: " or "node worker-3: "."""

from gpu_autoscale.model.devices import DEVICES
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.quantities import CPU, DISK, GIB, GPU, MIB, PODS, is_bytes
from gpu_autoscale.model.reasons import Namespaced, Own, Problem, Public, Reason, WellKnown
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.text import count

_LONGEST_QUOTE = 200
_WANTS = {"In": "to be", "NotIn": "not to be", "Gt": "to be above", "Lt": "to be below"}


def amount_words(resource: str, amount: int) -> str:
    """`2 GPUs`, `0.5 CPUs`, `16 GiB of memory`, `3 amd.com/gpu`."""
    if is_bytes(resource):
        return f"{_figure(resource, amount)} of {'local disk' if resource == DISK else resource}"
    if resource == CPU:
        return count(amount / 1000, "CPU")
    noun = {GPU: "GPU", DEVICES: "device"}.get(resource)
    return count(amount, noun) if noun else f"{amount:,} {resource}"


def _figure(resource: str, amount: int) -> str:
    if not is_bytes(resource):
        return f"{amount / 1000:,g}" if resource == CPU else f"{amount:,}"
    return f"{round(amount / GIB, 2):,g} GiB" if amount >= GIB else f"{round(amount / MIB, 2):,g} MiB"


def _unmet(requirement: Requirement, has: str | None) -> str:
    if requirement.operator in _WANTS:
        values = " or ".join(value or "empty" for value in requirement.values)
        wanted = f"{_WANTS[requirement.operator]} {values}"
    else:
        wanted = "to be set" if requirement.operator == "Exists" else "to be absent"
    found = "the node has no such label" if has is None else f"the node's is {has or 'empty'}"
    return f"{requirement.key} {wanted}, and {found}"


def _quoted(expression: str) -> str:
    text = " ".join(expression.split())
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[:_LONGEST_QUOTE]}...`"


class TooWide(Reason, frozen=True):
    resource: Own[str]
    needed: Own[int]
    has: Public[int]

    def words(self, now: float) -> str:
        return f"it needs {amount_words(self.resource, self.needed)} on one node, and the node has {self.has}"


class NoSuchResource(Reason, frozen=True):
    resource: Own[str]
    needed: Own[int]
    offers: Public[tuple[str, ...]] = ()
    unknown: Public[bool] = False  # no such node has been seen, so it may well have the resource

    def words(self, now: float) -> str:
        if self.unknown:
            return (
                f"it needs {amount_words(self.resource, self.needed)}, and no node has shown yet whether it has any "
                "(a pool can declare it in spec.node.allocatable)"
            )
        instead = f"offers only {', '.join(self.offers)}" if self.offers else "has none"
        return f"it needs {amount_words(self.resource, self.needed)}, and the node {instead}"


class NoRoom(Reason, frozen=True):
    resource: Own[str]
    needed: Own[int]
    free: Public[int]
    daemon_set: Namespaced[str] = ""  # the largest, as namespace/name, if the daemons alone leave too little
    daemon_set_takes: Public[int] = 0

    def words(self, now: float) -> str:
        if self.resource == PODS:
            return "the node already runs its maximum number of pods"
        left = _figure(self.resource, self.free)
        if left == _figure(self.resource, self.needed):  # they differ only before rounding
            left = "slightly less"
        elif not self.free:
            left = "none"
        message = f"it needs {amount_words(self.resource, self.needed)}, and the node has {left} free"
        if self.daemon_set_takes:
            takes = amount_words(self.resource, self.daemon_set_takes)
            message += f" after its DaemonSets, of which {self.daemon_set or 'the largest'} takes {takes}"
        return message


class NoRoomForFraction(Reason, frozen=True):
    percent: Own[int]
    gpus: Own[int] = 1

    def words(self, now: float) -> str:
        each = f" {self.gpus} times" if self.gpus > 1 else ""
        return f"it needs {self.percent}% of a GPU{each}, and the node's GPUs do not have that much free"


class GpuTooSmall(Reason, frozen=True):
    needed_mib: Own[int]
    has_mib: Public[int]
    says = "it needs {needed_mib:,} MiB on one GPU, and the node's GPUs have {has_mib:,} MiB"


class NoHami(Reason, frozen=True):
    resource: Own[str]
    says = "it asks for {resource}, and HAMi's device plugin, which provides that, does not run on the node"


class SetAsideForVms(Reason, frozen=True):
    says = "the node's GPUs are set aside for virtual machines"


class OtherVendor(Reason, frozen=True):
    vendor: Own[str]
    says = "its environment gives it GPUs of vendor {vendor}, and the node has none of those"


class TooCostlyToCheck(Problem, frozen=True):
    """The workload has used up its share of one plan, so that it cannot delay everyone else's."""

    part: Own[str]  # of its spec: what cost the most
    says = "its {part} take too much work to check against the nodes, so it triggers no scale-up"


class OnlySlices(Reason, frozen=True):
    needed: Own[int]
    profiles: Public[tuple[str, ...]] = ()
    selectable: Public[bool] = False  # the slices are advertised as nvidia.com/gpu, as under the MIG strategy `single`

    def words(self, now: float) -> str:
        profiles = f" ({', '.join(self.profiles)})" if self.profiles else ""
        cure = "; if slices will do, select the node by its nvidia.com/mig.config label" if self.selectable else ""
        return f"it needs {count(self.needed, 'whole GPU')}, and the node has only MIG slices{profiles}{cure}"


class OnlyShares(Reason, frozen=True):
    needed: Own[int]
    says = "it needs {needed} whole GPUs, and the node has only shares, which may all be of one GPU"


class OneSharePerContainer(Reason, frozen=True):
    resource: Own[str]
    needed: Own[int]

    def words(self, now: float) -> str:
        return (
            f"one container asks for {amount_words(self.resource, self.needed)}, and the node's shared GPUs "
            "fail any request for more than 1"
        )


class NodeCordoned(Reason, frozen=True):
    says = "the node is cordoned"


class TaintNotTolerated(Reason, frozen=True):
    taint: WellKnown[Taint]

    def words(self, now: float) -> str:
        value = f"={self.taint.value}" if self.taint.value else ""
        return f"it does not tolerate the taint {self.taint.key}{value}:{self.taint.effect}"


class LabelMismatch(Reason, frozen=True):
    requirement: Own[Requirement | None]  # None for an affinity whose terms are all empty
    has: WellKnown[str | None] = None

    def words(self, now: float) -> str:
        if self.requirement is None:
            return "its node affinity is empty, which selects no node"
        return f"it needs {_unmet(self.requirement, self.has)}"


class PortTaken(Reason, frozen=True):
    port: Own[int]
    protocol: Own[str]
    says = "it needs host port {port}/{protocol}, which another pod on the node has"


class NoTopologyLabel(Reason, frozen=True):
    key: Own[str]
    says = "its affinity or spread uses the topology key {key}, and the node has no such label"


class AffinityUnmet(Reason, frozen=True):
    key: Own[str]
    domain: WellKnown[str]
    says = "its pod affinity needs a matching pod where {key} is {domain}, and there is none"


class AntiAffinityConflict(Reason, frozen=True):
    key: WellKnown[str]
    domain: WellKnown[str]
    pods: Own[int]
    theirs: Own[bool] = False  # the anti-affinity rule belongs to the other pods, not to this one

    def words(self, now: float) -> str:
        pods, place = count(self.pods, "pod"), f"where {self.key} is {self.domain}"
        if self.theirs:
            return f"the anti-affinity of {pods} {place} keeps it away"
        return f"its anti-affinity keeps it away from {pods} {place}"


class SpreadTooUneven(Reason, frozen=True):
    key: Own[str]
    domain: WellKnown[str]
    skew: Own[int]
    max_skew: Own[int]
    says = "its spread over {key} allows a skew of {max_skew}, and {domain} would have {skew}"


class VolumeElsewhere(Reason, frozen=True):
    claim: Own[str]
    requirement: WellKnown[Requirement | None] = None
    has: WellKnown[str | None] = None

    def words(self, now: float) -> str:
        if self.requirement is None:
            return f"no volume for its claim {self.claim} is available on the node"
        return f"its volume {self.claim} needs {_unmet(self.requirement, self.has)}"


class VolumeInUse(Reason, frozen=True):
    claim: Own[str]
    pod: Own[str]
    says = "its volume claim {claim} is ReadWriteOncePod, and pod {pod} has it"


class VolumeAttachedElsewhere(Reason, frozen=True):
    claim: Own[str]
    pod: Own[str]
    node: Own[str]
    says = "its ReadWriteOnce volume {claim} is attached to node {node} for pod {pod}, so it could not start on another"


class AttachLimitReached(Reason, frozen=True):
    driver: Own[str]
    limit: Public[int]
    says = "the node can attach only {limit} volumes of {driver}, and its pods leave too few"


class VolumeNotBound(Problem, frozen=True):
    claim: Own[str]
    says = "its volume claim {claim} has no volume yet, and a new node would not give it one"


class MissingObject(Problem, frozen=True):
    kind: Own[str]  # PersistentVolumeClaim, PersistentVolume, ResourceClaim, ResourceClaimTemplate or DeviceClass
    name: Own[str]
    deleting: Own[bool] = False

    def words(self, now: float) -> str:
        return f"its {self.kind} {self.name} {'is being deleted' if self.deleting else 'does not exist'}"


class ClaimElsewhere(Reason, frozen=True):
    claim: Own[str]
    says = "its ResourceClaim {claim} has its devices on another node"


class NoDevicesKnown(Reason, frozen=True):
    device_class: Own[str]
    says = (
        "it claims devices of class {device_class}, and the node is not known to publish any "
        "(a pool can declare them in spec.node.devices)"
    )


class DevicesDoNotMatch(Reason, frozen=True):
    device_class: Own[str]
    needed: Own[int]
    matching: Public[int]
    free: Public[int]

    def words(self, now: float) -> str:
        wanted = f"it claims {count(self.needed, 'device')} of class {self.device_class}"
        if self.free >= self.needed:
            return f"{wanted}, which cannot be allocated together with the rest of its claims and their constraints"
        found = f"{self.matching} that match, {self.free} of them free" if self.matching else "none that match"
        return f"{wanted}, and the node has {found}"


class SelectorNotEvaluated(Reason, frozen=True):
    expression: Own[str]

    def words(self, now: float) -> str:
        return f"its device selector {_quoted(self.expression)} cannot be evaluated from what is known of the devices"


class DevicesPresumed(Reason, frozen=True):
    driver: Own[str]
    says = "no node has shown yet whether it publishes devices of driver {driver}"
