"""Which facts of a reason the summary may hold. Of a reason that is not listed here, it holds only the code."""

from typing import Any

import msgspec

from gpu_autoscale.diagnose.tenant.known_fields import has_only
from gpu_autoscale.model.reasons import Reason, health, machines, pods, pools, shapes
from gpu_autoscale.model.summary import PublicReason

_PUBLIC_FACTS: dict[type[Reason], tuple[str, ...]] = {
    pods.FitsNow: ("node",),
    pods.Nominated: ("node",),
    pods.NodeOnItsWay: ("name", "stage", "since", "usual_seconds"),
    pods.NeedsNewNode: ("pool", "node_group"),
    pods.ScaleUpAdvised: ("pool", "node_group"),
    pools.AdviseMode: ("pool",),
    pools.PoolPaused: ("pool",),
    pools.MachineSetPaused: ("node_group",),
    pools.MachineSetMissing: ("node_group",),
    pools.MachineSetShared: ("node_group", "pools"),
    pools.PoolAtMaximum: ("pool", "max_nodes"),
    pools.GpuCapReached: ("cap", "used", "adds"),
    pools.PriceUnknown: ("node_group",),
    pools.BackingOff: ("node_group", "failures", "until", "cause"),
    pools.Settling: ("node_group",),
    shapes.UnknownShape: ("node_group", "fields", "instance_type"),
    machines.ProviderFailed: ("machine", "kind", "group_kind"),
    machines.BringUpTimedOut: ("machine", "stage", "timeout"),
    machines.ReplacesFailedMachine: ("machine",),
    machines.NodeLost: ("machine",),
    machines.NodeDead: ("node", "instance"),
    machines.NodeUnreachable: ("node", "since"),
    machines.StoppedGrowing: ("node_group", "machine"),
    machines.GpusLost: ("node", "timeout"),
    health.RejectsGpuPods: ("node", "pods"),
    health.UnhealthyGpus: ("node", "resource", "allocatable", "capacity"),
    health.GpusFlapping: ("node", "losses", "window"),
    health.NodePressure: ("node", "condition", "evicted"),
    health.TooManyUnhealthyNodes: ("pool", "unhealthy", "nodes"),
    machines.KeptForMinimum: ("min_nodes",),
    machines.GrowOnly: (),
    machines.Cordoned: (),
    machines.Updating: (),
    machines.OnHold: ("until",),
    machines.ScaleDownDisabled: (),
}
_BY_CODE = {kind.__name__: kind for kind in _PUBLIC_FACTS}
_IN_PLACE_OF_A_MESSAGE = "an administrator can see the error"
_WITHOUT_FACTS = {
    "CostCapReached": "another node would pass the administrator's cap on cost",
    "HeldByPod": "a pod on it cannot be moved",
    "Reserved": "waiting work or the pool's spare capacity needs it",
    "ManagedByMachineAutoscaler": "the cluster autoscaler manages the MachineSet",
    "ReplicasManagedElsewhere": "another tool manages the MachineSet's replicas",
    "Unknown": "the scaler's summary does not have this pod yet",
}


class Withheld(Reason, frozen=True):
    """A reason of which the summary holds only the code."""

    stands_for: str

    @property
    def code(self) -> str:
        return self.stands_for

    def words(self, now: float) -> str:
        return _WITHOUT_FACTS.get(
            self.code, f"the scaler's reason is {self.code}; an administrator can see the details"
        )


def publish_reason(reason: Reason) -> PublicReason:
    names = _PUBLIC_FACTS.get(type(reason))
    if names is None or not has_only(reason, {*names, "message", "because"}):
        return PublicReason(reason.code)
    because = getattr(reason, "because", None)
    facts = {name: getattr(reason, name) for name in names}
    return PublicReason(reason.code, facts, publish_reason(because) if because else None)


def read_reason(public: PublicReason) -> Reason:
    kind = _BY_CODE.get(public.code)
    if kind is None or public.facts is None:
        return Withheld(public.code)
    values: dict[str, Any] = {}
    try:
        for field in msgspec.structs.fields(kind):
            if field.name in public.facts:
                values[field.name] = msgspec.convert(public.facts[field.name], field.type)
            elif field.name == "message":
                values[field.name] = _IN_PLACE_OF_A_MESSAGE
            elif field.name == "because" and public.because:
                values[field.name] = read_reason(public.because)
        return kind(**values)
    except (TypeError, msgspec.ValidationError):  # a scaler of another version gives this reason other facts
        return Withheld(public.code)
