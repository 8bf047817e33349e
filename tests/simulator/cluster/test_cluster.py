"""The simulated Machine API, scheduler and API server, on which every other figure rests."""

import pytest

from gpu_autoscale.model.actions import Evict, Recheck, SetTaints, WriteNodeGroup
from gpu_autoscale.model.nodes import REMOVAL_TAINT
from gpu_autoscale.model.pods import DisruptionBudget, GangRef, Owner
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.simulator.cluster.api_server import SimulatedCluster
from gpu_autoscale.simulator.cluster.cloud import SimulatedCloud
from gpu_autoscale.simulator.cluster.hardware import Fault
from gpu_autoscale.simulator.cluster.scheduler import Scheduler
from gpu_autoscale.simulator.cluster.workloads import Workloads
from gpu_autoscale.simulator.replay.config import NodeType
from gpu_autoscale.simulator.replay.scaler import SimulatedScaler
from tests.builders import NOW, machine_set, pod


class Rig:
    def __init__(self, nodes=0, binding_seconds=0, **fields):
        self.cluster = SimulatedCluster(NOW)
        Scheduler(self.cluster, binding_seconds=binding_seconds)
        self.work = Workloads(self.cluster)
        self.cloud = SimulatedCloud(self.cluster, {"m": NodeType(name="m", gpus=4).hardware(boot=600)})
        self.cluster.node_groups.put(machine_set("m", **fields))
        self.cloud.start_with("m", nodes)

    def wait(self, seconds):
        self.cluster.clock.run_until(self.cluster.clock.now + seconds)

    def resize(self, replicas, then_wait):
        self.cluster.node_groups.change("m", replicas=replicas)
        self.wait(then_wait)


def test_a_node_is_ready_long_before_its_gpus_are_and_is_billed_throughout():
    rig = Rig()
    rig.resize(1, then_wait=599)
    assert rig.cluster.nodes["m-1"].ready and GPU not in rig.cluster.nodes["m-1"].allocatable
    rig.wait(2991)
    assert rig.cluster.nodes["m-1"].allocatable[GPU] == 4
    rig.resize(0, then_wait=1000)
    assert rig.cloud.billed_gpu_hours() == pytest.approx(4)


@pytest.mark.parametrize(
    ("policy", "change", "goes"),
    [
        ("Oldest", {}, "m-1"),
        ("Newest", {}, "m-3"),
        ("Random", {}, "m-3"),  # it has no node yet
        ("Oldest", {"marked": True}, "m-2"),
        ("Random", {"goes_first": True}, "m-2"),
    ],
)
def test_the_delete_policy_picks_the_machine(policy, change, goes):
    rig = Rig(delete_policy=policy)
    for replicas, seconds in ((1, 700), (2, 700), (3, 10)):
        rig.resize(replicas, seconds)
    rig.cluster.machines.change("m-2", **change)
    rig.resize(2, then_wait=20)
    assert {"m-1", "m-2", "m-3"} - set(rig.cluster.machines) == {goes}


@pytest.mark.parametrize(("fault", "billed"), [(Fault.QUOTA, 0), (Fault.NEVER_JOINS, 4), (Fault.NO_DRIVER, 4)])
def test_a_faulty_machine_gives_no_gpus_and_is_not_replaced(fault, billed):
    rig = Rig()
    rig.cloud.fault_for = lambda machine: fault
    rig.resize(1, then_wait=3600)
    assert list(rig.cluster.machines) == ["m-1"]
    assert not any(GPU in node.allocatable for node in rig.cluster.nodes.values())
    assert rig.cloud.billed_gpu_hours() == billed


def test_a_gang_starts_whole_or_not_at_all():
    rig = Rig(nodes=1)
    for name in "ab":
        rig.work.add(pod(name, gpus=3, gang=GangRef("Coscheduling", "pair", 2)))
    rig.wait(10)
    assert not rig.work.started and all(rig.cluster.pods[name].unschedulable for name in "ab")
    rig.resize(2, then_wait=601)
    assert {rig.cluster.pods[name].node for name in "ab"} == {"m-1", "m-2"}


def test_a_fence_stops_new_pods_but_not_a_binding_in_flight():
    rig = Rig(nodes=1, binding_seconds=2)
    rig.work.add(pod("early"))
    rig.wait(1)
    rig.cluster.nodes.change("m-1", taints=(REMOVAL_TAINT,))
    rig.work.add(pod("late"))
    rig.wait(10)
    assert list(rig.work.started) == ["early"]


def test_writes_are_refused_on_a_stale_version_and_by_the_recheck():
    rig = Rig(nodes=1)
    scaler, cluster = SimulatedScaler(rig.cluster), rig.cluster
    cluster.machines.change("m-1", marked=True)
    write = {"name": "m", "replicas": 0, "removal": None, "resized": None}
    version, recheck = cluster.node_groups["m"].resource_version, Recheck(machines=("m-1",), nodes=("m-1",))
    assert not scaler.write(SetTaints("m-1", "0", ()))
    assert not scaler.write(WriteNodeGroup(**write, resource_version="0"))
    rig.work.add(pod(node="m-1"))
    assert not scaler.write(WriteNodeGroup(**write, resource_version=version, recheck=recheck))
    cluster.pods.remove("pod")
    assert scaler.write(WriteNodeGroup(**write, resource_version=version, recheck=recheck))


def test_an_eviction_honours_budgets_and_a_replica_set_remakes_its_pod():
    rig = Rig(nodes=1)
    scaler, eviction = SimulatedScaler(rig.cluster), Evict("team", "web", "web")
    rig.work.add(pod("web", gpus=0, node="m-1", owner=Owner("ReplicaSet", "web")))
    rig.cluster.static_objects = Snapshot(budgets=[DisruptionBudget(namespace="team", name="all", selector=())])
    assert not scaler.write(eviction)
    rig.cluster.static_objects = Snapshot()
    assert scaler.write(eviction)
    rig.wait(31)
    assert [each.name for each in rig.cluster.pods.values() if not each.static] == ["web-1"]
