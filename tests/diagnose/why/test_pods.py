import pytest

from tests.e2e.rig.hardware import EIGHT_A100S, LAUNCH_FAILURES, MIG_CONFIG
from tests.e2e.rig.objects import GPU_TAINT, OPERATOR
from tests.world import World, job, remembered, waiting

OWNED = {"ownerReferences": [{"kind": "Job", "name": "tune", "controller": True}]}


def test_a_pod_that_waits_for_a_driver_is_told_not_to_add_a_node(world):
    world.node("x", stage="driver", age=7)
    world.find("GPUPool", "tuning")["status"] = remembered("whole", {"Driver": 360}, x=("Driver", 4))
    world.pod("tune", gpus=2)
    result = world.run("why", "tune")
    assert result.status == 0
    assert "Node x is installing its driver (4 min so far, usually 6 min)." in result.out
    assert "usable in about 2 min" in result.out
    assert "Next: Do not add a node." in result.out


def test_without_a_scaler_the_time_in_a_stage_comes_from_the_driver_pod(world):
    world.node("x", stage="driver", age=9)
    world.pod("nvidia-driver-daemonset-1", 0, "x", OPERATOR, age=3)
    world.pod("tune")
    assert "(3 min so far)" in world.ask("why", "tune")["message"]


def test_enough_gpus_in_total_but_not_on_one_node(fixed):
    for name in "ab":
        fixed.node(name, None)
        fixed.pod(f"on-{name}", 2, name)
    fixed.pod("tune", 3)
    answer = fixed.ask("why", "tune")
    assert answer["reason"] == "GpusFragmented"
    assert "4 GPUs are free in total, but it needs 3 on one node, and no node has more than 2" in answer["message"]


def test_cpu_is_free_but_the_gpus_are_taken(fixed):
    fixed.node("a", None)
    fixed.pod("hog", 4, "a")
    fixed.pod("tune")
    answer = fixed.ask("why", "tune")
    assert answer["reason"] == "GpusTaken"
    assert "CPU is free (46.5 CPUs" in answer["message"]
    assert "The GPUs are held by team/hog (4)." in answer["evidence"]


def test_the_gpus_are_free_but_cpu_is_taken(fixed):
    fixed.node("a", None)
    fixed.pod("hog", 1, "a", cpu="47")
    fixed.pod("tune")
    assert "has the GPUs free, but it needs 1 CPU, and the node has 0.5 free" in fixed.ask("why", "tune")["message"]


@pytest.mark.parametrize("asleep", [True, False])
def test_only_mig_slices_exist(fixed, asleep):
    if asleep:
        fixed.machine_set("mig", EIGHT_A100S, node_labels={MIG_CONFIG: "all-1g.5gb"})
    else:
        fixed.node("a", None, instance=EIGHT_A100S, offers={"nvidia.com/mig-1g.5gb": "56"})
    fixed.pod("tune", 2)
    answer = fixed.ask("why", "tune")
    assert answer["reason"] == "OnlySlices"
    assert "only MIG slices (1g.5gb)" in answer["message"]


def test_a_missing_toleration_outranks_busy_gpus(fixed):
    fixed.node("a", None)
    fixed.pod("hog", 4, "a")
    fixed.pod("tune", tolerations=[])
    answer = fixed.ask("why", "tune")
    assert answer["reason"] == "TaintNotTolerated"
    assert "{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}" in answer["next"]


def test_a_missing_toleration_for_a_sleeping_pool(world):
    world.pod("tune", tolerations=[])
    assert world.ask("why", "tune")["reason"] == "TaintNotTolerated"


def test_a_pool_at_its_maximum(world):
    world.find("GPUPool", "tuning")["spec"]["maxNodes"] = 1
    world.node("a")
    world.pod("hog", 4, "a")
    world.pod("tune")
    result = world.run("why", "tune", "-o", "json")
    assert (result.status, result.json["reason"]) == (1, "PoolAtMaximum")
    assert result.json["message"].startswith("Pool tuning is at its maximum of 1 node (spec.maxNodes). The GPUs are")


def test_too_wide(world):
    world.pod("tune", 8)
    assert world.ask("why", "tune")["message"] == "It needs 8 GPUs on one node; the widest pool, tuning, has 4."


def test_the_provider_is_out_of_capacity(world):
    world.machine("dead", age=1, status=LAUNCH_FAILURES["AWS", "stockout"])
    world.pod("tune")
    answer = world.ask("why", "tune")
    assert answer["reason"] == "BackingOff"
    assert "the provider is out of capacity" in answer["message"]
    assert "another zone" in answer["next"]


@pytest.mark.parametrize("age", [3, 90])
@pytest.mark.parametrize(
    ("missing", "stage", "reason"), [("nfd", "joined", "NfdMissing"), ("operator", "labelled", "GpuOperatorMissing")]
)
def test_a_missing_operator_is_the_cause_before_and_after_the_node_is_given_up(tmp_path, missing, stage, reason, age):
    world = World(tmp_path, **{missing: False})
    world.machine_set()
    world.node("x", stage=stage, age=age)
    world.pod("tune")
    assert world.ask("why", "tune")["reason"] == reason
    assert world.ask("why", "node/x")["reason"] == reason


