"""Time one plan on a large cluster, and the memory that the decoded cluster and the plan need."""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time

from msgspec.structs import replace

from gpu_autoscale.codec.core.pods import decode_pod
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.planner.plan import plan
from gpu_autoscale.record.book import Book, advance
from tests.builders import NOW, machine, machine_set, node, pool

# Nodes, of which with GPUs, pods, and pending pods.
SIZES = {"crowd": (500, 100, 10_000, 200), "huge": (5000, 1000, 100_000, 2000)}
TYPES = {"g5.12xlarge": 4, "g5.48xlarge": 8, "g6.12xlarge": 4, "g5.2xlarge": 1}
SHAPES = 50


def pod(name, node_name="", gpus=0, cpu=500, app=0):
    resources = {
        "requests": {"cpu": f"{cpu}m", "memory": "1Gi"},
        "limits": {"nvidia.com/gpu": str(gpus)} if gpus else {},
    }
    unschedulable = [] if node_name else [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
    owner = {"kind": "ReplicaSet", "name": f"app-{app}", "controller": True}
    metadata = {"namespace": "team", "name": name, "uid": name, "labels": {"app": str(app)}, "ownerReferences": [owner]}
    spec = {"nodeName": node_name, "tolerations": [{"operator": "Exists"}], "containers": [{"resources": resources}]}
    return decode_pod(
        json.dumps({"metadata": metadata, "spec": spec, "status": {"conditions": unschedulable}}).encode()
    )


def cluster(nodes, gpu_nodes, pods, pending):
    """Every GPU node has one GPU free, so that each pending pod has many nodes to consider."""
    kinds = list(TYPES)
    gpu = [node(f"gpu-{index}", gpus=TYPES[kinds[index % 4]]) for index in range(gpu_nodes)]
    every = gpu + [node(f"worker-{index}", gpus=0) for index in range(nodes - gpu_nodes)]
    work = [pod(f"work-{n.name}", n.name, gpus=n.allocatable["nvidia.com/gpu"] - 1) for n in gpu]
    rest = [pod(f"web-{index}", every[index % nodes].name, app=index % 300) for index in range(pods - len(work))]
    shapes = [index % SHAPES for index in range(pending)]
    waiting = [pod(f"job-{i}", gpus=1 + shape % 4, cpu=1000 + 100 * shape, app=shape) for i, shape in enumerate(shapes)]
    return Snapshot(
        pools=[pool(node_groups=kinds, max_nodes=10_000)],
        node_groups=[machine_set(kind, kind, replicas=gpu_nodes // 4) for kind in kinds],
        machines=[machine(n.name, kinds[index % 4], node=n.name, usable_at=1) for index, n in enumerate(gpu)],
        nodes=every,
        pods=work + rest + waiting,
    )


def measure(size):
    snapshot, seconds, book, recording = cluster(*SIZES[size]), [], Book(), []
    for _ in range(7):
        began = time.perf_counter()
        made = plan(snapshot, NOW)
        seconds.append(time.perf_counter() - began)
        book = advance(book, snapshot, made, NOW).book
        recording.append(time.perf_counter() - began - seconds[-1])
        snapshot = replace(snapshot, memory=made.memory)
    return {
        "size": size,
        "medianMs": round(1000 * statistics.median(seconds)),
        "worstMs": round(1000 * max(seconds)),
        "recordingMs": round(1000 * statistics.median(recording), 1),
        "peakMiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "placed": sum(bool(verdict.node) for verdict in made.verdicts.values()),
        "nodesAdded": sum(resize.after - resize.before for resize in made.resizes),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", choices=SIZES)
    if size := parser.parse_args().size:
        print(json.dumps(measure(size)))
    else:  # a process each, so that each has its own peak
        for size in SIZES:
            subprocess.run([sys.executable, "-m", "benchmarks.planner", size], check=True)
