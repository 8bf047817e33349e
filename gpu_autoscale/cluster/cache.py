"""The scaler's informer cache: a store and a watch for every kind."""

import threading
from collections.abc import Callable
from typing import Any

import structlog
from msgspec.structs import replace

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.clock import uptime
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.listing import Listing
from gpu_autoscale.cluster.node_group_watches import NodeGroupWatches
from gpu_autoscale.cluster.optional_apis import OptionalApis
from gpu_autoscale.cluster.store import OnChange, WatchStore
from gpu_autoscale.cluster.watch import CORE_WATCH_SECONDS, OTHER_WATCH_SECONDS, Discovery, Watch
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.snapshot import assemble, operator_namespace, stored_memory, without_groups
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.snapshot import Snapshot, UnavailableApi

_CORE_KINDS = (kinds.POD, kinds.NODE, kinds.MACHINE, kinds.MACHINE_SET, kinds.GPU_POOL)

# By HTTP status, the seconds for which start-up retries before it fails. Status 0 is no response.
# An API server that has just restarted refuses everyone for a moment.
START_UP_TIMEOUTS = {0: 10.0, 401: 2.0, 403: 4.0, 404: 2.0}

log = structlog.get_logger()


def _can_do_without(kind: Kind) -> bool:
    """The GPU Operator may be installed after us, in a namespace whose ConfigMaps we have no right to read."""
    return kind.optional or kind is kinds.OPERATOR_CONFIG


class Cache:
    def __init__(
        self, api: Api, home: str, on_change: OnChange, stopping: threading.Event, management: Api | None = None
    ) -> None:
        self._api, self._namespace, self._on_change, self._stopping = api, home, on_change, stopping
        self.stores = {kind: WatchStore(kind, self._changed) for kind in kinds.KINDS}
        self.node_groups = NodeGroupWatches(api, management, self.stores, on_change)
        self._optional_apis = OptionalApis()
        self._watches = []
        discovery = Discovery(api)
        for kind, store in self.stores.items():
            seconds = CORE_WATCH_SECONDS if kind in _CORE_KINDS else OTHER_WATCH_SECONDS
            self._watches.append(Watch(api, store, discovery, self._namespace_of(kind), seconds, stopping))

    def start(self) -> None:
        for watch in self._watches:
            threading.Thread(target=watch.run, name=f"watch {watch.store.kind.resource}", daemon=True).start()

    def _changed(self, kind: Kind, before: Any, after: Any) -> None:
        if kind is kinds.GPU_POOL or kind.namespace == kinds.MACHINE_API:
            self.node_groups.note_change()
        self._on_change(kind, before, after)

    def wait_for_sync(self) -> None:
        """Waits for the first list of every kind. Raises an error that outlasts its start-up timeout.

        It does not wait for what only some pools use. The loop does that, and can say on the pools what is wrong.
        """
        warn_at = uptime() + 15
        while self._is_starting() and not self._stopping.wait(0.02):
            if uptime() > warn_at:
                log.warning("still filling the caches", why=self.stale_reason())
                warn_at += 60
            errors = self._start_up_errors()
            for watch, error in errors:
                if uptime() - watch.failing_since > START_UP_TIMEOUTS[error.status]:
                    raise errors[0][1]  # several often fail together, and the first kind is the most telling

    def _is_starting(self) -> bool:
        return bool(self._start_up_errors()) or any(watch in self._watches for watch in self._stale_watches())

    def _start_up_errors(self) -> list[tuple[Watch, ApiError]]:
        """An optional API may be broken, but a missing right to read it is a fault of the installation.

        The exception is the GPU Operator's ConfigMaps, in a namespace where OLM can grant nothing.
        """
        return [
            (watch, error)
            for watch in self._watches
            if isinstance(error := watch.error, ApiError)
            and error.status in START_UP_TIMEOUTS
            and (error.status == 403 or not watch.store.kind.optional)
            and watch.store.kind is not kinds.OPERATOR_CONFIG
        ]

    @property
    def fresh(self) -> bool:
        """Whether every kind is up to date, apart from the optional ones that a snapshot calls unavailable."""
        return not self._stale_watches()

    def unavailable(self) -> list[UnavailableApi]:
        unavailable = self._optional_apis.unavailable(*self._required_and_optional())
        return [
            UnavailableApi(watch.store.kind.resource, str(watch.error or "It has not answered yet."))
            for watch in {each.store.kind.resource: each for each in unavailable}.values()
        ]

    def _stale_watches(self) -> list[Watch]:
        required, optional = self._required_and_optional()
        unavailable = self._optional_apis.unavailable(required, optional)
        return [watch for watch in (*required, *optional) if not watch.fresh and watch not in unavailable]

    def _required_and_optional(self) -> tuple[list[Watch], list[Watch]]:
        required, optional = self.node_groups.watches()
        return (
            [watch for watch in self._watches if not _can_do_without(watch.store.kind)] + required,
            [watch for watch in self._watches if _can_do_without(watch.store.kind)] + optional,
        )

    def stale_reason(self) -> str:
        """Which kinds are stale and why. Empty if none is."""
        stale = self._stale_watches()
        if not stale:
            return ""
        names = ", ".join(dict.fromkeys(watch.subject for watch in stale[:3]))
        more = f" and {len(stale) - 3} more kinds" if len(stale) > 3 else ""
        cause = next(filter(None, (watch.error for watch in stale)), "")
        return f"The view of {names}{more} is not up to date. {cause}".strip()

    def snapshot(self, policy: Policy, memory: Memory) -> Snapshot:
        """An unavailable kind has the objects that were last seen of it, but a node group is never shown stale."""
        unavailable = self.unavailable()
        objects = {kind: store.values() for kind, store in self.stores.items()}
        if kinds.PROVISIONING_REQUEST.resource in [api.resource for api in unavailable]:
            del objects[kinds.PROVISIONING_REQUEST]  # one that has since been deleted would cause a scale-up
        of_node_groups, withheld = self.node_groups.objects()
        snapshot = assemble(objects | of_node_groups, policy, memory)
        return replace(without_groups(snapshot, withheld), unavailable=unavailable)

    @property
    def has_machine_api(self) -> bool:
        return bool(self.stores[kinds.MACHINE_SET].version)

    def load_memory(self) -> Memory:
        """The memory that the last leader stored. It is read live: the watches may not yet show its last writes."""
        for kind in (kinds.MACHINE_SET, kinds.MACHINE, kinds.GPU_POOL, kinds.STATE):
            if not self.stores[kind].version:  # the cluster does not serve it
                continue
            for raw in Listing(self._api, kind, self._namespace_of(kind)()):
                self.stores[kind].put(raw)
        self.node_groups.read_live()
        return stored_memory({kind: self.stores[kind].values() for kind in (kinds.GPU_POOL, kinds.STATE)})

    def _namespace_of(self, kind: Kind) -> Callable[[], str | None]:
        if kind is kinds.OPERATOR_CONFIG:
            return lambda: operator_namespace(self.stores[kinds.CLUSTER_POLICY].values())
        return lambda: self._namespace if kind is kinds.STATE else kind.namespace
