"""The record of a month of jobs: its total against the simulated cloud's bill, its size, and the time of `report`."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import msgspec
from msgspec.structs import replace

from benchmarks.cost import LARGE
from gpu_autoscale.codec.ours.record import part_object
from gpu_autoscale.model.quantities import parse_duration
from gpu_autoscale.simulator.history.jobs import read_history
from gpu_autoscale.simulator.replay import run
from gpu_autoscale.simulator.replay.config import ReplayConfig
from tests.record.rig import RecordingScaler
from tests.simulator.made_up import made_up_history

PLUGIN = Path(sys.executable).with_name("oc-gpu_autoscale")
COMMANDS = ("report --last 40d --no-replay -o json", "history -A", "report --last 40d -o json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("history", nargs="?", type=Path, help="a CSV file of jobs; without it, a made-up history")
    parser.add_argument("--until", type=parse_duration, default="31d")
    parser.add_argument("--keep", type=Path, help="where to save the record")
    arguments = parser.parse_args()
    jobs = read_history(arguments.history) if arguments.history else made_up_history(seed=1, days=31, jobs_per_day=60)

    scalers = []
    with mock.patch.object(run, "LazyScaler", lambda *given: scalers.append(RecordingScaler(*given))):
        outcome = run.replay(jobs, ReplayConfig.of([replace(LARGE, hourly_price=32)]), until=arguments.until)
    shelf, clock = scalers[0].recording.shelf, scalers[0].cluster.clock
    total = shelf.statement(clock.now - 2 * arguments.until, clock.now).cost
    print(f"{outcome.jobs_started:,} jobs, {outcome.machines_bought:,} machines, {shelf.writes:,} writes")
    print(f"The bill is {outcome.cost:,.2f}, and the report's total is {total / outcome.cost - 1:+.4%} from it")
    print(f"The record took at most {shelf.largest / 2**20:.2f} MiB, in {len(shelf.objects)} objects")

    with tempfile.TemporaryDirectory() as folder:
        saved = arguments.keep or Path(folder, "record.json")
        items = [part_object(name, data, closed=True) for name, data in shelf.objects.items()]
        saved.write_bytes(msgspec.json.encode({"apiVersion": "v1", "kind": "List", "items": items}))
        for command in COMMANDS:
            started = time.perf_counter()
            done = subprocess.run([PLUGIN, *command.split(), "--snapshot", saved], capture_output=True, check=True)
            print(f"`{command}`: {time.perf_counter() - started:.2f} s")
    for each in json.loads(done.stdout)["simulated"]:
        print(each["message"])


if __name__ == "__main__":
    main()
