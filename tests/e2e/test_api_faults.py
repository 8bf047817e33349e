"""The scaler behind a proxy that misbehaves as API servers, load balancers and networks do."""

import itertools
import signal
import sys
from collections import defaultdict

import pytest

from tests.e2e.rig import sharing
from tests.e2e.rig.cloud import DELETE_MARK
from tests.e2e.rig.cluster import Cluster
from tests.e2e.rig.objects import MACHINE_API
from tests.e2e.rig.proxy import LOSE_ANSWER, Refuse

# The scaler with a wall clock that leaps a day at SIGUSR1, and back two days at SIGUSR2.
WITH_A_BAD_CLOCK = """
import signal, time
leap, true_time = [0], time.time
time.time = lambda: true_time() + sum(leap)
signal.signal(signal.SIGUSR1, lambda *_: leap.append(86400))
signal.signal(signal.SIGUSR2, lambda *_: leap.append(-2 * 86400))
from gpu_autoscale.cli.main import main
main()
"""
_numbers = itertools.count()


@pytest.fixture(scope="module")
def running(shared_plane):
    """One process has to live through all of these."""
    with Cluster(shared_plane) as cluster:
        yield cluster, cluster.install().start(proxied=True, command=(sys.executable, "-c", WITH_A_BAD_CLOCK))


@pytest.fixture
def scaler(running):
    _, scaler = running
    yield scaler.wait_ready()
    scaler.proxy.rule = lambda request: None


@pytest.fixture
def scene(running):
    cluster, _ = running
    scene = cluster.story(f"scene-{next(_numbers)}")
    scene.machine_set()
    return scene


def go_blind(scaler, scene, refusal):
    """End the watches and refuse new reads. Writes and the Lease still work, so only the scaler can stop itself."""
    scaler.proxy.rule = lambda request: refusal if request.method == "GET" and "/leases" not in request.path else None
    scaler.proxy.expire_watches()
    scene.until("/readyz to fail", lambda: scaler.status("/readyz") == 503)


def test_no_write_is_doubled_or_dropped_by_errors_and_lost_answers(scaler, scene):
    faults, attempts = (Refuse(429, retry_after=1), Refuse(500), Refuse(409), LOSE_ANSWER), defaultdict(list)

    def each_write_meets_each_fault(request):
        if not request.changes_cluster:
            return None
        annotations = request.body.get("metadata", {}).get("annotations", {})
        tried = attempts[request.path, request.replicas, *sorted((k, v is None) for k, v in annotations.items())]
        tried.append(request)
        return faults[len(tried) - 1] if len(tried) <= len(faults) else None

    busy = scene.busy_node(steer=False)
    scaler.proxy.rule = each_write_meets_each_fault
    scene.run("short", gpus=4)
    scene.finish("short")
    scene.until_machines(1)

    assert (scene.machines(), scene.bought()) == ({busy}, {"a": 2})
    resizes = {key[1]: len(tried) for key, tried in attempts.items() if key[1] is not None}
    assert resizes == {2: len(faults), 1: len(faults)}  # the one whose answer was lost took effect, and was the last
    assert all(tried[1].at - tried[0].at >= 1 for tried in attempts.values() if len(tried) > 1), "Retry-After"
    assert scaler.metric("api_errors_total", code="429") >= len(resizes)


def test_nothing_is_done_on_a_stale_view_and_410_leads_to_a_new_list(scaler, scene):
    node = scene.busy_node()
    go_blind(scaler, scene, Refuse(503))
    assert (scaler.metric("view_stale"), scaler.status("/healthz")) == (1, 200)
    scene.submit("missed", gpus=4)
    scaler.proxy.rule = lambda request: Refuse(503) if request.path == "/api/v1/nodes" else None
    scene.buys_nothing_more(5, a=1)  # it sees the pod again by now, but not yet the nodes

    scaler.proxy.rule = lambda request: None
    assert scene.until_running("missed") != node
    assert scaler.wait_ready().metric("view_stale") == 0


def test_half_open_watches_neither_kill_a_pod_nor_last(scaler, scene):
    node = scene.busy_node()

    def go_silent_at_the_mark(request):
        if request.changes_cluster and request.body.get("metadata", {}).get("annotations", {}).get(DELETE_MARK):
            scaler.proxy.rule = lambda request: None
            scaler.proxy.silence_watches("/api/v1/pods")
            scene.submit("unseen", nodeName=node)

    scaler.proxy.rule = go_silent_at_the_mark
    scene.finish("job")
    scene.until_running("unseen")
    scene.until_event("RemovalCancelled")
    scene.until_machines(1)
    assert scene.machines() == {node}


def test_a_rotated_token_is_picked_up(scaler, scene):
    scene.pool()
    expired = scaler.token
    scaler.renew_token()
    scaler.proxy.rule = lambda request: Refuse(401) if request.token == expired else None
    scene.run("job")
    assert scaler.proxy.requests[-1].token == scaler.token != expired


def test_an_optional_api_may_come_and_go(scaler, scene):
    scene.pool()
    scene.plane.define(*sharing.PROVISIONING_REQUESTS)
    sharing.book(scene, "train", 1)
    scene.until("Provisioned", lambda: sharing.answers(scene, "train").get("Provisioned"))
    scene.plane.delete("CustomResourceDefinition", "provisioningrequests.autoscaling.x-k8s.io")
    scene.until_machines(0)  # the booking went with its API


def test_one_malformed_object_stops_nothing_else(scaler, scene):
    broken = {"kind": "MachineSet", "metadata": {"name": "broken", "namespace": MACHINE_API}}
    scene.plane.create({**broken, "spec": {"replicas": "many", "template": []}})
    scene.until("it to be counted", lambda: scaler.metric("unreadable_objects") == 1)
    scene.busy_node()
    scene.plane.delete("MachineSet", "broken", MACHINE_API)


def test_a_clock_that_jumps_moves_no_deadline(scaler, scene):
    hardware = scene.sets["a"]
    node = scene.busy_node(idleTimeout="1h")
    hardware.stops_before = "driver"
    scene.submit("next", gpus=4)
    scene.until_stages(Usable=1, Driver=1)
    scene.plane.delete("Pod", "next", scene.name)
    scene.finish("job")
    scene.until_stages(Idle=1, Driver=1)

    scaler.process.send_signal(signal.SIGUSR1)
    scene.edit_pool(maxNodes=5)  # a reason to plan
    scene.keeps(node)
    assert (scene.stages(), scene.bought()) == ({"Idle": 1, "Driver": 1}, {"a": 2})
    scaler.process.send_signal(signal.SIGUSR2)
    scene.edit_pool(idleTimeout="1s")
    scene.until_machines(0)


def test_an_outage_and_the_403s_after_it_pass(scaler, scene):
    scene.cluster.may_be_refused = True  # a restarting API server refuses everyone until its authorizer has loaded
    scene.busy_node()
    scene.plane.kill("kube-apiserver")
    scene.until("/readyz to fail", lambda: scaler.status("/readyz") == 503)
    scaler.proxy.rule = lambda request: Refuse(403)
    scene.plane.start_apiserver()
    scene.submit("next", gpus=4)
    scene.buys_nothing_more(a=1)
    scaler.proxy.rule = lambda request: None
    scene.until_running("next")
    assert scene.bought() == {"a": 2}
