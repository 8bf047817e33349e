"""The commands that the README and the manual show, run as they are written, in a shell, with the real `oc`."""

import json
import os
import re
import select
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path

import pytest

from tests.e2e.rig import objects
from tests.e2e.rig.cluster import RigCluster
from tests.e2e.rig.hardware import EIGHT_A100S, MIG_CONFIG
from tests.e2e.rig.mirror import Mirror
from tests.e2e.rig.objects import MACHINE_API
from tests.e2e.rig.scaler import NAME, ScalerProcess
from tests.tools import ROOT, binary, until
from tests.workers import worker
from tests.world import job

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMAND = re.compile(r"^(?: {4,}|\$ )?((?:oc|gpu-autoscale|eval) .*)$", re.MULTILINE)
CODE = re.compile(r"^```(?:sh|console)\n.*?^```|^ {4,}[^\n]*", re.MULTILINE | re.DOTALL)
POOL = "g5-12xlarge"  # as `init` names it
# These need OpenShift's own APIs, a kubelet or a Prometheus with history; tests/audit has the last.
NOT_RUN = (
    "oc adm groups",
    " logs ",
    "audit --last",
    "audit --prometheus",
    "reclaim -A",
    # These need a second cluster, which test_management_cluster.py has.
    "management",
    "--hosted",
)


def commands(*pages):
    code = (block for page in pages for block in CODE.findall(page.read_text().replace("\\\n", "")))
    found = (re.sub(" +#.*", "", line) for block in code for line in COMMAND.findall(block))
    return [line for line in dict.fromkeys(found) if not any(part in line for part in NOT_RUN)]


class Reader:
    """Types what a page shows, with this cluster's names for its examples."""

    def __init__(self, plane, folder):
        programs = (binary("oc").parent, Path(sys.executable).parent, os.defpath)
        self.env = {"PATH": os.pathsep.join(map(str, programs)), "HOME": str(folder), "KUBECONFIG": str(plane.admin)}
        self.env["BROWSER"] = "true"
        self.folder, self.typed = folder, set()
        self.names = {"POOL": POOL, "AUTOSCALER": "vision-a", "POD": "tune-0", "NAMESPACE": "vision"}
        self.names |= {
            "2027-03-02": str(date.today() + timedelta(days=30)),
            "llama-1 -n tuning": "tune-0 -n vision",
            "(?<=pause )tuning|(?<=resume )tuning|(?<=gpupool )tuning": POOL,
        }

    def types(self, line):
        self.typed.add(line)
        for example, name in self.names.items():
            line = re.sub(rf"\b(?:{example})\b", name, line)
        if " install" in line and "--dry-run" not in line:  # no kubelet starts its pods
            line += " --no-wait"
        if " install" in line and "--image" not in line:  # nor does anything build an image
            line += " --image registry.example.com/platform/gpu-autoscale:0.2.0"
        if " uninstall" in line:
            line += " --yes --no-wait"
        if "--watch" in line or re.search(" ui( |$)", line):
            done = self._interrupts(line)
        else:
            shell = ["bash", "-o", "pipefail", "-c", line]
            done = subprocess.run(shell, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=300)
        finds_something = re.search(r"gpu-autoscale (doctor|why|fit)|\| grep", line)
        assert done.returncode in ((0, 1) if finds_something else (0,)), f"{line}\n{done.stdout}{done.stderr}"
        assert "Traceback" not in done.stderr
        print(f"$ {line}\n{done.stdout[:3000]}{done.stderr}")
        return done.stdout

    def _interrupts(self, line):
        """Presses Ctrl-C once the command has printed something."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(shlex.split(line), cwd=self.folder, env=self.env, text=True, **pipes) as process:
            select.select([process.stdout], [], [], 300)
            process.send_signal(signal.SIGINT)
            stdout, stderr = process.communicate(timeout=60)
        assert stdout, f"{line}\n{stderr}"
        return subprocess.CompletedProcess(line, process.returncode, stdout, stderr)


@pytest.fixture
def reader(shared_plane, tmp_path):
    (tmp_path / "manifests").symlink_to(ROOT / "manifests")
    (tmp_path / "job.yaml").write_text(json.dumps(job("small")))
    (tmp_path / "jobs.csv").write_text("name,submit_seconds,run_seconds,gpus\nfirst,0,3600,2\nsecond,600,1800,4\n")
    return Reader(shared_plane, tmp_path)


@pytest.fixture
def team(shared_plane):
    """A tuning MachineSet and a MIG one, both under MachineAutoscalers."""
    with RigCluster(shared_plane) as cluster:
        for kind, plural in (("ServiceMonitor", "servicemonitors"), ("PrometheusRule", "prometheusrules")):
            shared_plane.define("monitoring.coreos.com/v1", kind, plural)
        shared_plane.namespace("openshift-config-managed")
        shared_plane.create(worker("AWS", "us-east-1a", replicas=0))
        story = cluster.story("vision")
        story.machine_set(stops_before="driver")
        story.machine_set("mig", EIGHT_A100S, labels={MIG_CONFIG: "all-1g.5gb"}, offers={"nvidia.com/mig-1g.5gb": 56})
        for hardware in story.sets.values():
            target = {"apiVersion": "machine.openshift.io/v1beta1", "kind": "MachineSet", "name": hardware.name}
            spec = {"minReplicas": 0, "maxReplicas": 2, "scaleTargetRef": target}
            metadata = {"name": hardware.name, "namespace": MACHINE_API}
            shared_plane.create({"kind": "MachineAutoscaler", "metadata": metadata, "spec": spec})
        yield story


def start_installed(cluster):
    """There is no kubelet to start the Deployment's pods."""
    plane = cluster.plane
    [container] = plane.get("Deployment", NAME, NAME)["spec"]["template"]["spec"]["containers"]
    cluster.pools = cluster.pools or Mirror(plane, "GPUPool")
    cluster.scalers.append(ScalerProcess(plane, container["args"]))
    return cluster.scalers[-1].wait_ready()


