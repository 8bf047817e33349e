"""The commands that the README and the manual show, run as they are written, in a shell, with the real `oc`."""

import json
import os
import re
import select
import shlex
import signal
import subprocess
import sys
from datetime import date, timedelta
from pathlib import Path

import pytest

from tests.e2e.rig import objects
from tests.e2e.rig.cloud import furnish
from tests.e2e.rig.cluster import RigCluster
from tests.e2e.rig.hardware import EIGHT_A100S, MIG_CONFIG
from tests.e2e.rig.mirror import Mirror
from tests.e2e.rig.objects import MACHINE_API
from tests.e2e.rig.scaler import NAME, ScalerProcess
from tests.tools import ROOT, binary, until
from tests.world import job

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^(?: {4,}|\$ )?((?:oc|gpu-autoscale|eval) .*)$", re.MULTILINE)
CODE = re.compile(r"^```(?:sh|console)\n.*?^```|^ {4,}[^\n]*", re.MULTILINE | re.DOTALL)
POOL = "g5-12xlarge"  # as `init` names it
INSTALLED_WITH = "--cluster-api openshift-cluster-api"  # by the end of the page; uninstalling takes the same flags
# These need OpenShift's own APIs, a kubelet or a Prometheus with history; tests/audit has the last.
NOT_RUN = (
    "new-build",
    "buildconfig",
    "start-build",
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
        if "--watch" in line:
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
        shared_plane.namespace("openshift-cluster-api")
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


def test_a_team_follows_the_readme_and_then_the_manual(team, reader):
    plane, cluster = team.plane, team.cluster
    asking = [line for line in commands(PAGES[0]) if " why " in line or line.endswith(" status")]
    for line in commands(PAGES[0]):
        if line not in asking:
            reader.types(line)
        if line == "oc get gpupools":
            advisor = start_installed(cluster)
            until("advice", lambda: plane.get("GPUPool", POOL).get("status"))
    advisor.terminate()
    scaler = start_installed(cluster)

    plane.create(objects.workload("Job", "tune", "vision", team.pod_spec(2)))
    until("a driver", lambda: plane.get("GPUPool", POOL)["status"].get("stages") == {"Driver": 1})
    pod, [node] = team.pods()[0]["metadata"]["name"], team.machines()
    reader.names |= {"tune-0": pod, "gpu-1|NODE": node}
    assert all("installing its driver" in reader.types(line) for line in asking)
    team.sets["a"].stops_before = None
    team.until_running(pod)

    installing = commands(ROOT / "docs/install.md")
    (reader.folder / "pools.yaml").write_text(reader.types("oc get gpupools,machinesets -A -o yaml"))
    (reader.folder / "autoscaler.yaml").write_text(reader.types("oc gpu-autoscale init --stock"))
    for line in commands(*PAGES):
        if line not in reader.typed and line not in installing:
            reader.types(line)

    plane.patch("GPUPool", POOL, {"spec": {"idleTimeout": "2s"}})
    team.finish(pod)
    team.until_machines(0)
    assert team.machines_created() == {"a": 1}
    scaler.terminate()
    plane.patch("ServiceAccount", NAME, {"imagePullSecrets": [{"name": "as-openshift-adds"}]}, NAME)
    for line in installing:
        if line not in reader.typed and not line.endswith(("create namespace gpu-autoscale", "--save-config")):
            reader.types(
                line.replace("manifests | oc delete -f -", f"manifests {INSTALLED_WITH} | oc delete --wait=false -f -")
            )
    assert "kind: MachineAutoscaler" in (reader.folder / "autoscalers.yaml").read_text()
    for kind in ("PrometheusRule", "ClusterRole", "Role", "ValidatingAdmissionPolicy", "DaemonSet"):
        left = [each["metadata"] for each in plane.list(kind) if each["metadata"].get("namespace") != NAME]
        assert [each["name"] for each in left if each["name"].startswith((NAME, "gpu-prepull"))] == []


def test_a_first_install_keeps_the_pull_secret_that_it_waited_for(plane, reader):
    furnish(plane)
    namespace, account, wait = commands(ROOT / "docs/install.md")[:3]
    reader.types(namespace)
    reader.types(account)
    assert subprocess.run(f"{wait} --timeout=1s", shell=True, env=reader.env, capture_output=True).returncode
    secrets = [{"name": "as-openshift-adds"}]
    plane.patch("ServiceAccount", NAME, {"imagePullSecrets": secrets}, NAME)
    reader.types(wait)
    reader.types("gpu-autoscale manifests --advisor | oc apply -f -")
    assert plane.get("ServiceAccount", NAME, NAME)["imagePullSecrets"] == secrets


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE) if page.suffix == ".md" else []
        return {"", *(re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles)}

    for page in [*PAGES, ROOT / "CONTRIBUTING.md"]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            assert anchor in anchors(target), f"{page.name}: {path}#{anchor}"
