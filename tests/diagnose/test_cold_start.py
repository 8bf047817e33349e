"""Where a cold start goes: measured from pods, shown by `status`, used in estimates, and judged by `doctor`."""

import pytest

from gpu_autoscale.model.text import format_time
from tests.builders import NOW
from tests.world import ago, job, remembered

USUAL = {"Requested": 5, "Provisioning": 175, "Joined": 20, "Labelled": 10, "Driver": 210}


def started(minutes_ago, pull, load, download=0, restarts=0):
    """A Ready pod's status. The kubelet took it on that long ago, and an init container ran for `download` seconds."""
    start = NOW - minutes_ago * 60
    running = start + pull + download
    ran = {"startedAt": format_time(start + 5), "finishedAt": format_time(start + 5 + download)}
    state = {"running": {"startedAt": format_time(running)}}
    return {
        "phase": "Running",
        "startTime": ago(minutes_ago),
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": format_time(running + load)}],
        "initContainerStatuses": [{"name": "storage-initializer", "state": {"terminated": ran}}] if download else [],
        "containerStatuses": [{"name": "main", "restartCount": restarts, "state": state}],
    }


@pytest.fixture
def world(fixed):
    """With no pool yet."""
    return fixed


@pytest.fixture
def pool(world):
    """One full node that joined an hour ago, whose first pod came five minutes later."""

    def with_first_pod(status, usual=USUAL, **spec):
        world.machine_set()
        world.pool(status=remembered("whole", usual, warm=("Usable", 55), coming=("Driver", 1)), **spec)
        world.node("warm")
        world.pod("first", 2, node="warm", status=status)
        world.pod("second", 2, node="warm", status=started(50, 1, 1))
        return world

    return with_first_pod


def test_status_shows_each_part_and_an_init_containers_work_is_not_the_pull(pool):
    world = pool(started(55, pull=300, load=60, download=120))
    assert world.ask("status")["coldStarts"] == [
        {
            "pool": "tuning",
            "bootSeconds": 180,
            "driverSeconds": 240,
            "migSeconds": None,
            "imagePullSeconds": 300,
            "startUpSeconds": 180,
        }
    ]
    assert "tuning 3 min 4 min - 5 min 3 min 15 min" in " ".join(world.run("status").out.split())


@pytest.mark.parametrize(
    "status", [started(55, 300, 60, restarts=1), started(55, 300, 3 * 3600), {"phase": "Pending", "startTime": ago(55)}]
)
def test_a_first_pod_whose_times_do_not_tell_is_not_replaced_by_one_that_found_the_image_there(pool, status):
    assert pool(status).ask("status")["coldStarts"][0]["imagePullSeconds"] is None


def test_estimates_include_the_pull(pool):
    world = pool(started(55, pull=300, load=60))
    assert world.fit(job("next", 4))[0]["secondsToStart"] == 420 + 300
    world.node("coming", stage="driver", age=2)
    world.pod("waits", 4)
    assert (
        "The pod starts in about 8 min, of which 5 min is the image pull."
        in world.run("why", "waits", "-n", "team").out
    )


@pytest.mark.parametrize(
    ("usual", "pull", "load", "largest", "cure"),
    [
        (USUAL, 300, 60, "image pull", "Pre-pull"),
        (USUAL, 30, 60, "driver", "precompiled"),
        (USUAL | {"Provisioning": 600}, 30, 60, "boot", "spareSlots"),
        (USUAL | {"Partitioning": 600}, 30, 60, "MIG", "spareSlots"),
        (USUAL, 30, 600, "start-up", "model"),
    ],
)
def test_doctor_names_the_largest_part_and_its_cure(pool, usual, pull, load, largest, cure):
    finding = pool(started(55, pull, load), usual).findings()["SlowColdStart"]
    assert (finding["severity"], cure in finding["fix"]) == ("info", True)
    assert finding["message"].endswith(f"The largest part is the {largest}.")


def test_a_pool_that_keeps_a_slot_warm_is_not_told_to(pool):
    assert "SlowColdStart" not in pool(started(55, 30, 60), spareSlots=[{"gpus": 4}]).findings()


def test_status_plan_and_why_name_the_reservation_that_keeps_a_node_and_the_next(world):
    def reservation(name, start, end):
        return {"name": name, "start": ago(-start), "end": ago(-end), "minNodes": 1}

    world.machine_set()
    world.pool(reservations=[reservation("demo", -10, 60), reservation("launch", 600, 700)])
    world.node("kept")
    for command in ("status", "plan"):
        said = world.run(command).out
        assert f"keeps 1 node for reservation demo from {ago(10)} to {ago(-60)}" in said
        assert "next, it will have 1 node for reservation launch" in said
    assert "for reservation launch" in world.run("why", "pool/tuning").out
    assert "for reservation demo" in world.ask("why", "node/kept")["message"]
