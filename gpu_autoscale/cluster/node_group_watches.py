"""Watches on Cluster API and NodePools. Each runs only while a pool needs it, and only in that pool's namespace."""

import threading
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.listing import Listing
from gpu_autoscale.cluster.store import OnChange, WatchStore
from gpu_autoscale.cluster.watch import CORE_WATCH_SECONDS, Discovery, Watch
from gpu_autoscale.codec import kinds, node_group_apis
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.node_groups.api import Assembled, Listed
from gpu_autoscale.codec.ours.pools import PoolRecord
from gpu_autoscale.model.machines import NodeGroupSpec
from gpu_autoscale.model.pools import Pool
from gpu_autoscale.model.snapshot import Unreadable

_NO_MANAGEMENT = "the scaler has no --management-kubeconfig, which it needs to reach NodePools"
_NOT_YET = "it has not been listed yet"


@dataclass(frozen=True)
class ScopedWatch:
    api: Api
    watch: Watch
    stopping: threading.Event


class NodeGroupWatches:
    """`stores` are those that are always watched: the pools, and the Machine API."""

    def __init__(
        self, api: Api, management: Api | None, stores: Mapping[Kind, WatchStore], on_change: OnChange
    ) -> None:
        self._api, self._management, self._stores, self._on_change = api, management, stores, on_change
        self._lock = threading.RLock()
        self._watches: dict[Listed, ScopedWatch] = {}
        self._groups: dict[str, Pool] = {}  # by node group: its pool, as if that named no other
        self._changed, self._stopped = True, False

    def note_change(self) -> None:
        """Something may now name other objects. Called by the stores, so it only sets a flag."""
        self._changed = True

    def watches(self) -> tuple[list[Watch], list[Watch]]:
        """Those that every plan has to wait for, and those without which the other pools can go on."""
        required, optional = [], []
        for each in self._current().values():
            error = each.watch.error
            mistaken = isinstance(error, ApiError) and error.status in (403, 404)  # a wrong name, or a missing right
            if each.api is self._management and not mistaken:
                required.append(each.watch)
            else:
                optional.append(each.watch)
        return required, optional

    def objects(self) -> tuple[dict[Kind, list[Any]], list[Unreadable]]:
        """The objects of the fresh watches, and the pools' node groups that depend on a watch that is not fresh."""
        with self._lock:
            watches = self._current()
            fresh = {listed for listed, each in watches.items() if each.watch.fresh}
            known, objects = self._all_objects(), self._objects_of(fresh)
            withheld = []
            for name, pool in self._groups.items():
                # Without the template of a provider that we do not know, the group goes by its annotations.
                stale = (each for each in _to_list([pool], known) - fresh if each.kind in node_group_apis.KINDS)
                if missing := sorted(stale, key=_in_order):
                    withheld.append(Unreadable(kind=pool.group_kind, name=name, error=self._why_missing(missing[0])))
            return objects, withheld

    def group(self, name: str) -> NodeGroupSpec | None:
        """As the watches show it now."""
        with self._lock:
            return next((each for each in _assemble(self._all_objects()).groups if each.name == name), None)

    def namespace_of_machines(self, group: NodeGroupSpec) -> str:
        """That of the group itself, unless its API says that they are elsewhere, as a NodePool's are."""
        way = node_group_apis.api_of(group)
        with self._lock:
            objects = self._all_objects()
        lists = way.to_list([group.name], lambda kind: objects.get(kind, ())) if way.in_management_cluster else ()
        return next((each.namespace for each in lists if each.kind is way.machine_kind), way.locate(group.name)[0])

    def find(self, kind: Kind, namespace: str, name: str = "") -> tuple[Api, WatchStore] | None:
        """The cluster and the store that hold an object."""
        if kind in self._stores:
            return self._api, self._stores[kind]
        found = self._watches.get(Listed(kind, namespace, name)) or self._watches.get(Listed(kind, namespace))
        return (found.api, found.watch.store) if found else None

    def read_live(self) -> None:
        """Brings the stores level with the last leader's writes, which the watches may not yet show."""
        for listed, each in self._current().items():
            if each.watch.fresh:
                for raw in Listing(each.api, listed.narrowed):
                    each.watch.store.put(raw)

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            for each in self._watches.values():
                each.stopping.set()

    def _current(self) -> dict[Listed, ScopedWatch]:
        with self._lock:
            if self._changed and not self._stopped:
                self._changed = False
                self._follow_pools()
            return self._watches

    def _follow_pools(self) -> None:
        objects = self._all_objects()
        pools = [record.pool for record in self._stores[kinds.GPU_POOL].values() if isinstance(record, PoolRecord)]
        named = {name: replace(pool, node_groups=(name,)) for pool in pools for name in pool.node_groups}
        # A group that has left its pool is watched until the planner has taken our annotations off it.
        left = {name: pool for name, pool in self._groups.items() if name not in named}
        annotated = _annotated_groups(_assemble(objects)) if left else set()
        self._groups = {name: pool for name, pool in left.items() if name in annotated} | named

        wanted = _to_list(self._groups.values(), objects)
        for listed in self._watches.keys() - wanted:
            self._watches[listed].stopping.set()
        watches = {listed: each for listed, each in self._watches.items() if listed in wanted}
        for listed in sorted(wanted - watches.keys(), key=_in_order):
            if api := self._api_for(listed.kind):
                watches[listed] = self._start(api, listed)
        self._watches = watches

    def _start(self, api: Api, listed: Listed) -> ScopedWatch:
        def on_change(kind: Kind, before: Any, after: Any) -> None:
            self.note_change()
            self._on_change(kind, before, after)

        store, stopping = WatchStore(listed.kind, on_change), threading.Event()
        selector = listed.narrowed.field_selector
        watch = Watch(api, store, Discovery(api), lambda: listed.namespace, CORE_WATCH_SECONDS, stopping, selector)
        threading.Thread(target=watch.run, name=f"watch {listed.kind.resource}", daemon=True).start()
        return ScopedWatch(api, watch, stopping)

    def _api_for(self, kind: Kind) -> Api | None:
        way = node_group_apis.api_of_kind(kind)
        return self._management if way and way.in_management_cluster else self._api

    def _why_missing(self, listed: Listed) -> str:
        if self._api_for(listed.kind) is None:
            return _NO_MANAGEMENT
        found = self._watches.get(listed)
        return str(found.watch.error) if found and found.watch.error else _NOT_YET

    def _objects_of(self, lists: Collection[Listed]) -> dict[Kind, list[Any]]:
        objects: dict[Kind, list[Any]] = defaultdict(list)
        for listed, each in self._watches.items():
            if listed in lists:
                objects[listed.kind] += each.watch.store.values()
        return dict(objects)

    def _all_objects(self) -> dict[Kind, list[Any]]:
        """Stale ones too, with the Machine API's, and without those that cannot be decoded."""
        objects = self._objects_of(self._watches)
        objects |= {kind: self._stores[kind].values() for kind in node_group_apis.KINDS if kind in self._stores}
        return {kind: [each for each in found if not isinstance(each, Unreadable)] for kind, found in objects.items()}


def _to_list(pools: Collection[Pool], objects: Mapping[Kind, list[Any]]) -> set[Listed]:
    needed = node_group_apis.to_list(pools, lambda kind: objects.get(kind, ()))
    return {listed for listed in needed if listed.kind not in kinds.KINDS}


def _assemble(objects: Mapping[Kind, list[Any]]) -> Assembled:
    return node_group_apis.assemble(lambda kind: objects.get(kind, ()))


def _annotated_groups(assembled: Assembled) -> set[str]:
    groups = {group.name for group in assembled.groups if group.removal or group.resized}
    return groups | {machine.node_group for machine in assembled.machines if machine.marked or machine.usable_at}


def _in_order(listed: Listed) -> tuple[int, str, str]:
    """A group's own kind comes first, so that its error is the one that is reported."""
    known = node_group_apis.KINDS
    return known.index(listed.kind) if listed.kind in known else len(known), listed.namespace, listed.name
