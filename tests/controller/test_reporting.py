from datetime import UTC, datetime

import pytest
import structlog
from msgspec.structs import replace

from gpu_autoscale.cluster.errors import ApiError, WriteNotAllowed
from gpu_autoscale.codec.core.events import encode_event
from gpu_autoscale.controller.event_recorder import EVENT_LIFE, EventRecorder
from gpu_autoscale.controller.metrics import Metrics
from gpu_autoscale.controller.write_queue import WriteQueue
from gpu_autoscale.model.memory import Spend
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW, pending_pod, pod
from tests.controller.snapshots import at_zero, in_backoff, one_node


class RecorderHarness:
    """An EventRecorder, and the Events that it has sent."""

    def __init__(self, dry_run=False):
        self.events, self.queue = [], WriteQueue("an Event", gap=0)
        self.recorder = EventRecorder(self, self.queue, dry_run)

    def send(self, method, path, body):
        self.events.append(body)

    def tell(self, snapshot, now=NOW, may_publish=True):
        self.recorder.planned(snapshot, plan(snapshot, now), now, lambda: may_publish)

    def flush(self):
        self.queue.close()
        self.queue.run()
        return [(each["involvedObject"]["name"], each["reason"], each["type"]) for each in self.events]


def test_a_pod_that_cannot_be_helped_gets_one_event_with_the_numbers():
    harness = RecorderHarness()
    for later in range(3):
        harness.tell(at_zero(pending_pod("wide", gpus=8)), NOW + later)
        assert harness.flush() == [("wide", "WiderThanEveryPool", "Warning")]
    assert "8 GPUs" in harness.events[0]["message"]


def test_a_pod_that_outwaits_its_event_gets_it_again():
    harness = RecorderHarness()
    for later in (0, EVENT_LIFE + 1):
        harness.tell(at_zero(pending_pod(gpus=8)), NOW + later)
        harness.flush()
    assert len(harness.events) == 2


def test_a_pod_that_no_longer_waits_gets_no_event():
    harness = RecorderHarness()
    harness.tell(at_zero(pending_pod(gpus=8)))
    harness.tell(at_zero())
    assert harness.flush() == []


def test_a_pools_trouble_gets_its_event_however_soon_it_passes():
    harness = RecorderHarness()
    harness.tell(in_backoff())
    harness.tell(at_zero())
    assert harness.flush() == [("tuning", "BackingOff", "Warning")]


def test_one_who_may_not_publish_sends_no_event():
    harness = RecorderHarness()
    harness.tell(at_zero(pending_pod(gpus=8)), may_publish=False)
    assert harness.flush() == []


def test_a_scale_up_is_recorded_only_once_it_is_made():
    harness, snapshot = RecorderHarness(), at_zero(pending_pod("tune"))
    harness.tell(snapshot)
    assert harness.flush() == []
    harness.recorder.done(plan(snapshot, NOW).steps[0], NOW, lambda: True)
    assert ("tune", "TriggeredScaleUp", "Normal") in harness.flush()


def test_the_next_leader_gives_a_standing_event_the_same_name():
    (event,) = plan(at_zero(pending_pod("x" * 253, gpus=8)), NOW).events
    first, again = (encode_event(event, now, standing=True)["metadata"]["name"] for now in (NOW, NOW + 60))
    assert first == again
    assert len(first) <= 253


def test_advice_is_logged_when_it_changes():
    harness, one, two = RecorderHarness(dry_run=True), pending_pod(gpus=4), pending_pod("two", gpus=4)
    with structlog.testing.capture_logs() as logs:
        for pods in ([one], [one], [one, two], [one, two], []):
            harness.tell(at_zero(*pods))
    assert [line.get("replicas") for line in logs if line["event"].startswith("advice")] == [1, 2, None]


@pytest.mark.parametrize(
    ("error", "sends"), [(ApiError(503, "Away."), 2), (WriteNotAllowed(), 2), (ApiError(422, "Bad."), 1)]
)
def test_the_queue_tries_again_where_that_can_help(error, sends):
    queue, sent = WriteQueue("status", gap=0), []

    def send():
        sent.append(1)
        if len(sent) == 1:
            queue.post("last", queue.close)
            raise error

    queue.post("pool", lambda: sent.append("replaced before it was sent"))
    queue.post("pool", send)
    queue.run()
    assert sent == [1] * sends


def scrape(snapshot, later=0, leading=True, fresh=True):
    metrics = Metrics(lambda: NOW + later, lambda: leading, lambda: fresh, dry_run=False)
    metrics.planned(snapshot, plan(snapshot, NOW))
    return lambda name, **labels: metrics.registry.get_sample_value(f"gpu_autoscale_{name}", labels)


def test_metrics_describe_the_last_plan():
    snapshot = one_node(pod(node="node", gpus=3), pending_pod("next", gpus=2), hourly_price=5)
    value = scrape(replace(snapshot, policy=Policy(max_gpus=4)))
    assert [value("machines", pool="tuning", stage=stage) for stage in ("Usable", "Driver")] == [1, 0]
    assert (value("idle_gpus", pool="tuning"), value("pending_gpus", pool="tuning")) == (1, 2)
    assert (value("cap_limit", cap="gpus"), value("cap_used", cap="gpus")) == (4, 4)
    assert (value("cap_limit", cap="hourly_cost"), value("cap_used", cap="hourly_cost")) == (None, 5)


def test_ages_and_spend_grow_between_plans():
    snapshot = one_node(pod("bare", gpus=0, node="node"), pending_pod(gpus=8), idle_timeout=0, hourly_price=5)
    value = scrape(snapshot, later=7200)
    assert (value("longest_held_idle_seconds", pool="tuning"), value("longest_pod_wait_seconds", pool="")) == (
        7200,
        7200,
    )
    assert value("cap_used", cap="monthly_cost") == 10


def test_monthly_spend_starts_again_with_the_month():
    new_month = datetime(2027, 2, 1, tzinfo=UTC).timestamp()
    snapshot = one_node(pod(node="node"), hourly_price=10)
    last_plan = plan(snapshot, NOW)
    all_of_january = Spend(amount=0, hourly=10, at=new_month - 31 * 24 * 3600)
    metrics = Metrics(lambda: new_month + 6 * 3600, lambda: True, lambda: True, dry_run=False)
    metrics.planned(snapshot, replace(last_plan, memory=replace(last_plan.memory, spend=all_of_january)))
    assert metrics.registry.get_sample_value("gpu_autoscale_cap_used", {"cap": "monthly_cost"}) == 60


def test_backoff_shows_until_it_ends():
    assert [scrape(in_backoff(), later)("backoff", pool="tuning", machine_set="whole") for later in (0, 601)] == [1, 0]


def test_a_standby_says_only_that_it_is_one_and_whether_it_can_see():
    value = scrape(one_node(), leading=False, fresh=False)
    assert (value("leader"), value("view_stale"), value("idle_gpus", pool="tuning")) == (0, 1, None)
