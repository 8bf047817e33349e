"""That nothing needs doing is said only on evidence."""

import pytest

from tests.world import ago, document, job, waiting

OPERATOR = "nvidia-gpu-operator"
CRASHES = waiting("CrashLoopBackOff")


def why(world, *subject):
    answer = world.ask("why", *subject)
    return answer["needsAction"], " ".join((answer["reason"], answer["message"], *answer["evidence"], answer["next"]))


@pytest.mark.parametrize(("kind", "name"), [("Pod", "a"), ("Node", "x"), ("Machine", "x")])
@pytest.mark.parametrize(("minutes_ago", "counts"), [(2, True), (40, False)])
def test_a_warning_that_nothing_explains_needs_action(world, kind, name, minutes_ago, counts):
    world.node("x")
    world.pod("a", node="x", age=50)
    world.event(name, "Strange", "something odd", kind=kind, age=minutes_ago)
    needs_action, said = why(world, "a")
    assert (needs_action, "something odd" in said) == (counts, counts)


def test_a_warning_from_before_the_pod_was_ready_has_passed(world):
    world.node("x")
    ready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ago(1)}]}
    world.pod("a", node="x", status=ready)
    world.event("a", "Unhealthy", "probe failed", age=3)
    assert not why(world, "a")[0]


@pytest.mark.parametrize(("age", "needs_action"), [(5, False), (45, True)])
def test_a_start_that_lasts_needs_action(world, age, needs_action):
    world.node("x")
    world.pod("a", node="x", status=waiting("ContainerCreating") | {"startTime": ago(age)}, age=age)
    assert why(world, "a")[0] is needs_action


def test_devices_that_are_not_prepared_are_no_image_pull(world):
    world.node("x")
    world.pod("a", node="x", status=waiting("ContainerCreating"))
    world.event("a", "FailedPrepareDynamicResources", "driver is not registered")
    assert why(world, "a")[1].startswith("FailedPrepareDynamicResources")


@pytest.mark.parametrize(
    ("stage", "age", "says"), [("driver", 5, "NodeOnItsWay"), ("usable", 90, "GpuValidationFailed")]
)
def test_a_validator_may_restart_only_during_bring_up(world, stage, age, says):
    world.node("x", stage=stage, age=age)
    world.pod("nvidia-operator-validator-1", 0, "x", OPERATOR, status=CRASHES, age=age)
    assert why(world, "node/x")[1].startswith(says)


def test_an_unreachable_node_is_named_to_the_pod_on_it(world):
    silent = {"type": "Ready", "status": "Unknown", "lastTransitionTime": ago(3)}
    world.node("x")
    world.find("Node", "x")["status"]["conditions"] = [silent]
    world.pod("a", node="x")
    for subject in ("a", "node/x"):
        needs_action, said = why(world, subject)
        assert needs_action
        assert "kubelet has not reported for 3 min" in said


@pytest.mark.parametrize(
    ("stage", "labels", "says"),
    [
        ("driver", {"nvidia.com/mig.config.state": "failed"}, "MigConfigFailed"),
        ("driver", {"nvidia.com/gpu.deploy.device-plugin": ""}, "OperandsTurnedOff"),
        ("joined", {"feature.node.kubernetes.io/pci-0302.present": "true"}, "NfdLabelsLackVendor"),
    ],
)
def test_labels_that_show_a_node_will_not_come_up(world, stage, labels, says):
    world.node("x", stage=stage, age=5)
    world.find("Node", "x")["metadata"]["labels"] |= labels
    assert why(world, "node/x")[1].startswith(says)


def test_a_wide_pod_that_landed_on_shares_is_flagged(world):
    world.node("x")
    world.find("Node", "x")["metadata"]["labels"]["nvidia.com/gpu.replicas"] = "4"
    world.pod("a", gpus=4, node="x")
    assert why(world, "a")[1].startswith("OnlyShares")
    assert world.findings()["OnlyShares"]["object"] == "Pod/team/a"


def test_a_gpu_cluster_excludes_a_cluster_policy(world):
    world.add(document("GPUCluster", "dra", apiVersion="nvidia.com/v1alpha1"))
    assert world.findings()["GpuOperatorUnhealthy"]["object"] == "GPUCluster/dra"


def test_a_project_adds_its_node_selector(world):
    project = document("Namespace", "team", apiVersion="v1")
    project["metadata"]["annotations"] = {"openshift.io/node-selector": "tier=general"}
    world.add(project)
    assert world.fit(job("a"))[0]["verdict"] == "Never"


def test_a_cluster_resource_quota_counts(world):
    spec = {"quota": {"hard": {"requests.nvidia.com/gpu": 2}}}
    status = {"namespaces": [{"namespace": "team"}], "total": {"used": {"requests.nvidia.com/gpu": 1}}}
    world.add(document("ClusterResourceQuota", "ml", apiVersion="quota.openshift.io/v1", spec=spec, status=status))
    assert [each["verdict"] for each in world.fit(job("a", gpus=4), job("b", gpus=2))] == ["Never", "Waits"]


@pytest.mark.parametrize(("most", "says"), [(2, "they fit"), (500, "can never all run")])
def test_a_workload_is_judged_at_its_peak(world, most, says):
    deployment = job("a") | {"apiVersion": "apps/v1", "kind": "Deployment"}
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "a"}, "maxReplicas": most}
    world.add(document("HorizontalPodAutoscaler", "a", "team", apiVersion="autoscaling/v2", spec=spec))
    assert says in world.fit(deployment)[0]["message"]


def test_any_flag_may_stand_before_the_command(world):
    assert world.run("--scaler-namespace", "plan", "status").status == 0
