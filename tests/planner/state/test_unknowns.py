"""An unreadable object, or an API that cannot be listed, holds back what depends on it and nothing else."""

import pytest
from msgspec.structs import replace

from gpu_autoscale.codec import kinds
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.devices import DeviceClaim, Devices
from gpu_autoscale.model.memory import Memory, NodeGroupMemory
from gpu_autoscale.model.pods import DeviceClaimRef, GangRef, Owner
from gpu_autoscale.model.shapes import LearnedShape
from gpu_autoscale.model.snapshot import UnavailableApi, Unreadable
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW, machine_set, node, pending_pod, pod
from tests.controller.snapshots import at_zero, one_node

OPTIONAL = [kind.resource for kind in kinds.KINDS if kind.optional]
DEVICE_APIS = [resource for resource in OPTIONAL if resource.endswith("resource.k8s.io")]
GANGS = dict(zip(("Coscheduling", "Volcano", "JobSet", "PyTorchJob"), kinds.GANGS, strict=False))


def without(resource, snapshot):
    return replace(snapshot, unavailable=[UnavailableApi(resource)])


def reasons(snapshot):
    return {verdict.pod.name: verdict.reason.code for verdict in plan(snapshot, NOW).verdicts.values()}


def held_by(snapshot):
    reason = plan(snapshot, NOW).pools[0].node_groups[0].machines[0].reason
    return reason and reason.code


@pytest.mark.parametrize("resource", OPTIONAL)
def test_plain_pods_and_idle_nodes_depend_on_no_optional_api(resource):
    for snapshot in (at_zero(pending_pod()), one_node(idle_timeout=0)):
        assert plan(without(resource, snapshot), NOW).steps == plan(snapshot, NOW).steps != ()


@pytest.mark.parametrize("broken", GANGS)
def test_only_gangs_of_the_unavailable_kind_wait(broken):
    snapshot = at_zero(*(pending_pod(kind, gang=GangRef(kind, "train")) for kind in GANGS))
    found = reasons(without(GANGS[broken].resource, snapshot))
    assert found == dict.fromkeys(GANGS, "NeedsNewNode") | {broken: "ApiUnavailable"}


@pytest.mark.parametrize("resource", DEVICE_APIS)
def test_a_pod_with_a_claim_waits_for_the_device_apis(resource):
    claims = pending_pod("claims", gpus=0, device_claims=(DeviceClaimRef(template="gpus"),))
    found = reasons(without(resource, at_zero(claims, pending_pod("plain"))))
    assert found == {"claims": "ApiUnavailable", "plain": "NeedsNewNode"}


def test_a_node_stays_while_what_its_pods_claim_cannot_be_seen():
    fields = {"device_claims": (DeviceClaimRef("nic"),), "owner": Owner("ReplicaSet", "web")}
    snapshot = one_node(pod(gpus=0, node="node", **fields), idle_timeout=0)
    last_seen = Devices(claims={"team/nic": DeviceClaim(namespace="team", name="nic")})
    snapshot = replace(snapshot, devices=last_seen, nodes=[*snapshot.nodes, node("worker", gpus=0)])
    assert held_by(snapshot) != "ApiUnavailable"
    assert held_by(without(kinds.RESOURCE_CLAIM.resource, snapshot)) == "ApiUnavailable"


def test_a_node_is_not_given_up_for_lack_of_devices_that_cannot_be_listed():
    snapshot = one_node(node={"gpus": 0}, ready_timeout=60)
    snapshot = replace(snapshot, memory=plan(snapshot, NOW - 600).memory)
    assert plan(snapshot, NOW).steps
    assert not plan(without(kinds.RESOURCE_SLICE.resource, snapshot), NOW).steps


def test_a_mig_machine_set_is_not_written_while_its_layout_is_unknown():
    mig = machine_set(instance_type="p4d.24xlarge", labels={"nvidia.com/mig.config": "all-1g.5gb"})
    snapshot = without(kinds.CLUSTER_POLICY.resource, replace(at_zero(min_nodes=1), node_groups=[mig]))
    decided = plan(snapshot, NOW)
    assert (decided.steps, decided.pools[0].node_groups[0].advised_because.code) == ((), "ApiUnavailable")


@pytest.mark.parametrize("kind", [kinds.CLUSTER_POLICY, kinds.OPERATOR_CONFIG])
def test_a_learned_shape_outlasts_gpu_settings_that_cannot_be_listed(kind):
    learned = LearnedShape(fingerprint="of other settings", allocatable=FrozenMap({"nvidia.com/gpu": 8}))
    snapshot = replace(at_zero(), memory=Memory(groups={"whole": NodeGroupMemory(learned=learned)}))
    assert plan(snapshot, NOW).memory.groups.get("whole", NodeGroupMemory()).learned is None
    assert plan(without(kind.resource, snapshot), NOW).memory.groups["whole"].learned == learned


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("ResourceClaimTemplate", {"device_claims": (DeviceClaimRef(template="odd"),)}),
        ("ResourceClaim", {"device_claims": (DeviceClaimRef("odd", "gpus"),)}),
        ("PersistentVolumeClaim", {"volume_claims": ("odd",)}),
        ("JobSet", {"gang": GangRef("JobSet", "odd")}),
    ],
)
def test_only_the_pod_that_names_an_unreadable_object_waits(kind, fields):
    snapshot = at_zero(pending_pod("names-it", **fields), pending_pod("plain"))
    found = reasons(replace(snapshot, unreadable=[Unreadable(kind=kind, name="team/odd")]))
    assert found == {"names-it": "UnreadableObject", "plain": "NeedsNewNode"}


def test_a_node_with_an_unreadable_pod_is_neither_room_nor_idle():
    snapshot = one_node(pending_pod("next"), idle_timeout=0)
    snapshot = replace(snapshot, unreadable=[Unreadable(kind="Pod", name="team/odd", parent="node")])
    assert (reasons(snapshot), held_by(snapshot)) == ({"next": "NeedsNewNode"}, "UnreadableObject")


def test_a_node_group_that_cannot_be_read_still_counts_towards_max_nodes():
    snapshot = one_node(pod(node="node", gpus=4), pending_pod("next"), node_groups=("whole", "other"), max_nodes=1)
    broken = replace(
        snapshot,
        node_groups=[machine_set("other")],
        machines=[],
        unreadable=[Unreadable(kind="MachineSet", name="whole")],
        memory=plan(snapshot, NOW).memory,
    )
    assert plan(broken, NOW).resizes == ()
