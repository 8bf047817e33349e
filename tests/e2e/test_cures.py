"""Each command that `why`, `doctor` and `init` print as a cure is run as printed, and what it was for goes away."""

import ast
import functools
import re

import pytest

from gpu_autoscale.codec.ours.state import State, encode_state
from gpu_autoscale.diagnose.wording import PLUGIN
from gpu_autoscale.model.gpu_stack import MIG_CONFIG
from gpu_autoscale.model.pools import Policy
from tests.diagnose.test_handover import COPIED, HIVE, UPSTREAM
from tests.e2e.rig import objects
from tests.e2e.rig.hardware import EIGHT_A100S, GPU, WORKER
from tests.e2e.rig.live_world import LiveWorld, define_apis
from tests.e2e.rig.objects import GPU_TAINT, MACHINE_API
from tests.tools import ROOT, until
from tests.world import document, job, pod_spec

COVERED = set()
ONLY_LOOKS = re.compile(
    rf"oc (get|describe|logs|adm node-logs|auth can-i)\b"
    rf"|{PLUGIN} (doctor|why|status|plan|fit|audit|history|reserve.* --list)\b"
)
COMMAND = re.compile(rf"{PLUGIN} [a-z]+( --stock| --kueue)?|oc [a-z-]+( [a-z][a-z-]*)?")
OWN_TAINT = {"key": "example.com/team", "effect": "NoExecute"}
TOLERATE_ALL = [{"operator": "Exists"}]


def kind_of(command):
    """`oc patch deployment`, `oc gpu-autoscale init --stock`."""
    return COMMAND.match(command)[0]


def cures(*kinds):
    """Declares the kinds of command that a test runs, and fails it if it does not."""
    COVERED.update(kinds)

    def decorate(test):
        @functools.wraps(test)
        def checked(world, **parameters):
            test(world, **parameters)
            for kind in kinds:
                assert any(command.startswith(kind) for command in world.ran)

        return checked

    return decorate


