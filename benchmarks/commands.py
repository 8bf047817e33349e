"""The CPU time of each command on a snapshot of a random cluster with every feature on, and of a tenfold one."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.e2e.rig.hardware import WORKER
from tests.world import World, document, job, waiting

MAX_GROWTH = 15
PODS_PER_NODE = 20
COMMANDS = (
    "status",
    "plan",
    "why -A",
    "why waiting-1 -n team-1",
    "why job/job-1 -n team-1",
    "why node/node-0",
    "why pool/pool-0",
    "doctor",
    "fit -f FIT",
    "init",
    "snapshot -",
)


def owned(kind, name):
    return {"ownerReferences": [{"kind": kind, "name": name, "controller": True}], "labels": {"app": name}}


def cluster(folder, nodes, seed):
    """Two nodes in five have GPUs. As many pods wait as there are nodes, in jobs of a few, and a tenth more queue."""
    chance, world, teams = random.Random(seed), World(folder), nodes // 10
    groups = [f"group-{index}" for index in range(12)]
    for index, name in enumerate(groups):
        world.machine_set(name, zone=f"us-east-1{'abc'[index % 3]}")
    for index in range(4):
        extras = {"consolidateAfter": "10m", "hourlyPrice": 5 + index, "spareSlots": {"count": 2}}
        world.pool(f"pool-{index}", groups[3 * index : 3 * index + 3], maxNodes=nodes // 9, **extras)
    world.flavor()
    for team in range(teams):
        world.queue(f"team-{team}", gpus=64)
        budget = {"spec": {"selector": {"matchLabels": {"app": f"web-{team}"}}}, "status": {"disruptionsAllowed": 1}}
        world.add(document("PodDisruptionBudget", "web", f"team-{team}", apiVersion="policy/v1", **budget))
        world.work(f"queued-{team}", 8, f"team-{team}")
    for number in range(nodes):
        name, free = f"node-{number}", 0
        if number % 5 < 2:
            stage = chance.choices(("usable", "driver"), (30, 1))[0]
            world.node(name, chance.choice(groups), stage, age=600 if stage == "usable" else 4)
            free = chance.choice((0, 1, 2, 4, 4, 4)) if stage == "usable" else 0
        else:
            world.node(name, None, "joined", WORKER, taints=[])
        for index in range(PODS_PER_NODE - 1):
            team, gpus = chance.randrange(teams), int(index < free)
            owner = owned("DaemonSet", f"agent-{index}") if number % 5 < 2 else owned("ReplicaSet", f"web-{team}")
            status = waiting("CrashLoopBackOff") if chance.random() < 0.002 else None
            owner = owned("ReplicaSet", f"model-{number}") if gpus else owner
            world.pod(f"pod-{number}-{index}", gpus, name, f"team-{team}", status, owner, cpu="100m")
    for number in range(nodes):
        size = random.Random(number // 3)
        asks = {"gpus": size.choice((1, 2, 4, 4, 8)), "cpu": f"{size.randrange(1, 60) * 100}m"}
        team = f"team-{number // 3 % teams}" if number > 2 else "team-1"
        world.pod(f"waiting-{number}", namespace=team, metadata=owned("Job", f"job-{number // 3 + 1}"), **asks)
        world.event(f"waiting-{number}", "FailedScheduling", "Insufficient nvidia.com/gpu", namespace=team)
    saved = folder / "saved.json"
    assert world.run("snapshot", saved, "--force").status == 0
    return saved


def cpu_seconds(program, command, snapshot):
    words = command.replace("FIT", str(snapshot.with_name("fit.json"))).split()
    before = sum(os.times()[2:4])
    done = subprocess.run([program, *words, "--snapshot", snapshot], capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    return sum(os.times()[2:4]) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--program", default=Path(sys.executable).with_name("gpu-autoscale"))
    arguments, steep = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        sizes = {Path(small): arguments.nodes, Path(large): 10 * arguments.nodes}
        snapshots = [cluster(folder, nodes, arguments.seed) for folder, nodes in sizes.items()]
        for folder in sizes:
            (folder / "fit.json").write_text(json.dumps([job(f"new-{gpus}", gpus, 8) for gpus in (1, 2, 4)]))
        for command in COMMANDS:
            first, second = (cpu_seconds(arguments.program, command, each) for each in snapshots)
            print(f"{command:28} {first:6.2f} s {second:6.2f} s  x{second / first:.1f}", flush=True)
            steep += [command] * (second > MAX_GROWTH * first)
    if steep:
        sys.exit(f"Over the target: {', '.join(steep)}")


if __name__ == "__main__":
    main()
