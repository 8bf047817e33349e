"""Shapes as the whole planner uses them: the right machine, and only one."""

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.gpu_stack import MIG_STATE, PRODUCT
from gpu_autoscale.model.machines import Hints, Stage
from gpu_autoscale.model.pods import NodeTerm
from gpu_autoscale.model.quantities import CPU, GIB, GPU, MEMORY
from gpu_autoscale.model.selectors import Requirement
from tests.builders import machine_set, pending_pod, pool
from tests.planner.fake_cluster import BROUGHT_UP, FakeCluster
from tests.planner.shapes.builders import A100, MIXED, SLICE, mig_set, sharing, typed

A10G = {**BROUGHT_UP, PRODUCT: "NVIDIA-A10G"}


def selecting(name="pod", gpus=1, **labels):
    return pending_pod(name, gpus=gpus, needs={"node_selector": FrozenMap(labels)})


def several(**instance_types):
    sets = [machine_set(name, instance_type) for name, instance_type in instance_types.items()]
    return FakeCluster(pool(node_groups=instance_types), sets=sets)


def test_a_memory_affinity_scales_up_the_pool_whose_gpu_is_large_enough():
    roomy = NodeTerm((Requirement(f"{GPU}.memory", "Gt", ("40000",)),))
    cluster = several(t4="g4dn.xlarge", l40s="g6e.xlarge").add(pending_pod(needs={"node_affinity": (roomy,)}))
    assert cluster.settle().replicas == {"l40s": 1}


def test_each_vendors_pod_scales_up_its_own_pool():
    cluster = several(nvidia="g5.xlarge", amd="g4ad.xlarge", gaudi="dl1.24xlarge", neuron="inf2.xlarge")
    cluster.add(
        pending_pod("a", resource="amd.com/gpu"), pending_pod("b", gpus=2, resource="aws.amazon.com/neuroncore")
    )
    assert cluster.settle().replicas == {"amd": 1, "neuron": 1}


def test_a_resource_that_only_an_annotation_names_scales_up_its_pool():
    hints = Hints(gpus=2, resource="example.com/fpga")
    cluster = FakeCluster(sets=[typed("f2.6xlarge", capacity={CPU: 24_000, MEMORY: 256 * GIB}, hints=hints)])
    assert cluster.add(pending_pod(resource="example.com/fpga")).settle().replicas == {"whole": 1}


def test_an_unknown_shape_adds_no_node_and_names_the_field():
    cluster = (
        FakeCluster(sets=[typed("", "VSphere", capacity={CPU: 8000, MEMORY: 32 * GIB})]).add(pending_pod()).settle()
    )
    assert cluster.replicas == {}
    assert "spec.node.gpus" in cluster.verdict().words(cluster.now)


def test_several_gpus_scale_up_a_single_strategy_pool_only_when_it_is_selected():
    cluster = FakeCluster(sets=[mig_set()]).add(pending_pod(gpus=2)).settle()
    assert cluster.replicas == {}
    assert "slices" in cluster.verdict().words(cluster.now)
    assert cluster.add(selecting("chosen", 2, **{PRODUCT: f"{A100}-MIG-1g.5gb"})).settle().replicas == {"whole": 1}


def test_shares_that_refuse_larger_requests_are_not_added_for_them():
    cluster = FakeCluster(gpu_stack=sharing(one_per_container=True))
    assert cluster.add(pending_pod(gpus=2)).settle().replicas == {}
    assert cluster.add(*(pending_pod(f"notebook-{n}") for n in range(16))).settle().replicas == {"whole": 1}


def test_whole_gpus_before_partitioning_are_neither_readiness_nor_the_shape():
    cluster = FakeCluster(sets=[mig_set()], gpu_stack=MIXED).add(pending_pod(resource=SLICE)).settle()
    cluster.join("whole-1", {**BROUGHT_UP, MIG_STATE: "pending"}, gpus=8)
    cluster.wait(300)
    assert (cluster.replicas, cluster.reports["whole-1"].stage) == ({"whole": 1}, Stage.PARTITIONING)
    assert cluster.memory.groups["whole"].learned is None


def test_a_node_with_fewer_gpus_than_guessed_has_not_failed_and_is_not_added_again():
    cluster = FakeCluster().add(pending_pod(gpus=4)).settle()
    cluster.join("whole-1", A10G, gpus=2)
    assert cluster.settle().reports["whole-1"].stage is Stage.IDLE
    cluster.wait(7200)
    assert (cluster.made, cluster.replicas, cluster.memory.groups["whole"].backoff) == (1, {}, None)
    assert "has 2" in cluster.verdict().words(cluster.now)


def test_labels_that_come_after_the_device_plugin_add_no_second_machine():
    cluster = several(whole="g5.xlarge", other="g5.2xlarge").add(selecting(**{PRODUCT: "NVIDIA-A10G"})).settle()
    cluster.join("whole-1", gpus=1)
    assert cluster.wait(90).made == 1


def test_a_label_that_was_guessed_wrong_costs_one_machine():
    cluster = FakeCluster().add(selecting(**{f"{GPU}.family": "ampere"})).settle()
    cluster.join("whole-1", A10G)
    assert (cluster.wait(7200).made, cluster.replicas) == (1, {})


def test_a_shape_learned_from_a_first_node_outlives_scale_to_zero():
    cluster = FakeCluster(sets=[typed("", "VSphere")]).running("first", gpus=2).wait(3600)
    assert cluster.replicas == {}
    cluster.restart()
    assert cluster.add(pending_pod(gpus=2)).settle().replicas == {"whole": 1}
