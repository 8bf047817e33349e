"""A pod whose volume is in one zone, and empty node groups whose templates do not spell out their zone."""

import pytest

from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.model.nodes import REGION, ZONE
from gpu_autoscale.model.reasons.misfits import VolumeElsewhere
from gpu_autoscale.model.reasons.pods import NeedsNewNode
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW
from tests.codec.node_groups.documents import (
    AWS,
    deployment,
    gpu_pool,
    group_of,
    group_spec,
    node_pool,
    snapshot_of,
    template,
)
from tests.planner.shapes.builders import shape
from tests.world import UNSCHEDULABLE, document, pod_spec

AZURE = {"vmSize": "Standard_NC4as_T4_v3"}
AZURE_DISK, EBS = "topology.disk.csi.azure.com/zone", "topology.ebs.csi.aws.com/zone"
LABELS = "capacity.cluster-autoscaler.kubernetes.io/labels"


def azure_deployment(zone):
    kind = "AzureMachineTemplate"
    empty = deployment(group_spec(0, kind=kind, zone=zone))
    return [gpu_pool(machineDeployments=["infra/gpu"]), empty, template(AZURE, kind)]


def azure_template(zone):
    return [*azure_deployment("")[:2], template(AZURE | {"failureDomain": zone}, "AzureMachineTemplate")]


def azure_node_pool(zone):
    platform = {"type": "Azure", "azure": AZURE | {"availabilityZone": zone}}
    return [gpu_pool(nodePools=["clusters/gpu"]), node_pool(platform, replicas=0)]


def aws_node_pool(**annotations):
    empty = node_pool(replicas=0)
    empty["metadata"]["annotations"] = annotations
    return [gpu_pool(nodePools=["clusters/gpu"]), empty]


def scales_up(documents, region, key, value):
    """For a pod whose volume needs that label, in a cluster that has one ordinary node."""
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]
    volumes = [{"name": "home", "persistentVolumeClaim": {"claimName": "home"}}]
    core = [
        document("Node", "worker", metadata={"labels": {REGION: region} if region else {}}),
        document("PersistentVolume", "disk", spec={"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}),
        document("PersistentVolumeClaim", "home", "team", spec={"volumeName": "disk"}, status={"phase": "Bound"}),
        document(
            "Pod", "notebook", "team", spec=pod_spec() | {"volumes": volumes}, status={"conditions": [UNSCHEDULABLE]}
        ),
    ]
    snapshot = snapshot_of(*documents, *(each | {"apiVersion": "v1"} for each in core))
    return isinstance(plan(snapshot, NOW).verdicts["team/notebook"].reason, NeedsNewNode)


@pytest.mark.parametrize("in_zone", [azure_deployment, azure_template, azure_node_pool])
@pytest.mark.parametrize("key", [ZONE, AZURE_DISK])
def test_an_azure_zone_number_is_completed_with_the_clusters_region(in_zone, key):
    assert scales_up(in_zone("2"), "westeurope", key, "westeurope-2")
    assert not scales_up(in_zone("1"), "westeurope", key, "westeurope-2")
    assert not scales_up(in_zone(""), "westeurope", key, "westeurope-2")
    assert not scales_up(in_zone("2"), "", key, "westeurope-2")


@pytest.mark.parametrize("key", [ZONE, EBS])
def test_one_declared_zone_label_also_gives_the_csi_drivers(key):
    declared = aws_node_pool(**{LABELS: f"{ZONE}=us-east-1b"})
    assert scales_up(declared, "us-east-1", key, "us-east-1b")
    assert not scales_up(declared, "us-east-1", key, "us-east-1a")
    assert not scales_up(aws_node_pool(), "us-east-1", key, "us-east-1b")


def test_a_node_pool_in_a_cloud_is_in_the_clusters_region():
    assert scales_up(aws_node_pool(), "us-east-1", REGION, "us-east-1")


def test_a_vsphere_cluster_can_span_regions_so_none_is_assumed():
    kind = "VSphereMachineTemplate"
    vm = template({"numCPUs": 8, "memoryMiB": 65536, "pciDevices": [{"vendorId": 4318}]}, kind)
    worker = document("Node", "worker", metadata={"labels": {REGION: "campus"}}) | {"apiVersion": "v1"}
    snapshot = snapshot_of(deployment(group_spec(kind=kind, zone="1")), vm, worker)
    assert not {REGION, ZONE} & set(shape(snapshot.node_groups[0], nodes=snapshot.nodes).labels)


@pytest.mark.parametrize(
    "platforms",
    [
        [{"azure": AZURE | {"availabilityZone": zone}} for zone in "12"],
        [{"aws": AWS | {"subnet": {"id": name}}} for name in ("subnet-1", "subnet-2")],
        [{"aws": AWS | {"subnet": {"filters": [{"name": "tag:Name", "values": [name]}]}}} for name in "ab"],
    ],
)
def test_what_was_learned_of_a_node_pool_does_not_outlast_a_move_to_another_zone(platforms):
    before, after = (group_of(node_pool(each)).template.fingerprint for each in platforms)
    assert before != after


def test_the_advice_says_how_to_declare_a_zone_that_is_not_known():
    needs = Requirement(EBS, "In", ("us-east-1b",))
    assert f"{LABELS}: {ZONE}=" in advice_on(VolumeElsewhere("home", needs, None)).text
    assert LABELS not in advice_on(VolumeElsewhere("home", needs, "us-east-1a")).text
