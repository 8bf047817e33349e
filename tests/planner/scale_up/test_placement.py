import pytest

from gpu_autoscale.model.actions import WriteNodeGroup
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.pods import Owner, Unschedulable
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.model.selectors import Requirement
from tests.builders import NOW, machine_set, pending_pod, pod, pool
from tests.planner.fake_cluster import BROUGHT_UP, FakeCluster

NFD = {"feature.node.kubernetes.io/pci-10de.present": "true"}
ONE, FOUR, EIGHT = machine_set("one", "g5.2xlarge"), machine_set("four"), machine_set("eight", "g5.48xlarge")


def pods(*widths, **fields):
    return [pending_pod(f"pod-{index}", gpus=gpus, **fields) for index, gpus in enumerate(widths)]


def sizes(*sets, **fields):
    return FakeCluster(pool(node_groups=[each.name for each in sets], **fields), sets=sets)


def test_one_machine_is_bought_however_long_its_gpus_take():
    cluster = FakeCluster().add(pending_pod(gpus=2)).settle()
    assert cluster.said("TriggeredScaleUp") == ["pod triggered scale-up: MachineSet whole 0 -> 1 in pool tuning"]
    assert cluster.reports["whole-1"].stage is Stage.PROVISIONING
    driver = BROUGHT_UP | {"nvidia.com/gpu.deploy.driver": "true"}
    for labels, stage in [({}, Stage.JOINED), (NFD, Stage.LABELLED), (driver, Stage.DRIVER)]:
        cluster.join("whole-1", labels=labels, gpus=0)
        cluster.wait(240).settle()
        assert (cluster.reports["whole-1"].stage, cluster.replicas) == (stage, {"whole": 1})
    assert cluster.verdict().words(cluster.now) == "node whole-1 is installing its driver (4 min so far)"
    cluster.join("whole-1")
    assert cluster.settle().verdict().code == "FitsNow"
    assert cluster.machines["whole-1"].usable_at == NOW + 720
    assert cluster.memory.groups["whole"].usual_seconds[Stage.DRIVER] == 240


def test_raised_replicas_count_before_any_machine_exists():
    cluster = FakeCluster().add(pending_pod(gpus=4))
    cluster.controller_runs = False
    assert cluster.wait(60).replicas == {"whole": 1}
    assert cluster.verdict().stage is Stage.REQUESTED


def test_a_burst_is_packed_widest_first_in_one_write():
    cluster = FakeCluster().add(*pods(1, 1, 2, 2, 3, 3, 4)).settle()
    assert [write.replicas for write in cluster.writes if isinstance(write, WriteNodeGroup)] == [4]


def test_free_gpus_are_used_before_any_are_bought():
    cluster = FakeCluster().running("a").add(pod("busy", gpus=2, node="a"), *pods(2, 2)).settle()
    assert cluster.replicas == {"whole": 2}
    assert [cluster.verdict(name).code for name in ("pod-0", "pod-1")] == ["FitsNow", "NodeOnItsWay"]


def test_the_last_node_goes_to_the_higher_priority():
    cluster = FakeCluster(pool(max_nodes=1)).add(pending_pod("low", gpus=4), pending_pod("high", priority=9)).settle()
    assert cluster.verdict("high").code == "NodeOnItsWay"
    assert cluster.said("PoolAtMaximum")[0] == "pool tuning may have at most 1 node (spec.maxNodes)"


def test_a_pod_wider_than_every_pool_is_told_the_numbers():
    cluster = FakeCluster(pool(), pool("small", ["one"]), sets=[machine_set(), ONE]).add(pending_pod(gpus=8)).settle()
    assert cluster.replicas == {}
    assert cluster.said("WiderThanEveryPool") == ["it needs 8 GPUs on one node; the widest pool, tuning, has 4"]
    assert {each.node_group for each in cluster.plan.verdicts["team/pod"].rejections} == {"whole", "one"}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"gates": ("kueue.x-k8s.io/admission",)}, "Gated"),
        ({"deleting": True}, "BeingDeleted"),
        ({"owner": Owner("DaemonSet", "burn-in")}, "PartOfNode"),
        ({"validates_gpus": True}, "PartOfNode"),
        ({"priority": -11}, "Expendable"),
        ({"unschedulable": None}, "NotYetJudged"),
        ({"scheduler": "kai", "unschedulable": Unschedulable(NOW, "Workload is over quota")}, "WaitsForQuota"),
    ],
)
def test_what_is_not_demand(fields, code):
    cluster = FakeCluster().add(pending_pod(**fields)).settle()
    assert (cluster.replicas, cluster.verdict().code) == ({}, code)


@pytest.mark.parametrize(("nominated", "priority", "replicas"), [("a", 5, 1), ("gone", 5, 2), ("a", 0, 2)])
def test_a_nomination_counts_only_if_the_node_will_take_the_pod(nominated, priority, replicas):
    cluster = FakeCluster().running("a").add(pod("victim", gpus=4, node="a"))
    cluster.add(pending_pod(gpus=4, nominated_node=nominated, priority=priority))
    assert cluster.settle().replicas == {"whole": replicas}


