from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import ProviderError, Stage
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.pools import Mode
from tests.builders import NOW, machine, machine_set, pending_pod, pod, pool
from tests.planner.disruption.builders import DAY, IDLE, idle_node, with_failed_machine
from tests.planner.fake_cluster import FakeCluster


def test_a_grow_only_pool_removes_a_failed_machine_only_if_it_has_no_node():
    assert with_failed_machine("Random", 0, mode=Mode.GROW_ONLY).wait(10).machines == {}
    cluster = with_failed_machine("Random", 0, mode=Mode.GROW_ONLY)
    cluster.join("failed", gpus=0)
    assert list(cluster.wait(DAY).machines) == ["failed"]


def test_every_node_above_the_minimum_is_due_at_the_same_time():
    cluster = idle_node(pool(min_nodes=1)).running("b").running("c").running("d").settle()
    assert [each.remove_at for each in cluster.reports.values()] == [NOW + IDLE, NOW + IDLE, NOW + IDLE, None]


def test_the_minimum_keeps_the_node_that_was_used_last():
    cluster = idle_node(pool(min_nodes=1)).running("b").add(pod(node="a")).wait(100)
    del cluster.pods["pod"]
    assert list(cluster.wait(DAY).machines) == ["a"]


def test_the_minimum_does_not_keep_a_machine_that_the_controller_would_delete_first():
    cluster = idle_node(pool(min_nodes=1)).running("b")
    cluster.change(cluster.machines, "b", goes_first=True)
    assert list(cluster.wait(DAY).machines) == ["a"]


def test_the_minimum_keeps_an_upcoming_machine_whose_pod_has_gone():
    cluster = FakeCluster(pool(min_nodes=1)).add(*(pending_pod(name, gpus=4) for name in "xyz")).wait(10)
    cluster.pods.clear()
    cluster.settle()
    assert [each.remove_at for each in cluster.reports.values()] == [cluster.now + IDLE, cluster.now + IDLE, None]


def test_a_new_leader_with_no_memory_finishes_a_scale_down():
    cluster = idle_node().wait(IDLE + 1)
    cluster.memory = Memory()
    assert cluster.wait(5).replicas == {}


def test_a_busy_node_has_no_idle_clock_and_no_reason_to_stay():
    report = idle_node().add(pod(node="a")).settle().reports["a"]
    assert (report.idle_since, report.reason) == (None, None)


def test_backoff_does_not_shorten_the_idle_timeout():
    cluster = with_failed_machine("Random", 0).running("a").wait(IDLE - 1)
    assert list(cluster.machines) == ["a"]


def test_a_failed_machine_that_is_being_deleted_is_not_removed_again():
    cluster = FakeCluster().running("busy").add(pod(node="busy"))
    cluster.machines["failed"] = machine("failed", error=ProviderError("Capacity", "none left"), deleting=True)
    assert (cluster.wait(10).writes, cluster.reports["failed"].stage) == ([], Stage.DELETING)


def test_the_minimum_keeps_the_cheapest_node_wherever_the_pool_lists_it():
    priced = pool(node_groups=["cheap", "dear"], min_nodes=1, hourly_prices=FrozenMap(dear=9, cheap=3))
    cluster = FakeCluster(priced, sets=[machine_set("cheap"), machine_set("dear")])
    assert cluster.running("a", "cheap").running("b", "dear").wait(DAY).replicas == {"cheap": 1}
