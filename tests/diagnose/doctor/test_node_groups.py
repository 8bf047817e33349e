from gpu_autoscale.model.nodes import KARPENTER_POOL
from tests.codec.node_groups.documents import deployment, gpu_pool, template
from tests.world import job

LABELS = {KARPENTER_POOL: "gpus", "node.kubernetes.io/instance-type": "g5.12xlarge"}


def test_karpenter_and_a_pool_that_would_serve_the_same_pods(world):
    node = world.node("theirs", None, labels=LABELS)
    assert world.findings()["TwoAutoscalers"]["object"] == "NodePool.karpenter.sh/gpus"
    assert "left to Karpenter" in world.ask("why", "node/theirs")["message"]
    node["spec"]["taints"] = [{"key": "karpenter-only", "effect": "NoSchedule"}]
    assert "TwoAutoscalers" not in world.findings()


def test_a_node_that_karpenter_is_starting_is_waited_for(world):
    world.node("theirs", None, stage="driver", age=3, labels=LABELS)["spec"]["providerID"] = "aws:///us-east-1a/i-1"
    [found] = world.fit(job("x"))
    assert (found["message"].partition(".")[0], found["machineSets"]) == ("It needs 1 node now starting", [])
    world.pod("tune")
    assert world.ask("why", "tune")["reason"] == world.ask("status")["waiting"][0]["reason"] == "NodeOnItsWay"


def test_a_finding_names_a_machine_deployment_as_one(world):
    sizes = {f"cluster.x-k8s.io/cluster-api-autoscaler-node-group-{end}-size": "1" for end in ("min", "max")}
    annotations = sizes | {"argocd.argoproj.io/tracking-id": "gpus"}
    for each in (deployment(annotations=annotations), template()):
        world.add(each)
    world.add(gpu_pool(machineDeployments=["infra/gpu"]))["metadata"]["name"] = "cluster-api"
    findings = world.findings()
    for code in ("ReplicasUnderGitOps", "TwoAutoscalers"):
        assert findings[code]["object"] == "MachineDeployment/infra/gpu"
    assert "scales MachineDeployment infra/gpu" in findings["TwoAutoscalers"]["message"]
