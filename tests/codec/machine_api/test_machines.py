"""MachineSets and Machines on every platform, and what we write on them."""

import json

import msgspec
import pytest

from gpu_autoscale.codec.machine_api import machines
from gpu_autoscale.codec.machine_api.api import MACHINE_SETS
from gpu_autoscale.codec.node_groups.annotations import REMOVAL, RESIZED, USABLE_AT, group_patch, usable_patch
from gpu_autoscale.model.actions import MarkMachine, RecordUsable, WriteNodeGroup
from gpu_autoscale.model.machines import INTERRUPTIBLE, Autoscaler, Hints, Removal, Resized
from gpu_autoscale.model.nodes import Taint
from gpu_autoscale.model.quantities import CPU, DISK, GIB, MEMORY, PODS

UPSTREAM = "capacity.cluster-autoscaler.kubernetes.io/"
AWS = {
    "kind": "AWSMachineProviderConfig",
    "instanceType": "g5.xlarge",
    "ami": {"id": "ami-1"},
    "placement": {"region": "us-east-1", "availabilityZone": "us-east-1a"},
    "blockDevices": [{"deviceName": "/dev/sdb", "ebs": {"volumeSize": 999}}, {"ebs": {"volumeSize": 200}}],
}
AZURE = {
    "kind": "AzureMachineProviderSpec",
    "vmSize": "Standard_NC4as_T4_v3",
    "location": "eastus",
    "zone": "2",
    "osDisk": {"diskSizeGB": 200},
    "image": {"sku": ""},
}
GCP = {
    "kind": "GCPMachineProviderSpec",
    "machineType": "n1-standard-4",
    "region": "us-central1",
    "zone": "us-central1-a",
    "disks": [{"sizeGb": 999}, {"boot": True, "sizeGb": 200}],
    "gpus": [{"type": "nvidia-tesla-t4", "count": 2}],
}
VSPHERE = {"kind": "VSphereMachineProviderSpec", "numCPUs": 8, "memoryMiB": 32768, "diskGiB": 200, "template": "gpu"}
IBM = {"kind": "IBMCloudMachineProviderSpec", "profile": "gx3-16x80x1l4", "region": "us-south", "zone": "us-south-1"}
METAL = {"kind": "BareMetalMachineProviderSpec", "hostSelector": {}, "image": {"url": ""}}


def spec_of(provider=AWS, labels=None, taints=None):
    return {"metadata": {"labels": labels}, "taints": taints, "providerSpec": {"value": provider}}


def machine_set(provider=AWS, spec=None, status=None, machine_spec=None, **metadata):
    spec = {"replicas": 2, "template": {"spec": machine_spec or spec_of(provider)}, **(spec or {})}
    document = {"metadata": {"name": "gpu", **metadata}, "spec": spec, "status": status}
    return machines.decode_machine_set(json.dumps(document).encode())


def machine(status=None, spec=None, **metadata):
    document = {"metadata": {"name": "gpu-x", **metadata}, "spec": spec or spec_of(), "status": status}
    return machines.decode_machine(json.dumps(document).encode())


@pytest.mark.parametrize("with_kind", [True, False])
@pytest.mark.parametrize(
    ("provider", "expected"),
    [
        (AWS, ("AWS", "g5.xlarge", "us-east-1", "us-east-1a", {DISK: 200 * GIB})),
        (AZURE, ("Azure", "Standard_NC4as_T4_v3", "eastus", "eastus-2", {DISK: 200 * GIB})),
        (AZURE | {"zone": 2}, ("Azure", "Standard_NC4as_T4_v3", "eastus", "eastus-2", {DISK: 200 * GIB})),
        (AZURE | {"zone": None}, ("Azure", "Standard_NC4as_T4_v3", "eastus", "", {DISK: 200 * GIB})),
        (GCP, ("GCP", "n1-standard-4", "us-central1", "us-central1-a", {DISK: 200 * GIB})),
        (VSPHERE, ("VSphere", "", "", "", {CPU: 8000, MEMORY: 32 * GIB, DISK: 200 * GIB})),
        (IBM, ("IBMCloud", "gx3-16x80x1l4", "us-south", "us-south-1", {})),
        (METAL, ("BareMetal", "", "", "", {})),
    ],
)
def test_each_platforms_provider_spec(provider, expected, with_kind):
    found = machine_set(provider if with_kind else provider | {"kind": None}).template
    assert (found.platform, found.instance_type, found.region, found.zone, found.capacity) == expected
    assert not found.spot
    assert not found.prepaid


@pytest.mark.parametrize(
    "provider",
    [
        {"kind": "NutanixMachineProviderConfig", "gpus": [{"type": "Name", "name": "T4"}], "memorySize": "16Gi"},
        {"kind": "OpenstackProviderSpec", "flavor": "g1", "image": "rhcos"},
        {"kind": "OtherProviderSpec", "placement": "anywhere", "template": {"name": "gpu"}},
    ],
)
def test_another_platform_is_read_as_far_as_its_annotations_go(provider):
    found = machine_set(provider, annotations={"machine.openshift.io/vCPU": "8"}).template
    assert (found.virtual, found.capacity, found.gpus) == (provider["kind"] != "OtherProviderSpec", {CPU: 8000}, None)
    assert found.fingerprint != machine_set(provider | {"flavor": "g2"}).template.fingerprint


