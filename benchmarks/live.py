"""The running scaler on a real control plane: its reaction time, its cost when quiet, and both under churn.

It reads /proc, and so needs Linux. The defaults take about a quarter of an hour.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from benchmarks._process import cpu_seconds, resident_mib
from tests.e2e.rig import objects
from tests.e2e.rig.cloud import furnish
from tests.e2e.rig.hardware import FOUR_GPUS, GPU, WORKER
from tests.e2e.rig.mirror import Mirror
from tests.e2e.rig.plane import Plane
from tests.e2e.rig.scaler import COMMAND, ScalerProcess, install
from tests.tools import until

CHANGES_PER_SECOND, BYSTANDERS, WRITERS = 100, 1000, 8
BETWEEN_TRIALS = 1.5  # longer than the scaler batches, so that each trial stands alone
UNRECORDED = """
from gpu_autoscale.cli.main import main
from gpu_autoscale.controller.record_writer import RecordWriter
RecordWriter.planned = RecordWriter.on_change = lambda *_: None
main()
"""


class Reaction:
    """Times a pod being marked unschedulable, and the MachineSet being written, as watches report them."""

    def __init__(self, plane):
        self._plane, self._trials = plane, 0
        self._refused_at, self._written_at = {}, {}
        self._pods = self._sets = None
        self._pods = Mirror(plane, "Pod", self._note, "gpu")
        self._sets = Mirror(plane, "MachineSet", self._note)

    def trial(self):
        self._trials = number = self._trials + 1
        metadata = {"name": str(number), "namespace": "gpu"}
        self._plane.create({"kind": "Pod", "metadata": metadata, "spec": objects.pod_spec(FOUR_GPUS.gpus)})
        until("a scale-up", lambda: number in self._written_at and number in self._refused_at)
        return self._written_at[number] - self._refused_at[number]

    def close(self):
        self._pods.close()
        self._sets.close()

    def _note(self):
        if self._sets:
            if (self._pods.get(str(self._trials), "gpu") or {}).get("status", {}).get("conditions"):
                self._refused_at.setdefault(self._trials, time.monotonic())
            self._written_at.setdefault(self._sets.all()[0]["spec"]["replicas"], time.monotonic())


def summary(seconds):
    return f"median {statistics.median(seconds):.2f} s, worst {max(seconds):.2f} s over {len(seconds)} trials"


def bystander(plane, number):
    """One in 20 has a GPU, so that there is something to record."""
    spec = objects.pod_spec(0, cpu="1m", nodeName="worker") if number % 20 else objects.pod_spec(1, nodeName="gpus")
    spec["containers"][0]["env"] = [{"name": f"SETTING_{index}", "value": "x" * 40} for index in range(20)]
    metadata = {"name": f"web-{number}", "namespace": "web", "labels": {"revision": str(number)}}
    plane.create({"kind": "Pod", "metadata": metadata, "spec": spec})


def churn(plane, began, seconds):
    """Create, start and delete pods at a steady rate, every name and label new. Returns the changes made."""
    rounds = itertools.count()

    def write():
        changes = 0
        for index in rounds:
            time.sleep(max(0, began + 3 * index / CHANGES_PER_SECOND - time.monotonic()))
            if time.monotonic() > began + seconds:
                break
            bystander(plane, BYSTANDERS + index)
            plane.patch("Pod", f"web-{BYSTANDERS + index}", {"status": {"phase": "Running"}}, "web", "status")
            plane.delete("Pod", f"web-{index}", "web")
            changes += 3
        return changes

    with ThreadPoolExecutor(WRITERS) as threads:
        return sum(writer.result() for writer in [threads.submit(write) for _ in range(WRITERS)])


def measure_quiet(plane, pid, seconds):
    time.sleep(5)
    asked, cpu = len(plane.audited()), cpu_seconds(pid)
    time.sleep(seconds)
    share, requests = (cpu_seconds(pid) - cpu) / seconds, plane.audited()[asked:]
    writes = Counter(r["objectRef"]["resource"] for r in requests if r["verb"] not in ("get", "list", "watch"))
    print(f"quiet: {share:.2%} of a core over {seconds} s, {resident_mib(pid):.0f} MiB; writes: {dict(writes)}")


def measure_reaction(reaction, trials):
    seconds = []
    for _ in range(trials):
        seconds.append(reaction.trial())
        time.sleep(BETWEEN_TRIALS)
    print(f"reaction: {summary(seconds)}")


def measure_churn(plane, pid, reaction, seconds, trials):
    began, cpu, reactions, memory = time.monotonic(), cpu_seconds(pid), [], []
    with ThreadPoolExecutor(1) as thread:
        changes, done = thread.submit(churn, plane, began, seconds), threading.Event()
        changes.add_done_callback(lambda _: done.set())
        while not done.wait(max(seconds / trials, BETWEEN_TRIALS)):
            reactions.append(reaction.trial())
            memory.append(resident_mib(pid))
    elapsed = time.monotonic() - began
    quarters = " ".join(f"{memory[(len(memory) - 1) * quarter // 4]:.1f}" for quarter in range(5))
    print(f"churn: {changes.result() / seconds:.0f} changes a second for {seconds} s among {BYSTANDERS} pods")
    print(f"  {(cpu_seconds(pid) - cpu) / elapsed:.1%} of a core; MiB at the start and each quarter: {quarters}")
    print(f"  reaction: {summary(reactions)}")


def set_the_scene(plane):
    furnish(plane)
    plane.namespace("gpu", "web")
    plane.create(objects.node("gpus", WORKER))
    plane.patch("Node", "gpus", {"status": {"capacity": {GPU: "1"}}}, subresource="status")
    arguments = install(plane, "scaler")
    plane.create(objects.machine_set("gpus", FOUR_GPUS, "us-east-1a"))
    spec = {"machineSets": ["gpus"], "maxNodes": 10_000, "readyTimeout": "24h"}  # its machines never come
    plane.create({"kind": "GPUPool", "metadata": {"name": "gpus"}, "spec": spec})
    with ThreadPoolExecutor(WRITERS) as threads:
        list(threads.map(lambda number: bystander(plane, number), range(BYSTANDERS)))
    return arguments


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--quiet-seconds", type=int, default=120)
    parser.add_argument("--churn-seconds", type=int, default=600)
    parser.add_argument("--no-record", action="store_true", help="to see what recording costs")
    options = parser.parse_args()
    if options.trials < 1 or options.quiet_seconds < 1 or options.churn_seconds < 10:
        parser.error("it takes at least 1 trial, 1 quiet second and 10 seconds of churn")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as cleanup:
        plane = Plane(Path(folder))
        cleanup.callback(plane.stop)
        plane.start()
        command = (sys.executable, "-c", UNRECORDED) if options.no_record else COMMAND
        scaler = ScalerProcess(plane, set_the_scene(plane), command=command)
        cleanup.callback(scaler.kill)
        scaler.wait_ready()
        reaction = Reaction(plane)
        cleanup.callback(reaction.close)
        measure_quiet(plane, scaler.process.pid, options.quiet_seconds)
        measure_reaction(reaction, options.trials)
        measure_churn(plane, scaler.process.pid, reaction, options.churn_seconds, max(options.trials, 2))


if __name__ == "__main__":
    main()
