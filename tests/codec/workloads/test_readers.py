import pytest

from gpu_autoscale.codec.workloads.kinds import WORKLOAD_KINDS, workload_kind_named, workload_kind_of
from gpu_autoscale.model.workloads import units_of
from tests.codec.workloads.samples import (
    CPU_TEMPLATE,
    JOB,
    RAY,
    REPLICATED,
    SAMPLES,
    TEMPLATE,
    decoded,
    manifest,
    sizes,
)
from tests.e2e.rig.hardware import GPU


def gangs(found):
    return sorted(sum(part.count for part in unit) for unit in units_of(decoded(found).parts))


def test_every_kind_has_a_sample():
    assert {workload_kind_of(found) for found, _, _ in SAMPLES} == set(WORKLOAD_KINDS)


@pytest.mark.parametrize(
    ("typed", "resource"),
    [
        ("deploy", "deployments.apps"),
        ("Deployments.v1.apps", "deployments.apps"),
        ("isvc", "inferenceservices.serving.kserve.io"),
        ("job", "jobs.batch"),
        ("jobs.batch.volcano.sh", "jobs.batch.volcano.sh"),
    ],
)
def test_a_kind_is_found_by_any_name_that_oc_takes(typed, resource):
    assert workload_kind_named(typed).resource == resource


@pytest.mark.parametrize(
    "found",
    [
        manifest("Deployment", replicas=0, template=TEMPLATE),
        manifest("Job", "batch/v1", parallelism=0, template=TEMPLATE),
        manifest("LeaderWorkerSet", replicas=0, leaderWorkerTemplate={"workerTemplate": TEMPLATE}),
        manifest("TFJob", tfReplicaSpecs={"Worker": {"replicas": 0, "template": TEMPLATE}}),
    ],
)
def test_what_starts_at_zero_is_judged_on_one_replica(found):
    workload = decoded(found)
    assert (sizes(workload), workload.at_zero) == ([(1, 2)], True)


def test_each_leader_worker_group_is_a_gang():
    assert gangs(
        manifest("LeaderWorkerSet", replicas=2, leaderWorkerTemplate={"size": 3, "workerTemplate": TEMPLATE})
    ) == [3, 3]


def test_an_elastic_job_needs_only_its_minimum_together():
    roles = {"Worker": {"replicas": 4, "template": TEMPLATE}}
    assert gangs(manifest("PyTorchJob", pytorchReplicaSpecs=roles, elasticPolicy={"minReplicas": 2})) == [1, 1, 2]


def test_the_steps_of_a_job_set_need_not_fit_together():
    after = {"dependsOn": [{"name": "first", "status": "Complete"}]}
    jobs = [{"name": "first", "template": {"spec": JOB}}, {"name": "second", "template": {"spec": JOB}, **after}]
    assert gangs(manifest("JobSet", replicatedJobs=jobs)) == [2, 2]


@pytest.mark.parametrize(
    ("group", "workers"),
    [({"replicas": 9, "maxReplicas": 3}, 3), ({"replicas": 0}, 1), ({"numOfHosts": 2}, 4), ({"suspend": True}, 0)],
)
def test_ray_worker_groups(group, workers):
    workload = decoded(manifest("RayCluster", **RAY | {"workerGroupSpecs": [REPLICATED | group]}))
    assert sum(pods for pods, gpus in sizes(workload) if gpus) == workers


def test_a_ray_job_for_an_existing_cluster_has_no_pods_of_its_own():
    assert sizes(decoded(manifest("RayJob", clusterSelector={"ray.io/cluster": "shared"}))) == []


def test_an_app_wrapper_declares_the_pods_of_a_kind_that_is_not_known():
    odd = manifest("Odd", "example.com/v1", groups=[{"pod": TEMPLATE}])
    service = manifest("Service", "v1", ports=[{"port": 80}])
    components = [
        {"template": odd, "podSets": [{"replicas": 3, "path": "template.spec.groups[0].pod"}]},
        {"template": service},
    ]
    assert sizes(decoded(manifest("AppWrapper", components=components))) == [(3, 2)]


def test_an_unknown_kind_is_judged_on_one_pod_of_each_template():
    workload = decoded(
        manifest("Odd", "example.com/v1", copies=9, roles=[{"pod": TEMPLATE}, {"pod": CPU_TEMPLATE["spec"]}])
    )
    assert (sizes(workload), workload.unjudged) == ([(1, 2), (1, 0)], "")
    assert "unknown kind" in workload.caveats[0]


def test_an_unknown_kinds_replicas_count_and_any_other_count_makes_it_unknown():
    roles = [{"replicas": 12, "template": TEMPLATE}]
    assert sizes(decoded(manifest("Odd", "example.com/v1", replicas=2, roles=roles))) == [(24, 2)]
    assert "numNodes" in decoded(manifest("Odd", "example.com/v1", numNodes=4, template=TEMPLATE)).unjudged


@pytest.mark.parametrize(
    "spec",
    [
        {"resources": {"limits": {GPU: 1}}},
        {"executor": {"gpu": {"name": GPU, "quantity": 1}}, "driver": {"template": CPU_TEMPLATE}},
        {"steps": [{"container": {"resources": {"requests": {"amd.com/gpu": "1"}}}}]},
        {"pod": {"containers": [{"resources": {"limits": {GPU: "${GPUS}"}}}]}},
    ],
)
def test_gpus_that_an_unknown_kind_asks_for_in_its_own_way_are_not_judged(spec):
    workload = decoded(manifest("Odd", "example.com/v1", **spec))
    assert ("unknown kind" in workload.unjudged, workload.invalid) == (True, "")


def mutations(value):
    """Copies in which one value, at any depth, is of a wrong type."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    for key in keys:
        for wrong in (None, "text", ["text"], -1, *mutations(value[key])):
            copy = value.copy()
            copy[key] = wrong
            yield copy


@pytest.mark.parametrize("found", [found for found, _, _ in SAMPLES], ids=lambda found: found["kind"])
def test_no_wrong_value_raises(found):
    results = [decoded(found | {"spec": spec}) for spec in mutations(found["spec"])]
    assert any(each.invalid for each in results)
