"""The nodes on which a pod's volumes let it run."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.pods import NodeTerm, Pod
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.misfits import (
    AttachLimitReached,
    MissingObject,
    VolumeAttachedElsewhere,
    VolumeElsewhere,
    VolumeInUse,
    VolumeNotBound,
)
from gpu_autoscale.model.selectors import Requirement, Selector
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.storage import ZONE_LABELS, StorageClass, Volume, VolumeClaim
from gpu_autoscale.planner.fit.budget import terms_steps
from gpu_autoscale.planner.fit.matching import any_term_matches, unmet_in_terms
from gpu_autoscale.planner.fit.nodes import SimulatedNode

_ANY_NODE = ()
_NO_NODE = (NodeTerm(),)  # a term without requirements matches no node


class VolumeConstraint(Frozen, frozen=True):
    """A PersistentVolumeClaim that only some nodes can use."""

    claim: str
    node_affinity: tuple[NodeTerm, ...] = _ANY_NODE
    zones: Selector = ()
    attachment: tuple[str, str] | None = (
        None  # its CSI driver and its namespace/name, if some node has a limit for that
    )
    attached: VolumeAttachedElsewhere | None = None  # for another pod

    @property
    def steps(self) -> int:
        """The cost of `check`."""
        return 1 + terms_steps(self.node_affinity) + len(self.zones)

    def check(self, node: SimulatedNode) -> Reason | None:
        labels = node.labels
        if self.node_affinity and not any_term_matches(self.node_affinity, labels, node.name):
            return VolumeElsewhere(self.claim, *unmet_in_terms(self.node_affinity, labels, node.name))
        if self.zones and any(key in labels for key in ZONE_LABELS):  # a node without a zone can use any volume
            for zone in self.zones:
                node_zone = labels.get(zone.key, labels.get(ZONE_LABELS[zone.key]))
                if node_zone not in zone.values:
                    return VolumeElsewhere(self.claim, zone, node_zone)
        return None


def attached_elsewhere(volumes: Sequence[VolumeConstraint], node: SimulatedNode) -> Reason | None:
    return next((each.attached for each in volumes if each.attached and each.attached.node != node.name), None)


class Volumes:
    def __init__(self, snapshot: Snapshot, pods_by_node: Mapping[str, Sequence[Pod]]) -> None:
        self._snapshot, self._storage = snapshot, snapshot.storage
        self._pods_by_node = pods_by_node
        self._limited_drivers = {driver for limits in self._storage.attach_limits.values() for driver in limits}

    def check_attach_limits(self, volumes: Sequence[VolumeConstraint], node: SimulatedNode) -> Reason | None:
        """A node that does not exist yet has no known limit."""
        limits = self._storage.attach_limits.get(node.name)
        wanted = {each.attachment for each in volumes if each.attachment}
        if not (limits and wanted):
            return None
        attached = self.attached_to(node)
        counts = Counter(driver for driver, _ in wanted | attached)
        full = sorted(driver for driver, _ in wanted - attached if counts[driver] > limits.get(driver, math.inf))
        return AttachLimitReached(full[0], limits[full[0]]) if full else None

    def attached_to(self, node: SimulatedNode) -> set[tuple[str, str]]:
        keys = (
            f"{pod.namespace}/{name}" for pod in (*node.bound_pods, *node.placed_pods) for name in pod.volume_claims
        )
        return set(filter(None, map(self._attachment, keys)))

    def _attachment(self, key: str) -> tuple[str, str] | None:
        claim = self._storage.claims.get(key)
        source = claim and (self._storage.volumes.get(claim.volume) or self._storage.classes.get(claim.storage_class))
        return (source.driver, key) if source and source.driver in self._limited_drivers else None

    def _attached_for_another(self, pod: Pod, name: str, volume: Volume) -> VolumeAttachedElsewhere | None:
        """The scheduler does not know this: it would bind the pod, which would hold its GPUs and never start."""
        user = self._pod_using_claim.get(f"{pod.namespace}/{name}") if volume.on_one_node else None
        if user is None or user.name == pod.name or user.deleting or user.node not in self._reporting_nodes:
            return None
        return VolumeAttachedElsewhere(name, user.name, user.node)

    @cached_property
    def _reporting_nodes(self) -> set[str]:
        return {node.name for node in self._snapshot.nodes if not node.silent_since}

    def constraints_of(self, pod: Pod) -> tuple[VolumeConstraint, ...] | Reason:
        """Returns a Reason if one of the pod's volumes can be used on no node."""
        constraints = []
        for name in dict.fromkeys(pod.volume_claims):
            constraint = self._constraint_of_claim(pod, name)
            if isinstance(constraint, Reason):
                return constraint
            constraints.append(constraint)
        constraints += [self._constraint_of_class(name) for name in pod.volume_classes]
        return tuple(each for each in constraints if each != VolumeConstraint(each.claim))

    def _constraint_of_claim(self, pod: Pod, name: str) -> VolumeConstraint | Reason:
        key = f"{pod.namespace}/{name}"
        claim = self._storage.claims.get(key)
        if claim is None or claim.deleting:
            return MissingObject("PersistentVolumeClaim", name, deleting=claim is not None)
        if "ReadWriteOncePod" in claim.access_modes:
            user = self._pod_using_claim.get(key)
            if user is not None and user.name != pod.name:
                return VolumeInUse(name, user.name)
        if claim.volume:
            volume = self._storage.volumes.get(claim.volume)
            if volume is None:
                return MissingObject("PersistentVolume", claim.volume)
            attached = self._attached_for_another(pod, name, volume)
            return VolumeConstraint(name, volume.node_affinity, volume.zones, self._attachment(key), attached)
        storage_class = self._storage.classes.get(claim.storage_class)
        if storage_class is None or not storage_class.waits_for_consumer:
            return VolumeNotBound(name)
        return VolumeConstraint(name, self._where_claim_can_bind(key, claim, storage_class), (), self._attachment(key))

    def _constraint_of_class(self, name: str) -> VolumeConstraint:
        """For an ephemeral volume whose claim does not exist yet. An empty name means the default class."""
        classes = self._storage.classes
        if name:
            storage_class = classes.get(name)
        else:
            storage_class = next((candidate for candidate in classes.values() if candidate.default), None)
        if storage_class is None:
            return VolumeConstraint("")
        return VolumeConstraint(f"of class {storage_class.name}", storage_class.topologies)

    def _where_claim_can_bind(self, key: str, claim: VolumeClaim, storage_class: StorageClass) -> tuple[NodeTerm, ...]:
        """The nodes on which an available volume suits the claim, or the class can provision one."""
        if claim.selected_node:
            return (NodeTerm(fields=(Requirement("metadata.name", "In", (claim.selected_node,)),)),)
        suitable = [
            volume
            for volume in self._available_by_class.get(storage_class.name, ())
            if volume.reserved_for in ("", key)
            and volume.size >= claim.size
            and claim.access_modes <= volume.access_modes
        ]
        reserved = [volume for volume in suitable if volume.reserved_for]
        affinities = [volume.node_affinity for volume in reserved or suitable]
        if storage_class.provisions:
            affinities.insert(0, storage_class.topologies)
        if _ANY_NODE in affinities:
            return _ANY_NODE
        distinct_terms = dict.fromkeys(term for affinity in affinities for term in affinity)
        return tuple(distinct_terms) or _NO_NODE

    @cached_property
    def _available_by_class(self) -> dict[str, list[Volume]]:
        by_class = defaultdict(list)
        for volume in self._storage.volumes.values():
            if volume.available:
                by_class[volume.storage_class].append(volume)
        return by_class

    @cached_property
    def _pod_using_claim(self) -> dict[str, Pod]:
        bound_pods = (pod for pods in self._pods_by_node.values() for pod in pods)
        return {f"{pod.namespace}/{name}": pod for pod in bound_pods for name in pod.volume_claims}
