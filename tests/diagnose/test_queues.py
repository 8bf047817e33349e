import pytest
import yaml

from tests.e2e.rig.hardware import EIGHT_A100S, GPU, MIG_CONFIG
from tests.world import document, job, run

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


def test_quota_that_matches_the_pools_gets_no_finding(world):
    world.queue(gpus=16)
    world.flavor()
    assert world.findings() == {}


def test_quota_that_the_pools_cannot_supply(world):
    world.queue(gpus=10)
    world.queue("other", gpus=7)
    world.flavor()
    assert "17 GPUs of it, and the pools can supply at most 16" in world.findings()["QuotaExceedsPools"]["message"]


def test_a_pool_that_no_flavor_reaches_and_a_flavor_without_the_toleration(world):
    world.machine_set("big", EIGHT_A100S)
    world.pool("big", ["big"])
    world.queue()
    world.flavor(labels={"node.kubernetes.io/instance-type": "g5.12xlarge"}, tolerations=[])
    found = world.findings()
    assert found["PoolWithoutFlavor"]["object"] == "GPUPool/big"
    assert "pool tuning" in found["FlavorLacksToleration"]["message"]


@pytest.mark.parametrize(
    ("version", "wait", "found"),
    [
        ("v1beta1", {"enable": True}, True),
        ("v1beta1", {"timeout": "2m"}, False),
        ("v1beta2", {"timeout": "2m"}, True),
        ("v1beta2", {"timeout": "30m"}, False),
    ],
)
def test_a_pods_ready_timeout_shorter_than_bring_up(world, version, wait, found):
    config = yaml.dump({"apiVersion": f"config.kueue.x-k8s.io/{version}", "waitForPodsReady": wait})
    world.add(document("ConfigMap", "kueue-manager-config", "kueue", data={"controller_manager_config.yaml": config}))
    assert ("PodsReadyTimeoutTooShort" in world.findings()) is found


@VERSIONS
def test_init_shares_out_the_pools_and_doctor_agrees(world, version):
    world.machine_set("mig", EIGHT_A100S, node_labels={MIG_CONFIG: "all-1g.5gb"})
    world.pool("serving", ["mig"], maxNodes=1)
    world.flavor("unused")["apiVersion"] = f"kueue.x-k8s.io/{version}"
    made = list(yaml.safe_load_all(world.run("init", "--kueue", "--teams", "a,b,c").out))
    assert {each["apiVersion"] for each in made} == {f"kueue.x-k8s.io/{version}"}
    assert [each["kind"] for each in made] == ["ResourceFlavor"] * 2 + ["ClusterQueue", "LocalQueue"] * 3
    queues = [each["spec"] for each in made if each["kind"] == "ClusterQueue"]
    assert all(queue["cohort" if version == "v1beta1" else "cohortName"] == "gpus" for queue in queues)
    tuning = [f for queue in queues for f in queue["resourceGroups"][0]["flavors"] if f["name"] == "tuning"]
    shares = [(r["nominalQuota"], r["borrowingLimit"]) for f in tuning for r in f["resources"] if r["name"] == GPU]
    assert shares == [("6", "10"), ("5", "11"), ("5", "11")]
    world.objects += made
    assert world.findings() == {}


@pytest.mark.parametrize("flags", [["--kueue"], ["--teams", "a"], ["--kueue", "--teams", "A B"]])
def test_init_refuses_teams_that_make_no_sense(flags):
    result = run("init", *flags)
    assert result.status == 2
    assert "--teams" in result.err
