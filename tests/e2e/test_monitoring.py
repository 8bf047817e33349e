"""The shipped alerts and dashboard, on a real Prometheus that scrapes a running scaler; and the audit under `oc`.

A minute in the rules lasts 20 ms here. DCGM's series are written by the test, because there is no GPU.
"""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import yaml

from gpu_autoscale.audit.collect.prometheus import Prometheus
from gpu_autoscale.audit.collect.stage_times import read_stage_times
from gpu_autoscale.audit.history.window import AuditWindow
from tests.audit.front import front, self_signed
from tests.audit.metrics import History, five_hours_of_eight
from tests.audit.server import prometheus
from tests.e2e.rig.proxy import Refuse
from tests.e2e.rig.scaler import NAME
from tests.tools import ROOT, binary, until

MONITORING = ROOT / "manifests" / "monitoring"
MINUTE_MS = 20
FIRING = {
    ("GPUNodeStuckInBringUp", "stuck"),
    ("GPUPodWaitingTooLong", "stuck"),
    ("GPUPodWaitingTooLong", "refused"),
    ("GPUIdleNodeHeld", "held"),
    ("GPUPoolInBackoff", "refused"),
    ("GPUNodeUnhealthy", "faulty"),
    ("GPUPoolManyNodesUnhealthy", "faulty"),
    ("GPUCapNear", "gpus"),
    ("GPUHeldIdle", "idle"),
    ("GPUHeldIdle", "idle-slice"),
    ("GPUHeldIdle", "idle-honoured"),
    ("GPUHeldIdle", "idle-by-engine"),
}
ABOUT_THE_SCALER = {
    f"GPUAutoscale{name}" for name in ("NoLeader", "ViewStale", "PlansFailing", "WritesFailing", "APIUnavailable")
}


def shipped(plane, kind, folder=MONITORING):
    rendered = plane.kubectl("kustomize", folder)
    return [each for each in yaml.safe_load_all(rendered) if each["kind"] == kind]


def hurried(rule):
    expr = re.sub(r"\* 60\b", f"* {MINUTE_MS / 1000}", rule["expr"])
    return rule | {"expr": expr, "for": f"{int(rule['for'].removesuffix('m')) * MINUTE_MS}ms"}


def configuration(plane, folder, scaler):
    [monitor], [service] = shipped(plane, "ServiceMonitor"), shipped(plane, "Service", ROOT / "manifests" / "scaler")
    [endpoint] = monitor["spec"]["endpoints"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]
    groups = [group for each in shipped(plane, "PrometheusRule") for group in each["spec"]["groups"]]
    rules = {"groups": [group | {"rules": [hurried(rule) for rule in group["rules"]]} for group in groups]}
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    scrape = {"job_name": "scaler", "metrics_path": endpoint["path"], "static_configs": [{"targets": [scaler.address]}]}
    pace = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
    return yaml.safe_dump({"global": pace, "rule_files": ["rules.yaml"], "scrape_configs": [scrape]})


def dcgm():
    history = History(int(time.time()) - 60)
    minute, mig = (0, 1 / 60), {"GPU_I_PROFILE": "1g.10gb"}
    history.gpus("n", [0], *minute)
    history.gpus("n", [1], *minute, 0, "idle")
    history.gpus("n", [2], *minute, 0, "half-busy")
    history.gpus("n", [3], *minute, 90, "half-busy")
    history.gpus("n", [4], *minute, 0, "idle-honoured", honoured=True)
    history.gpus("n", [5], *minute, 1, "idle-slice", GPU_I_ID=1, **mig)
    history.gpus("n", [5], *minute, 60, "busy-slice", GPU_I_ID=2, **mig)
    for gpu, (pod, level) in enumerate({"idle-by-engine": 0.01, "busy-by-engine": 0.6}.items()):
        labels = {"Hostname": "no-util", "gpu": gpu, "exported_namespace": "team", "exported_pod": pod}
        history.add("DCGM_FI_PROF_GR_ENGINE_ACTIVE", labels, *minute, level)
    return history.series


def make_trouble(cluster):
    stuck, refused, held, healthy = map(cluster.story, ("stuck", "refused", "held", "healthy"))
    stuck.machine_set(stops_before="driver")
    refused.machine_set(faults=["quota"])
    for story in held, healthy:
        story.machine_set()
    for story in refused, stuck, healthy, held:
        story.pool(idleTimeout="1h" if story is healthy else "2s", hourlyPrice=5)
        story.submit("job")
    healthy.until_running("job")
    node = held.until_running("job")
    keep = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    cluster.plane.patch("Node", node, {"metadata": {"annotations": keep}})
    held.finish("job")
    make_two_faulty_nodes(cluster.story("faulty"))


def make_two_faulty_nodes(story):
    story.machine_set()
    story.pool(minNodes=2, hourlyPrice=5)
    story.until_stages(Idle=2)
    conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "GpuMemWatch")]
    for node in story.machines():
        story.cloud.patch("Node", node, {"status": {"conditions": conditions}})


def firing(server):
    alerts = [alert for alert in server.get("alerts")["alerts"] if alert["state"] == "firing"]
    assert not re.search("error expanding|<no value>", json.dumps([alert["annotations"] for alert in alerts]))
    subjects = ("pool", "cap", "exported_pod", "pod")
    labels = (alert["labels"] for alert in alerts)
    return {(each["alertname"], next((each[key] for key in subjects if key in each), "")) for each in labels}


