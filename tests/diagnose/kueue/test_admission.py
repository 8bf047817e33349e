import pytest
import yaml

from tests.codec.workloads.samples import manifest
from tests.e2e.rig.hardware import EIGHT_A100S, GPU
from tests.world import document, job, pod_spec

QUEUED = {"kueue.x-k8s.io/queue-name": "gpus"}
TYPE = "node.kubernetes.io/instance-type"


def queued(gpus=1, pods=1, **more):
    return job("x", gpus, pods, QUEUED, **more)


def verdict(world, found):
    return world.fit(found)[0]["verdict"]


def gpu_quota(queue, flavor=0):
    return queue["spec"]["resourceGroups"][0]["flavors"][flavor]["resources"][-1]


def cohort(world, name, gpus=0, parent=None, **limits):
    resources = [{"name": GPU, "nominalQuota": gpus, **limits}]
    spec = {"parentName": parent, "resourceGroups": [{"flavors": [{"name": "a10g", "resources": resources}]}]}
    return world.add(document("Cohort", name, spec=spec))


def configure(world, **resources):
    data = {"controller_manager_config.yaml": yaml.dump({"resources": resources})}
    world.add(document("ConfigMap", "kueue-manager-config", "kueue", data=data))


def second_flavor(world, queue, **labels):
    flavors = queue["spec"]["resourceGroups"][0]["flavors"]
    flavors.append(flavors[0] | {"name": "second"})
    return world.flavor("second", labels)


def test_quota_is_borrowed_through_a_tree_of_cohorts(world):
    world.queue(gpus=0, cohort="unit")
    cohort(world, "company", 8)
    unit = cohort(world, "unit", 1, "company")
    assert [verdict(world, queued(1, pods)) for pods in (9, 10)] == ["AfterScaleUp", "Never"]
    gpu_quota(unit)["borrowingLimit"] = 2
    assert [verdict(world, queued(1, pods)) for pods in (3, 4)] == ["AfterScaleUp", "Never"]


@pytest.mark.parametrize(("used", "expected"), [(6, "AfterScaleUp"), (7, "Waits")])
def test_a_lending_limit_keeps_quota_back_and_what_is_kept_is_used_first(world, used, expected):
    world.queue(gpus=1, cohort="all")
    gpu_quota(world.queue("other", gpus=8, used=used, cohort="all"))["lendingLimit"] = 2
    assert [verdict(world, queued(gpus)) for gpus in (3, 4)] == [expected, "Never"]


def test_cohorts_that_are_each_others_parents_admit_nothing(world):
    world.queue(cohort="a")
    cohort(world, "a", parent="b")
    cohort(world, "b", parent="a")
    assert "each other's parents" in world.fit(queued())[0]["message"]


def test_someone_who_may_not_read_cohorts_is_not_told_never(world):
    world.queue(gpus=0, cohort="all")
    world.forbidden = ["cohorts.kueue.x-k8s.io"]
    assert verdict(world, queued()) == "Unknown"


@pytest.mark.parametrize(
    "setting",
    [
        {"excludeResourcePrefixes": ["ephemeral"]},
        {"quotaCheckStrategy": "IgnoreUndeclared"},
        {"transformations": [{"input": "ephemeral-storage", "strategy": "Replace"}]},
    ],
)
def test_a_resource_that_the_queue_does_not_cover_is_never_admitted_unless_kueue_ignores_it(world, setting):
    world.queue()
    found = queued()
    found["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"] = "1Gi"
    [never] = world.fit(found)
    assert (never["verdict"], "coveredResources" in never["next"]) == ("Never", True)
    configure(world, **setting)
    assert verdict(world, found) == "AfterScaleUp"


def test_a_transformation_charges_another_resource(world):
    gpu_quota(world.queue(gpus=25))["name"] = "example.com/credits"
    configure(world, transformations=[{"input": GPU, "strategy": "Replace", "outputs": {"example.com/credits": 10}}])
    assert [verdict(world, queued(gpus)) for gpus in (2, 3)] == ["AfterScaleUp", "Never"]


def test_a_pod_set_has_to_fit_one_flavor(world):
    world.flavor()
    second_flavor(world, world.queue(gpus=4))
    assert verdict(world, queued(4, 2)) == "Never"


def test_kueue_takes_the_first_flavor_with_quota_even_if_its_nodes_are_too_small(world):
    world.machine_set("big", EIGHT_A100S)
    world.pool("big", ["big"])
    world.flavor(labels={TYPE: "g5.12xlarge"})
    second_flavor(world, world.queue(gpus=16), **{TYPE: "p4d.24xlarge"})
    [found] = world.fit(queued(8))
    assert (found["verdict"], "Kueue gives it flavor a10g" in found["next"]) == ("Never", True)
    assert world.fit(queued(8, nodeSelector={TYPE: "p4d.24xlarge"}))[0]["machineSets"] == ["big"]


