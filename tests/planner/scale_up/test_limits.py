from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from gpu_autoscale.model.pools import Policy, Window
from tests.builders import machine_set, node, pending_pod, pod, pool
from tests.planner.fake_cluster import FakeCluster

HOUR = 3600
WIDE = [pending_pod(f"pod-{index}", gpus=4) for index in range(3)]


def test_the_gpu_cap_counts_every_physical_gpu_and_those_on_their_way():
    cluster = FakeCluster(policy=Policy(max_gpus=11)).add(pod("theirs", gpus=2, node="static"), *WIDE)
    cluster.nodes["static"] = node("static", gpus=2)
    assert cluster.wait(60).replicas == {"whole": 2}
    assert cluster.said("GpuCapReached")[-1] == "10 GPUs and a node with 4 more would exceed the cap of 11 (--max-gpus)"


def test_the_gpu_cap_counts_a_partitioned_gpu_once():
    mig = machine_set(instance_type="p4d.24xlarge", labels={"nvidia.com/mig.config": "all-1g.5gb"})
    cluster = FakeCluster(sets=[mig], policy=Policy(max_gpus=8)).add(pending_pod()).settle()
    assert (cluster.replicas, cluster.plan.totals.gpus) == ({"whole": 1}, 8)


def test_the_hourly_cap_stops_purchases_and_is_named():
    cluster = FakeCluster(pool(hourly_price=0.1), policy=Policy(max_hourly_cost=0.2)).add(*WIDE).settle()
    assert cluster.replicas == {"whole": 2}
    assert "--max-hourly-cost" in cluster.said("CostCapReached")[0]


def test_an_unknown_price_is_not_zero():
    cluster = FakeCluster(policy=Policy(max_monthly_cost=100)).add(pending_pod()).settle()
    assert (cluster.replicas, cluster.verdict().code) == ({}, "PriceUnknown")


def test_the_monthly_cap_spares_running_work_and_lifts_with_the_month():
    cluster = FakeCluster(pool(hourly_price=10), policy=Policy(max_monthly_cost=100))
    cluster.now = datetime(2027, 1, 31, tzinfo=UTC).timestamp()
    cluster.running("a").add(pod("long", gpus=4, node="a")).wait(12 * HOUR).restart()
    assert cluster.add(pending_pod()).wait(12 * HOUR - 1).replicas == {"whole": 1}
    assert cluster.plan.totals.monthly_cost == 120
    assert cluster.wait(2).replicas == {"whole": 2}


def test_min_nodes_are_bought_with_no_demand():
    assert FakeCluster(pool(min_nodes=2)).wait(60).replicas == {"whole": 2}


def test_spare_gpus_stay_free_beside_the_work():
    cluster = FakeCluster(pool(spare_gpus=2)).running("a").add(pod("first", gpus=2, node="a"))
    assert cluster.wait(HOUR).replicas == {"whole": 1}
    assert cluster.add(pod("second", node="a")).settle().replicas == {"whole": 2}
    cluster.join("whole-1")
    assert cluster.wait(HOUR).replicas == {"whole": 2}
    cluster.pods.clear()
    assert cluster.wait(HOUR).replicas == {"whole": 1}


@pytest.mark.parametrize("sunday", [(2027, 3, 21), (2027, 3, 28), (2027, 10, 31)])
def test_a_window_opens_warm_at_local_time_across_daylight_saving(sunday):
    window = Window(days=(6,), start=8 * 60, end=60, time_zone="Europe/Berlin", min_nodes=1)
    opens = datetime(*sunday, 8, tzinfo=ZoneInfo("Europe/Berlin")).timestamp()
    cluster = FakeCluster(pool(schedule=(window,)))
    cluster.now = opens - 20 * HOUR
    assert cluster.wait(20 * HOUR - 1201).replicas == {}
    assert cluster.wait(600).replicas == {"whole": 1}
    cluster.join("whole-1")
    assert cluster.wait(600 + 17 * HOUR).replicas == {"whole": 1}
    assert cluster.wait(10).replicas == {}


def test_advice_does_not_use_up_the_nodes_that_a_real_purchase_needs():
    sets = [machine_set("advised", managed_by="Argo CD"), machine_set("small", "g5.2xlarge")]
    cluster = FakeCluster(pool(node_groups=("advised", "small"), max_nodes=3), sets=sets)
    cluster.add(*(pending_pod(f"wide-{index}", gpus=4, priority=10) for index in range(3)), pending_pod())
    assert cluster.settle().replicas == {"small": 1}


def test_advice_for_a_pod_does_not_fill_the_minimum():
    sets = [machine_set("small", "g5.2xlarge"), machine_set("wide", paused=True)]
    cluster = FakeCluster(pool(node_groups=["small", "wide"], min_nodes=1), sets=sets)
    assert cluster.add(pending_pod(gpus=4)).settle().replicas == {"small": 1}