@pytest.mark.parametrize(
    ("provider", "spot", "prepaid"),
    [
        (AWS | {"spotMarketOptions": {}}, True, False),
        (AWS | {"marketType": "Spot"}, True, False),
        (AWS | {"capacityReservationId": "cr-1"}, False, True),
        (AWS | {"marketType": "CapacityBlock"}, False, True),
        (AZURE | {"spotVMOptions": {}}, True, False),
        (AZURE | {"capacityReservationGroupID": "/subscriptions/1"}, False, True),
        (GCP | {"preemptible": True}, True, False),
        (GCP | {"provisioningModel": "Spot"}, True, False),
    ],
)
def test_spot_and_prepaid(provider, spot, prepaid):
    found = machine_set(provider).template
    assert (found.spot, found.prepaid) == (spot, prepaid)


def test_attached_gpus_outrank_the_annotation():
    found = machine_set(GCP, annotations={"machine.openshift.io/GPU": "1"}).template
    assert (found.gpus, found.attached_gpu) == (2, "nvidia-tesla-t4")


def test_capacity_annotations():
    provider = {"vCPU": "4", "memoryMb": "16384", "GPU": "1"}
    upstream = {"cpu": "3", "memory": "15Gi", "ephemeral-disk": "90Gi", "maxPods": "110", "gpu-count": "2"}
    upstream |= {"gpu-type": "amd.com/gpu", "labels": "a=b, c=,junk", "taints": "k=v:NoSchedule,bare:NoExecute,junk"}
    annotations = {f"machine.openshift.io/{key}": value for key, value in provider.items()}
    found = machine_set(annotations=annotations | {UPSTREAM + key: value for key, value in upstream.items()}).template
    assert (found.capacity, found.gpus) == ({CPU: 4000, MEMORY: 16 * GIB, DISK: 200 * GIB}, 1)
    assert found.hints == Hints(
        capacity={CPU: 3000, MEMORY: 15 * GIB, DISK: 90 * GIB, PODS: 110},
        gpus=2,
        resource="amd.com/gpu",
        labels={"a": "b", "c": ""},
        taints=(Taint("k", "v"), Taint("bare", "", "NoExecute")),
    )


@pytest.mark.parametrize("junk", ["", "many", "-1", "1e99", "[" * 5000, "null", '{"machines": 3}', "٣x"])
def test_junk_in_an_annotation_counts_as_absent(junk):
    keys = ["machine.openshift.io/GPU", f"{UPSTREAM}cpu", f"{UPSTREAM}gpu-count", REMOVAL, RESIZED]
    assert machine_set(annotations=dict.fromkeys(keys, junk)) == machine_set()
    assert machine(annotations={USABLE_AT: junk}).usable_at == 0


def test_replicas_default_to_one_and_must_be_a_count():
    assert machine_set(spec={"replicas": None}).replicas == 1
    for wrong in ("two", -1, 2_000_000_000):
        with pytest.raises(msgspec.ValidationError, match="replicas"):
            machine_set(spec={"replicas": wrong})


def test_a_machine_shares_its_templates_fingerprint_whatever_the_provider_adds():
    made = spec_of(AWS | {"ami": {"id": "ami-2"}}, {"team": "ml", INTERRUPTIBLE: ""}) | {"providerID": "aws:///i-1"}
    assert machine(spec=made).template == machine_set(machine_spec=spec_of(labels={"team": "ml"})).template.fingerprint
    assert machine(spec=spec_of(AZURE)).template == machine_set(AZURE | {"location": ""}).template.fingerprint


def test_whatever_shapes_a_node_changes_the_fingerprint():
    specs = [
        spec_of(),
        spec_of(AWS | {"instanceType": "g5.2xlarge"}),
        spec_of(AWS | {"blockDevices": []}),
        spec_of(AWS | {"placement": {"availabilityZone": "us-east-1b"}}),
        spec_of(labels={"nvidia.com/mig.config": "all-1g.5gb"}),
        spec_of(taints=[{"key": "dedicated", "effect": "NoSchedule"}]),
        spec_of(GCP),
        spec_of(GCP | {"gpus": [{"type": "nvidia-tesla-t4", "count": 1}]}),
        spec_of(VSPHERE),
        spec_of(VSPHERE | {"template": "two-gpus"}),
        spec_of(METAL),
        spec_of(METAL | {"hostSelector": {"matchLabels": {"gpu": "h100"}}}),
    ]
    assert len({machine(spec=spec).template for spec in specs}) == len(specs)