def test_a_deployment_is_admitted_one_pod_at_a_time(world):
    world.queue(gpus=2)
    found = manifest("Deployment", replicas=3, template={"spec": pod_spec(1)})
    found["metadata"]["labels"] = QUEUED
    [fit] = world.fit(found)
    assert (fit["verdict"], fit["message"][:15]) == ("Waits", "2 of its 3 pods")
    assert "waiting will not help" in fit["next"]


def test_a_job_with_no_label_goes_to_the_queue_named_default(world):
    world.queue(gpus=1)
    world.find("LocalQueue", "gpus")["metadata"]["name"] = "default"
    assert verdict(world, job("x", 2)) == "Never"


def _selects_others(world):
    world.find("ClusterQueue", "team-quota")["spec"]["namespaceSelector"] = {"matchLabels": {"tier": "gold"}}
    world.add(document("Namespace", "team"))


@pytest.mark.parametrize(
    ("breakage", "reason"),
    [
        (
            lambda world: world.find("ClusterQueue", "team-quota")["spec"].pop("namespaceSelector"),
            "NamespaceNotSelected",
        ),
        (_selects_others, "NamespaceNotSelected"),
        (lambda world: world.find("LocalQueue", "gpus")["spec"].update(clusterQueue="typo"), "QueueMissing"),
        (lambda world: world.find("ResourceFlavor", "a10g")["metadata"].update(name="typo"), "QueueInactive"),
        (
            lambda world: world.find("ResourceFlavor", "a10g")["spec"].update(
                nodeTaints=[{"key": "spot", "effect": "NoSchedule"}]
            ),
            "NoFlavorFits",
        ),
    ],
)
def test_a_queue_that_can_never_admit_it_never_says_wait(world, breakage, reason):
    world.queue()
    world.flavor()
    world.work("tune", 1)
    breakage(world)
    answer = world.ask("why", "job/tune")
    assert (answer["reason"], answer["needsAction"]) == (reason, True)
    assert world.ask("status")["queued"][0]["reason"] == reason
    assert verdict(world, queued()) == "Never"


def test_a_stopped_local_queue(world):
    world.queue()
    world.find("LocalQueue", "gpus")["spec"]["stopPolicy"] = "Hold"
    world.work("tune", 1)
    assert (world.ask("why", "job/tune")["reason"], verdict(world, queued())) == ("QueueStopped", "Waits")


def test_a_strict_queue_is_blocked_by_a_workload_that_can_never_be_admitted(world):
    queue = world.queue()
    world.work("huge", 8, age=30)
    world.work("tune", 1)
    assert world.ask("why", "job/tune")["reason"] == "WaitsForAdmission"
    queue["spec"]["queueingStrategy"] = "StrictFIFO"
    answer = world.ask("why", "job/tune")
    assert (answer["reason"], "team/huge" in answer["message"]) == ("QueueBlocked", True)


def with_check(world, kind="best-effort-atomic-scale-up", controller="provisioning-request"):
    api = {"apiVersion": "kueue.x-k8s.io/v1beta2"}
    config = {"provisioningClassName": f"{kind}.autoscaling.x-k8s.io"}
    world.add(document("ProvisioningRequestConfig", "ready", spec=config, **api))
    check = {"controllerName": f"kueue.x-k8s.io/{controller}", "parameters": {"name": "ready"}}
    world.add(document("AdmissionCheck", "check", spec=check, **api))
    world.find("ClusterQueue", "team-quota")["spec"]["admissionChecksStrategy"] = {
        "admissionChecks": [{"name": "check"}]
    }


@pytest.mark.parametrize(
    ("check", "pods", "expected"),
    [
        ({}, 4, "AfterScaleUp"),
        ({}, 5, "Never"),
        ({"kind": "check-capacity"}, 1, "RunsNow"),
        ({"kind": "check-capacity"}, 2, "Never"),
        ({"controller": "approval"}, 1, "Unknown"),
    ],
)
def test_under_a_check_a_job_starts_whole_or_not_at_all(world, check, pods, expected):
    world.queue(gpus=64)
    world.node("a")
    with_check(world, **check)
    assert verdict(world, queued(4, pods)) == expected