@pytest.mark.parametrize(
    ("widths", "bought"),
    [((1,), {"one": 1}), ((2, 2), {"four": 1}), ((3, 1, 1), {"four": 1, "one": 1}), ((5, 3), {"eight": 1})],
)
def test_the_batch_gets_the_fewest_gpus_and_is_not_bought_again(widths, bought):
    assert sizes(EIGHT, FOUR, ONE).add(*pods(*widths)).wait(60).replicas == bought


def test_few_nodes_allowed_means_wide_ones():
    assert sizes(ONE, FOUR, max_nodes=2).add(*pods(*[1] * 8)).settle().replicas == {"four": 2}


def test_prices_buy_the_cheapest_set_not_the_best_rate():
    cluster = sizes(FOUR, EIGHT, hourly_prices=FrozenMap(four=6, eight=10))
    assert cluster.add(*pods(*[1] * 6)).settle().replicas == {"eight": 1}


def test_prepaid_capacity_costs_nothing_more():
    prepaid = machine_set("eight", "g5.48xlarge", template={"prepaid": True})
    assert sizes(ONE, prepaid, hourly_price=2).add(pending_pod()).settle().replicas == {"eight": 1}


def test_order_breaks_ties_and_spot_comes_before_on_demand():
    first, second, spot = machine_set("z"), machine_set("a"), machine_set("spot", template={"spot": True})
    assert sizes(first, second).add(pending_pod()).settle().replicas == {"z": 1}
    assert sizes(first, spot).add(pending_pod()).settle().replicas == {"spot": 1}


def test_machines_on_their_way_outside_every_pool_are_supply():
    cluster = FakeCluster(sets=[machine_set(), machine_set("theirs", replicas=1)]).add(pending_pod()).settle()
    assert (cluster.replicas, cluster.writes) == ({"theirs": 1}, [])


@pytest.mark.parametrize("limit", [{"namespaces": ("other",)}, {"pod_selector": (Requirement("tier", "Exists"),)}])
def test_a_pool_limits_who_wakes_it(limit):
    cluster = FakeCluster(pool(**limit)).add(pending_pod()).settle()
    assert cluster.replicas == {}
    assert "spec.wakeFor" in cluster.said("NoPoolFits")[0]
    assert cluster.add(pending_pod("welcome", namespace="other", labels={"tier": "a"})).settle().replicas == {
        "whole": 1
    }


def test_advise_mode_says_what_it_would_buy_and_writes_nothing():
    cluster = FakeCluster(pool(mode=Mode.ADVISE)).add(pending_pod()).settle()
    [resize] = cluster.plan.resizes
    assert (resize.before, resize.after, resize.advised_because.code) == (0, 1, "AdviseMode")
    assert (cluster.writes, cluster.said("TriggeredScaleUp")) == ([], [])


def test_a_real_node_comes_before_cheaper_advice():
    cluster = FakeCluster(pool("advised", ["one"], mode=Mode.ADVISE), pool("real", ["four"]), sets=[ONE, FOUR])
    assert cluster.add(pending_pod()).settle().replicas == {"four": 1}


def test_a_pool_with_a_problem_does_not_stop_the_others():
    pools = pool("a", ["one", "typo"]), pool("b", ["one"]), pool("c", ["four"]), pool("d", ["eight"], invalid="bad")
    cluster = FakeCluster(*pools, sets=[ONE, FOUR, EIGHT]).add(*pods(1, 8)).settle()
    assert cluster.replicas == {"four": 1}
    assert [[each.code for each in report.problems] for report in cluster.plan.pools] == [
        ["MachineSetShared", "MachineSetMissing"],
        ["MachineSetShared"],
        [],
        ["InvalidSpec"],
    ]


def test_gpus_that_come_before_their_labels_cause_no_second_purchase():
    selector = {"node_selector": FrozenMap({"nvidia.com/gpu.product": "NVIDIA-A10G"})}
    cluster = FakeCluster().add(*pods(1, 1, needs=selector), pending_pod("any", gpus=2)).settle()
    cluster.join("whole-1")
    assert cluster.wait(30).made == 1


def test_a_nominated_pod_does_not_change_what_a_new_node_is_expected_to_become():
    selector = {"node_selector": FrozenMap({"nvidia.com/gpu.product": "NVIDIA-A10G"})}
    cluster = FakeCluster().add(*pods(1, 1, needs=selector)).settle()
    cluster.join("whole-1")
    cluster.add(pending_pod("urgent", priority=100, nominated_node="whole-1"))
    assert cluster.wait(30).replicas == {"whole": 1}


def test_an_old_node_that_no_plan_has_seen_is_taken_as_it_is():
    cluster = FakeCluster().running("a", taints=(Taint("maintenance"),)).add(pending_pod())
    cluster.change(cluster.machines, "a", usable_at=0)
    assert cluster.look().verdicts["team/pod"].reason.code == "NeedsNewNode"
    assert cluster.wait(30).verdict().code == "NodeOnItsWay"
