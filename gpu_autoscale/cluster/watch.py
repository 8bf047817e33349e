"""List, then watch, one kind for ever, and know at every moment whether the store can be trusted."""

import random
import threading
from collections.abc import Callable

import msgspec
import structlog
import tenacity

from gpu_autoscale.cluster.api import Api, ManagementApi, backoff
from gpu_autoscale.cluster.clock import uptime
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.listing import Listing, forbidden
from gpu_autoscale.cluster.store import WatchStore
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.kinds import Kind
from gpu_autoscale.codec.raw_json import UNDECODABLE, fields_of

# A quiet watch looks like a dead connection, so the server is asked to end each one soon.
# One that has not ended this many seconds after that time is taken for dead.
SLACK = 3.0
CORE_WATCH_SECONDS, OTHER_WATCH_SECONDS = 8, 24  # so the kinds that matter most get short watches
CATCH_UP = 0.25  # seconds after a reconnect for the missed events, or a 410, to arrive
DISCOVERY_INTERVAL = 4.0

log = structlog.get_logger()


class _WatchEvent(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _WatchError(msgspec.Struct):
    code: int = 500
    message: str = ""


class _ApiVersion(msgspec.Struct, rename="camel"):
    group_version: str


class _ApiGroup(msgspec.Struct):
    versions: list[_ApiVersion] = []


class _ApiGroupList(msgspec.Struct):
    groups: list[_ApiGroup] = []


class _ApiResource(msgspec.Struct):
    name: str


class _ApiResourceList(msgspec.Struct):
    resources: list[_ApiResource] = []


_decode_event = msgspec.json.Decoder(_WatchEvent).decode


def decode_event(line: bytes) -> _WatchEvent:
    try:
        return _decode_event(line)
    except UNDECODABLE:  # the object may be at fault, and the store sets that aside
        fields = fields_of(line)
        return _WatchEvent(
            msgspec.json.decode(fields.get("type", b""), type=str), msgspec.Raw(fields.get("object", b""))
        )


class Discovery:
    """Which API groups are installed: one request serves all the watches that wait for theirs."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._lock = threading.Lock()
        self._served: set[str] = set()
        self._expires = 0.0
        self._saw_machine_api = False

    def has_machine_api(self) -> bool:
        """Once it has been seen, its absence is an error: going on without it would forget every MachineSet."""
        kind = kinds.MACHINE_SET
        if not self._saw_machine_api and self.may_serve(kind):  # the group can be there for another of its kinds
            listed = self._api.get(f"/apis/{kind.api_version()}", timeout=5)
            resources = msgspec.json.decode(listed, type=_ApiResourceList).resources
            if kind.plural in [resource.name for resource in resources]:
                self._saw_machine_api = True
        return self._saw_machine_api

    def may_serve(self, kind: Kind) -> bool:
        with self._lock:
            if uptime() >= self._expires:
                groups = msgspec.json.decode(self._api.get("/apis", timeout=5), type=_ApiGroupList).groups
                self._served = {version.group_version for group in groups for version in group.versions}
                self._expires = uptime() + DISCOVERY_INTERVAL / 2
            return any(kind.api_version(version) in self._served for version in kind.versions)


class Watch:
    def __init__(
        self,
        api: Api,
        store: WatchStore,
        discovery: Discovery,
        namespace: Callable[[], str | None],
        seconds: int,
        stopping: threading.Event,
        field_selector: str | None = None,
    ) -> None:
        self.store = store
        self.error: Exception | None = None
        self.failing_since = 0.0
        self._api, self._discovery, self._stopping = api, discovery, stopping
        self._namespace, self._seconds, self._field_selector = namespace, seconds, field_selector
        self._listing: Listing | None = None  # what the store holds; None when it must be listed again
        self._listed_namespace: str | None = None
        self._fresh_period = (0.0, 0.0)  # from and until, in uptime

    @property
    def fresh(self) -> bool:
        since, until = self._fresh_period
        return since <= uptime() < until and self._listed_namespace == self._namespace()

    @property
    def subject(self) -> str:
        resource = self.store.kind.resource
        return f"{resource} on the management cluster" if isinstance(self._api, ManagementApi) else resource

    def run(self) -> None:
        while not self._stopping.is_set():
            tenacity.Retrying(
                wait=backoff(3),
                stop=tenacity.stop_when_event_set(self._stopping),
                sleep=tenacity.sleep_using_event(self._stopping),
                after=self._failed,
                retry_error_callback=lambda state: None,
            )(self._follow)

    def _follow(self) -> None:
        if self._stopping.is_set():
            return
        namespace = self._namespace()
        if namespace is None:
            self._await_namespace()
            return
        # Where there is no Machine API we have no rights in its namespace, so a list would be refused with 403.
        if namespace == kinds.MACHINE_API and not self._discovery.has_machine_api():
            self._listed_namespace = namespace
            self._await_installation()
            return
        if self._listing is None or self._listed_namespace != namespace:
            self._listing = self._list(namespace)
        if self._listing.version:
            self._watch(self._listing)
        else:
            self._await_installation()

    def _list(self, namespace: str) -> Listing:
        listing = Listing(self._api, self.store.kind, namespace, self._field_selector)
        self.store.replace(listing, lambda: listing.resource_version)
        if listing.version:
            self._fresh_period = (0, 0)
        self.store.version, self._listed_namespace = listing.version, namespace
        return listing

    def _await_namespace(self) -> None:
        self.store.replace((), lambda: "")
        self._listing = self._listed_namespace = None
        self._mark_fresh(float("inf"))
        self._stopping.wait(CATCH_UP)

    def _await_installation(self) -> None:
        self._mark_fresh(float("inf"))
        if not self._stopping.wait(DISCOVERY_INTERVAL) and self._discovery.may_serve(self.store.kind):
            self._listing = None

    def _watch(self, listing: Listing) -> None:
        kind, began, position = self.store.kind, uptime(), self.store.position
        seconds = random.randint(self._seconds * 3 // 4, self._seconds)  # so that they do not all end together
        query: dict[str, str | int] = {
            "watch": 1,
            "resourceVersion": position,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": seconds,
        }
        path = kind.path(self._listed_namespace, version=listing.version)
        try:
            for line in self._api.stream(path, query | listing.selectors, seconds + SLACK):
                if line:
                    self._observe(line)
                else:
                    self._mark_fresh(began + seconds + SLACK)
        except ApiError as error:
            if error.status in (400, 404, 410, 504):  # 504 is "resource version too large", after a restore of etcd
                self._listing = None
            raise (forbidden("watch", kind, self._listed_namespace) if error.status == 403 else error) from None
        except msgspec.DecodeError:
            self._listing = None
            raise
        if uptime() - began < 1 and self.store.position == position:
            raise ApiError(0, "The watch was closed as soon as it had been opened.")

    def _observe(self, line: bytes) -> None:
        event = decode_event(line)
        if event.type == "ERROR":
            failure = msgspec.json.decode(event.object, type=_WatchError)
            if failure.code != 429:
                self._listing = None
            raise ApiError(failure.code, f"The watch ended with {failure.code}: {failure.message[:300]}.")
        self.store.observe(event.type, event.object)

    def _mark_fresh(self, until: float) -> None:
        since, before = self._fresh_period
        self._fresh_period = (since if uptime() < before else uptime() + CATCH_UP, until)
        self.error = None

    def _failed(self, state: tenacity.RetryCallState) -> None:
        self._fresh_period = (0, 0)
        if self._stopping.is_set():
            return
        error = state.outcome.exception() if state.outcome else None
        if self.error is None or getattr(self.error, "status", None) != getattr(error, "status", None):
            self.failing_since = uptime()
        if isinstance(error, Exception):
            self.error = error
        if isinstance(error, ApiError):
            log.debug("a watch failed", resource=self.store.kind.resource, error=str(error))
        else:
            log.error("a watch failed", resource=self.store.kind.resource, exc_info=error)