def literal_text(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(map(literal_text, node.values))
    if isinstance(node, ast.FormattedValue):
        return PLUGIN if ast.unparse(node.value) == "PLUGIN" else "{}"
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""


def test_every_kind_of_command_that_changes_something_has_a_test_here():
    package = ROOT / "gpu_autoscale"
    sources = [*package.glob("diagnose/**/*.py"), *package.glob("codec/node_groups/*.py")]
    texts = {literal_text(node).strip() for source in sources for node in ast.walk(ast.parse(source.read_text()))}
    commands = {text for text in texts - {PLUGIN} if COMMAND.match(text) and not ONLY_LOOKS.match(text)}
    assert set(map(kind_of, commands)) == COVERED


@pytest.fixture(scope="module")
def apis(shared_plane):
    define_apis(shared_plane)
    return shared_plane


@pytest.fixture
def world(apis, tmp_path):
    return LiveWorld(apis, tmp_path)


def pod_waits(world, machine_set=None, **pool):
    world.machine_set(**machine_set or {})
    world.pool(**pool)
    world.pod("tune", tolerations=TOLERATE_ALL)
    world.start()
    return world.why()


def copy_of_the_workers(world):
    world.machine_set("workers", WORKER, metadata={"annotations": COPIED})
    world.autoscaler("workers", 3, 6)
    return {"metadata": {"annotations": COPIED | {f"{UPSTREAM}cpu": "4", f"{UPSTREAM}gpu-count": "0"}}}


def autoscaler_targets(world):
    found = world.plane.list("MachineAutoscaler", MACHINE_API)
    return {each["metadata"]["name"]: each["spec"]["scaleTargetRef"]["name"] for each in found}


@cures("oc annotate")
def test_copied_annotations(world):
    world.follow(pod_waits(world, copy_of_the_workers(world)))
    assert world.why()["reason"] == "NeedsNewNode"
    world.cure("StaleCapacityAnnotations")
    assert world.findings() == {}
    assert autoscaler_targets(world) == {"workers-limits": "workers"}


@cures("oc delete machineautoscaler")
def test_a_machine_autoscaler_on_a_pools_machine_set(world):
    world.autoscaler()
    pod_waits(world, copy_of_the_workers(world))
    world.cure("TwoAutoscalers")
    assert world.why()["reason"] == "NeedsNewNode"
    assert autoscaler_targets(world) == {"workers-limits": "workers"}


@cures(f"{PLUGIN} init")
def test_a_machine_autoscaler_beside_a_pool_and_an_idle_node_in_none(world):
    world.machine_set("theirs")
    world.autoscaler("theirs")
    world.machine_set("by-hand", EIGHT_A100S)
    world.node("gpu-1", "by-hand", instance=EIGHT_A100S)
    world.add(document("ClusterAutoscaler", "default", spec={"scaleDown": {"unneededTime": "1.5h"}}))
    world.machine_set()
    world.pool()
    world.start()
    assert "no pool names" in world.findings()["IdleNodeStays"]["message"]
    world.cure("TwoAutoscalers")
    assert "no pool names" not in str(world.findings())
    assert world.plane.get("GPUPool", "g5-12xlarge")["spec"]["idleTimeout"] == "1h30m"


@cures(f"{PLUGIN} init --stock", "oc patch machinesets")
def test_the_cluster_autoscalers_setup(world):
    world.machine_set(**copy_of_the_workers(world))
    world.machine_set("large", EIGHT_A100S)
    world.autoscaler("large")
    spec = {"resourceLimits": {"gpus": [{"type": GPU, "min": 0, "max": 8}]}, "scaleDown": {"delayAfterAdd": "20m"}}
    world.add(document("ClusterAutoscaler", "default", spec=spec))
    world.start()
    assert {"DelayAfterAddIsNoGuard", "AcceleratorLabelMissing", "CopiedAutoscalerAnnotations"} <= set(world.findings())
    world.cure("GpuLimitCapsNothing")
    assert world.findings() == {}
    assert autoscaler_targets(world) == {"workers-limits": "workers", "large-limits": "large", "whole": "whole"}


@cures(f"{PLUGIN} init --kueue")
def test_teams_with_no_quota(world):
    world.pod("other", namespace="speech")
    pod_waits(world)
    world.cure("NoQuota")
    assert world.findings() == {}


@cures(f"{PLUGIN} init --kueue")
def test_a_pool_that_no_flavor_selects(world):
    world.queue()
    world.flavor(labels={"example.com/pool": "another"})
    pod_waits(world)
    [command] = world.findings()["PoolWithoutFlavor"]["commands"]
    assert "ClusterQueues already: team-quota" in world.shell(command)
    world.cure("PoolWithoutFlavor")


@cures("oc patch gpupool")
def test_a_pool_that_claims_an_exemption_from_hive(world):
    pod_waits(world, {"metadata": HIVE}, replicasExempt=True)
    world.cure("HiveHasNoExemption")
    assert world.run("doctor").status == 0


@cures(f"{PLUGIN} resume", "oc edit gpupool", "oc scale")
def test_a_pool_that_is_held_back_in_three_ways(world):
    answer = pod_waits(world, maxNodes=0, paused=True, mode="Advise")
    assert answer["reason"] == "PoolAtMaximum"
    world.follow(answer, edit={"spec": {"maxNodes": 1}})
    world.follow(world.why())
    assert "Advise mode" in world.why()["message"]
    world.follow(world.why())
    assert world.why()["reason"] == "NodeOnItsWay"


@cures("oc edit deployment")
def test_the_scalers_cap(world):
    def publish(max_gpus):
        """What the scaler does when it starts."""
        world.plane.delete("ConfigMap", "gpu-autoscale-state", "gpu-autoscale")
        state = encode_state(State(policy=Policy(max_gpus=max_gpus)))
        state["metadata"]["namespace"] = "gpu-autoscale"
        world.plane.create(state)

    world.start()
    world.plane.kubectl("apply", "-n", "gpu-autoscale", "-f", ROOT / "manifests/base/deployment.yaml")
    publish(2)
    answer = pod_waits(world)
    assert answer["reason"] == "GpuCapReached"
    [container] = world.plane.get("Deployment", "gpu-autoscale", "gpu-autoscale")["spec"]["template"]["spec"][
        "containers"
    ]
    container["args"].append("--max-gpus=4")
    world.follow(answer, edit={"spec": {"template": {"spec": {"containers": [container]}}}})
    [edited] = world.plane.get("Deployment", "gpu-autoscale", "gpu-autoscale")["spec"]["template"]["spec"]["containers"]
    publish(int(edited["args"][-1].removeprefix("--max-gpus=")))
    assert world.why()["reason"] == "NeedsNewNode"


@cures("oc edit clusterpolicy")
def test_three_faults_in_the_cluster_policy(world):
    world.policy["spec"] = {"dcgmExporter": {"enabled": False}}
    sliced = {"instance": EIGHT_A100S, "node_labels": {MIG_CONFIG: "all-1g.5gb"}, "taints": (GPU_TAINT, OWN_TAINT)}
    pod_waits(world, sliced)
    world.cure("OperandsLackToleration", {"spec": {"daemonsets": {"tolerations": [GPU_TAINT, OWN_TAINT]}}})
    world.cure("NoDcgmMetrics", {"spec": {"dcgmExporter": {"enabled": True}}})
    world.cure("MigStrategyNone", {"spec": {"mig": {"strategy": "mixed"}}})


@cures("oc edit nodefeaturediscovery")
def test_a_taint_that_nfd_does_not_tolerate(world):
    usual = [{"operator": "Exists", "effect": "NoSchedule"}]
    world.policy["spec"]["daemonsets"] = {"tolerations": TOLERATE_ALL}
    world.add(document("NodeFeatureDiscovery", "nfd", "openshift-nfd", spec={}))
    world.add(objects.workload("DaemonSet", "nfd-worker", "openshift-nfd", pod_spec(0, cpu="10m", tolerations=usual)))
    answer = pod_waits(world, {"taints": (OWN_TAINT,)})
    assert answer["reason"] == "NfdLacksToleration"
    world.follow(answer, edit={"spec": {"operand": {"workerTolerations": [OWN_TAINT]}}})
    # As the NFD Operator does.
    added = world.plane.get("NodeFeatureDiscovery", "nfd", "openshift-nfd")["spec"]["operand"]["workerTolerations"]
    changes = {"spec": {"template": {"spec": {"tolerations": usual + added}}}}
    world.plane.patch("DaemonSet", "nfd-worker", changes, "openshift-nfd")
    assert world.why()["reason"] == "NeedsNewNode"


def stuck_rollout(world, labels):
    """The real Deployment controller, on a pool of one node. Returns the old pod's name and the new one's."""

    def pods(bound):
        found = world.plane.list("Pod", "team")
        return [pod["metadata"]["name"] for pod in found if bool(pod["spec"].get("nodeName")) == bound]

    world.machine_set()
    world.pool(maxNodes=1)
    world.node("gpu-1")
    deployment = world.add(objects.workload("Deployment", "serve", "team", pod_spec(4)))
    deployment["spec"]["template"]["metadata"]["labels"] |= labels
    world.start()
    [old] = until("the first pod", lambda: pods(True))
    ready = {"phase": "Running", "conditions": [objects.condition("Ready", True)]}
    world.plane.patch("Pod", old, {"status": ready}, "team", "status")
    until("it to be available", lambda: world.plane.get("Deployment", "serve", "team")["status"].get("readyReplicas"))
    world.plane.patch("Deployment", "serve", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}}, "team")
    [new] = until("the second pod", lambda: pods(False))
    world.until_judged(new)
    return old, new


