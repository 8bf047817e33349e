"""The plugin under the real `oc`: `--help`, and `status` beside `oc get pods -A -o json` on the same large cluster."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.e2e.rig import objects
from tests.e2e.rig.cloud import furnish
from tests.e2e.rig.hardware import FOUR_GPUS, GPU, WORKER
from tests.e2e.rig.plane import Plane
from tests.tools import binary

GPU_SHARE, WRITERS = 5, 8  # one node in five has GPUs


def add_node(plane, number):
    name, has_gpus = f"node-{number}", number % GPU_SHARE == 0
    node = objects.node(name, FOUR_GPUS if has_gpus else WORKER, taints=[objects.GPU_TAINT] * has_gpus)
    if has_gpus:
        for side in ("capacity", "allocatable"):
            node["status"][side] = node["status"][side] | {GPU: "4"}
        metadata = {"name": name, "namespace": objects.MACHINE_API, "labels": {objects.SET_LABEL: "gpus"}}
        status = {"phase": "Running", "nodeRef": {"name": name}}
        plane.create({"kind": "Machine", "metadata": metadata, "spec": {}, "status": status})
    plane.create(node)


def add_pod(plane, number, nodes):
    """The first three pods on a GPU node hold a GPU each, and one pod in 500 waits for a whole node."""
    node, nth = number % nodes, number // nodes
    spec = objects.pod_spec(int(node % GPU_SHARE == 0 and nth < 3), cpu="100m", nodeName=f"node-{node}")
    if number % 500 == 499:
        spec = objects.pod_spec(4)
    spec["containers"][0]["env"] = [{"name": f"SETTING_{index}", "value": "x" * 40} for index in range(10)]
    plane.create({"kind": "Pod", "metadata": {"name": f"pod-{number}", "namespace": "work"}, "spec": spec})


def fill(plane, nodes, pods):
    furnish(plane)
    plane.namespace("work")
    plane.create(objects.machine_set("gpus", FOUR_GPUS, "us-east-1a", len(range(0, nodes, GPU_SHARE))))
    with ThreadPoolExecutor(WRITERS) as threads:
        list(threads.map(lambda number: add_node(plane, number), range(nodes)))
        list(threads.map(lambda number: add_pod(plane, number, nodes), range(pods)))


def compare(commands, environment, trials):
    """The commands take turns, so that a busy moment falls on them alike."""
    seconds = {command: [] for command in commands}
    for command in commands * trials:
        began = time.perf_counter()
        subprocess.run([binary("oc"), *command.split()], env=environment, capture_output=True, check=True)
        seconds[command].append(time.perf_counter() - began)
    for command, times in seconds.items():
        print(f"oc {command:28} median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--trials", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        environment = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}", "HOME": folder}
        compare(["gpu-autoscale --help"], environment, 4 * arguments.trials)
        plane = Plane(Path(folder))
        try:
            plane.start()
            fill(plane, arguments.nodes, arguments.pods)
            print(f"{arguments.nodes:,} nodes and {arguments.pods:,} pods:")
            environment["KUBECONFIG"] = str(plane.admin)
            compare(["gpu-autoscale status", "get pods -A -o json"], environment, arguments.trials)
        finally:
            plane.stop()


if __name__ == "__main__":
    main()