def end_the_check(story, phase):
    """What the kubelet says when the drill's command has ended."""

    def running():
        pods = (each for each in story.pods() if each["status"]["phase"] == "Running")
        return [each["metadata"]["name"] for each in pods if "drill" in each["metadata"]["name"]]

    [name] = story.until("the check to run", running)
    story.plane.call("PATCH", story.plane.path("Pod", name, story.name, "status"), {"status": {"phase": phase}})


def test_a_team_follows_the_readme_and_then_the_manual(team, reader):
    plane, cluster = team.plane, team.cluster
    *setting_up, drill, report, why = commands(PAGES[0])
    for line in setting_up:
        reader.types(line)
    scaler = start_installed(cluster)
    with pytest.raises(AssertionError, match="MachineAutoscaler vision-a manages"):
        reader.types(drill)
    reader.types("oc delete machineautoscaler AUTOSCALER -n openshift-machine-api")

    plane.create(objects.workload("Job", "tune", "vision", team.pod_spec(2)))
    until("a driver", lambda: plane.get("GPUPool", POOL).get("status", {}).get("stages") == {"Driver": 1})
    pod, [node] = team.pods()[0]["metadata"]["name"], team.machines()
    reader.names |= {"tune-0": pod, "gpu-1|NODE": node}
    assert "installing its driver" in reader.types(why)
    team.sets["a"].stops_before = None
    team.until_running(pod)

    plane.patch("GPUPool", POOL, {"spec": {"idleTimeout": "2s"}})
    with ThreadPoolExecutor(1) as threads:
        drilled = threads.submit(reader.types, f"{drill} --yes")
        end_the_check(team, "Succeeded")
        assert "Passed" in drilled.result()
    assert POOL in reader.types(report)

    leaving = [line for line in commands(*PAGES) if " uninstall" in line]
    (reader.folder / "pools.yaml").write_text(reader.types("oc get gpupools,machinesets -A -o yaml"))
    (reader.folder / "autoscaler.yaml").write_text(reader.types("oc gpu-autoscale init --stock"))
    for line in commands(*PAGES):
        if line not in (*reader.typed, *leaving, drill):
            reader.types(line)

    plane.patch("GPUPool", POOL, {"spec": {"mode": "Scale"}})
    team.finish(pod)
    team.until_machines(0)
    assert team.machines_created() == {"a": 2}
    scaler.terminate()
    reader.types(*leaving)
    for kind in ("PrometheusRule", "ClusterRole", "Role", "ValidatingAdmissionPolicy"):
        assert [each for each in plane.list(kind) if each["metadata"]["name"].startswith(NAME)] == []


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE) if page.suffix == ".md" else []
        return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}

    for page in [*PAGES, ROOT / "CONTRIBUTING.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert anchor in anchors(target), f"{page.name}: {path}#{anchor}"