def until_rolled_out(world, old, new):
    until("the old pod to be let go", lambda: world.plane.get("Pod", old, "team")["metadata"].get("deletionTimestamp"))
    world.plane.delete("Pod", old, "team")  # as its kubelet would
    until("the new pod to be placed", lambda: world.plane.get("Pod", new, "team")["spec"].get("nodeName"))
    assert "RolloutDeadlock" not in world.findings()


@cures("oc patch deployment")
def test_a_stuck_rollout(world):
    old, new = stuck_rollout(world, {})
    world.follow(world.why(new))
    until_rolled_out(world, old, new)


@cures("oc patch inferenceservice")
def test_a_stuck_rollout_of_an_inference_service(world):
    world.add(document("InferenceService", "llm", "team", spec={"predictor": {}}))
    old, new = stuck_rollout(world, {"serving.kserve.io/inferenceservice": "llm", "component": "predictor"})
    world.follow(world.findings()["RolloutDeadlock"])
    # As KServe does.
    strategy = world.plane.get("InferenceService", "llm", "team")["spec"]["predictor"]["deploymentStrategy"]
    world.plane.patch("Deployment", "serve", {"spec": {"strategy": strategy}}, "team")
    until_rolled_out(world, old, new)


@cures("oc patch")  # of whatever kind is suspended
def test_a_suspended_job(world):
    world.add(job("tune"))["spec"]["suspend"] = True
    world.start()
    assert world.why("job/tune")["reason"] == "Suspended"
    world.follow(world.why("job/tune"))
    until("its pod", lambda: world.plane.list("Pod", "team"))
    assert world.why("job/tune")["reason"] != "Suspended"


