"""Spare slots, reservations, pre-pulled images and the measured cold start, with the scaler running."""

import json
import os
import subprocess
import time

from gpu_autoscale.codec.meta import parse_time
from gpu_autoscale.model.text import format_time
from tests.e2e.rig.hardware import EIGHT_A100S, GPU, MIG_CONFIG
from tests.e2e.rig.scaler import COMMAND

IMAGE = "registry.example.com/vllm:1"


def plugin(story, *arguments, status=0):
    environment = os.environ | {"KUBECONFIG": str(story.plane.admin), "TZ": "EST5"}
    done = subprocess.run([*COMMAND, *arguments], env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + (done.stderr if status else "")


def test_a_wide_pod_starts_on_the_slot_while_new_nodes_are_stuck(story):
    hardware = story.machine_set()
    story.pool(steer=False, spareSlots=[{"gpus": 4}])
    story.until_stages(Idle=1)
    story.run("narrow", 2)
    story.until_stages(Usable=1, Idle=1)
    hardware.stops_before = "driver"
    story.run("wide", 4)
    story.until_stages(Usable=2, Driver=1)
    story.creates_no_more_machines(a=3)


def test_a_slot_of_slices(story):
    resource = "nvidia.com/mig-1g.5gb"
    story.machine_set(instance=EIGHT_A100S, labels={MIG_CONFIG: "all-1g.5gb"}, offers={resource: 56, GPU: 0})
    story.pool(spareSlots=[{"gpus": 30, "count": 2, "resource": resource}])
    story.until_stages(Idle=2)
    story.creates_no_more_machines(a=2)


def test_a_reservation_is_made_listed_and_cancelled(story):
    story.machine_set()
    ended = {"name": "ended", "start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00+01:00", "minNodes": 9}
    story.pool(reservations=[ended])
    far = format_time(time.time() + 400 * 86_400)[:10]
    later = ("reserve", story.name, "--nodes=1", f"--at={far} 09:00", "--for=4h")
    assert f"{far} 09:00 EST ({far}T14:00:00Z)" in plugin(story, *later)
    plugin(story, *later)
    assert "at most 4 nodes" in plugin(story, "reserve", story.name, "--nodes=5", "--at=now", "--for=1h", status=2)
    story.creates_no_more_machines()

    plugin(
        story, "reserve", story.name, "--nodes=2", f"--at={format_time(time.time() + 200)}", "--for=1h", "--name=demo"
    )
    stored = story.plane.get("GPUPool", story.name)["spec"]["reservations"]
    assert [each["name"] for each in stored] == [f"{far.replace('-', '')}-1400z", "demo"]
    listed = json.loads(plugin(story, "reserve", story.name, "--list", "-ojson"))["reservations"]
    assert [(each["nodes"], each["state"]) for each in listed] == [(2, "Upcoming"), (1, "Upcoming")]
    story.until_stages(Idle=2)
    assert "reservation demo" in story.until_held("KeptForMinimum")["message"]
    assert "reservation demo" in story.until_event("WindowInForce")

    assert "no reservation 'typo'" in plugin(story, "reserve", story.name, "--cancel=typo", status=2)
    plugin(story, "reserve", story.name, "--cancel=demo")
    story.until_machines(0)
    assert story.machines_created() == {"a": 2}


def test_the_image_comes_before_the_driver_and_keeps_no_node(story):
    hardware = story.machine_set(stops_before="nfd")
    story.pool()
    restricted = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    namespace = f"{story.name}-images"
    story.plane.create({"kind": "Namespace", "metadata": {"name": namespace, "labels": restricted}})
    printed = plugin(story, "init", "--prepull", IMAGE, "--pool", story.name, "-n", namespace)
    story.plane.kubectl("apply", "--warnings-as-errors", "-f", "-", stdin=printed)
    story.submit("model")
    pulling = story.until(
        "the pre-pull pod",
        lambda: {pod["spec"].get("nodeName") for pod in story.plane.list("Pod", namespace)} - {None},
    )
    assert (pulling, story.node_of("model")) == (story.machines(), None)
    hardware.stops_before = None
    story.until_running("model")
    story.finish("model")
    story.until_machines(0)


def test_the_cold_start_is_still_known_when_the_pool_is_back_at_zero(story):
    story.busy_node()
    started = parse_time(story.pod("job")["status"]["startTime"])
    state = {"running": {"startedAt": format_time(started + 240)}}
    status = {
        "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": format_time(started + 300)}],
        "containerStatuses": [{"name": "main", "state": state, "ready": True, "restartCount": 0}],
    }
    story.plane.patch("Pod", "job", {"status": status}, story.name, "status")
    story.until("the measurement", lambda: "podStart" in json.dumps(story.status()))
    story.finish("job")
    story.until_machines(0)
    [own] = [each for each in json.loads(plugin(story, "status", "-ojson"))["coldStarts"] if each["pool"] == story.name]
    assert (own["imagePullSeconds"], own["startUpSeconds"]) == (240, 60)
