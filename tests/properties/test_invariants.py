"""Random histories through the real planner. SOAK_HISTORIES sets how many, and SOAK_FIRST_SEED where they start."""

import os

import pytest
from msgspec.structs import replace

from gpu_autoscale.planner.backoff import Schedule
from gpu_autoscale.planner.disruption import budget, gate
from gpu_autoscale.planner.disruption.methods import unhealthy
from gpu_autoscale.planner.removal import protocol
from gpu_autoscale.planner.scale_up import evictions, provisioning_requests
from gpu_autoscale.planner.state import cluster, group_backoff, lifecycle, ownership, remade_machines
from gpu_autoscale.simulator.cluster.hardware import Fault
from gpu_autoscale.simulator.replay import scaler as replay_scaler
from tests.builders import NOW
from tests.properties.fault_injector import FaultInjector, FaultyScaler
from tests.properties.invariant_checker import InvariantChecker, Violation
from tests.properties.world import FAULT_PERIOD, HOUR, World, is_gpu_pod

FIRST, COUNT = int(os.environ.get("SOAK_FIRST_SEED", "0")), int(os.environ.get("SOAK_HISTORIES", "80"))
SEEDS, BATCH = range(FIRST, FIRST + COUNT), 40


def run_history(seed):
    world = World(seed)
    faults = FaultInjector(world)
    checker = InvariantChecker(world)
    scaler = FaultyScaler(faults, checker)
    try:
        world.clock.run_until(NOW + FAULT_PERIOD + 24 * HOUR)
        checker.check_work_ran(scaler.last_plan)
        checker.check_steady_state(since=NOW + FAULT_PERIOD + 16 * HOUR)
        checker.check_unhealthy_nodes()
        checker.check_no_runaway(since=NOW + FAULT_PERIOD)
        for pod in list(filter(is_gpu_pod, world.cluster.pods.values())):
            world.cluster.pods.remove(pod.name)
        for name in list(world.cluster.provisioning_requests):
            world.cluster.provisioning_requests.remove(name)
        world.clock.run_until(world.clock.now + 4 * HOUR)
        checker.check_idle(scaler.last_plan)
    except Exception as error:
        error.add_note(f"SOAK_FIRST_SEED={seed} SOAK_HISTORIES=1 repeats it; {world.clock.now - NOW:.2f} s had passed")
        raise
    return world


@pytest.mark.parametrize("start", range(0, COUNT, BATCH))
def test_the_invariants_hold(start):
    for seed in SEEDS[start : start + BATCH]:
        run_history(seed)


def test_the_histories_include_consolidation():
    consolidating = (
        seed for seed in range(100) if any(pool.consolidate_after for pool in World(seed).cluster.pools.values())
    )
    assert any(run_history(seed).workloads.lost_gpu_hours for seed in consolidating)


def test_a_seed_repeats_its_history():
    first, second = run_history(3), run_history(3)
    assert first.workloads.started and first.workloads.started == second.workloads.started
    assert first.cloud.billing == second.cloud.billing


def no_progress(machine, reached, now):
    return replace(machine, progress_at=machine.requested_at)


@pytest.mark.parametrize(
    ("owner", "name", "broken", "invariant"),
    [
        pytest.param(replay_scaler, "recheck", lambda *_: None, "no work lost", id="no recheck before a decrement"),
        pytest.param(cluster.MachineState, "upcoming", False, "bought once", id="machines on their way do not count"),
        pytest.param(ownership, "advice_only_reason", lambda *_: None, "only its own", id="advice is acted on"),
        pytest.param(lifecycle, "with_progress", no_progress, "slow is not dead", id="progress does not count"),
        pytest.param(
            lifecycle, "with_update_clock", lambda each, *_, **__: each, "an update is", id="an update counts"
        ),
        pytest.param(provisioning_requests, "could_ever_fit", lambda *_: False, "waits for", id="a busy pool fails"),
        pytest.param(
            protocol, "_lower_replicas", lambda *_: None, "returns to its minimum", id="replicas are never lowered"
        ),
        pytest.param(
            budget.WorkloadBudget, "on_jobs", lambda *_: None, "moves only by consent", id="Jobs are not asked"
        ),
        pytest.param(gate.Gate, "on_volumes", lambda *_: None, "no volume lost", id="volumes are not looked for"),
    ],
)
def test_a_planner_broken_on_purpose_is_caught(monkeypatch, owner, name, broken, invariant):
    monkeypatch.setattr(owner, name, broken)
    assert_some_history_breaks(invariant, range(100))


@pytest.mark.parametrize(
    ("owner", "name", "broken", "invariant", "fault"),
    [
        (group_backoff, "_after_unhealthy_nodes", lambda *_: None, "replacement is bounded", "bad MachineSet"),
        (evictions, "KUBELET_EVICTION", Schedule((0,)), "bought once", "disk filler"),
        (unhealthy, "proposals", lambda *_: (), "unhealthy nodes go", "lasting fault"),
        (gate, "out_of_service", lambda *_: None, "a quarantined node is theirs", "quarantine"),
    ],
    ids=["unhealthy nodes cause no backoff", "evictions cause none", "unhealthy nodes stay", "a quarantine is ignored"],
)
def test_broken_handling_of_unhealthy_nodes_is_caught(monkeypatch, owner, name, broken, invariant, fault):
    monkeypatch.setattr(owner, name, broken)
    assert_some_history_breaks(invariant, (seed for seed in range(1000) if fault in World(seed).unhealthy.planned))


def test_a_planner_that_misses_unseen_failures_is_caught(monkeypatch):
    def remakes_failed_machines(world):
        refused = {Fault.QUOTA, Fault.STOCK_OUT} & set(world.always_failing.values())
        return refused and world.obstacles.quick_health_check and world.kind != "NodePool"

    monkeypatch.setattr(remade_machines, "_deleted_by_others", lambda *_: None)
    assert_some_history_breaks("no runaway", (seed for seed in range(1000) if remakes_failed_machines(World(seed))))


def assert_some_history_breaks(invariant, seeds):
    for seed in seeds:
        try:
            run_history(seed)
        except Violation as violation:
            if str(violation).startswith(invariant):
                return
    pytest.fail(f"no history broke {invariant!r}")
