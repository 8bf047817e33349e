import json

import pytest

from gpu_autoscale.codec.ours.pools import decode_pool
from gpu_autoscale.model.pools import Mode, Pool, Window
from gpu_autoscale.model.quantities import GIB
from gpu_autoscale.model.selectors import Requirement

WINDOW = {"start": "08:00", "end": "18:00", "minNodes": 1}


def pool(**spec):
    document = {"metadata": {"name": "tuning"}, "spec": {"machineSets": ["a"], "maxNodes": 4, **spec}}
    return decode_pool(json.dumps(document).encode())


def test_two_fields_are_enough_and_leave_mode_and_ready_timeout_to_the_platform():
    assert pool(mode=None, node=None) == Pool(name="tuning", node_groups=("a",), max_nodes=4)


def test_every_field_reaches_the_model():
    full = pool(
        minNodes=1,
        idleTimeout="1h30m",
        readyTimeout="90s",
        mode="GrowOnly",
        paused=True,
        replicasExempt=True,
        steer=False,
        spareGPUs=2,
        hourlyPrice=3,
        hourlyPrices={"a": 1.5},
        wakeFor={"namespaces": ["team"], "podSelector": {"matchLabels": {"tier": "gold"}}},
        schedule=[{"days": ["Fri", "Mon"], "start": "8:30", "end": "24:00", "timeZone": "Asia/Tokyo", "minNodes": 2}],
        node={
            "allocatable": {"cpu": 8, "memory": "2Gi"},
            "labels": {"a": "b"},
            "gpus": 2,
            "devices": [
                {"driver": "gpu.example.com", "count": 2, "attributes": {"new": True}, "capacity": {"memory": "1Gi"}}
            ],
        },
    )
    assert (full.min_nodes, full.idle_timeout, full.ready_timeout, full.mode) == (1, 5400, 90, Mode.GROW_ONLY)
    assert (full.paused, full.replicas_exempt, full.steer, full.spare_gpus) == (True, True, False, 2)
    assert (full.hourly_price, full.hourly_prices) == (3, {"a": 1.5})
    assert (full.namespaces, full.pod_selector) == (("team",), (Requirement("tier", "In", ("gold",)),))
    assert full.schedule == (Window(days=(0, 4), start=510, end=0, time_zone="Asia/Tokyo", min_nodes=2),)
    assert (full.node.allocatable, full.node.labels, full.node.gpus) == (
        {"cpu": 8000, "memory": 2 * GIB},
        {"a": "b"},
        2,
    )
    assert [(each.attributes, each.capacity) for each in full.node.devices] == [({"new": True}, {"memory": "1Gi"})] * 2
    assert full in {full}


def test_a_window_with_no_days_opens_every_day():
    assert pool(schedule=[WINDOW]).schedule[0].days == tuple(range(7))


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"schedule": [WINDOW | {"timeZone": "Mars/Olympus"}]}, "'Mars/Olympus' is not a time zone"),
        ({"schedule": [WINDOW | {"timeZone": "Europe"}]}, "not a time zone"),
        ({"schedule": [WINDOW | {"timeZone": "../x"}]}, "not a time zone"),
        ({"schedule": [WINDOW | {"days": ["Monday"]}]}, "Use Mon, Tue"),
        ({"schedule": [WINDOW | {"end": "25:00"}]}, "not a time of day"),
        ({"schedule": [WINDOW | {"minNodes": 5}]}, "above maxNodes"),
        ({"minNodes": 5}, "minNodes, 5, is above maxNodes, 4"),
        ({"idleTimeout": "10"}, "idleTimeout: '10' is not a duration"),
        ({"readyTimeout": "0s"}, "readyTimeout is zero"),
        ({"maxNodes": "many"}, "spec.maxNodes"),
        ({"mode": "Off"}, "spec.mode"),
        ({"hourlyPrice": -1}, "spec.hourlyPrice"),
        ({"node": {"allocatable": {"memory": "2GB"}}}, "'2GB' is not a quantity"),
        ({"node": {"allocatable": {"cpu": -1}}}, "negative"),
    ],
)
def test_a_bad_spec_says_why_and_keeps_its_claim(spec, complaint):
    bad = pool(**spec)
    assert complaint in bad.invalid
    assert bad.node_groups == ("a",)
