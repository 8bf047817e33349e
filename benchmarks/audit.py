"""How long `audit` takes, and how much memory, on a real Prometheus that holds a made-up fleet.

    python -m benchmarks.audit [GPUS ...]      # 256 unless given

Nodes have 8 GPUs. Jobs of 1 to 8 GPUs last four hours on average. DCGM and cAdvisor are sampled every 30 s, and
kube-state-metrics every minute, for 14 days. For 2560 GPUs, Prometheus needs 19 GiB of memory and 4 GiB of disk.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks._process import cpu_seconds
from gpu_autoscale.audit.history.window import timestamp
from tests.audit.metrics import History
from tests.audit.server import Server, prometheus

START, HOURS = 1_735_689_600, 14 * 24


def load_node(server: Server, number: int) -> tuple[int, int]:
    """Returns the number of pods and of samples."""
    rng, noise, history = random.Random(number), np.random.default_rng(number), History(START)
    name, width, pods = f"gpu-{number}", (1, 2, 4, 8)[number % 4], 0
    history.node(name, 0, HOURS, {"nvidia_com_gpu": 8}, machine_set=f"pool-{number % 2}")
    for first in range(0, 8, width):
        gpus, now = range(first, first + width), 0.0
        while now < HOURS:
            start = min(now + rng.randint(1, 360) / 60, HOURS)
            stop, team = min(start + rng.randint(20, 460) / 60, HOURS), rng.randrange(20)
            history.gpus(name, gpus, now, start, memory=0, tensor=0)
            pod = history.job(
                f"job-{number}-{pods}",
                name,
                gpus,
                start,
                stop,
                lambda hours, start=start: noise.integers(60, 100, len(hours)) * (hours > start + 0.2),
                gpu_memory=30_000,
                tensor=0.4,
                namespace=f"team-{team}",
                owner=("Job", f"job-{number}-{pods // 5}"),
                created=max(start - 0.05, 0),
                deleted=min(stop + 0.5, HOURS),
                cpu=8,
                memory=(64, 96),
            )
            history.usage(pod, start, stop, 3, 20)
            now, pods = stop, pods + 1
    server.write(history.series)
    return pods, sum(len(times) for _, times, _ in history.series)


def measure(server: Server, folder: Path) -> str:
    window = ("--from", timestamp(START), "--to", timestamp(START + HOURS * 3600))
    command = [Path(sys.executable).with_name("gpu-autoscale"), "audit", "--prometheus", server.url, *window]
    began, served = time.monotonic(), cpu_seconds(server.pid)
    with (folder / "report.json").open("w") as report:
        audit = subprocess.Popen([*command, "--price=4.1", "-ojson", f"--html={folder / 'report.html'}"], stdout=report)
        _, status, used = os.wait4(audit.pid, 0)
    wall, served = time.monotonic() - began, cpu_seconds(server.pid) - served
    if status:
        sys.exit("The audit failed.")
    billed = json.loads((folder / "report.json").read_text())["totals"]["billedGpuHours"]
    return (
        f"{billed:,.0f} GPU-hours in {wall:.1f} s and {used.ru_maxrss / 1024:.0f} MiB; "
        f"CPU: audit {used.ru_utime + used.ru_stime:.1f} s, Prometheus {served:.1f} s; load {os.getloadavg()[0]:.1f}"
    )


def main() -> None:
    for gpus in map(int, sys.argv[1:] or (256,)):
        with tempfile.TemporaryDirectory() as folder, prometheus(Path(folder)) as server:
            pods, samples = np.sum([load_node(server, number) for number in range(gpus // 8)], axis=0)
            print(f"{gpus} GPUs, {pods:,} pods, {samples:,} samples: {measure(server, Path(folder))}", flush=True)


if __name__ == "__main__":
    main()
