"""Every write that a plan can ask for, each sent once."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, assert_never

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError, WriteNotAllowed
from gpu_autoscale.cluster.listing import Listing, forbidden
from gpu_autoscale.cluster.node_group_watches import NodeGroupWatches
from gpu_autoscale.cluster.store import WatchStore
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.batch.provisioning_requests import provisioning_request_patch
from gpu_autoscale.codec.core.nodes import taints_patch
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.meta import Json
from gpu_autoscale.codec.node_group_apis import api_named, api_of, as_members
from gpu_autoscale.codec.node_groups.annotations import group_patch, usable_patch
from gpu_autoscale.codec.raw_json import readable_part
from gpu_autoscale.codec.snapshot import decode_object
from gpu_autoscale.model.actions import (
    Action,
    AnswerProvisioningRequest,
    Evict,
    MarkMachine,
    RecordUsable,
    SetTaints,
    WriteNodeGroup,
)
from gpu_autoscale.model.machines import GroupKind, GroupRef, NodeGroupSpec
from gpu_autoscale.model.plan import Subject
from gpu_autoscale.model.reasons import Reason
from gpu_autoscale.model.reasons.pools import Settling, UnreadableObject
from gpu_autoscale.model.snapshot import Unreadable
from gpu_autoscale.planner.removal.recheck import recheck

Guard = Callable[[], None]  # raises WriteNotAllowed unless we may still write


class RecheckFailed(Exception):
    """The live read before a scale-down found a reason not to lower the replicas."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.code)
        self.reason = reason


@dataclass(frozen=True)
class _Target:
    """An object to write, with the cluster that it is in and the store that caches it."""

    api: Api
    store: WatchStore
    namespace: str
    name: str

    def path(self, subresource: str = "") -> str:
        return self.store.kind.path(self.namespace, self.name, subresource, version=self.store.version)


def subject_of(action: Action) -> Subject:
    match action:
        case WriteNodeGroup():
            return Subject(action.kind.api_kind, action.name)
        case MarkMachine(name) | RecordUsable(name):
            return Subject("Machine", name)
        case SetTaints():
            return Subject("Node", action.node)
        case Evict():
            return Subject("Pod", action.name, namespace=action.namespace)
        case AnswerProvisioningRequest(request):
            return Subject("ProvisioningRequest", request.name, namespace=request.namespace)
    assert_never(action)


