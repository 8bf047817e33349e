"""The page among 500 nodes and 10,000 pods: its first view, each view after that, and what an open page asks for."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import urllib3
import yaml

from benchmarks.plugin import fill
from tests.e2e.rig.page import serving
from tests.e2e.rig.plane import Plane
from tests.e2e.rig.scaler import NAME, ScalerProcess, install
from tests.tools import until
from tests.world import job

VIEWS = ("/", "/why/pod/pod-499?project=work", "/why/node/node-0", "/why/pool/gpus", "/history", "/findings", "/fit")


def measure(plane, origin, printed, rounds):
    cookie = urllib3.request("GET", printed, redirect=False).headers["Set-Cookie"].partition(";")[0]

    def seconds(path, **form):
        began = time.perf_counter()
        options = {"fields": form} if form else {}
        answer = urllib3.PoolManager().request_encode_body(
            "POST" if form else "GET", origin + path, headers={"Cookie": cookie}, encode_multipart=False, **options
        )
        assert answer.status == 200, answer.data
        return time.perf_counter() - began

    def pod_lists():
        own = (each for each in plane.audited() if each["user"]["username"].endswith(":viewer"))
        return len([each for each in own if each["verb"] == "list" and "/pods?limit=500" in each["requestURI"]])

    print(f"{'the first view':32} {seconds('/'):.2f} s")
    listed, times = pod_lists(), {path: [] for path in VIEWS}
    for path in VIEWS * rounds:
        time.sleep(1)
        times[path].append(seconds(path))
    times["/fit, with a manifest"] = [seconds("/fit", manifest=yaml.safe_dump(job("try"))) for _ in range(3)]
    for path, each in times.items():
        print(f"{path:32} median {statistics.median(each):.2f} s, worst {max(each):.2f} s")
    print(f"pages of pods listed after the first view: {pod_lists() - listed}")


def main(then=measure):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--pods", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=8)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        plane = Plane(Path(folder))
        try:
            plane.start()
            fill(plane, arguments.nodes, arguments.pods)
            advisor = ScalerProcess(plane, install(plane, "advisor"))
            try:
                spec = {"machineSets": ["gpus"], "maxNodes": 1000, "hourlyPrice": 5}
                plane.create({"kind": "GPUPool", "metadata": {"name": "gpus"}, "spec": spec})
                until("the record", lambda: plane.list("GPUHistory", "work"), 120)
                plane.create({"kind": "ServiceAccount", "metadata": {"name": "viewer", "namespace": "work"}})
                role = (f"--clusterrole={NAME}-viewer", "--serviceaccount=work:viewer")
                plane.kubectl("create", "clusterrolebinding", "viewer", *role)
                plane.kubectl("create", "rolebinding", "viewer", f"--role={NAME}-viewer", role[1], "-n", NAME)
                with serving(Path(folder), plane.kubeconfig("viewer", plane.token_of("viewer", "work"))) as (
                    origin,
                    log,
                ):
                    then(plane, origin, log.read_text().split()[0], arguments.rounds)
            finally:
                advisor.kill()
        finally:
            plane.stop()


if __name__ == "__main__":
    main()
