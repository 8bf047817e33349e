"""Fixed or autoscaled, from histories on a real Prometheus."""

import pytest

from tests.audit.metrics import five_hours_of_eight

ONE_GPU = {"nvidia_com_gpu": 1}


def test_a_pool_that_is_often_empty_should_autoscale_unless_its_work_cannot_wait(story):
    five_hours_of_eight(story)
    [advice] = story.audit("--price", 4)["fixedOrAutoscaled"]
    replay = advice["replay"]
    assert advice["verdict"] == "Autoscale"
    # Ten minutes of boot, five hours of work and ten minutes idle, on four GPUs.
    assert replay["billedGpuHours"] == pytest.approx(21.33, abs=0.1)
    assert replay["savedCost"] == pytest.approx(4 * 10.67, abs=0.4)
    assert replay["meanWaitSeconds"] == pytest.approx(600, abs=15)
    verdicts = [story.audit("--max-wait", wait)["fixedOrAutoscaled"][0]["verdict"] for wait in ("0", "5m", "15m")]
    assert verdicts == ["Fixed", "Fixed", "Autoscale"]


def test_a_pool_that_a_forgotten_notebook_holds_is_worth_stopping_and_autoscaling_together(story):
    story.node("gpu-1", 0, 24)
    story.job("notebook-0", "gpu-1", range(4), 0, 24, lambda hours: 90 * ((hours < 1) | (hours >= 23.5)))
    report = story.audit("--price", 2, hours=24)
    [advice] = report["fixedOrAutoscaled"]
    assert (report["pools"][0]["usefulPercent"], advice["replay"]["savedGpuHours"]) == (6.25, pytest.approx(0, abs=1))
    assert (advice["verdict"], advice["idleWorkloads"]) == ("Autoscale", ["team/notebook-0"])
    # On four GPUs: the boot, an hour of work, three idle, the idle timeout, and the last half hour.
    assert advice["afterStopping"]["billedGpuHours"] == pytest.approx(4 * (1 / 6 + 4 + 1 / 6 + 0.5), abs=0.2)
    [change] = [each for each in report["changes"] if each["code"] == "StopAndAutoscale"]
    assert change["cost"] == pytest.approx(2 * (96 - 19.33), abs=0.5)
    assert story.audit("--max-wait", "1m", hours=24)["fixedOrAutoscaled"][0]["verdict"] == "Fixed"


@pytest.mark.parametrize("neighbour", ["a server that keeps the node", "none, but it waits for its data"])
def test_stopping_is_not_advised_where_no_node_could_go_or_the_job_would_be_lost(story, neighbour):
    story.node("gpu-1", 0, 12)
    if neighbour.startswith("none"):
        story.job("train", "gpu-1", range(4), 0, 12, lambda hours: 90 * (hours >= 6))
    else:
        story.job("notebook-0", "gpu-1", range(3), 0, 12, 0)
        story.job("chat", "gpu-1", [3], 0, 12)
    [advice] = story.audit(hours=12)["fixedOrAutoscaled"]
    assert (advice["verdict"], advice["afterStopping"]) == ("Fixed", None)


def test_a_busy_pool_stays_fixed(story):
    story.node("gpu-1", 0, 8)
    story.job("train", "gpu-1", range(4), 0, 6)
    [advice] = story.audit()["fixedOrAutoscaled"]
    assert (advice["verdict"], advice["replay"]) == ("Fixed", None)


def test_pinned_and_unknown_hours_are_not_promised_as_a_saving(story):
    story.outages = [(1, 2)]
    story.node("gpu-1", 0, 8)
    story.gpus("gpu-1", range(4), 0, 8)
    story.pod("web", "gpu-1", 5, 8, gpus=0)
    assert story.audit()["fixedOrAutoscaled"][0]["replay"]["savedGpuHours"] == 16


def test_every_job_is_replayed(story):
    story.node("gpu-1", 0, 8, ONE_GPU)
    for number in range(8):
        story.job(f"hourly-{number}", "gpu-1", [0], number, number + 1 / 6)
    whole = story.audit()["fixedOrAutoscaled"][0]["replay"]
    assert (whole["jobs"], whole["hours"]) == (8, 8)
    assert whole["billedGpuHours"] == pytest.approx(4, rel=0.05)