def test_a_job_that_accepts_fewer_pods_gets_as_many_as_there_is_quota_for(world):
    world.queue(gpus=4, used=1)
    flexible = queued(1, 8)
    flexible["metadata"]["annotations"] = {"kueue.x-k8s.io/job-min-parallelism": "2"}
    assert world.fit(flexible)[0]["message"].startswith("Kueue admits 3 of its 8 pods")


@pytest.mark.parametrize(("priority", "expected"), [(None, "Waits"), ("high", "AfterScaleUp"), ("typo", "Never")])
def test_a_strict_queue_lets_only_a_higher_priority_pass(world, priority, expected):
    world.queue(gpus=4, used=2)["spec"]["queueingStrategy"] = "StrictFIFO"
    world.add(document("WorkloadPriorityClass", "high", apiVersion="kueue.x-k8s.io/v1beta2", value=10))
    world.work("head", 4)
    new = queued(1)
    new["metadata"]["labels"] = QUEUED | ({"kueue.x-k8s.io/priority-class": priority} if priority else {})
    assert verdict(world, new) == expected


def test_preemption_is_not_followed(world):
    world.queue(gpus=4, used=4)["spec"]["preemption"] = {"withinClusterQueue": "LowerPriority"}
    world.work("batch", 4, admitted=True, priority=-1)
    assert verdict(world, queued(1)) == "Unknown"


@pytest.fixture
def topology_aware(world):
    world.flavor()["spec"]["topologyName"] = "racks"
    world.queue(gpus=16)
    world.work("x", 4)
    return world


def test_a_topology_aware_flavor_never_scales_a_pool_up_from_zero(topology_aware):
    world = topology_aware
    assert (world.ask("why", "job/x")["reason"], verdict(world, queued())) == ("NoNodesForTopology", "Never")
    assert "pool tuning" in world.findings()["TopologyFlavorCannotScaleUp"]["message"]


@pytest.mark.parametrize(
    ("controller", "flavors", "helps"),
    [("provisioning-request", [], True), ("provisioning-request", ["other"], False), ("approval", [], False)],
)
def test_only_a_provisioning_check_on_that_flavor_helps(topology_aware, controller, flavors, helps):
    world = topology_aware
    with_check(world, controller=controller)
    checks = {"admissionChecks": [{"name": "check", "onFlavors": flavors}]}
    world.find("ClusterQueue", "team-quota")["spec"]["admissionChecksStrategy"] = checks
    assert verdict(world, queued()) == ("AfterScaleUp" if helps else "Never")
    assert ("TopologyFlavorCannotScaleUp" not in world.findings()) is helps


def test_a_topology_aware_flavor_uses_the_nodes_that_exist_and_no_more(topology_aware):
    world = topology_aware
    world.node("a")
    assert [verdict(world, queued(4, pods)) for pods in (1, 2)] == ["RunsNow", "Never"]
    group = manifest("LeaderWorkerSet", leaderWorkerTemplate={"size": 2, "workerTemplate": {"spec": pod_spec(4)}})
    replicas = manifest("Deployment", replicas=2, template={"spec": pod_spec(4)})
    group["metadata"]["labels"] = replicas["metadata"]["labels"] = QUEUED
    assert [verdict(world, each) for each in (group, replicas)] == ["Never", "Waits"]
    world.pod("running", 1, "a")
    assert (world.ask("why", "job/x")["reason"], verdict(world, queued(4))) == ("WaitsForTopology", "Waits")


def test_a_node_on_its_way_counts_for_a_topology_aware_flavor(topology_aware):
    topology_aware.node("a", stage="driver", age=3)
    assert verdict(topology_aware, queued(4)) == "AfterScaleUp"


def test_a_required_topology_needs_room_in_one_domain(topology_aware):
    world = topology_aware
    for name, rack in (("a", "1"), ("b", "2")):
        world.node(name, labels={"rack": rack})
    found = queued(4, 2)
    assert verdict(world, found) == "RunsNow"
    found["spec"]["template"]["metadata"] = {"annotations": {"kueue.x-k8s.io/podset-required-topology": "rack"}}
    assert verdict(world, found) == "Never"


def test_doctor_finds_queues_that_admit_nothing(world):
    del world.queue(gpus=16)["spec"]["namespaceSelector"]
    world.flavor("typo")
    assert set(world.findings()) == {"QueueSelectsNoNamespace", "QueueInactive"}


def test_doctor_counts_a_cohorts_quota(world):
    world.queue(gpus=0, cohort="all")
    world.flavor()
    cohort(world, "all", 17)
    assert "promise 17 GPUs" in world.findings()["QuotaExceedsPools"]["message"]
