"""Bills and waits that can be worked out by hand."""

import pytest
from msgspec.structs import replace

from gpu_autoscale.model.pools import Window
from gpu_autoscale.simulator.cluster.workloads import Overheads
from gpu_autoscale.simulator.history.jobs import Job
from gpu_autoscale.simulator.replay.comparison import compare
from gpu_autoscale.simulator.replay.config import ReplayConfig
from gpu_autoscale.simulator.replay.run import CLUSTER_AUTOSCALER, FIXED, OURS, replay
from tests.simulator.made_up import made_up_history
from tests.simulator.replay.builders import CONFIG, HOUR, LARGE, SMALL, job, with_pool


def test_one_job_is_billed_for_boot_run_and_idle_time():
    found = compare([job()], CONFIG, until=3 * HOUR)
    assert (found.used_gpu_hours, found.floor_gpu_hours) == (1, 8)
    for policy, wait in ((OURS, 601), (CLUSTER_AUTOSCALER, 630)):
        outcome = found.policies[policy]
        assert outcome.billed_gpu_hours == pytest.approx(8 * (600 + HOUR + 600) / HOUR, abs=0.06)
        assert outcome.cost == pytest.approx(5 * outcome.billed_gpu_hours, abs=0.03)
        assert (outcome.machines_bought, outcome.mean_wait_seconds) == (1, wait)
    assert (found.policies[FIXED].billed_gpu_hours, found.policies[FIXED].mean_wait_seconds) == (24, 0)


@pytest.mark.parametrize("policy", [OURS, CLUSTER_AUTOSCALER, FIXED])
def test_a_job_can_have_all_that_the_node_is_said_to_have(policy):
    whole = Job(name="whole", submit=0, run=60, gpus=8, cpu_milli=LARGE.cpu_milli, memory_mib=LARGE.memory_mib)
    assert replay([whole, replace(whole, submit=2 * HOUR)], CONFIG, policy).jobs_started == 2


def test_the_floor_rounds_up_to_whole_nodes_of_any_size():
    jobs = [job(gpus=8), job(gpus=1, run=2 * HOUR)]
    assert compare(jobs, CONFIG, policies=()).floor_gpu_hours == 16 + 8
    assert compare(jobs, ReplayConfig.of([LARGE, SMALL]), policies=()).floor_gpu_hours == 10 + 2
    assert compare(jobs, CONFIG, until=HOUR / 2, policies=()).floor_gpu_hours == 8


def test_the_fixed_pool_is_sized_for_the_peak_of_cpu_too():
    assert replay([job(cpu=100), job(cpu=100), job(HOUR, cpu=100)], CONFIG, FIXED).machines_bought == 2


def test_the_95th_percentile_is_the_wait_that_one_job_in_twenty_passes():
    later = [job(1000 + number, run=0.5) for number in range(19)]
    assert replay([job(), *later], CONFIG).p95_wait_seconds == 0
    assert replay([job(), *later[1:]], CONFIG).p95_wait_seconds == 601


def test_a_job_that_never_starts_counts_in_the_wait():
    outcome = replay([job(gpus=8, run=9 * HOUR)] * 2, ReplayConfig.of([LARGE], max_nodes=1), until=HOUR)
    assert (outcome.jobs_started, outcome.jobs_waiting, outcome.mean_wait_seconds) == (1, 1, (601 + HOUR) / 2)


def test_seconds_and_timestamps_give_the_same_result():
    jobs = made_up_history(seed=2, days=1)
    assert compare(jobs, CONFIG) == compare(
        [replace(each, submit=each.submit + 1_700_000_000) for each in jobs], CONFIG
    )


def test_the_planner_cannot_see_how_long_a_job_will_run():
    jobs = made_up_history(seed=3, days=1)
    longer = [replace(each, run=9e6) if each.submit + each.run > 15 * HOUR else each for each in jobs]
    assert longer != jobs and replay(jobs, CONFIG, until=15 * HOUR) == replay(longer, CONFIG, until=15 * HOUR)


def test_a_trickle_keeps_a_second_node_alive_unless_it_is_steered_or_packed():
    jobs = [job(gpus=4, cpu=64, run=10 * HOUR), job(gpus=6, run=300), *(job(at, 200) for at in range(700, 36_000, 300))]

    def nodes(config, policy):
        return replay(jobs, config, policy, until=10 * HOUR).billed_gpu_hours / 80

    assert nodes(CONFIG, CLUSTER_AUTOSCALER) > 1.95 and nodes(with_pool(CONFIG, steer=False), OURS) > 1.95
    assert nodes(CONFIG, OURS) < 1.06 and nodes(replace(CONFIG, packing=True), CLUSTER_AUTOSCALER) < 1.06