class Writer:
    """A write's response goes straight into the stores. If none came, the object is read back before the next plan."""

    def __init__(self, api: Api, node_groups: NodeGroupWatches) -> None:
        self._api, self._node_groups = api, node_groups
        self._unconfirmed: set[_Target] = set()

    def apply(self, action: Action, guard: Guard) -> None:
        match action:
            case WriteNodeGroup():
                self._write_group(action, guard)
            case MarkMachine(name, group_kind=kind):
                self._patch(self._machine(name, kind), api_named(kind).mark_patch(action), guard)
            case RecordUsable(name, group_kind=kind):
                self._patch(self._machine(name, kind), usable_patch(action), guard)
            case SetTaints():
                self._patch(self._target(kinds.NODE, "", action.node), taints_patch(action), guard)
            case AnswerProvisioningRequest(request):
                target = self._target(kinds.PROVISIONING_REQUEST, request.namespace, request.name)
                self._patch(target, provisioning_request_patch(action), guard, "status")
            case Evict():
                self._evict(action, guard)

    def resolve_unconfirmed(self) -> None:
        """Find out what became of the writes whose answers were lost. Until this succeeds, nothing may be planned."""
        for target in list(self._unconfirmed):
            try:
                self._read_back(target)
            except ApiError:
                if target.store.kind in kinds.KINDS and not target.store.kind.optional:
                    raise
                # An API that only some work needs must not stop every plan. Preconditions keep the write from doubling.
                self._unconfirmed.discard(target)

    def _target(self, kind: Kind, namespace: str, name: str) -> _Target:
        found = self._node_groups.find(kind, namespace, name)
        if found is None:  # its pool has changed since the plan was made
            raise WriteNotAllowed
        return _Target(*found, namespace, name)

    def _machine(self, name: str, kind: GroupKind) -> _Target:
        way = api_named(kind)
        return self._target(way.machine_kind, *way.locate(name))

    def _write_group(self, action: WriteNodeGroup, guard: Guard) -> None:
        group = self._node_groups.group(action.name)
        if group is None:
            raise RecheckFailed(Settling(GroupRef(action.name, action.kind)))
        way = api_of(group)
        target = self._target(way.group_kind, *way.locate(group.name))
        if action.recheck:
            # The write's precondition covers the group itself. Pods come last, to be as fresh as they can.
            machines = as_members(group, self._live_machines(group, target.api))
            pods = [pod for node in action.recheck.nodes for pod in self._live_pods(node)]
            if reason := recheck(action, group, machines, pods):
                raise RecheckFailed(reason)
        self._patch(target, group_patch(action), guard)

    def _patch(self, target: _Target, patch: dict[str, Any], guard: Guard, subresource: str = "") -> None:
        guard()
        try:
            target.store.put(target.api.send("PATCH", target.path(subresource), patch))
        except ApiError as error:
            if not (error.may_have_succeeded or error.status == 409):
                raise _explained(error, "patch", target) from None
            self._unconfirmed.add(target)
            live = None
            with contextlib.suppress(ApiError):
                live = self._read_back(target)
            if not (error.may_have_succeeded and live is not None and _matches_patch(readable_part(live), patch)):
                raise

    def _evict(self, action: Evict, guard: Guard) -> None:
        target = self._target(kinds.POD, action.namespace, action.name)
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": action.namespace, "name": action.name},
            "deleteOptions": {"preconditions": {"uid": action.uid}},
        }
        guard()
        self._unconfirmed.add(target)  # the response to an eviction does not contain the pod
        try:
            target.api.send("POST", target.path("eviction"), eviction)
        except ApiError as error:
            raise _explained(error, "evict", target) from None

    def _read_back(self, target: _Target) -> Json | None:
        # Through the watch's own selector, or the store could take in an object whose end the watch will never report.
        kind = target.store.kind
        selector = f"metadata.name={target.name},{kind.field_selector}".rstrip(",")
        live = next(iter(Listing(target.api, kind, target.namespace, selector)), None)
        if live is not None:
            target.store.put(live)
        self._unconfirmed.discard(target)
        return live

    def _live_machines(self, group: NodeGroupSpec, api: Api) -> list[Any]:
        kind = api_of(group).machine_kind
        listing = Listing(api, kind, self._node_groups.namespace_of_machines(group))
        # A MachineSet that was handed over to Cluster API has its namespace in front of its name there.
        names = (group.name, "/".join(api_of(group).locate(group.name)))
        return _decode_all(kind, listing, names)

    def _live_pods(self, node: str) -> list[Any]:
        listing = Listing(self._api, kinds.POD, field_selector=f"spec.nodeName={node}")
        return _decode_all(kinds.POD, listing, (node,))


def _decode_all(kind: Kind, listing: Listing, parents: Collection[str]) -> list[Any]:
    """Raises if an object cannot be decoded, and may belong to one of these groups or nodes."""
    found = [decode_object(kind, raw) for raw in listing]
    for each in found:
        if isinstance(each, Unreadable) and (not each.parent or each.parent in parents):
            raise RecheckFailed(UnreadableObject(each.kind, each.name))
    return [each for each in found if not isinstance(each, Unreadable)]


def _explained(error: ApiError, verb: str, target: _Target) -> ApiError:
    is_from_rbac = error.status == 403 and " cannot " in error.cause  # and not from a webhook or a policy
    return forbidden(verb, target.store.kind, target.namespace) if is_from_rbac else error


def _matches_patch(live: Any, patch: Any) -> bool:
    """Whether an object is as a merge patch would leave it."""
    if not isinstance(patch, dict):
        return bool(live == patch)
    fields = live if isinstance(live, dict) else {}
    return all(_matches_patch(fields.get(name), value) for name, value in patch.items() if name != "resourceVersion")
