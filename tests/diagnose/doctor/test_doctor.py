import json

import pytest

from tests.e2e.rig.hardware import EIGHT_A100S, GPU, LAUNCH_FAILURES, MIG_CONFIG
from tests.e2e.rig.objects import GPU_TAINT, OPERATOR
from tests.world import World, document, job, run, waiting

ACCELERATOR = "cluster-api/accelerator"
ARGO = {"annotations": {"argocd.argoproj.io/tracking-id": "machines:machine.openshift.io/MachineSet:x"}}
RECIPE = """\
apiVersion: autoscaling.openshift.io/v1
kind: ClusterAutoscaler
metadata:
  name: default
spec:
  scaleDown:
    enabled: true
    delayAfterAdd: 15m
  resourceLimits:
    gpus:
      - type: nvidia.com/gpu
        min: 0
        max: 12
"""


def in_manifests(*manifests):
    found = run("doctor", "-f", "-", "-o", "json", stdin=json.dumps(manifests)).json["findings"]
    return [each["id"] for each in found]


def served(**annotations):
    predictor = {"model": {"resources": {"limits": {GPU: 1}}}}
    return document(
        "InferenceService", "llm", "team", spec={"predictor": predictor}, metadata={"annotations": annotations}
    )


def test_a_healthy_cluster_has_no_findings(world):
    world.node("a")
    world.pod("tune", 4, "a")
    assert world.run("doctor")[:2] == (0, "Nothing found.\n")


def test_the_widely_repeated_recipe_gets_both_findings_with_no_cluster():
    result = run("doctor", "-f", "-", "-o", "json", stdin=RECIPE, env={"KUBECONFIG": "/nowhere"})
    assert result.status == 1
    assert [each["id"] for each in result.json["findings"]] == ["GpuLimitCapsNothing", "DelayAfterAddIsNoGuard"]
    assert all(ACCELERATOR in each["message"] and each["fix"] and each["object"] for each in result.json["findings"])


def test_a_cluster_autoscaler_setup_with_the_label_is_right(fixed):
    fixed.machine_set(node_labels={ACCELERATOR: "a10g"})
    fixed.autoscaler()
    limits = {"gpus": [{"type": "a10g", "min": 0, "max": 8}]}
    fixed.add(
        document("ClusterAutoscaler", "default", spec={"resourceLimits": limits, "scaleDown": {"delayAfterAdd": "5m"}})
    )
    assert fixed.findings() == {}
    limits["gpus"][0]["type"] = "a100"
    assert fixed.findings()["GpuLimitCapsNothing"]["fix"] == "Use a10g as the type."


def test_the_label_is_missing_or_can_never_be_met(fixed):
    fixed.machine_set()
    fixed.machine_set("mig", EIGHT_A100S, node_labels={MIG_CONFIG: "all-1g.5gb", ACCELERATOR: "a100"})
    fixed.autoscaler()
    fixed.autoscaler("mig")
    found = {name: each["object"] for name, each in fixed.findings().items()}
    assert found == {"AcceleratorLabelMissing": "MachineSet/whole", "AcceleratorLabelNeverMet": "MachineSet/mig"}


def test_missing_operators(tmp_path):
    world = World(tmp_path, nfd=False, operator=False)
    world.machine_set()
    assert set(world.findings()) == {"NfdMissing", "GpuOperatorMissing"}


def test_unhealthy_operators(world):
    world.policy["status"]["state"] = "notReady"
    world.pod("nfd-worker-1", 0, "worker", "openshift-nfd", status=waiting("ImagePullBackOff"))
    assert set(world.findings()) == {"NfdUnhealthy", "GpuOperatorUnhealthy"}


def test_an_operator_that_is_bringing_a_node_up_is_not_unhealthy(world):
    world.policy["status"]["state"] = "notReady"
    world.node("x", stage="driver", age=3)
    world.pod("nvidia-device-plugin-1", 0, "x", OPERATOR, status=waiting("PodInitializing"))
    assert world.findings() == {}


@pytest.mark.parametrize(("age", "severity"), [(21, "warning"), (25, "warning"), (65, "error")])
def test_a_node_stuck_in_a_stage(world, age, severity):
    world.node("x", stage="driver", age=age)
    found = world.findings()["NodeStuck"]
    assert (found["severity"], found["object"]) == (severity, "Node/x")
    assert "driver" in found["fix"]


def test_a_machine_that_the_provider_refused(world):
    world.machine("dead", age=1, status=LAUNCH_FAILURES["AWS", "quota"])
    assert "out of quota" in world.findings()["NodeStuck"]["message"]


def test_taints(fixed):
    fixed.machine_set("bare", taints=[])
    fixed.machine_set("own", taints=[GPU_TAINT, {"key": "team", "effect": "NoSchedule"}])
    found = {name: each["object"] for name, each in fixed.findings().items()}
    assert found == {"PoolNotTainted": "MachineSet/bare", "OperandsLackToleration": "MachineSet/own"}
    fixed.policy["spec"]["daemonsets"] = {"tolerations": [{"operator": "Exists"}]}
    assert set(fixed.findings()) == {"PoolNotTainted"}


