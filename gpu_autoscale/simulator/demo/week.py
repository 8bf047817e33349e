"""Made-up work for `ui --demo`: a week that has passed, and more as time goes on."""

import itertools
import random

from gpu_autoscale.model.plan import Plan
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.record.entries import DAY
from gpu_autoscale.record.recorder import Recorder
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.cluster.scheduler import Scheduler
from gpu_autoscale.simulator.cluster.shelf import MemoryShelf
from gpu_autoscale.simulator.cluster.workloads import Workloads
from gpu_autoscale.simulator.demo.scenario import HOUR, MINUTE, SLICE, add_pools, demo_pod
from gpu_autoscale.simulator.replay.scaler import SimulatedScaler

# A team, what it runs, on what, the sizes, and the mean minutes of a run.
_WORK = (
    ("vision", "fine-tune", GPU, (1, 2, 4), 150),
    ("speech", "train", GPU, (1, 2), 100),
    ("research", "notebook", GPU, (1,), 120),
    ("chat", "model-server", SLICE, (1,), 240),
)


class DemoWeek(SimulatedScaler):
    def __init__(self, now: float) -> None:
        cluster = SimulatedCluster(now - 7 * DAY)
        add_pools(cluster)
        super().__init__(cluster)
        Scheduler(cluster)
        self.shelf, self._workloads = MemoryShelf(), Workloads(cluster)
        self._recorder, self._random = Recorder(self.shelf, 0, cluster.clock.now), random.Random(1)
        self._serials = itertools.count(1)
        self._submit()
        # So that the first view has busy nodes, one on its way, and something to act on.
        for name, gpus, minutes_ago in (("pretrain", 4, 50), ("evaluate", 4, 5), ("too-wide", 8, 12)):
            self._workloads.submit(demo_pod(name, GPU, gpus, "vision"), now - minutes_ago * MINUTE, 2 * HOUR)
        for name in ("assistant", "embedder", "reranker"):
            self._workloads.submit(demo_pod(name, SLICE, 1, "chat"), now - HOUR, 6 * HOUR)
        self.run_until(now)

    def run_until(self, time: float) -> None:
        self.cluster.clock.run_until(time)
        self._recorder.save()

    def decide(self) -> Plan:
        plan = super().decide()
        self._recorder.see(self.cluster.snapshot(self.memory), plan, self.cluster.clock.now)
        return plan

    def _submit(self) -> None:
        """More of it by day."""
        team, name, resource, sizes, minutes = self._random.choice(_WORK)
        pod = demo_pod(f"{name}-{next(self._serials)}", resource, self._random.choice(sizes), team)
        self._workloads.add(pod, self._random.uniform(0.3, 1.7) * minutes * MINUTE)
        now = self.cluster.clock.now
        gap = 25 * MINUTE if 8 <= now % DAY / HOUR < 18 else 3 * HOUR
        self.cluster.clock.at(now + self._random.expovariate(1 / gap), self._submit)
