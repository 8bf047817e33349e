"""A replay skips plans and leaves out full nodes. Neither may change what it reports."""

import pytest
from msgspec.structs import replace

from gpu_autoscale.model.pools import Window
from gpu_autoscale.simulator.replay import run
from gpu_autoscale.simulator.replay.config import ReplayConfig
from gpu_autoscale.simulator.replay.full_nodes import FullNodes
from gpu_autoscale.simulator.replay.scaler import SimulatedScaler
from tests.simulator.made_up import made_up_history
from tests.simulator.replay.builders import CONFIG, HOUR, LARGE, SMALL, job, with_pool

# Wide jobs that fill their nodes, among the small ones of a busy morning.
MORNING = [replace(each, submit=each.submit % (3 * HOUR)) for each in made_up_history(seed=4, days=1, jobs_per_day=90)]
JOBS = MORNING + [job(600 * number, run=(2 + number % 3) * HOUR, gpus=8) for number in range(12)]
CONFIGS = {
    "plain": CONFIG,
    "at its maximum": with_pool(CONFIG, max_nodes=9),
    "a minimum": with_pool(CONFIG, min_nodes=4),
    "a schedule": with_pool(CONFIG, schedule=(Window(days=(0,), start=120, end=420, time_zone="UTC", min_nodes=6),)),
    "two sizes and a spare": with_pool(ReplayConfig.of([LARGE, SMALL]), spare_gpus=1),
    "consolidating": with_pool(CONFIG, consolidate_after=600),
}


@pytest.mark.parametrize("name", CONFIGS)
def test_leaving_out_full_nodes_changes_nothing(name, monkeypatch):
    left_out = []
    snapshot = FullNodes.snapshot

    def counting(self, memory):
        shown = snapshot(self, memory)
        left_out.append(len(self._cluster.nodes) - len(shown.nodes))
        return shown

    monkeypatch.setattr(FullNodes, "snapshot", counting)
    quick = run.replay(JOBS, CONFIGS[name], until=9 * HOUR)
    assert max(left_out) > 0
    monkeypatch.setattr(FullNodes, "learn_from", lambda *_: None)
    assert run.replay(JOBS, CONFIGS[name], until=9 * HOUR) == quick


@pytest.mark.parametrize("name", CONFIGS)
def test_skipping_plans_delays_no_scale_up_or_removal(name, monkeypatch):
    """With jobs as wide as a node there is no choice of node, so the results must agree closely."""
    jobs = [replace(each, gpus=8) for each in MORNING[:40]]
    quick = run.replay(jobs, CONFIGS[name], until=9 * HOUR)
    monkeypatch.setattr(run, "LazyScaler", SimulatedScaler)
    exact = run.replay(jobs, CONFIGS[name], until=9 * HOUR)
    assert quick.billed_gpu_hours == pytest.approx(exact.billed_gpu_hours, rel=0.01)
    assert quick.mean_wait_seconds == pytest.approx(exact.mean_wait_seconds, rel=0.02)
