"""The ClusterPolicy, its ConfigMaps as people write them, and KubeletConfigs."""

import json

import pytest

from gpu_autoscale.codec.core.config_maps import decode_config_map
from gpu_autoscale.codec.core.kubelet_configs import decode_kubelet_config
from gpu_autoscale.codec.gpu.operator import (
    ConfigMap,
    assemble_gpu_stack,
    decode_cluster_policy,
)
from gpu_autoscale.model.gpu_stack import GpuStack, KubeletTuning, MigRule, Sharing
from gpu_autoscale.model.pods import Toleration
from gpu_autoscale.model.quantities import CPU, GIB, GPU, MEMORY, MIB

BY_FOUR = """\
version: v1
flags:
  migStrategy: none
sharing:
  timeSlicing:
    resources:
      - name: nvidia.com/gpu
        replicas: 4
"""
LAYOUTS = """\
version: v1
mig-configs:
  half:
    - devices: [0, 1]
      mig-enabled: false
    - device-filter: ["0x20B010DE", 0x20B210DE]
      devices: all
      mig-enabled: true
      mig-devices: {"1g.5gb": 2, 3g.20gb: 1}
  one-model:
    - {device-filter: "0x233010DE", devices: all, mig-enabled: true, mig-devices: null}
"""
FOUR = Sharing(strategy="time-slicing", replicas={GPU: 4})
BOMB = "a: &a [x, x]\n" + "".join(f"{chr(98 + n)}: &{chr(98 + n)} [{f'*{chr(97 + n)}, ' * 9}]\n" for n in range(12))


def policy(name="policy", state="ready", **spec):
    document = {"metadata": {"name": name}, "spec": spec, "status": {"state": state, "namespace": "gpus"}}
    return decode_cluster_policy(json.dumps(document).encode())


def with_configs(**data):
    raw = json.dumps({"metadata": {"namespace": "gpus", "name": "plugin"}, "data": data}).encode()
    return assemble_gpu_stack([policy(devicePlugin={"config": {"name": "plugin"}})], [], [decode_config_map(raw)], [])


def with_layouts(text):
    config_map = ConfigMap("gpus", "layouts", {"config.yaml": text})
    return assemble_gpu_stack([policy(migManager={"config": {"name": "layouts"}})], [], [config_map], [])


def test_no_cluster_policy_means_the_operators_defaults():
    assert assemble_gpu_stack([], [], [], []) == GpuStack()


def test_a_cluster_policy():
    found = policy(
        state="notReady",
        mig={"strategy": "mixed"},
        migManager={"config": {"name": "default-mig-parted-config", "default": ""}},
        devicePlugin={"enabled": False, "config": {"name": "plugin", "default": "any"}},
        daemonsets={"tolerations": [{"key": "dedicated", "value": "ml"}]},
    )
    assert found == GpuStack(
        policy="policy",
        state="notReady",
        namespace="gpus",
        tolerations=(Toleration("dedicated", "Equal", "ml"),),
        device_plugin=False,
        mig_strategy="mixed",
        sharing_config_map="plugin",
        default_sharing="any",
    )
    assert policy().tolerations == (Toleration(GPU, "Exists", effect="NoSchedule"),)


def test_an_ignored_cluster_policy_is_ignored():
    assert assemble_gpu_stack([policy("a", "ignored"), policy("b")], [], [], []).policy == "b"


@pytest.mark.parametrize(
    "text",
    [
        BY_FOUR,
        "\ufeff" + BY_FOUR.replace("\n", "\r\n"),
        f"# four each\n---\n{BY_FOUR}---\n",
        BY_FOUR.replace("nvidia.com/", ""),
        BY_FOUR + "  mps:\n",
        json.dumps({"sharing": {"timeSlicing": {"resources": [{"name": GPU, "replicas": 4}]}}}),
    ],
)
def test_a_sharing_config_however_it_was_saved(text):
    assert with_configs(any=text).sharing == {"any": FOUR}


def test_sharing_flags():
    def config(strategy, **flags):
        text = json.dumps({"sharing": {strategy: {"resources": [{"name": GPU, "replicas": 2}], **flags}}})
        found = with_configs(any=text).sharing["any"]
        return found.strategy, found.renames, found.one_per_container

    assert config("timeSlicing", renameByDefault=True, failRequestsGreaterThanOne=True) == ("time-slicing", True, True)
    assert config("mps") == ("mps", False, True)
    assert config("mps", failRequestsGreaterThanOne=False) == ("mps", False, False)
    assert with_configs(none="version: v1", empty="").sharing == {"none": Sharing(), "empty": Sharing()}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("version: v1\nsharing: [", "on line 2"),
        (BY_FOUR.replace("4", "four"), "replicas"),
        (BY_FOUR.replace("4", "-4"), "replicas"),
        ("just words", "Expected `object`"),
        ("a: \x00", "special characters"),
        ("[" * 1500, "recursion"),  # the CEL library raises the limit to 2,500 frames
        ("&a [*a]", "more than 100,000 values"),
        (BOMB, "more than 100,000 values"),
        ("#" * 2 * MIB, "longer than"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_config_is_noted_and_spoils_no_other(text, said):
    found = with_configs(good=BY_FOUR, bad=text)
    assert found.sharing == {"good": FOUR}
    assert said in found.unreadable["plugin/bad"]


def test_only_the_operators_namespace_counts():
    stray = ConfigMap("team", "plugin", {"any": BY_FOUR})
    found = assemble_gpu_stack([policy(devicePlugin={"config": {"name": "plugin"}})], [], [stray], [])
    assert (found.sharing, found.unreadable) == ({}, {"plugin": "ConfigMap plugin was not found in gpus"})


def test_custom_layouts():
    assert with_layouts(LAYOUTS).mig_layouts == {
        "half": (
            MigRule(devices=(0, 1), enabled=False),
            MigRule(pci_ids=(0x20B010DE, 0x20B210DE), slices={"1g.5gb": 2, "3g.20gb": 1}),
        ),
        "one-model": (MigRule(pci_ids=(0x233010DE,)),),
    }


@pytest.mark.parametrize(("text", "said"), [("", "mig-configs"), (LAYOUTS.replace("0x233010DE", "H100"), "PCI ID")])
def test_bad_layouts_are_noted(text, said):
    assert said in with_layouts(text).unreadable["layouts"]


def test_a_kubelet_config():
    spec = {
        "autoSizingReserved": False,
        "machineConfigPoolSelector": {"matchLabels": {"pools.operator.machineconfiguration.openshift.io/gpu": ""}},
        "kubeletConfig": {
            "maxPods": 500,
            "systemReserved": {"cpu": 1, "memory": "3Gi", "pid": "1000"},
            "evictionHard": {"memory.available": "500Mi"},
        },
    }
    reserved = {CPU: 1000, MEMORY: 3 * GIB, "pid": 1000}
    expected = KubeletTuning(
        role="gpu", auto_sizing=False, system_reserved=reserved, eviction_memory=500 * MIB, max_pods=500
    )
    assert decode_kubelet_config(json.dumps({"spec": spec}).encode()) == expected
    assert (
        decode_kubelet_config(b'{"spec": {"kubeletConfig": {"evictionHard": {"memory.available": "5%"}}}}')
        == KubeletTuning()
    )