def test_a_pod_without_gpus_on_an_idle_gpu_node(world):
    world.node("a")
    world.pod("shell", 0, "a")
    found = world.findings()
    assert set(found) == {"PodsWithoutGpus", "IdleNodeStays"}
    assert all("team/shell" in each["message"] for each in found.values())


def test_an_idle_node_that_nothing_scales(fixed):
    fixed.machine_set(node_labels={ACCELERATOR: "a10g"})
    fixed.node("a")
    assert set(fixed.findings()) == {"IdleNodeStays"}
    fixed.autoscaler()
    autoscaler = fixed.add(document("ClusterAutoscaler", "default", spec={"scaleDown": {"enabled": True}}))
    assert fixed.findings() == {}
    autoscaler["spec"]["scaleDown"]["enabled"] = False
    assert set(fixed.findings()) == {"IdleNodeStays"}


def test_only_mig_pools_and_single_slices(fixed):
    fixed.machine_set("mig", EIGHT_A100S, node_labels={MIG_CONFIG: "all-1g.5gb"})
    assert set(fixed.findings()) == {"OnlyMigPools"}
    fixed.machine_set()
    assert fixed.findings() == {}
    fixed.policy["spec"]["mig"]["strategy"] = "single"
    assert set(fixed.findings()) == {"SlicesPassAsGpus"}


def test_a_knative_deadline_shorter_than_a_cold_start(world):
    assert in_manifests(served()) == ["ProgressDeadlineTooShort"]
    assert in_manifests(served(**{"serving.knative.dev/progress-deadline": "30m"})) == []
    assert in_manifests(served(**{"serving.kserve.io/deploymentMode": "RawDeployment"})) == []
    world.add(served())
    assert set(world.findings()) == {"ProgressDeadlineTooShort"}
    world.add(document("ConfigMap", "config-deployment", "knative-serving", data={"progress-deadline": "1h"}))
    assert world.findings() == {}


def test_replicas_under_gitops(fixed):
    fixed.machine_set(metadata=ARGO)
    assert "ignoreDifferences" in fixed.findings()["ReplicasUnderGitOps"]["fix"]
    fixed.pool(replicasExempt=True)
    assert fixed.findings() == {}


def test_two_autoscalers_would_scale_up_for_one_pod(world):
    world.machine_set("theirs", node_labels={ACCELERATOR: "a10g"})
    world.autoscaler("theirs")
    assert world.findings()["TwoAutoscalers"]["object"] == "MachineAutoscaler/theirs-limits"
    world.find("GPUPool", "tuning")["spec"]["mode"] = "Advise"
    assert world.findings() == {}


def test_pods_wider_than_every_pool(world):
    assert in_manifests(world.find("MachineSet", "whole"), job("tune", 8)) == ["WiderThanEveryPool"]
    world.pod("tune", 8)
    assert set(world.findings()) == {"WiderThanEveryPool"}


def test_several_teams_and_no_quota(world):
    world.pod("one", namespace="vision")
    world.pod("two", namespace="speech")
    assert world.findings()["NoQuota"]["commands"] == ["oc gpu-autoscale init --kueue --teams speech,vision"]
    world.queue()
    assert "NoQuota" not in world.findings()


def test_a_vertical_autoscaler_on_a_gpu_workload(world):
    for name, gpus in (("serve", 1), ("web", 0)):
        world.pod(
            name,
            gpus,
            metadata={"ownerReferences": [{"kind": "ReplicaSet", "name": f"{name}-7d9", "controller": True}]},
        )
        world.add(
            document("VerticalPodAutoscaler", name, "team", spec={"targetRef": {"kind": "Deployment", "name": name}})
        )
    assert [each["object"] for each in world.ask("doctor")["findings"]] == ["VerticalPodAutoscaler/team/serve"]


@pytest.mark.parametrize("exporter", [{"enabled": False}, {"serviceMonitor": {"enabled": False}}, None])
def test_no_dcgm_metrics(world, exporter):
    world.node("a")
    if exporter:
        world.policy["spec"]["dcgmExporter"] = exporter
    else:
        world.objects.remove(world.find("DaemonSet", "nvidia-dcgm-exporter"))
    assert set(world.findings()) == {"NoDcgmMetrics"}


def test_pools_that_are_wrong_or_unattended(tmp_path):
    world = World(tmp_path, leader=False)
    world.pool()
    assert set(world.findings()) == {"MachineSetMissing", "NoScaler"}


def test_manifests_are_not_blamed_for_what_they_leave_out(world):
    assert in_manifests(world.find("GPUPool", "tuning"), job("tune", 2)) == []
    own = world.machine_set("own", taints=[{"key": "team", "effect": "NoSchedule"}])
    assert in_manifests(own) == ["OperandsLackToleration"]
    assert in_manifests(job("tune", 0.5)) == ["InvalidWorkload"]
