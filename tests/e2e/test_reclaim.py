"""`reclaim` against a real API server and a real Prometheus, under the CronJob's account and its admission policy.

Each test has a namespace, a node and a made-up history of its own. Hours count from the start of that history, which
ends now, at hour 8. A run is told what time it is, so that no test waits for a notice to run out.
"""

import itertools
import json
import shlex
import subprocess
import time

import msgspec
import pytest
import yaml

from gpu_autoscale.audit.analyse.rows import Prices
from gpu_autoscale.audit.collect.prometheus import Prometheus
from gpu_autoscale.cluster.api import Api
from gpu_autoscale.cluster.credentials import Login
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.notebooks import NOTICE_GIVEN, RECLAIM, STOP_AFTER, STOPPED
from gpu_autoscale.model.text import format_time
from gpu_autoscale.reclaim.decide import ReclaimRules
from gpu_autoscale.reclaim.run import reclaim
from tests.audit.front import front
from tests.audit.metrics import History
from tests.audit.server import prometheus
from tests.e2e.rig import objects
from tests.e2e.rig.client import Client, RequestFailed
from tests.e2e.rig.hardware import FOUR_GPUS
from tests.e2e.rig.scaler import COMMAND, NAME
from tests.e2e.rig.webhooks import CONNECTIONS, PROFILE, notebook_webhooks
from tests.tools import ROOT, binary, until
from tests.world import run

ACCOUNT, END = "gpu-autoscale-reclaim", 8.1
LAST_ACTIVITY = "notebooks.kubeflow.org/last-activity"
UPDATE_PENDING = "notebooks.opendatahub.io/update-pending"
NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def installed(shared_plane, tmp_path_factory):
    """The control plane, the Prometheus, and the account's token."""
    plane = shared_plane
    plane.wipe()
    plane.namespace(NAME)
    plane.define("kubeflow.org/v1", "Notebook", "notebooks")
    plane.kubectl("apply", "--warnings-as-errors", "-k", ROOT / "manifests/reclaim")
    plane.patch("CronJob", ACCOUNT, {"spec": {"suspend": True}}, NAME)
    token = plane.token_of(ACCOUNT, NAME)
    plane.create({"kind": "Notebook", "metadata": {"name": "probe", "namespace": NAME}})
    account = Client(plane.port, plane.ca, token)
    until("the policy", lambda: "lacks the label" in refusal(account, NAME, "probe", annotated(a=str(time.time()))))
    with prometheus(tmp_path_factory.mktemp("prometheus")) as server:
        yield plane, server, token


def annotated(**annotations):
    return {"metadata": {"annotations": annotations}}


def refusal(client, namespace, name, patch):
    """What the API server says to the patch, which is not kept."""
    try:
        client.call("PATCH", f"/apis/kubeflow.org/v1/namespaces/{namespace}/notebooks/{name}?dryRun=All", patch)
    except RequestFailed as error:
        return str(error)
    return ""


