import json
import shlex

import yaml

from tests.e2e.rig.hardware import EIGHT_A100S, MIG_CONFIG, WORKER
from tests.world import World, document, remembered


def test_status_counts_gpus_and_says_what_each_machine_is_doing(world):
    for name in ("busy", "idle", "held"):
        world.node(name)
    world.node("new", stage="driver", age=6)
    world.find("GPUPool", "tuning")["status"] = remembered(
        "whole", {"Driver": 360}, idle=("Idle", 2), new=("Driver", 4)
    )
    world.find("Node", "held")["spec"]["unschedulable"] = True
    world.pod("running", 3, "busy")
    world.pod("huge", 8)
    world.pod("on-the-new-node", 4, nodeSelector={"kubernetes.io/hostname": "new"})
    status = world.ask("status")
    assert (status["scaler"], status["leader"]) == ("Leading", "scaler-0")
    assert status["gpus"] == {"used": 3, "free": 9, "onTheirWay": 4, "pending": 12, "queued": 0}
    lines = {line.split()[0]: " ".join(line.split()) for line in world.run("status").out.splitlines() if line}
    assert lines["idle"] == "idle tuning Idle 2 min 0/4 removed in 8 min"
    assert lines["new"] == "new tuning Driver 4 min 0/4 installing its driver, usually 6 min"
    assert lines["held"].endswith("stays because someone cordoned it")
    assert "the widest pool" in lines["team/huge"]


def test_an_expired_lease_is_no_leader_and_promises_no_removal(world):
    world.node("idle")
    world.find("Lease", "gpu-autoscale")["spec"]["renewTime"] = "2020-01-01T00:00:00.000000Z"
    status = world.ask("status")
    assert (status["scaler"], status["machines"][0]["removeAt"]) == ("None", None)


def test_status_without_a_machine_api(fixed):
    fixed.node("a", None)
    fixed.pod("hog", 4, "a")
    fixed.pod("tune")
    status = fixed.ask("status")
    assert (status["gpus"]["used"], status["waiting"][0]["reason"]) == (4, "GpusTaken")
    assert fixed.ask("status", "-n", "other")["waiting"] == []


def test_without_pools_each_gpu_machine_set_is_one_with_its_autoscalers_limits(fixed):
    fixed.machine_set()
    fixed.machine_set("workers", WORKER)
    for index in range(5):
        fixed.pod(f"tune-{index}", 4)
    assert fixed.ask("plan")["actions"][0]["to"] == 5
    fixed.autoscaler(most=3)
    plan = fixed.ask("plan")
    assert [(each["machineSet"], each["from"], each["to"]) for each in plan["actions"]] == [("whole", 0, 3)]
    assert "each GPU MachineSet is a pool" in fixed.run("plan").err
    assert [each["reason"] for each in plan["left"]] == ["PoolAtMaximum"] * 2


def test_plan_keeps_to_the_leaders_caps(world):
    state = {"state.json": json.dumps({"policy": {"maxGpus": 4}})}
    world.add(document("ConfigMap", "gpu-autoscale-state", "gpu-autoscale", data=state))
    world.pod("one", 4)
    world.pod("two", 4)
    plan = world.ask("plan")
    assert (plan["actions"][0]["to"], plan["left"][-1]["reason"]) == (1, "GpuCapReached")


def test_plan_shows_a_removal(world):
    world.node("idle")
    world.find("GPUPool", "tuning")["status"] = remembered("whole", {}, idle=("Idle", 11))
    [action] = world.ask("plan")["actions"]
    assert (action["from"], action["to"], action["reason"]) == (1, 0, "IdleTooLong")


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
        "p4d-24xlarge": {"machineSets": ["whole-a", "whole-b"], "minNodes": 2, "maxNodes": 6, "mode": "Advise"},
        "p4d-24xlarge-mig-1g-5gb": {"machineSets": ["mig"], "minNodes": 0, "maxNodes": 2, "mode": "Advise"},
    }
    assert text.count("jsonPointers: [/spec/replicas]") == text.count("RespectIgnoreDifferences=true") == 1
    world.objects += pools
    assert world.run("init").out == ""


def test_init_stock_cures_what_doctor_finds_and_keeps_other_settings(tmp_path):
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
