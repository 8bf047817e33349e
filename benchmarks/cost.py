"""Bills, waits and evictions under each policy, with a column for each job history. All of it is simulated."""

import argparse
import time
from pathlib import Path

from msgspec.structs import replace

from gpu_autoscale.model.quantities import parse_duration
from gpu_autoscale.simulator.history.jobs import read_history
from gpu_autoscale.simulator.replay.comparison import compare
from gpu_autoscale.simulator.replay.config import NodeType, ReplayConfig
from gpu_autoscale.simulator.replay.run import CLUSTER_AUTOSCALER, FIXED, OURS, replay
from tests.simulator.made_up import made_up_history

HOUR = 3600
LARGE = NodeType(name="large", gpus=8, cpu_milli=127_000, memory_mib=1024 * 1024)
SMALL = NodeType(name="small", gpus=2, cpu_milli=31_750, memory_mib=256 * 1024)


def config(nodes=(LARGE,), packing=False, **pool):
    plain = ReplayConfig.of(nodes, packing=packing)
    return replace(plain, pools=(replace(plain.pools[0], **pool),))


ROWS = [
    ("**gpu-autoscale**", OURS, config()),
    ("with `consolidateAfter: 1h`", OURS, config(consolidate_after=HOUR)),
    ("with `consolidateAfter: 20m`", OURS, config(consolidate_after=HOUR / 3)),
    ("with 2-GPU nodes too, and `spareGPUs: 1`", OURS, config((LARGE, SMALL), spare_gpus=1)),
    ("with `steer: false`", OURS, config(steer=False)),
    ("**Cluster autoscaler**", CLUSTER_AUTOSCALER, config()),
    ("with a 2-minute idle timeout", CLUSTER_AUTOSCALER, config(idle_timeout=120)),
    ("with a packing scheduler", CLUSTER_AUTOSCALER, config(packing=True)),
    ("evicting", CLUSTER_AUTOSCALER, config(consolidate_after=HOUR)),
    ("evicting, with a packing scheduler", CLUSTER_AUTOSCALER, config(packing=True, consolidate_after=HOUR)),
    ("**A fixed pool** sized for the peak", FIXED, config()),
]


def cell(result, floor):
    text = f"{result.billed_gpu_hours / floor:.3f}, {result.mean_wait_seconds:,.0f} s"
    return f"{text}, {result.evictions:,}" if result.evictions else text


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("histories", nargs="*", type=Path, help="CSV files of jobs; without any, a made-up history")
    parser.add_argument("--until", type=parse_duration, default="35d")
    arguments = parser.parse_args()
    histories = {path.stem: read_history(path) for path in arguments.histories}
    histories = histories or {"made up": made_up_history(seed=1, days=35, jobs_per_day=60)}
    floors = {name: compare(jobs, config(), arguments.until, ()).floor_gpu_hours for name, jobs in histories.items()}

    print("Each cell is the bill as a multiple of the floor, the mean wait, and any evictions.\n")
    print_row("Policy", *histories)
    print("|---" * (len(histories) + 1) + "|")
    print_row("Floor, GPU-hours", *(f"{floor:,.0f}" for floor in floors.values()))
    cpu_seconds = dict.fromkeys(histories, 0.0)
    for title, policy, settings in ROWS:
        cells = []
        for name, jobs in histories.items():
            started = time.process_time()
            cells.append(cell(replay(jobs, settings, policy, arguments.until), floors[name]))
            if settings == config():
                cpu_seconds[name] += time.process_time() - started
        print_row(title, *cells)
    print_row("CPU time of the three plain policies", *(f"{seconds:.0f} s" for seconds in cpu_seconds.values()))


if __name__ == "__main__":
    main()