def test_the_cluster_autoscaler_counts_on_a_machine_that_is_coming():
    assert replay([job(), job(300), job(500)], CONFIG, CLUSTER_AUTOSCALER).machines_bought == 1


def test_the_cluster_autoscaler_removes_nothing_for_ten_minutes_after_a_purchase():
    jobs, config = (
        [job(gpus=8, run=100), job(150, gpus=8, run=100)],
        ReplayConfig.of([LARGE], boot=150, idle_timeout=60),
    )
    node_seconds = replay(jobs, config, CLUSTER_AUTOSCALER, until=HOUR).billed_gpu_hours / 8 * HOUR
    assert node_seconds == pytest.approx((790 - 30) + (790 - 180), abs=5)  # bought at 30 s and 180 s


@pytest.mark.parametrize("policy", [OURS, CLUSTER_AUTOSCALER])
def test_a_small_job_gets_a_small_node_and_the_minimum_is_kept(policy):
    assert replay([job()], ReplayConfig.of([LARGE, SMALL]), policy).billed_gpu_hours < 3
    warm = replay([job()], ReplayConfig.of([LARGE], min_nodes=1), policy, until=5 * HOUR)
    assert (warm.billed_gpu_hours, warm.mean_wait_seconds) == (40, 0)


def test_a_schedule_has_a_node_ready_on_monday_morning():
    config = with_pool(CONFIG, schedule=(Window(days=(0,), start=480, end=600, time_zone="UTC", min_nodes=1),))
    outcome = replay([job(run=60), job(8 * HOUR)], config)
    assert outcome.mean_wait_seconds == 601 / 2


# Two nodes, each left with one small job once the wide ones end after 1,000 seconds.
STRANDED = [job(gpus=7, run=1000), job(run=10 * HOUR), job(700, gpus=7, run=300), job(1400, run=10 * HOUR)]


@pytest.mark.parametrize("policy", [OURS, CLUSTER_AUTOSCALER])
def test_moving_a_job_saves_a_node_and_its_lost_work_is_billed(policy):
    def result(**overheads):
        config = replace(with_pool(CONFIG, consolidate_after=HOUR), overheads=Overheads(**overheads))
        return replay(STRANDED, config, policy, until=30 * HOUR)

    unmoved, moved = replay(STRANDED, CONFIG, policy, until=30 * HOUR), result()
    assert (unmoved.evictions, unmoved.lost_gpu_hours, moved.evictions) == (0, 0, 1)
    assert moved.billed_gpu_hours < 0.65 * unmoved.billed_gpu_hours
    assert 120 / HOUR <= moved.lost_gpu_hours <= (1800 + 120) / HOUR
    assert (moved.jobs_started, moved.jobs_waiting) == (4, 0)
    assert result(checkpoint_seconds=0, restart_seconds=0).lost_gpu_hours == 0
    assert result(restart_seconds=5 * HOUR).billed_gpu_hours > moved.billed_gpu_hours + 8 * 4


def test_the_cluster_autoscaler_drains_only_a_node_that_is_under_half_full():
    jobs = [job(gpus=4, run=1000), job(gpus=4, run=9 * HOUR), job(700, gpus=4, run=9 * HOUR)]
    config = with_pool(CONFIG, consolidate_after=HOUR)
    assert replay(jobs, config, CLUSTER_AUTOSCALER).evictions == 0
    assert replay(jobs, config, OURS).evictions == 1


@pytest.mark.parametrize(("pull", "pre_pull", "wait"), [(300, False, 901), (300, True, 601), (500, True, 741)])
def test_a_pull_adds_to_the_wait_unless_it_overlaps_the_bring_up(pull, pre_pull, wait):
    """The node joins 240 seconds into its 600."""
    config = replace(CONFIG, overheads=Overheads(image_pull_seconds=pull, pre_pull=pre_pull))
    assert replay([job(), job(1500)], config).mean_wait_seconds == wait / 2  # the second job finds the image there
    assert replay([job()], config, FIXED).mean_wait_seconds == 0