@cures("oc annotate")  # whatever kind is stopped
def test_a_stopped_model_server(world):
    predictor = {"model": {"modelFormat": {"name": "vllm"}, "resources": {"limits": {GPU: "1"}}}}
    stopped = {"annotations": {"serving.kserve.io/stop": "true"}}
    world.add(document("InferenceService", "llm", "team", metadata=stopped, spec={"predictor": predictor}))
    world.start()
    assert world.why("isvc/llm")["reason"] == "Stopped"
    world.follow(world.why("isvc/llm"))
    assert world.why("isvc/llm")["reason"] != "Stopped"


@cures("oc edit localqueue")
def test_a_stopped_local_queue(world):
    world.queue()
    world.flavor()
    world.find("LocalQueue", "gpus")["spec"]["stopPolicy"] = "Hold"
    world.add(job("tune", labels={"kueue.x-k8s.io/queue-name": "gpus"}))["spec"]["suspend"] = True
    world.start()
    assert world.why("job/tune")["reason"] == "QueueStopped"
    world.follow(world.why("job/tune"), edit={"spec": {"stopPolicy": None}})
    assert world.why("job/tune")["reason"] != "QueueStopped"


@cures("oc patch workload")
def test_a_deactivated_kueue_workload(world):
    world.queue()
    world.flavor()
    world.add(job("tune"))["spec"]["suspend"] = True
    world.start()
    owner = objects.owner(world.plane.get("Job", "tune", "team"), "batch/v1")
    world.work("tune", 1, active=False)["metadata"]["ownerReferences"] = [owner]
    world.start()
    before = world.why("job/tune")
    world.follow(before)
    assert world.why("job/tune")["reason"] != before["reason"]


@cures("oc annotate pvc")
def test_a_volume_that_its_owner_can_do_without(world):
    world.machine_set()
    world.pool()
    world.node("gpu-1")
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["gpu-1"]}]}
    access = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    disk = {"local": {"path": "/mnt/nvme"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}
    world.add(document("PersistentVolume", "home", spec={"capacity": {"storage": "1Gi"}, **access, **disk}))
    wanted = {"volumeName": "home", "resources": {"requests": {"storage": "1Gi"}}}
    world.add(document("PersistentVolumeClaim", "home", "team", spec=access | wanted))
    world.start()
    until("it to be bound", lambda: world.why("node/gpu-1")["reason"] == "HeldByVolume")
    world.follow(world.why("node/gpu-1"))
    assert world.why("node/gpu-1")["reason"] != "HeldByVolume"


@cures(f"{PLUGIN} hold")
def test_keeping_an_idle_node(world):
    world.machine_set()
    world.pool()
    world.node("gpu-1")
    world.start()
    world.follow(world.why("node/gpu-1"))
    assert world.why("node/gpu-1")["reason"] == "OnHold"
