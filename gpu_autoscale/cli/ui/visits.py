"""What one visitor may see, read with their own login and kept for their next view."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol, TypeVar

import msgspec

from gpu_autoscale.cli.input.cluster import read_cluster
from gpu_autoscale.cli.input.manifests import Manifests
from gpu_autoscale.cli.input.record import Recorded, read_record
from gpu_autoscale.cli.options import ReadOptions
from gpu_autoscale.cli.questions import analysis_of, fit_of, status_of
from gpu_autoscale.cluster.credentials import Login
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.mirror import IDLE, MirroredApi
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.plugin import workload_kinds
from gpu_autoscale.codec.plugin.evidence import KUEUE, SETUP
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.fit.report import FitReport
from gpu_autoscale.diagnose.why.subjects import Explanation, ask_about_all
from gpu_autoscale.model.errors import UserError

FRESH, TOO_OLD = 3, 20  # seconds: a view is worked out again in the background, and then before it is shown
Kept = TypeVar("Kept")


class Moment:
    """The cluster as one account sees it. Answers use its scratch space, so they take turns."""

    def __init__(self, analysis: Analysis, namespace: str) -> None:
        self.analysis, self.namespace, self.lock = analysis, namespace, threading.Lock()
        self.status = status_of(analysis)
        self.waiting: list[Explanation] = ask_about_all(namespace, analysis).items


class Visit(Protocol):
    """An empty project stands for the visitor's own, or for all where they may see them."""

    def moment(self, project: str) -> Moment: ...

    def record(self, project: str) -> Recorded: ...

    def fit(self, objects: Manifests, project: str) -> FitReport: ...

    def projects(self) -> list[str]: ...


@dataclass
class _Slot:
    value: Any = None  # or the error
    at: float = -TOO_OLD
    busy: threading.Lock = field(default_factory=threading.Lock)

    def refresh(self, compute: Callable[[], object]) -> None:
        with self.busy:
            if time.monotonic() > self.at + FRESH:
                try:
                    self.value = compute()
                except UserError as error:
                    self.value = error
                self.at = time.monotonic()


class ClusterVisit:
    def __init__(self, login: Login, source: ReadOptions) -> None:
        self._api, self._source = MirroredApi(login), source
        self._slots: dict[tuple[str, str], _Slot] = {}

    def moment(self, project: str) -> Moment:
        project = "" if self._sees_all() else project
        return self._kept("moment", project, partial(self._read_moment, project))

    def record(self, project: str) -> Recorded:
        project = "" if self._sees_all() else project
        return self._kept("record", project, lambda: read_record(self._options(project), self._api))

    def fit(self, objects: Manifests, project: str) -> FitReport:
        source, extras = self._options(project)._replace(all_namespaces=False), (*KUEUE, *objects.kinds_to_read())
        reading = read_cluster(self._api, source, extras, namespaces=objects.namespaces, summary=True)
        return fit_of(objects, reading, reading.namespace)

    def projects(self) -> list[str]:
        def names() -> list[str]:
            with suppress(ApiError):  # plain Kubernetes has none
                found = msgspec.json.decode(self._api.get("/apis/project.openshift.io/v1/projects"))
                return [each["metadata"]["name"] for each in found.get("items") or ()]
            return []

        return self._kept("projects", "", names)

    def _read_moment(self, project: str) -> Moment:
        source, extras = (
            self._options(project),
            (*KUEUE, *SETUP, *workload_kinds.WORKLOADS, *workload_kinds.bearing_on(())),
        )
        flags = {"history": True, "summary": True, "warnings": True, "discover": source.all_namespaces}
        reading = read_cluster(self._api, source, tuple(dict.fromkeys(extras)), namespaces=(), **flags)
        return Moment(analysis_of(reading), "" if source.all_namespaces else reading.namespace)

    def _options(self, project: str) -> ReadOptions:
        # In a pod the Api's namespace is ours, and not the visitor's.
        own = next(iter(self.projects()), "default") if self._api.credentials.in_pod else self._source.namespace
        return self._source._replace(namespace=project or own, all_namespaces=self._sees_all())

    def _sees_all(self) -> bool:
        def may_list() -> bool:
            try:
                return all(self._api.get(kind.path(), {"limit": 1}) for kind in (kinds.POD, kinds.NODE))
            except ApiError as error:
                if error.status != 403:
                    raise
                return False

        return self._kept("rights", "", may_list)

    def _kept(self, what: str, project: str, compute: Callable[[], Kept]) -> Kept:
        now = time.monotonic()
        for key, old in list(self._slots.items()):
            if old.value is not None and now > old.at + IDLE:
                self._slots.pop(key, None)
        slot = self._slots.setdefault((what, project), _Slot())
        if now > slot.at + TOO_OLD or slot.value is None or isinstance(slot.value, UserError):
            slot.refresh(compute)
        elif now > slot.at + FRESH and not slot.busy.locked():
            threading.Thread(target=slot.refresh, args=(compute,), daemon=True).start()
        value: Kept | UserError = slot.value
        if isinstance(value, UserError):
            raise value.with_traceback(None)
        return value
