from pathlib import Path

import pytest
import yaml

from tests.world import ago, job

QUEUED = {"kueue.x-k8s.io/queue-name": "gpus"}
VERSIONS = pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])


@VERSIONS
def test_a_suspended_job_is_followed_to_its_queue(world, version):
    world.queue(gpus=4, used=4, version=version, cohort="all")
    world.queue("other", gpus=2, used=2, version=version, cohort="all")
    world.work("running", 4, admitted=True, version=version)
    world.work("theirs", 2, "other", admitted=True, version=version)
    world.work("older", 1, age=30, version=version)
    world.work("urgent", 1, age=1, priority=10, version=version)
    world.work("newer", 1, age=1, version=version)
    world.work("tune", 2, version=version)
    answer = world.ask("why", "job/tune")
    assert answer["reason"] == "WaitsForQuota"
    assert answer["message"] == (
        "It waits for quota in queue gpus (ClusterQueue team-quota), with 2 workloads ahead of it. "
        "The queue uses 4 of its 4 GPUs in flavor a10g, and may borrow up to 6 GPUs in all."
    )
    assert {
        "Its quota is held by team/running (4 GPUs).",
        "In cohort all, other-quota uses 2 GPUs.",
        "Ahead of it: team/urgent (1 GPU) and team/older (1 GPU).",
    } <= set(answer["evidence"])


def test_a_gated_pod_is_queued_and_not_pending(world):
    world.queue(used=4)
    world.pod("gated", 2, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}], status={"phase": "Pending"})
    world.work("gated", 2, owner="Pod")
    world.pod("admitted", 1)
    assert world.ask("why", "gated")["reason"] == "WaitsForQuota"
    status = world.ask("status")
    assert (status["gpus"]["pending"], status["gpus"]["queued"]) == (1, 2)
    assert "1 pending, 2 queued" in world.run("status").out


def test_work_that_waiting_will_not_help(world):
    queue = world.queue()
    world.work("huge", 8)
    world.work("lost", 1, queueName="typo")
    world.work("off", 1, active=False)
    reasons = [world.ask("why", f"job/{name}")["reason"] for name in ("huge", "lost", "off")]
    assert reasons == ["ExceedsQuota", "QueueMissing", "WorkloadDeactivated"]
    queue["spec"]["stopPolicy"] = "Hold"
    assert world.ask("why", "job/huge")["reason"] == "QueueInactive"


def test_an_admission_check(world):
    checks = [{"name": "gpus-ready", "state": "Pending", "message": "waiting for the GPUs"}]
    world.work("tune", 1)["status"] = {"admission": {"clusterQueue": "team-quota"}, "admissionChecks": checks}
    answer = world.ask("why", "job/tune")
    assert answer["reason"] == "WaitsForAdmissionCheck"
    assert answer["evidence"] == ["Check gpus-ready said: waiting for the GPUs."]


def test_fit_counts_quota_and_takes_the_flavors_toleration(world):
    world.queue(gpus=4)
    world.flavor()
    jobs = [job(name, gpus, n, QUEUED, tolerations=[]) for name, gpus, n in (("a", 3, 1), ("b", 2, 1), ("c", 4, 2))]
    assert [each["verdict"] for each in world.fit(*jobs)] == ["AfterScaleUp", "Waits", "Never"]


@pytest.mark.parametrize(
    ("job", "reason"),
    [("failed-check", "AdmissionCheckFailed"), ("partial", "WaitsForQuota"), ("two-flavors", "WaitsForQuota")],
)
def test_what_a_real_kueue_wrote(world, job, reason):
    world.queue(gpus=4, used=2)
    world.objects += yaml.safe_load_all(Path(__file__).with_name("workloads.yaml").read_text())
    assert world.ask("why", f"job/{job}")["reason"] == reason


def test_backoff_and_kueues_own_words_come_before_our_model(world):
    world.queue()
    world.work("evicted", 1)["status"]["requeueState"] = {"count": 1, "requeueAt": ago(-5)}
    world.work("odd", 1, said="couldn't assign flavors to pod set main: a rule that is new to us")
    answers = [world.ask("why", f"job/{name}") for name in ("evicted", "odd")]
    assert [(each["reason"], each["needsAction"]) for each in answers] == [
        ("RequeueBackoff", True),
        ("NotAdmitted", True),
    ]
