import json
import shlex

import yaml

from tests.e2e.rig.hardware import EIGHT_A100S, MIG_CONFIG, WORKER
from tests.world import World, document


def two_teams(tmp_path):
    world = World(tmp_path)
    for zone in "ab":
        world.machine_set(f"whole-{zone}", EIGHT_A100S, f"us-east-1{zone}")
        world.autoscaler(f"whole-{zone}", 1, 3)
    argo = {"annotations": {"argocd.argoproj.io/tracking-id": "machines"}}
    world.machine_set("mig", EIGHT_A100S, node_labels={MIG_CONFIG: "all-1g.5gb"}, metadata=argo)
    world.machine_set("workers", WORKER)
    return world


def test_init_groups_zones_and_keeps_mig_apart(tmp_path):
    world = two_teams(tmp_path)
    text = world.run("init").out
    pools = list(yaml.safe_load_all(text))
    assert {each["metadata"]["name"]: each["spec"] for each in pools} == {
        "p4d-24xlarge": {
            "machineSets": ["whole-a", "whole-b"],
            "minNodes": 2,
            "maxNodes": 6,
            "mode": "Advise",
            "groups": {"whole-a": {"maxNodes": 3}, "whole-b": {"maxNodes": 3}},
        },
        "p4d-24xlarge-mig-1g-5gb": {"machineSets": ["mig"], "minNodes": 0, "maxNodes": 2, "mode": "Advise"},
    }
    assert text.count("jsonPointers: [/spec/replicas]") == text.count("RespectIgnoreDifferences=true") == 1
    world.objects += pools
    assert world.run("init").out == ""


def test_init_for_the_cluster_autoscaler_cures_what_doctor_finds_and_keeps_other_settings(tmp_path):
    world = two_teams(tmp_path)
    limits = {"maxNodesTotal": 40, "gpus": [{"type": "nvidia.com/gpu", "min": 0, "max": 8}]}
    old = world.add(
        document("ClusterAutoscaler", "default", spec={"resourceLimits": limits, "scaleDown": {"delayAfterAdd": "20m"}})
    )
    assert {"GpuLimitCapsNothing", "DelayAfterAddIsNoGuard"} <= set(world.findings())
    text = world.run("init", "--stock").out
    made = list(yaml.safe_load_all(text))
    gpus = [{"type": "nvidia-a100-sxm4-40gb", "min": 0, "max": 48}]
    assert made[0]["spec"]["resourceLimits"] == {"maxNodesTotal": 40, "gpus": gpus}
    commands = [shlex.split(line[1:]) for line in text.splitlines() if "oc patch" in line]
    patches = {words[2].partition("/")[2]: json.loads(words[-1]) for words in commands}
    assert list(patches.pop("mig")["metadata"]["annotations"].values()) == ["nvidia.com/mig-1g.5gb", "56"]
    for name, patch in patches.items():
        world.find("MachineSet", name)["spec"]["template"]["spec"] |= patch["spec"]["template"]["spec"]
    world.objects.remove(old)
    world.objects += made
    assert set(world.findings()) == {"ReplicasUnderGitOps"}


def test_init_with_nothing_to_start_from(fixed):
    assert fixed.run("init").status == 2
