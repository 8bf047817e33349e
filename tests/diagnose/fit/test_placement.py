import json

import pytest

from gpu_autoscale.cli.input.saved import read_saved
from tests.codec.workloads.samples import MODEL, SAMPLES, manifest, training_runtime
from tests.e2e.rig.hardware import EIGHT_A100S, GPU, MIG_CONFIG, Instance
from tests.world import BY_CLAIM, document, job, pod_spec, remembered


def verdicts(fits):
    return [each["verdict"] for each in fits]


def test_workloads_in_one_file_are_placed_together(fixed):
    node = fixed.node("only", None, instance=Instance("AWS", "", 8, 32, 2))
    node["status"]["allocatable"] |= {"cpu": "8", "memory": "32Gi"}
    jobs = [job(name, 1, cpu="2", memory="8Gi") for name in ("c", "b", "a")]
    fixed.objects.remove(fixed.find("Node", "worker"))
    fits = fixed.fit(*jobs, job("small", 0, cpu="500m", memory="2Gi"))
    assert verdicts(fits) == ["RunsNow", "RunsNow", "Waits", "RunsNow"]
    assert fits[2]["message"].startswith("The GPUs are taken")
    assert fits[3]["nodes"] == ["only"]


def test_the_order_of_the_file_decides_who_gets_the_last_node(world):
    world.find("GPUPool", "tuning")["spec"]["maxNodes"] = 1
    assert verdicts(world.fit(job("narrow", 1), job("wide", 4), job("last", 3))) == [
        "AfterScaleUp",
        "Waits",
        "AfterScaleUp",
    ]


def test_pods_that_already_wait_go_first(world):
    world.find("GPUPool", "tuning")["spec"]["maxNodes"] = 1
    world.pod("earlier", 1)
    assert verdicts(world.fit(job("wide", 4))) == ["Waits"]


@pytest.mark.parametrize(("found", "pods", "gpus"), SAMPLES, ids=[found["kind"] for found, _, _ in SAMPLES])
def test_each_kind_fits_and_is_saved_in_a_snapshot(world, tmp_path, found, pods, gpus):
    world.add(training_runtime())
    [fit] = world.fit(found)
    assert (fit["verdict"], fit["pods"], fit["gpus"], fit["machineSets"]) == ("AfterScaleUp", pods, gpus, ["whole"])
    world.add(found)
    world.run("snapshot", tmp_path / "saved")
    before, after = (read_saved(str(path)).analyse().evidence for path in (world.save(), tmp_path / "saved"))
    assert after.workloads == before.workloads
    assert len(after.workloads) == (0 if found["kind"] == "Pod" else 1)


def test_each_group_of_a_leader_worker_set_has_to_fit_whole(world):
    def groups(replicas, size):
        template = {"size": size, "workerTemplate": {"spec": pod_spec(4)}}
        return manifest("LeaderWorkerSet", replicas=replicas, leaderWorkerTemplate=template)

    assert verdicts(world.fit(groups(1, 5))) == ["Never"]
    assert world.fit(groups(2, 3))[0]["message"].startswith("3 of its 6 pods can start")


@pytest.mark.parametrize(
    "found",
    [
        manifest("NIMService", "apps.nvidia.com/v1alpha1", resources={"limits": {GPU: 1}}),
        manifest("InferenceService", predictor={"model": {"modelFormat": {"name": "vLLM"}}}),
        manifest("DaemonSet", template={"spec": pod_spec(1)}),
        # Its runtime, which was not seen, may tolerate the pool's taint.
        manifest("InferenceService", predictor={"model": MODEL}),
    ],
)
def test_gpu_work_that_cannot_be_judged_is_unknown_and_exits_1(world, found):
    result = world.run("fit", "-f", "-", "-o", "json", stdin=json.dumps([job("fine"), found]))
    assert (result.status, verdicts(result.json["workloads"])) == (1, ["AfterScaleUp", "Unknown"])


def test_a_device_that_a_pool_at_zero_may_have_is_unknown(world):
    found = job("x")
    found["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["rdma/roce_gdr"] = 1
    assert verdicts(world.fit(found)) == ["Unknown"]


def test_a_claim_template_in_a_version_that_is_not_read_is_named(world):
    template = document("ResourceClaimTemplate", "gpus", apiVersion="resource.k8s.io/v1alpha2", spec={})
    [found] = world.fit(template, job("x", 0, **BY_CLAIM))
    assert (found["verdict"], "resource.k8s.io/v1alpha2, which is not read" in found["message"]) == ("Unknown", True)


def test_devices_by_claim_are_taken_by_the_first_workload(fixed):
    fixed.node("a", None, stage="driver")
    fixed.claims("a")
    fits = fixed.fit(job("first", 0, **BY_CLAIM), job("second", 0, **BY_CLAIM))
    assert [(each["verdict"], each["gpus"]) for each in fits] == [("RunsNow", 3), ("Waits", 3)]


def test_how_soon(world):
    world.find("GPUPool", "tuning")["status"] = remembered("whole", {"Provisioning": 180, "Driver": 360})
    [found] = world.fit(job("tune", 4, 2))
    assert found["message"] == "It needs 2 new nodes from MachineSet whole. It starts in about 9 min."


def test_a_job_can_take_turns_and_a_gang_cannot(world):
    gang = {"replicatedJobs": [{"replicas": 5, "template": {"spec": {"template": {"spec": pod_spec(4)}}}}]}
    together, in_turns = world.fit(document("JobSet", "gang", spec=gang), job("sweep", 4, 5))
    assert together["verdict"] == "Never"
    assert "misses by 1 pod (4 GPUs)" in together["message"]
    assert in_turns["verdict"] == "Waits"
    assert in_turns["message"].startswith("4 of its 5 pods can start")


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (job("x", 8), "the widest pool, tuning, has 4"),
        (job("x", tolerations=[]), "does not tolerate"),
        (job("x", 0, cpu="500"), "it needs 500 CPUs"),
    ],
)
def test_never_exits_1(world, manifest, said):
    result = world.run("fit", "-f", "-", stdin=json.dumps(manifest))
    assert result.status == 1
    assert result.out.startswith("Never: Job x")
    assert said in result.out


