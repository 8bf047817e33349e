"""An Api that lists each kind once, and then answers from what a watch has told it."""

import threading
from contextlib import suppress

import msgspec

from gpu_autoscale.cluster.api import READ_TIMEOUT, Api, Query
from gpu_autoscale.cluster.clock import uptime
from gpu_autoscale.cluster.credentials import Login
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.listing import PAGE_SIZE, decode_page
from gpu_autoscale.cluster.store import identity_of
from gpu_autoscale.cluster.watch import SLACK, decode_event

WATCH_SECONDS = 30
KEPT_WITHOUT_WATCH = 30  # seconds, for a refusal, and for a list that the account may not watch
IDLE = 120  # seconds without a reader, after which a watch ends


class _List:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.items: dict[tuple[str, str], bytes] = {}
        self.refusal: ApiError | None = None
        self.good_until = self.read_at = 0.0


class MirroredApi(Api):
    def __init__(self, login: Login) -> None:
        super().__init__(login)
        self._lists: dict[tuple[str, frozenset[tuple[str, str | int]]], _List] = {}

    def get(self, path: str, query: Query | None = None, timeout: float = READ_TIMEOUT) -> bytes:  # type: ignore[override]
        if not query or query.get("limit") != PAGE_SIZE:
            return super().get(path, query, timeout)
        key = (path, frozenset(query.items()))
        kept = self._lists.get(key)
        if kept is None or uptime() > kept.good_until:
            kept = self._lists[key] = self._list(path, query)
        kept.read_at = uptime()
        if kept.refusal:
            raise ApiError(kept.refusal.status, kept.refusal.cause)
        with kept.lock:
            items = [raw for _, raw in sorted(kept.items.items())]
        return b'{"metadata":{},"items":[%b]}' % b",".join(items)

    def _list(self, path: str, query: Query) -> _List:
        kept, more = _List(), dict[str, str]()
        try:
            while True:
                page = decode_page(super().get(path, {**query, **more}))
                kept.items |= {identity_of(raw)[:2]: bytes(raw) for raw in page.items or ()}
                if not page.metadata.next:
                    break
                more = {"continue": page.metadata.next}
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            kept.refusal = error
        kept.read_at, kept.good_until = uptime(), uptime() + KEPT_WITHOUT_WATCH
        if not kept.refusal:
            threading.Thread(target=self._follow, args=(kept, path, query, page.metadata.version), daemon=True).start()
        return kept

    def _follow(self, kept: _List, path: str, query: Query, position: str) -> None:
        """Whatever ends it, the next reader lists again. Each new watch has the account's rights checked again."""
        watch = {**query, "limit": 0, "watch": 1, "allowWatchBookmarks": "true", "timeoutSeconds": WATCH_SECONDS}
        watched = False
        with suppress(ApiError, msgspec.DecodeError):
            while uptime() < kept.read_at + IDLE:
                began = uptime()
                for line in self.stream(path, {**watch, "resourceVersion": position}, WATCH_SECONDS + SLACK):
                    watched, kept.good_until = True, began + WATCH_SECONDS + 2 * SLACK
                    position = _observe(kept, line) if line else position
                if uptime() < began + 1:
                    break
        if watched:
            kept.good_until = 0


def _observe(kept: _List, line: bytes) -> str:
    event = decode_event(line)
    if event.type == "ERROR":
        raise ApiError(410, "The watch has ended.")
    namespace, name, version = identity_of(event.object)
    with kept.lock:
        if event.type == "DELETED":
            kept.items.pop((namespace, name), None)
        elif event.type != "BOOKMARK":
            kept.items[namespace, name] = bytes(event.object)
    return version
