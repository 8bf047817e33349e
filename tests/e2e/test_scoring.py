"""The simulator's placement, held against the real kube-scheduler pod by pod."""

import json
import random
import subprocess

import pytest

from gpu_autoscale.codec.core.nodes import decode_node
from gpu_autoscale.codec.core.pods import decode_pod
from gpu_autoscale.model.nodes import HOSTNAME
from gpu_autoscale.model.quantities import GPU
from gpu_autoscale.planner.steering import STEERING
from gpu_autoscale.simulator.cluster.scoring import NodeInfo, best_nodes
from tests.tools import binary, until

SIZES = [(8, 127, 1024), (8, 127, 1024), (8, 96, 680), (4, 48, 180), (8, 64, 1024), (8, 127, 512)]  # GPUs, CPUs, GiB
PACKING_PROFILE = {
    "schedulerName": "packing",
    "plugins": {"score": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}},
    "pluginConfig": [
        {
            "name": "NodeResourcesFit",
            "args": {"scoringStrategy": {"type": "MostAllocated", "resources": [{"name": GPU, "weight": 1}]}},
        }
    ],
}


@pytest.fixture
def packing_scheduler(plane, tmp_path):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.admin)},
        "leaderElection": {"leaderElect": False},
        "profiles": [PACKING_PROFILE],
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    with (tmp_path / "log").open("wb") as log:
        command = [binary("kube-scheduler"), f"--config={tmp_path / 'config.json'}", "--secure-port=0"]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    yield
    process.kill()
    process.wait()


def add_node(plane, name, group, size, grade):
    gpus, cpus, memory = size
    amounts = {GPU: str(gpus), "cpu": str(cpus), "memory": f"{memory}Gi", "pods": "250"}
    document = {
        "kind": "Node",
        "metadata": {"name": name, "labels": {HOSTNAME: name, "group": group}},
        "spec": {"taints": [{"key": taint.key, "effect": taint.effect} for taint in STEERING[:grade]]},
        "status": {"capacity": amounts, "allocatable": amounts, "conditions": [{"type": "Ready", "status": "True"}]},
    }
    plane.create(document)
    return NodeInfo(decode_node(json.dumps(plane.get("Node", name)).encode()))


def random_pod(rng, name, scheduler, selector):
    requests = {"cpu": f"{rng.randint(1, 14_000)}m", "memory": f"{rng.randint(1, 110_000)}Mi"}
    requests = {resource: amount for resource, amount in requests.items() if rng.random() < 0.9}
    resources = {"requests": {**requests, GPU: (gpus := rng.choice("11112"))}, "limits": {GPU: gpus}}
    containers = [{"name": "main", "image": "none", "resources": resources}]
    spec = {"schedulerName": scheduler, "nodeSelector": selector, "containers": containers}
    return {"kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": spec}


def schedule(plane, document):
    plane.create(document)
    name = document["metadata"]["name"]
    return until(
        f"pod {name} to be bound", lambda: plane.get("Pod", name, "default")["spec"].get("nodeName"), every=0.01
    )


def compare(plane, scheduler, grades):
    """Fills six nodes, and returns for each pod how many of them the simulator ruled out by score alone."""
    group = "".join(map(str, grades))
    rng, ruled_out = random.Random(group), []
    loads = {
        f"n{group}-{i}": add_node(plane, f"n{group}-{i}", group, SIZES[i], grade) for i, grade in enumerate(grades)
    }
    # A first pod on each node also shows that the scheduler has seen it.
    for number, selector in enumerate([*({HOSTNAME: name} for name in loads), *[{"group": group}] * 24]):
        document = random_pod(rng, f"p{group}-{number}", scheduler, selector)
        pod = decode_pod(json.dumps(document).encode())
        if best := [load.node.name for load in best_nodes(pod, list(loads.values()), scheduler == "packing")]:
            chosen = schedule(plane, document)
            assert chosen in best, f"pod {number}"
            ruled_out.append(sum(load.accepts(pod) for load in loads.values()) - len(best))
            loads[chosen].add(pod)
    return ruled_out


def test_the_default_scoring_picks_the_schedulers_node_with_and_without_steering(plane):
    for grades in ((0, 0, 0, 0, 0, 0), (0, 0, 1, 2, 2, 3), (3, 2, 1, 1, 0, 2)):
        assert sum(map(bool, compare(plane, "default-scheduler", grades))) >= 15


def test_the_packing_scoring_picks_the_schedulers_node(plane, packing_scheduler):
    for grades in ((0, 0, 0, 0, 0, 0), (0, 0, 1, 2, 2, 3)):
        assert sum(map(bool, compare(plane, "packing", grades))) >= 15