def test_a_paused_pool_and_a_missing_claim_only_wait(world):
    claimed = job("data", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    assert verdicts(world.fit(claimed)) == ["Waits"]
    assert verdicts(world.fit(claimed, document("PersistentVolumeClaim", "data"))) == ["AfterScaleUp"]
    world.find("GPUPool", "tuning")["spec"]["paused"] = True
    assert verdicts(world.fit(job("x"))) == ["Waits"]


@pytest.mark.parametrize(
    ("resources", "said"),
    [
        ({"requests": {GPU: 1}}, "with no limit"),
        ({"requests": {GPU: 1}, "limits": {GPU: 2}}, "must equal its limit"),
        ({"limits": {GPU: 0.5}}, "must be a whole number"),
        ({"limits": {GPU: "500m"}}, "must be a whole number"),
        ({"limits": {GPU: "two"}}, "is not a quantity"),
        ({"limits": {"nvidia.com/gpus": 1}}, "did you mean nvidia.com/gpu?"),
        ({"limits": {"nvida.com/gpu": 1}}, "did you mean nvidia.com/gpu?"),
        ({"limits": {"nvidia.com/GPU": 1}}, "did you mean nvidia.com/gpu?"),
        ({"limits": {"gpu": 1}}, "did you mean nvidia.com/gpu?"),
        ({"limits": {"nvidia.com/mig-1g.5g": 1}}, "did you mean nvidia.com/mig-1g.5gb?"),
        ({"limits": {"memroy": "1Gi"}}, "did you mean memory?"),
        ({"limit": {GPU: 1}}, "Put it under resources.limits"),
        ({"limits": [GPU]}, "limits"),
    ],
)
def test_mistakes_are_invalid_and_do_not_stop_the_rest(world, resources, said):
    wrong = job("wrong")
    wrong["spec"]["template"]["spec"]["containers"][0]["resources"] = resources
    first, second = world.fit(wrong, job("right"))
    assert verdicts([first, second]) == ["Invalid", "AfterScaleUp"]
    assert said in first["message"]


def test_gpu_memory_rules_out_small_nodes_and_pools(world):
    world.node("small")
    [found] = world.fit(job("x"), flags=["--gpu-memory", "40Gi"])
    assert found["verdict"] == "Never"
    assert "the largest nvidia.com/gpu has 22.49 GiB" in found["message"]
    world.machine_set("big", EIGHT_A100S)
    world.pool("big", ["big"])
    [found] = world.fit(job("x"), flags=["--gpu-memory", "40Gi"])
    assert (found["verdict"], found["machineSets"]) == ("AfterScaleUp", ["big"])
    assert "nvidia.com/gpu.memory Gt 40959" in found["next"]
    assert verdicts(world.fit(job("x"), flags=["--gpu-memory", "20Gi"])) == ["RunsNow"]


def test_gpu_memory_rules_out_small_slices(fixed):
    fixed.machine_set("mig", EIGHT_A100S, node_labels={MIG_CONFIG: "all-balanced"})
    [found] = fixed.fit(job("x", resource="nvidia.com/mig-1g.5gb"), flags=["--gpu-memory", "16Gi"])
    assert found["verdict"] == "Never"
    assert "nvidia.com/mig-3g.20gb would do" in found["message"]


def test_a_workload_of_an_unknown_kind_is_not_passed_over_in_silence(world):
    manifests = [job("a", parallelism=2.0), job("b") | {"kind": "job"}, document("Service", "web", apiVersion="v1")]
    report = world.ask("fit", "-f", "-", stdin=json.dumps(manifests))
    assert [each["pods"] for each in report["workloads"]] == [2, 1]
    assert "job (batch/v1) is an unknown kind" in report["workloads"][1]["next"]


def test_too_many_pods_are_refused(world):
    result = world.run("fit", "-f", "-", stdin=json.dumps(job("x", 1, 10**9)))
    assert (result.status, "at most" in result.err) == (2, True)