class Team(History):
    def __init__(self, plane, server, token):
        super().__init__(int(time.time()) // 60 * 60 - 8 * 3600)
        self.plane, self.server, self.name = plane, server, f"team-{next(NUMBERS)}"
        self.account = Client(plane.port, plane.ca, token)
        self.kubeconfig = plane.kubeconfig(self.name, token, self.name)
        self.devices = itertools.count()
        plane.create({"kind": "Namespace", "metadata": {"name": self.name, "labels": {RECLAIM: "true"}}})
        self.gpu_node(self.name)

    def gpu_node(self, name, offers=None, labels=None):
        self.plane.create(objects.node(name, FOUR_GPUS, labels=labels or {}))
        self.node(name, 0, END, offers or {"nvidia_com_gpu": 32})

    def time(self, hour):
        return self.start + round(hour * 3600)

    def holder(self, name, level=0, *, owner=None, node=None, gpus=1, started=0, cpu=0.002, resource=None, labels=None):
        """A running pod. With `level` None its GPUs have no samples, and with `cpu` None its CPU has none."""
        limits = {resource or "nvidia.com/gpu": gpus}
        spec = {
            "nodeName": node or self.name,
            "containers": [{"name": "main", "image": "x", "resources": {"limits": limits}}],
        }
        metadata = {"name": name, "namespace": self.name, "labels": labels or {}}
        if owner:
            metadata["labels"]["app"] = owner["metadata"]["name"]
            metadata["ownerReferences"] = [objects.owner(owner, owner["apiVersion"])]
        status = {"phase": "Running", "startTime": format_time(self.time(started))}
        self.plane.create({"kind": "Pod", "metadata": metadata, "spec": spec, "status": status})
        if level is not None:
            self.measure(name, started, END, level, gpus=gpus, node=node)
        if cpu is not None:
            self.usage({"namespace": self.name, "pod": name, "container": "main"}, started, END, cpu, 1)

    def measure(self, pod, start, stop, level=0, *, gpus=1, node=None, devices=None, **labels):
        devices = devices or [next(self.devices) for _ in range(gpus)]
        self.gpus(node or self.name, devices, start, stop, level, pod, self.name, **labels)
        return devices

    def owner(self, kind, name, parent=None):
        """Its controller can make no pod, for want of the PriorityClass, and leaves alone those that the test makes."""
        template = {"metadata": {"labels": {"app": name}}, "spec": objects.pod_spec(0, priorityClassName="absent")}
        spec = {"replicas": 2, "selector": {"matchLabels": {"app": name}}, "template": template}
        spec["updateStrategy"] = {"type": "OnDelete"}
        metadata = {"name": name, "namespace": self.name}
        if parent:
            metadata["ownerReferences"] = [objects.owner(parent, parent["apiVersion"])]
        return self.plane.create({"kind": kind, "metadata": metadata, "spec": spec})

    def notebook(self, name, level=0, annotations=None, **more):
        metadata = {"name": name, "namespace": self.name, "annotations": annotations or {}}
        notebook = self.plane.create({"kind": "Notebook", "metadata": metadata, "spec": {"template": {}}})
        self.holder(f"{name}-0", level, owner=self.owner("StatefulSet", name, notebook), **more)

    def load(self):
        self.server.write(sorted(self.series, key=lambda series: series[1][0]))
        self.series = []

    def run(self, hour, *, apply=True, max_stops=5, url=None):
        """What is said of each workload: the action if it is idle, and otherwise the reason."""
        self.load()
        api, rules = (
            Api(Login(kubeconfig=str(self.kubeconfig))),
            ReclaimRules(idle=7200, notice=3600, max_stops=max_stops),
        )
        source = Prometheus(url or self.server.url)
        report = reclaim(api, source, self.name, rules, Prices(4), apply=apply, clock=lambda: self.time(hour))
        self.report = msgspec.to_builtins(report)
        assert report.errors == []
        return {each.name: each.action for each in report.idle} | {each.name: each.reason for each in report.not_idle}

    def command(self, *flags):
        self.load()
        line = [*COMMAND, "reclaim", f"--kubeconfig={self.kubeconfig}", f"--prometheus={self.server.url}", *flags]
        return subprocess.run(line, capture_output=True, text=True, timeout=60)

    def annotations(self, name):
        return self.plane.get("Notebook", name, self.name)["metadata"].get("annotations", {})

    def events(self, kind="Notebook"):
        found = self.plane.list("Event", self.name, fieldSelector=f"involvedObject.kind={kind},source=gpu-autoscale")
        return [each["reason"] for each in sorted(found, key=lambda each: each["lastTimestamp"])]


@pytest.fixture
def team(installed):
    return Team(*installed)


def between(first, last, level):
    return lambda hours: level * ((hours >= first) & (hours < last))


def test_a_notebook_is_listed_then_warned_then_stopped(team):
    team.notebook("ada", gpus=2)
    assert team.run(3, apply=False) == {"ada": "WouldGiveNotice"}
    assert [team.report["idle"][0][field] for field in ("gpus", "hourlyCost", "cost")] == [2, 8, 16]
    assert (team.annotations("ada"), team.events()) == ({}, [])

    assert team.run(3) == {"ada": "NoticeGiven"}
    assert team.annotations("ada")[STOP_AFTER] == format_time(team.time(4))
    assert team.run(3.99) == {"ada": "UnderNotice"}
    assert team.run(4, apply=False) == {"ada": "WouldStop"}
    assert team.run(4) == {"ada": "Stopped"}
    assert team.annotations("ada") == {STOPPED: format_time(team.time(4))}
    assert team.events() == team.events("Pod") == ["IdleNotebookNotice", "IdleNotebookStopped"]
    assert team.run(4.1) == {}


def test_only_what_is_known_to_be_idle_gets_notice(team):
    team.notebook("idle")
    team.notebook("one-sample", between(3, 3.005, 1))
    team.notebook("unmeasured", None)
    team.notebook("gap", None)
    devices = team.measure("gap-0", 0, 3)
    team.measure("gap-0", 3.1, END, devices=devices)
    team.notebook("exporter-died", None)
    team.measure("exporter-died-0", 0, 3.94)
    team.notebook("blank-values", between(3, 3.2, 2147483634))
    team.notebook("half-measured", None, gpus=2)
    team.measure("half-measured-0", 0, END)
    team.notebook("young", started=2.5)
    team.notebook("typing", annotations={LAST_ACTIVITY: format_time(team.time(3.9))})
    team.notebook("cpu-work", cpu=between(3, 3.01, 0.5))
    team.notebook("background-job", annotations={LAST_ACTIVITY: format_time(team.time(1))}, cpu=1)
    team.notebook("no-cpu-samples", cpu=None)
    team.notebook("garbled", annotations={LAST_ACTIVITY: "yesterday"}, cpu=None)
    team.notebook("by-culler", annotations={LAST_ACTIVITY: format_time(team.time(1))}, cpu=None)
    team.notebook("exempt", annotations={RECLAIM: "false"})
    team.notebook("starting", annotations={STOPPED: "odh-notebook-controller-lock"})
    assert team.run(4) == {
        "idle": "NoticeGiven",
        "by-culler": "NoticeGiven",
        "exempt": "Exempt",
        "one-sample": "GpuComputed",
        **dict.fromkeys(("unmeasured", "gap", "exporter-died", "blank-values", "half-measured"), "GpuSamplesMissing"),
        "young": "RecentlyStarted",
        **dict.fromkeys(("typing", "cpu-work", "background-job"), "NotebookInUse"),
        **dict.fromkeys(("no-cpu-samples", "garbled"), "NotebookUseUnknown"),
    }
    assert len(team.events()) == 2


def test_shared_gpus_are_not_idle_on_a_node_that_is_half_measured_and_slices_go_by_their_own_metric(team):
    team.gpu_node("sliced", labels={"nvidia.com/gpu.replicas": "4"})
    team.notebook("time-sliced", node="sliced")
    team.notebook("renamed", resource="nvidia.com/gpu.shared")
    team.gpu_node("replicated", labels={"nvidia.com/gpu.count": "1"})
    team.plane.patch("Node", "replicated", {"status": {"capacity": {"nvidia.com/gpu": "4"}}}, subresource="status")
    team.notebook("unlabelled", node="replicated")
    team.notebook("with-neighbour", None)
    team.measure("neighbour", 0, END, devices=team.measure("with-neighbour-0", 0, END))
    team.gpu_node("mig", {"nvidia_com_mig_1g_10gb": 7})
    for instance, (name, level) in enumerate([("idle-slice", 0), ("busy-slice", 2), ("only-the-parent", None)]):
        team.notebook(name, None, node="mig", resource="nvidia.com/mig-1g.10gb")
        labels = {} if level is None else {"GPU_I_ID": instance, "GPU_I_PROFILE": "1g.10gb"}
        team.measure(f"{name}-0", 0, END, level or 0, node="mig", devices=["0"], **labels)
    assert team.run(4) == {
        **dict.fromkeys(("time-sliced", "renamed", "unlabelled", "with-neighbour"), "GpuShared"),
        "idle-slice": "NoticeGiven",
        "busy-slice": "GpuComputed",
        "only-the-parent": "GpuSamplesMissing",
    }
    assert team.report["idle"][0]["gpus"] == 0.14


def test_a_time_sliced_gpu_is_idle_if_its_whole_node_was_measured_at_zero(team):
    for node, levels in {"quiet": (0, 0), "busy": (0, between(3, 3.1, 50)), "half-seen": (0, None)}.items():
        team.plane.create(objects.node(node, FOUR_GPUS, labels={"nvidia.com/gpu.replicas": "4"}))
        team.node(node, 0, END, {"nvidia_com_gpu": 8}, labels={"nvidia_com_gpu_replicas": 4})
        team.notebook(node, None, node=node)
        for gpu, level in enumerate(levels):
            team.gpus(node, [gpu], 0, END, level)
    team.notebook("typing", None, node="quiet", cpu=between(3, 3.01, 0.5))
    assert team.run(4) == {
        "quiet": "NoticeGiven",
        "busy": "GpuShared",
        "half-seen": "GpuShared",
        "typing": "NotebookInUse",
    }


def test_a_notebook_that_only_crashes_is_idle(team):
    def every_six_minutes(hours):
        return (hours * 10) // 1

    for name, container, restarts in [
        ("crashing", "crashing", every_six_minutes),
        ("sidecar", "oauth-proxy", every_six_minutes),
        ("recovered", "recovered", lambda hours: every_six_minutes(hours.clip(max=3.7))),
        ("ran-a-while", "ran-a-while", lambda hours: every_six_minutes(hours - (hours - 3).clip(0, 0.3))),
    ]:
        team.notebook(name, None, cpu=1)
        labels = {"namespace": team.name, "pod": f"{name}-0", "container": container}
        team.add("kube_pod_container_status_restarts_total", labels, 0, END, restarts)
    assert [name for name, said in team.run(4).items() if said == "NoticeGiven"] == ["crashing"]


def test_a_notebook_is_judged_by_its_own_live_pods(team):
    team.notebook("busy", 90, labels={"serving.kserve.io/inferenceservice": "llm"})
    busy = team.plane.get("Notebook", "busy", team.name)
    team.holder("forged-0", owner=busy | {"kind": "Helper", "metadata": busy["metadata"] | {"name": "helper"}})
    team.holder("direct-0", owner=busy)
    team.notebook("on-cpu", None, gpus=0, cpu=1)
    team.holder("on-cpu-1", owner=team.plane.get("StatefulSet", "on-cpu", team.name))
    team.notebook("idle")
    team.holder("idle-1", None, owner=team.plane.get("StatefulSet", "idle", team.name) | {"kind": "StatefulSet"})
    team.plane.patch("Pod", "idle-1", {"status": {"phase": "Failed"}}, team.name, "status")
    said = team.run(4)
    assert (said["busy"], said["on-cpu"], said["idle"]) == ("GpuComputed", "NotebookInUse", "NoticeGiven")


@pytest.mark.parametrize("administrator", [False, True], ids=["the CronJob", "an administrator"])
def test_a_notice_never_changes_a_pod_and_none_is_given_where_the_stop_would_be_refused(team, administrator):
    profiles = {name: {"gpu": "a10g"} for name in ("same", "changed", "changes-later")}
    if administrator:
        team.kubeconfig = team.plane.admin
    with notebook_webhooks(team.plane, team.name, profiles):
        for name in profiles:
            team.notebook(name, between(3.2, 3.3, 80 * (name == "changes-later")), annotations={PROFILE: name})
        team.notebook("connected", annotations={CONNECTIONS: "s3"})
        profiles["changed"] = {"gpu": "h100"}
        connected = "NoticeGiven" if administrator else "Refused"
        given = dict.fromkeys(("same", "changes-later"), "NoticeGiven")
        assert team.run(3) == given | {"changed": "Refused", "connected": connected}
        assert len(team.events()) == 2 + administrator
        for each in team.report["idle"]:
            assert each["stopCommand"].startswith("oc annotate notebook/") == (each["action"] == "Refused")
        profiles["changes-later"] = {"gpu": "h100"}
        assert team.run(3.5)["changes-later"] == team.run(3.6)["changes-later"] == "GpuComputed"
        assert team.events().count("IdleNoticeWithdrawn") == 1
        assert team.run(4)["same"] == "Stopped"
        for name in profiles:
            assert team.plane.get("Notebook", name, team.name)["spec"]["template"]["nodeSelector"] == {"gpu": "a10g"}


def test_why_tells_the_owner_of_a_pending_stop(team):
    team.notebook("ada", labels={"notebook-name": "ada"})
    team.run(3)
    answer = run("why", "ada-0", "-n", team.name, "-ojson", f"--kubeconfig={team.plane.admin}").json
    assert (answer["reason"], format_time(team.time(4)) in answer["message"]) == ("IdleNotebookNotice", True)
    team.plane.kubectl(*shlex.split(answer["commands"][0])[1:])
    assert run("why", "ada-0", "-n", team.name, f"--kubeconfig={team.plane.admin}").status == 0


def test_use_withdraws_the_notice_even_between_two_runs(team):
    team.notebook("seen", between(3.2, 3.3, 80))
    team.notebook("unseen", between(3.6, 3.7, 80))
    team.notebook("opts-out")
    assert set(team.run(3).values()) == {"NoticeGiven"}
    team.plane.patch("Notebook", "opts-out", annotated(**{RECLAIM: "false"}), team.name)
    assert team.run(3.5) == {"seen": "GpuComputed", "unseen": "UnderNotice", "opts-out": "Exempt"}
    assert (team.annotations("seen"), team.annotations("opts-out")) == ({}, {RECLAIM: "false"})
    assert team.events().count("IdleNoticeWithdrawn") == 2
    assert team.run(7) == {"seen": "NoticeGiven", "unseen": "NoticeGiven", "opts-out": "Exempt"}


def test_a_run_stops_only_so_many_and_the_dearest_first(team):
    for name, gpus in (("small", 1), ("large", 4), ("medium", 2)):
        team.notebook(name, gpus=gpus)
    team.run(3)
    assert team.run(4, max_stops=2) == {"large": "Stopped", "medium": "Stopped", "small": "OverLimit"}
    assert team.run(4.25, max_stops=2) == {"small": "Stopped"}


def test_a_notebook_that_is_used_while_the_metrics_are_read_is_not_stopped(team):
    team.notebook("ada")
    team.notebook("touched-by-the-culler")
    team.run(3)

    def meanwhile(fields, forward):
        team.plane.patch("Notebook", "ada", annotated(**{LAST_ACTIVITY: format_time(team.time(4))}), team.name)
        team.plane.patch("Notebook", "touched-by-the-culler", annotated(checked="again"), team.name)
        return forward()

    with front(team.server.url, meanwhile) as router:
        assert team.run(4, url=router.url) == {"ada": "NotebookInUse", "touched-by-the-culler": "Stopped"}


def test_a_partial_answer_changes_nothing(team):
    team.notebook("ada")

    def lose_a_store(fields, forward):
        status, answer = forward()
        return status, answer | {"warnings": ["store 2 is down"]}

    with front(team.server.url, lose_a_store) as router, pytest.raises(UserError, match="partial answer"):
        team.run(3, url=router.url)
    assert team.annotations("ada") == {}


def test_other_kinds_and_teams_that_have_not_agreed_are_only_listed(team):
    team.plane.patch("Namespace", team.name, {"metadata": {"labels": {RECLAIM: None}}})
    team.notebook("ada")
    team.holder("pretends-0", labels={"notebook-name": "ada"})
    team.holder("llm-predictor", labels={"serving.kserve.io/inferenceservice": "llm"})
    quiet, half_busy = team.owner("StatefulSet", "quiet"), team.owner("StatefulSet", "half-busy")
    for number in range(2):
        team.holder(f"quiet-{number}", owner=quiet)
        team.holder(f"half-busy-{number}", 50 * number, owner=half_busy)
    done = team.command("--apply", "-ojson")
    commands = {each["name"]: each["stopCommand"] for each in json.loads(done.stdout)["idle"]}
    assert (done.returncode, sorted(commands)) == (1, ["ada", "llm", "pretends-0", "quiet"])
    assert commands["llm"] == f"oc annotate --overwrite inferenceservice/llm serving.kserve.io/stop=true -n {team.name}"
    assert (team.annotations("ada"), team.events()) == ({}, [])

    for name in ("ada", "quiet"):
        team.plane.kubectl(*shlex.split(commands[name])[1:])
    assert STOPPED in team.annotations("ada")
    shown = team.command("--exit-zero", "-owide", "--price=3")
    assert shown.returncode == 0
    assert "statefulset/half-busy  its GPU computed" in shown.stdout
    assert "6.00" in next(line for line in shown.stdout.splitlines() if "pod/pretends-0" in line)


def test_the_cron_jobs_own_arguments_work(team):
    team.notebook("ada")
    cron_job = team.plane.get("CronJob", ACCOUNT, NAME)
    [container] = cron_job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    done = team.command(*(each for each in container["args"][1:] if not each.startswith("--prometheus")))
    assert done.returncode == 0, done.stderr
    assert NOTICE_GIVEN in team.annotations("ada")


def test_the_policy_confines_the_account_to_its_annotations(team):
    notice, stop = {NOTICE_GIVEN: "1", STOP_AFTER: "2"}, annotated(**{STOPPED: "now"})
    dashboards = {"opendatahub.io/username": "ada"}
    for name, annotations in {
        "fresh": {"mine": "x"},
        "noticed": notice,
        "exempt": notice | {RECLAIM: "false"},
        "stopped": {STOPPED: "then"},
        "workbench": notice | dashboards,
        "outdated": notice | dashboards | {UPDATE_PENDING: "image"},
    }.items():
        team.notebook(name, annotations=annotations)
    new_spec = {"spec": {"template": {"spec": {}}}}
    for name, patch, said in [
        ("fresh", annotated(**notice), ""),
        ("noticed", stop, ""),
        ("workbench", annotated(**{UPDATE_PENDING: "image"}), ""),
        ("outdated", stop | new_spec, ""),
        ("fresh", stop, ""),  # as a dry run
        ("exempt", stop, "not exempt"),
        ("exempt", annotated(**{RECLAIM: None}), "no annotation"),
        ("stopped", annotated(**{STOPPED: None}), "may not start"),
        ("fresh", annotated(mine="y"), "no annotation"),
        ("fresh", annotated(other="y"), "no annotation"),
        ("noticed", annotated(**{UPDATE_PENDING: "image"}), "no annotation"),
        ("fresh", {"metadata": {"labels": {"a": "b"}}}, "labels"),
        ("fresh", {"metadata": {"finalizers": ["a.io/b"]}}, "finalizers"),
        ("outdated", new_spec, "the spec"),
        ("workbench", stop | new_spec, "the spec"),
    ]:
        answer = refusal(team.account, team.name, name, patch)
        assert said in answer if said else answer == "", (name, patch, answer)
    assert refusal(team.plane, team.name, "fresh", new_spec) == ""
    with pytest.raises(RequestFailed, match="had notice"):
        team.account.patch("Notebook", "fresh", stop, team.name)
    event = {"metadata": {"name": "e"}, "involvedObject": {"namespace": team.name}, "reason": "Other"}
    with pytest.raises(RequestFailed, match="its own Events"):
        team.account.call("POST", f"/api/v1/namespaces/{team.name}/events", event)


def test_the_command_prints_the_manifests_and_the_scalers_grant_no_write_to_notebooks():
    def printed(*command):
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    def documents(text):
        return sorted(yaml.safe_load_all(text), key=lambda each: (each["kind"], each["metadata"]["name"]))

    built = printed(binary("kubectl"), "kustomize", ROOT / "manifests/reclaim")
    assert documents(printed(*COMMAND, "manifests", "--reclaim")) == documents(built)
    assert "image: example.com/mine:1" in printed(*COMMAND, "manifests", "--reclaim", "--image=example.com/mine:1")
    rules = [rule for each in documents(printed(*COMMAND, "manifests")) for rule in each.get("rules", ())]
    assert {verb for rule in rules if "notebooks" in rule["resources"] for verb in rule["verbs"]} <= {
        "get",
        "list",
        "watch",
    }
