import pytest

from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.memory import MachineMemory, Memory, NodeGroupMemory
from gpu_autoscale.model.pools import Mode
from gpu_autoscale.planner.steering import STEERING
from tests.builders import NOW, machine_set, pending_pod, pod, pool
from tests.planner.fake_cluster import BROUGHT_UP, FakeCluster
from tests.planner.unhealthy import DAY, evict, flap, is_tainted, lose_one_gpu, offer, reject, report_fault

OPERANDS_OFF = {"nvidia.com/gpu.deploy.operands": "false"}


def at_minimum(nodes=1, **spec):
    """Idle nodes n0, n1 and so on, which only the pool's minimum keeps."""
    cluster = FakeCluster(pool(min_nodes=nodes, max_nodes=nodes, **spec))
    for number in range(nodes):
        cluster.running(f"n{number}")
    return cluster.settle()


@pytest.mark.parametrize(
    ("symptom", "grace"), [(reject, 120), (lose_one_gpu, 120), (flap, 100), (report_fault, 600), (evict, 600)]
)
def test_an_empty_unhealthy_node_is_replaced_even_at_the_minimum(symptom, grace):
    cluster = symptom(at_minimum(), "n0")
    assert list(cluster.wait(grace - 1).machines) == ["n0"]
    assert list(cluster.wait(5).machines) == ["whole-1"]
    assert "node n0" in cluster.said("ScaledDown")[0]


@pytest.mark.parametrize("symptom", [reject, lose_one_gpu, flap, report_fault, evict])
def test_running_work_keeps_an_unhealthy_node(symptom):
    cluster = symptom(at_minimum().add(pod("work", node="n0", started=NOW - 5)), "n0").wait(1000)
    assert list(cluster.machines) == ["n0"] and not cluster.has_removal_taint("n0")
    del cluster.pods["work"]
    assert "n0" not in cluster.wait(65).machines


@pytest.mark.parametrize("mode", [Mode.GROW_ONLY, Mode.ADVISE])
def test_only_scale_mode_removes_it(mode):
    assert list(lose_one_gpu(at_minimum(mode=mode), "n0").wait(DAY).machines) == ["n0"]


def test_the_minimum_keeps_the_healthy_node():
    cluster = FakeCluster(pool(min_nodes=1, idle_timeout=30)).running("healthy").running("sick")
    assert (list(report_fault(cluster, "sick").wait(DAY).machines), cluster.made) == (["healthy"], 0)


def test_a_node_whose_healthy_gpus_are_wanted_stays():
    cluster = lose_one_gpu(at_minimum(), "n0").wait(119).add(pending_pod())
    assert list(cluster.wait(30).machines) == ["n0"]


def test_unhealthy_nodes_go_one_at_a_time():
    cluster = report_fault(report_fault(at_minimum(10), "n3"), "n7")
    cluster.controller_runs = False
    cluster.wait(610).change(cluster.machines, "n3", deleting=True)
    cluster.controller_runs = True
    assert not cluster.wait(300).has_removal_taint("n7") and "n7" in cluster.machines
    del cluster.machines["n3"], cluster.nodes["n3"]
    assert "n7" not in cluster.wait(5).machines


def test_a_machine_that_is_stuck_in_deletion_does_not_hold_up_the_next_for_ever():
    cluster = report_fault(at_minimum(), "n0")
    cluster.running("stuck").change(cluster.machines, "stuck", deleting=True)
    cluster.change(cluster.sets, "whole", replicas=1)
    turn = MachineMemory(stage=Stage.DELETING, since=cluster.now, requested_at=0, turn_since=cluster.now)
    cluster.memory = Memory(groups={"whole": NodeGroupMemory(machines={"stuck": turn})})
    assert "n0" in cluster.wait(1199).machines
    assert "n0" not in cluster.wait(5).machines


def test_with_several_and_over_a_fifth_unhealthy_it_only_says_so():
    cluster = report_fault(report_fault(at_minimum(9), "n3"), "n7").wait(DAY)
    assert (len(cluster.machines), cluster.made) == (9, 0)
    assert cluster.said("TooManyUnhealthyNodes")[-1].startswith("2 of the 9 nodes of pool tuning are unhealthy")


def test_a_pool_whose_nodes_are_all_unhealthy_still_goes_back_to_zero():
    cluster = FakeCluster().running("a").running("b")
    assert report_fault(report_fault(cluster, "a"), "b").wait(605).replicas == {}


@pytest.mark.parametrize(
    ("state", "code"),
    [
        ({"cordoned": True}, "Cordoned"),
        ({"taken_out_by": "NVSentinel"}, "OutOfService"),
        ({"labels": BROUGHT_UP | OPERANDS_OFF}, "OutOfService"),
    ],
)
def test_a_node_that_someone_has_taken_out_of_service_is_theirs(state, code):
    cluster = FakeCluster().running("a").settle()
    cluster.change(cluster.nodes, "a", **state)
    assert reject(report_fault(cluster, "a"), "a").wait(DAY).writes == []
    assert cluster.reports["a"].reason.code == code
    assert offer(cluster, "a", 0).wait(DAY).writes == []


def test_a_quarantined_node_is_no_supply_even_if_it_is_not_cordoned():
    cluster = FakeCluster().running("a", taken_out_by="NVSentinel")
    assert cluster.add(pending_pod()).settle().replicas == {"whole": 2}


def test_a_node_group_that_always_turns_the_operands_off_still_scales_down():
    assert FakeCluster(sets=[machine_set(labels=OPERANDS_OFF)]).running("a").wait(DAY).replicas == {}


def test_gpus_that_come_and_go_do_not_restart_the_idle_clock():
    cluster = flap(FakeCluster().running("a").wait(500), "a", times=1)
    assert (cluster.reports["a"].stage, cluster.reports["a"].remove_at) == (Stage.IDLE, NOW + 600)


def test_a_flapping_node_goes_even_while_its_gpus_are_away():
    cluster = offer(flap(at_minimum(), "n0"), "n0", 0)
    assert "n0" not in cluster.wait(125).machines


def test_the_taint_expires_and_comes_back_only_after_a_pause_and_another_rejection():
    cluster = reject(at_minimum(mode=Mode.GROW_ONLY), "n0")
    assert is_tainted(cluster.wait(599), "n0")
    assert not is_tainted(cluster.wait(1), "n0")
    assert not is_tainted(reject(cluster, "n0", times=1).wait(14), "n0")
    assert is_tainted(cluster.wait(1), "n0")
    assert not is_tainted(cluster.wait(600), "n0")
    assert not is_tainted(cluster.wait(600), "n0")


@pytest.mark.parametrize("pools", [[], [pool(mode=Mode.ADVISE)], [pool(paused=True)]])
def test_the_taint_is_lifted_when_the_pool_lets_go(pools):
    cluster = reject(at_minimum(steer=False), "n0").settle()
    assert is_tainted(cluster, "n0")
    cluster.pools = pools
    assert not is_tainted(cluster.settle(), "n0")


def test_new_pods_are_steered_away_from_a_busy_unhealthy_node():
    cluster = at_minimum(2).add(pod("work", node="n0"))
    taints = report_fault(cluster, "n0").wait(200).nodes["n0"].taints
    assert set(STEERING) <= set(taints) and not is_tainted(cluster, "n0")
