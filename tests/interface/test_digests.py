"""Stored digests never change. If one did, an upgrade would drop every learned shape and backoff."""

import json

import pytest

from gpu_autoscale.codec.machine_api.machines import decode_machine, decode_machine_set
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.devices import Device
from gpu_autoscale.model.gpu_stack import MIG_CONFIG, GpuStack, MigRule, Sharing
from gpu_autoscale.model.machines import Machine, NodeGroupSpec, Template
from gpu_autoscale.model.nodes import Node
from gpu_autoscale.model.pods import DeviceClaimRef, HostPort, Needs, NodeTerm, Owner, Pod, PodTerm, Spread, Toleration
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.shapes import ShapeOverride
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.shapes import learn, shape_of
from gpu_autoscale.planner.workloads import workload_digest

PROVIDER_SPECS = {
    "aws": {
        "kind": "AWSMachineProviderConfig",
        "instanceType": "p4d.24xlarge",
        "placement": {"region": "us-east-1", "availabilityZone": "us-east-1a"},
        "blockDevices": [{"ebs": {"volumeSize": 200}}],
        "spotMarketOptions": {},
    },
    "azure": {"kind": "AzureMachineProviderSpec", "vmSize": "Standard_NC4as_T4_v3", "location": "eastus", "zone": 2},
    "gcp": {
        "kind": "GCPMachineProviderSpec",
        "machineType": "n1-standard-8",
        "zone": "us-central1-a",
        "gpus": [{"type": "nvidia-tesla-t4", "count": 2}],
    },
    "vsphere": {"kind": "VSphereMachineProviderSpec", "numCPUs": 8, "memoryMiB": 32768, "template": "gpu"},
    "ibm": {"kind": "IBMCloudMachineProviderSpec", "profile": "gx2-8x64x1v100", "zone": "us-south-1"},
    "metal": {"kind": "BareMetalMachineProviderSpec", "hostSelector": {"matchLabels": {"gpu": "h100"}}},
    "openstack": {"kind": "OpenstackProviderSpec", "flavor": "g1.large"},
}
MIXED_LAYOUT = (MigRule(devices=(0, 1), pci_ids=(0x20B0,), slices=FrozenMap({"1g.5gb": 7})), MigRule(enabled=False))
TIME_SLICING = Sharing(strategy="time-slicing", replicas=FrozenMap({GPU: 4}), renames=True)
DEVICE = Device(driver="gpu.nvidia.com", attributes=FrozenMap(type="gpu", index=1), capacity=FrozenMap(memory="40Gi"))
# The MachineSet's MIG layout, the GPU Operator's configuration, and the pool's `spec.node`.
CONFIGURATIONS = {
    "plain": ("", GpuStack(), ShapeOverride()),
    "stock-layout": ("all-1g.5gb", GpuStack(), ShapeOverride()),
    "custom-layout": ("a", GpuStack(mig_strategy="mixed", mig_layouts=FrozenMap(a=MIXED_LAYOUT)), ShapeOverride()),
    "shared": (
        "",
        GpuStack(sharing_config_map="plugin", sharing=FrozenMap(any=TIME_SLICING), default_sharing="any"),
        ShapeOverride(),
    ),
    "unreadable-sharing": (
        "",
        GpuStack(sharing_config_map="plugin", default_sharing="typo"),
        ShapeOverride(allocatable=FrozenMap({GPU: 8})),
    ),
    "dra": ("", GpuStack(device_plugin=False), ShapeOverride(gpus=1, labels=FrozenMap(a="b"), devices=(DEVICE,))),
}


def template_digests(platform):
    """As computed from a MachineSet, and from one of its Machines."""
    spec = {
        "metadata": {"labels": {"team": "ml", "node-role.kubernetes.io/gpu": ""}},
        "taints": [{"key": GPU, "value": "present", "effect": "NoSchedule"}, {"key": "a", "effect": "NoExecute"}],
        "providerSpec": {"value": PROVIDER_SPECS[platform]},
    }
    node_group = {"metadata": {"name": "set"}, "spec": {"template": {"spec": spec}}}
    machine = {"metadata": {"name": "machine"}, "spec": spec}
    return (
        decode_machine_set(json.dumps(node_group).encode()).template.fingerprint,
        decode_machine(json.dumps(machine).encode()).template,
    )


def shape_digests(configuration):
    """Of the shape, and of what is learned from a node."""
    layout, stack, override = CONFIGURATIONS[configuration]
    labels = FrozenMap({MIG_CONFIG: layout} if layout else {})
    template = Template(fingerprint="template", platform="AWS", instance_type="p4d.24xlarge", labels=labels)
    node_group, snapshot = NodeGroupSpec(name="set", template=template), Snapshot(gpu_stack=stack)
    running = [(Machine(name="machine", template="template"), Node(name="node", labels=labels))]
    return (
        shape_of(node_group, override, None, snapshot).fingerprint,
        learn(node_group, None, running, snapshot).fingerprint,
    )


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("aws", "f9e127699face63d"),
        ("azure", "2957febd464319ba"),
        ("gcp", "da0a99d02a9941b9"),
        ("vsphere", "8edf946fc750e99c"),
        ("ibm", "4f49b0552ad77bcd"),
        ("metal", "28489e52b84cfbde"),
        ("openstack", "44ccd723fa25e056"),
    ],
)
def test_the_digest_of_a_machine_template(platform, expected):
    assert template_digests(platform) == (expected, expected)


@pytest.mark.parametrize(
    ("configuration", "shape", "learned"),
    [
        ("plain", "7a68bcb77911962d", "b3987d6b71d8e8e9"),
        ("stock-layout", "be4662aab9cffd9d", "e7406dece7c55bbb"),
        ("custom-layout", "6b4eadbd82b2d536", "6ee69d0ac72da973"),
        ("shared", "f72a3d1f2c9c453c", "f707b40c519f3028"),
        ("unreadable-sharing", "d6ad1619c983ab63", "74157861e8df35ba"),
        ("dra", "8a37995b74ade3c7", "2ef0f0a8a05fa49e"),
    ],
)
def test_the_digests_of_a_shape(configuration, shape, learned):
    assert shape_digests(configuration) == (shape, learned)


def pod_with_every_constraint():
    selector = (Requirement("app", "In", ("train",)),)
    term = PodTerm("zone", selector, ("team",), ())
    needs = Needs(
        requests=FrozenMap({GPU: 2, "cpu": 1000}),
        per_container=FrozenMap({GPU: 1}),
        node_selector=FrozenMap(zone="a", disk="ssd"),
        node_affinity=(NodeTerm(selector, selector),),
        tolerations=(Toleration(GPU, "Exists"),),
        affinity=(term,),
        anti_affinity=(term,),
        spread=(Spread("zone", 1, selector),),
        host_ports=(HostPort(80),),
    )
    claims = {"volume_claims": ("train-0-data",), "device_claims": (DeviceClaimRef("train-0-gpu", "gpu"),)}
    return Pod(namespace="team", name="train-0", owner=Owner("StatefulSet", "train"), needs=needs, **claims)


def test_the_digest_of_a_refused_workload():
    assert workload_digest(pod_with_every_constraint()) == "9af5d9e58e92459c"
