"""The page on a simulated cluster."""

import threading
import time

from gpu_autoscale.cli.input.manifests import Manifests
from gpu_autoscale.cli.input.reading import Reading
from gpu_autoscale.cli.input.record import Recorded, assembled
from gpu_autoscale.cli.ui.visits import Moment
from gpu_autoscale.codec import kinds
from gpu_autoscale.diagnose.analysis import Analysis, Coverage
from gpu_autoscale.diagnose.fit.placement import fit
from gpu_autoscale.diagnose.fit.report import FitReport
from gpu_autoscale.model.evidence import Evidence, Leader, PodState
from gpu_autoscale.simulator.demo.week import DemoWeek

SPEED = 10  # simulated seconds in each real one


class DemoVisit:
    def __init__(self) -> None:
        self._start, self._lock = time.time(), threading.Lock()
        self._week, self._began = DemoWeek(self._start), time.monotonic()

    def moment(self, project: str) -> Moment:
        with self._lock:
            now = self._start + SPEED * (time.monotonic() - self._began)
            self._week.run_until(now)
            snapshot = self._week.cluster.snapshot(self._week.memory)
        running = {pod.key: PodState(phase="Running", ready=True) for pod in snapshot.pods if pod.node}
        evidence = Evidence(pod_states=running, leases=(Leader(kinds.SCALER_LEASE, "demo", now, now),))
        read = frozenset(kind.resource for kind in (kinds.POD, kinds.NODE, kinds.LEASE))
        return Moment(Analysis(snapshot, evidence, Coverage(read), now), "")

    def record(self, project: str) -> Recorded:
        with self._lock:
            now = self._week.cluster.clock.now
            return Recorded(assembled(self._week.shelf.objects, now, now), now, "")

    def fit(self, objects: Manifests, project: str) -> FitReport:
        analysis, reading = self.moment(project).analysis, Reading(self._start)
        reading.apply(objects.companions(project or "demo"))
        return FitReport(fit(objects.to_place(project or "demo", reading.related()), analysis, None), [])

    def projects(self) -> list[str]:
        return []