def until_firing(server, expected):
    try:
        until("the alerts", lambda: firing(server) == expected, every=0.3)
    except AssertionError:
        assert firing(server) == expected


def break_the_scaler(cluster, scaler, server):
    def until_alert(name):
        until(name, lambda: (name, "") in firing(server), every=0.3)

    def refuse(status, when):
        scaler.proxy.rule = lambda request: Refuse(status) if when(request) else None

    refuse(503, lambda request: request.path.endswith("/resourceslices"))
    scaler.proxy.expire_watches()
    until_alert("GPUAutoscaleAPIUnavailable")

    refuse(422, lambda request: request.method == "PATCH")
    for number in range(12):  # each gets a status that is refused
        spec = {"machineSets": [f"none-{number}"], "maxNodes": 1}
        cluster.plane.create({"kind": "GPUPool", "metadata": {"name": f"new-{number}"}, "spec": spec})
    until_alert("GPUAutoscaleWritesFailing")

    # A new term starts by reading the last leader's memory, which is a list.
    refuse(400, lambda request: request.path.endswith("/machines") and not request.is_watch)
    cluster.plane.patch("Lease", NAME, {"spec": {"holderIdentity": ""}}, NAME)
    until_alert("GPUAutoscalePlansFailing")

    refuse(503, lambda request: request.path == "/api/v1/nodes")
    scaler.proxy.expire_watches()
    until_alert("GPUAutoscaleViewStale")


def test_each_alert_fires_for_its_cause_alone_and_each_panel_has_data(cluster, tmp_path):
    scaler = cluster.install().start(proxied=True, settings={"GPU_AUTOSCALE_MAX_GPUS": "24"})
    errors = iter([Refuse(500)])
    scaler.proxy.rule = lambda request: next(errors, None) if request.path.endswith("/status") else None
    with prometheus(tmp_path, config=configuration(cluster.plane, tmp_path, scaler)) as server:
        server.write(dcgm())
        make_trouble(cluster)
        until_firing(server, FIRING - {("GPUCapNear", "gpus")})
        last = cluster.story("last")
        last.busy_node()
        until_firing(server, FIRING)

        dashboard, in_console = shipped(cluster.plane, "ConfigMap")
        assert dashboard["data"] == in_console["data"]
        for panel in json.loads(dashboard["data"]["gpu-autoscale.json"])["panels"]:
            assert panel["type"] in ("graph", "singlestat")
            for query in (target["expr"].replace("$pool", ".*") for target in panel["targets"]):
                until(f"data for {query}", lambda query=query: server.get("query", query=query)["result"], 10)

        timed = scaler.metric("stage_seconds_count", pool="healthy")
        stages = read_stage_times(Prometheus(server.url), AuditWindow(int(time.time()) - 900, 20))
        assert sum(each.machines for each in stages if each.pool == "healthy") == timed > 0

        break_the_scaler(cluster, scaler, server)
        scaler.kill()
        until("the alert that nobody leads", lambda: ("GPUAutoscaleNoLeader", "") in firing(server))
        rules = [rule for group in server.get("rules")["groups"] for rule in group["rules"]]
    assert {rule["name"] for rule in rules} == {name for name, _ in FIRING} | ABOUT_THE_SCALER
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    for rule in rules:
        assert f"\n## {rule['name']}\n" in runbook
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['name'].lower()}"


def test_the_audit_finds_the_route_its_authority_and_the_login_token_through_oc(plane, tmp_path):
    plane.define("route.openshift.io/v1", "Route", "routes")
    plane.namespace("openshift-monitoring", "openshift-config-managed")
    history, certificate = History(1_772_409_600), self_signed(tmp_path)
    five_hours_of_eight(history)

    def audit(*flags):
        window = ("--from", "2026-03-02T00:00:00Z", "--to", "2026-03-02T08:00:00Z")
        login = {"PATH": f"{binary('oc').parent}:{Path(sys.executable).parent}", "KUBECONFIG": str(plane.admin)}
        command = [binary("oc"), "gpu-autoscale", "audit", *window, "-o", "json", *flags]
        return subprocess.run(command, env=login | {"HOME": str(tmp_path)}, capture_output=True, text=True)

    with prometheus(tmp_path) as server, front(server.url, certificate=certificate) as router:
        server.write(history.series)
        route = {"name": "thanos-querier", "namespace": "openshift-monitoring"}
        plane.create({"kind": "Route", "metadata": route, "spec": {"host": router.host}})
        untrusted = audit()
        assert (untrusted.returncode, router.authorizations) == (2, set())
        assert "Could not verify" in untrusted.stderr

        assert audit("--prometheus", router.url, "--prometheus-ca", certificate).returncode == 0
        assert router.authorizations == {None}

        bundle = {"name": "default-ingress-cert", "namespace": "openshift-config-managed"}
        plane.create({"kind": "ConfigMap", "metadata": bundle, "data": {"ca-bundle.crt": certificate.read_text()}})
        done = audit()
    token = yaml.safe_load(plane.admin.read_text())["users"][0]["user"]["token"]
    assert json.loads(done.stdout)["totals"]["usefulGpuHours"] == 20
    assert router.authorizations == {None, f"Bearer {token}"}
    assert token not in done.stdout + done.stderr + untrusted.stderr