def test_a_crashing_driver_is_not_worth_waiting_for(world):
    world.node("x", stage="driver", age=5)
    world.pod("nvidia-driver-daemonset-1", 0, "x", OPERATOR, status=waiting("CrashLoopBackOff"))
    world.pod("tune")
    answer = world.ask("why", "tune")
    assert (answer["reason"], answer["needsAction"]) == ("GpuOperatorUnhealthy", True)


def test_a_taint_that_keeps_the_driver_off(fixed):
    fixed.machine_set(taints=[GPU_TAINT, {"key": "team", "effect": "NoSchedule"}])
    fixed.node("x", stage="driver", age=5)
    fixed.pod("tune", tolerations=[{"operator": "Exists"}])
    assert fixed.ask("why", "tune")["reason"] == "OperandsLackToleration"


def test_placed_but_still_pulling(world):
    world.node("a")
    world.pod("tune", 1, "a", status=waiting("ContainerCreating"))
    world.event("tune", "Pulling", 'Pulling image "none"')
    answer = world.ask("why", "tune")
    assert (answer["reason"], answer["needsAction"]) == ("PullingImage", False)
    assert answer["message"] == "It is placed on node a, and is still pulling its image, none."


def test_an_image_that_cannot_be_pulled(world):
    world.pod("tune", 1, "worker", status=waiting("ImagePullBackOff"))
    assert world.ask("why", "tune")["reason"] == "ImagePullFailed"


@pytest.mark.parametrize(("phase", "field"), [("Failed", "state"), ("Running", "lastState")])
def test_oomkilled_is_host_memory_with_its_limit(world, phase, field):
    statuses = [{"name": "main", field: {"terminated": {"reason": "OOMKilled"}}}]
    pod = world.pod("tune", 1, "worker", status={"phase": phase, "containerStatuses": statuses})
    pod["spec"]["containers"][0]["resources"]["limits"]["memory"] = "16Gi"
    answer = world.ask("why", "tune")
    assert answer["reason"] == "OOMKilled"
    assert "host memory, not GPU memory. Its limit is 16Gi." in answer["message"]


def test_who_adds_the_node(tmp_path):
    world = World(tmp_path, leader=False)
    world.machine_set()
    world.pod("tune", 4)
    assert world.ask("why", "tune")["commands"][0].endswith("/whole -n openshift-machine-api --replicas=1")
    autoscaler = world.autoscaler()
    assert "MachineAutoscaler whole-limits" in world.ask("why", "tune")["next"]
    world.objects.remove(autoscaler)
    world.pool()
    assert world.ask("why", "tune")["next"].endswith("No scaler is leading.")


def test_pods_that_are_not_gpu_work(world):
    world.pod("web", 0)
    world.pod("typo", resource="nvidia.com/gpus")
    assert world.ask("why", "web")["reason"] == "NotGpuWork"
    assert world.ask("why", "typo")["message"] == "nvidia.com/gpus is not a resource: did you mean nvidia.com/gpu?"


def test_a_job_is_answered_by_the_pod_that_is_worst_off(world):
    world.node("a")
    world.pod("tune-0", 4, "a", metadata=OWNED)
    world.pod("tune-1", 8, metadata=OWNED)
    answer = world.ask("why", "job/tune")
    assert answer["reason"] == "WiderThanEveryPool"
    assert answer["evidence"][0] == "Its pods: 1 Running and 1 Pending. This is about tune-1."


def test_a_job_whose_pods_are_refused(world):
    world.add(job("tune"))
    world.event("tune", "FailedCreate", "exceeded quota: gpus", "job-controller", "Job")
    assert world.ask("why", "job", "tune")["message"] == "Its pods cannot be created: exceeded quota: gpus."


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["tuen"], "There is no pod tuen. Did you mean tune?"),
        (["tune", "-n", "other"], "There is one in team: use -n."),
        (["node/x"], "There is no node x."),
        (["svc/x"], "No pod belongs to svc x. Give POD, KIND/NAME"),
    ],
)
def test_a_wrong_name(world, arguments, said):
    world.pod("tune")
    result = world.run("why", *arguments)
    assert result.status == 2
    assert said in result.err


def test_someone_who_sees_only_their_project_gets_events_pool_status_and_the_missing_right(world):
    world.forbidden = ["nodes", "pods"]
    world.find("GPUPool", "tuning")["status"] = {"mode": "Scale", "nodes": 2, "gpus": 8, "gpusInUse": 8}
    world.pod("tune")
    world.event("tune", "PoolAtMaximum", "pool tuning may have at most 2 nodes", "gpu-autoscale")
    answer = world.ask("why", "tune")
    assert (answer["reason"], answer["message"]) == ("PoolAtMaximum", "Pool tuning may have at most 2 nodes.")
    assert any("8 of 8 GPUs in use" in line for line in answer["evidence"])
    assert "list nodes and pods" in answer["next"]
    assert world.ask("status")["pools"][0]["gpus"]["used"] == 8
    assert world.run("plan").status == 2


def test_a_scale_up_outranks_an_obstacle_of_the_same_second(world):
    world.forbidden = ["nodes", "pods"]
    world.pod("tune")
    world.event("tune", "TriggeredScaleUp", "pod triggered scale-up", "gpu-autoscale")
    world.event("tune", "ScaleUpAdvised", "pool tuning is in Advise mode", "gpu-autoscale")
    assert world.ask("why", "tune")["reason"] == "TriggeredScaleUp"
