"""The main job from end to end, with nothing else in the cluster to wake the scaler."""

from tests.e2e.rig.scaler import NAME
from tests.e2e.rig.story import LONGER_THAN_A_REMOVAL

STAGES = {"join": "Provisioning", "nfd": "Joined", "operator": "Labelled", "driver": "Driver"}


def test_a_pending_pod_gets_one_node_and_the_pool_returns_to_zero(cluster):
    scaler = cluster.install().start(proxied=True)
    story = cluster.story("tuning")
    hardware = story.machine_set(stops_before="launch")
    story.pool()
    story.submit("tune", gpus=2)
    story.submit("too-wide", gpus=8)

    assert "tuning-a 0 -> 1" in story.until_event("TriggeredScaleUp", about="tune")
    refusal = story.until_event("WiderThanEveryPool", about="too-wide")
    assert "needs 8 GPUs on one node; the widest pool, tuning, has 4" in refusal
    for step, stage in STAGES.items():
        hardware.stops_before = step
        story.until_stages(**{stage: 1})
        story.creates_no_more_machines(0.5, a=1)
    assert scaler.metric("machines", pool="tuning", stage="Driver") == 1
    hardware.stops_before = None
    story.until_running("tune")
    story.until("the GPUs to count as used", lambda: story.status().get("gpusInUse") == 2)

    def writes():
        return [r for r in scaler.proxy.requests if r.method != "GET" and "/leases" not in r.path]

    story.creates_no_more_machines(a=1)
    settled = writes()
    story.stays("a quiet cluster gets no writes", lambda: writes() == settled, 4)

    story.finish("tune")
    story.until_machines(0)
    assert story.machines_created() == {"a": 1}
    assert len(story.events(about="too-wide")) == len(story.events("TriggeredScaleUp")) == 1
    story.until("the decision in the status", lambda: story.status()["lastDecision"]["reason"] == "ScaledDown")

    assert scaler.terminate() == 0
    assert not cluster.plane.get("Lease", NAME, NAME)["spec"].get("holderIdentity")


def test_the_advisor_publishes_the_plan_and_touches_nothing(cluster):
    advisor = cluster.install("advisor").start()
    asleep, idle = cluster.story("asleep"), cluster.story("idle")
    asleep.machine_set()
    idle.machine_set(replicas=1)
    for story in (asleep, idle):
        story.pool(mode="Scale")
    asleep.submit("tune", gpus=2)

    for story, replicas in ((asleep, 1), (idle, 0)):
        (advice,) = story.until("advice", lambda story=story: story.status().get("advice"))
        assert (advice["machineSet"], advice["replicas"]) == (f"{story.name}-a", replicas)
    idle.stays("the idle node is kept", lambda: idle.replicas() == 1, LONGER_THAN_A_REMOVAL)

    assert asleep.machines_created() == {}
    assert advisor.metric("pending_gpus", pool="asleep") == 2
    assert len([line for line in advisor.log().splitlines() if "asleep-a 0 -> 1" in line]) == 1
    written = {r["objectRef"]["resource"] for r in cluster.requests() if r["verb"] not in ("get", "list", "watch")}
    assert written <= {"gpupools", "gpuhistories", "leases", "configmaps", "events", "selfsubjectaccessreviews"}
    assert not asleep.events("TriggeredScaleUp")