@pytest.mark.parametrize(
    "fields",
    [
        {"annotations": {"cluster.x-k8s.io/paused": ""}},
        {"deletionTimestamp": "2027-01-15T08:00:00Z"},
        {"status": {"conditions": [{"type": "Paused", "status": "True"}]}},
        {"status": {"authoritativeAPI": "Migrating"}},
        {"spec": {"authoritativeAPI": "ClusterAPI"}},
    ],
)
def test_paused(fields):
    assert machine_set(**fields).paused
    assert not machine_set(
        status={"authoritativeAPI": "MachineAPI", "conditions": [{"type": "Paused", "status": "False"}]}
    ).paused


def test_a_machine_autoscaler_is_seen_by_its_annotations_or_by_itself():
    size = "machine.openshift.io/cluster-api-autoscaler-node-group-{}-size"
    annotations = {size.format("min"): "1", size.format("max"): "4"}
    assert machine_set(annotations=annotations).autoscaler == Autoscaler("", 1, 4, annotations_only=True)
    annotations["autoscaling.openshift.io/machineautoscaler"] = "openshift-machine-api/stock"
    assert machine_set(annotations=annotations).autoscaler == Autoscaler("stock", 1, 4, annotations_only=True)

    spec = {"minReplicas": 0, "maxReplicas": 3, "scaleTargetRef": {"kind": "MachineSet", "name": "gpu"}}
    found = machines.decode_machine_autoscaler(json.dumps({"metadata": {"name": "new"}, "spec": spec}).encode())
    both = machines.with_autoscalers([machine_set(), machine_set(name="other")], [found])
    assert [each.autoscaler for each in both] == [Autoscaler("new", 0, 3), None]


def test_a_machines_links():
    owner = [{"kind": "MachineSet", "name": "gpu", "controller": True}]
    found = machine({"nodeRef": {"name": "ip-1"}}, ownerReferences=owner, labels={machines.SET_LABEL: "copied"})
    assert (found.node_group, found.node, found.deleting) == ("gpu", "ip-1", False)
    assert machine(labels={machines.SET_LABEL: "gpu"}).node_group == "gpu"
    assert machine(deletionTimestamp="2027-01-15T08:00:00Z").deleting


@pytest.mark.parametrize(
    ("fields", "goes_first"),
    [
        ({"annotations": {machines.DELETE_MARK: "true"}}, True),
        ({"annotations": {"machine.openshift.io/cluster-api-delete-machine": "yes"}}, True),
        ({"annotations": {machines.DELETE_MARK: ""}}, False),
        ({"status": {"phase": "Running", "nodeRef": {"name": "n"}, "errorReason": "UpdateError"}}, True),
        ({"status": {"phase": "Running", "nodeRef": {"name": "n"}, "errorMessage": "Quota exceeded"}}, True),
    ],
)
def test_what_ties_with_our_mark_is_neither_our_mark_nor_a_failure(fields, goes_first):
    found = machine(**fields)
    assert (found.goes_first, found.marked, found.error) == (goes_first, False, None)


def test_what_we_write_on_a_machine_reads_back():
    marked = machine(**MACHINE_SETS.mark_patch(MarkMachine("gpu-x", True))["metadata"])
    assert (marked.marked, marked.goes_first) == (True, False)
    assert machine(**usable_patch(RecordUsable("gpu-x", 1_800_000_000.4))["metadata"]).usable_at == 1_800_000_000
    assert MACHINE_SETS.mark_patch(MarkMachine("gpu-x", False)) == {
        "metadata": {"annotations": {machines.DELETE_MARK: None}}
    }
    assert usable_patch(RecordUsable("gpu-x", None)) == {"metadata": {"annotations": {USABLE_AT: None}}}


def test_the_stored_formats_and_the_precondition():
    removal, resized = Removal(("gpu-x",), 1_800_000_000.25, True), Resized(2, 1, 1_800_000_003.5)
    action = WriteNodeGroup(name="gpu", resource_version="7", replicas=0, removal=removal, resized=resized)
    annotations = {
        "gpu-autoscale.io/removal": '{"machines":["gpu-x"],"since":1800000000.25,"lowered":true}',
        "gpu-autoscale.io/resized": '{"before":2,"after":1,"at":1800000003.5}',
    }
    expected = {"metadata": {"resourceVersion": "7", "annotations": annotations}, "spec": {"replicas": 0}}
    assert group_patch(action) == expected
    found = machine_set(annotations=annotations)
    assert (found.removal, found.resized) == (removal, resized)


def test_a_write_without_replicas_leaves_the_field_to_its_owner():
    patch = group_patch(WriteNodeGroup(name="gpu", resource_version="7", removal=None, resized=None))
    assert patch == {"metadata": {"resourceVersion": "7", "annotations": {REMOVAL: None, RESIZED: None}}}


def test_a_provider_id_is_read_and_is_no_part_of_the_template():
    found = machine(spec=spec_of() | {"providerID": "aws:///i-1"})
    assert (found.provider_id, found.template) == ("aws:///i-1", machine().template)
