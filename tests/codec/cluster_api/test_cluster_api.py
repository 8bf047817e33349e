import pytest

from gpu_autoscale.codec.cluster_api.api import MACHINE_DEPLOYMENTS
from gpu_autoscale.codec.node_group_apis import api_of
from gpu_autoscale.model.actions import MarkMachine
from gpu_autoscale.model.quantities import CPU, DISK, GIB, GPU, MEMORY
from gpu_autoscale.model.reasons.pods import NeedsNewNode
from gpu_autoscale.planner.plan import plan
from tests.builders import NOW
from tests.codec.node_groups.documents import (
    GROUP,
    NODE_POOL,
    capi,
    condition,
    deployment,
    gpu_pool,
    group_of,
    group_spec,
    lists_for,
    machine,
    machine_set,
    snapshot_of,
    template,
)
from tests.world import UNSCHEDULABLE, document, pod_spec

HINT = "capacity.cluster-autoscaler.kubernetes.io/"
NO_CAPACITY = condition("InfrastructureReady", False, message="failed to run instance: InsufficientInstanceCapacity")


def machine_of(**more):
    [decoded] = snapshot_of(machine(**more)).machines
    return decoded


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_a_machine_deployment_wakes_from_zero_by_its_template(version):
    pod = document("Pod", "tune", "team", spec=pod_spec(4), status={"conditions": [UNSCHEDULABLE]})
    empty = deployment(group_spec(0), version=version)
    snapshot = snapshot_of(gpu_pool(machineDeployments=["infra/gpu"]), empty, template(), pod)
    assert isinstance(plan(snapshot, NOW).verdicts["team/tune"].reason, NeedsNewNode)
    [group] = snapshot.node_groups
    assert (
        api_of(group).scale_command(group.name, 1) == f"oc scale machinedeployments.{GROUP}/gpu -n infra --replicas=1"
    )


@pytest.mark.parametrize(
    ("kind", "spec", "zone", "expected"),
    [
        (
            "AWSMachineTemplate",
            {"instanceType": "p5.48xlarge", "spotMarketOptions": {}, "rootVolume": {"size": 200}},
            "us-gov-west-1a",
            {"instance_type": "p5.48xlarge", "spot": True, "region": "us-gov-west-1", "capacity": {DISK: 200 * GIB}},
        ),
        (
            "AzureMachineTemplate",
            {"vmSize": "Standard_NC4as_T4_v3", "capacityReservationGroupID": "r"},
            "1",
            {"instance_type": "Standard_NC4as_T4_v3", "prepaid": True, "zone": ""},
        ),
        (
            "GCPMachineTemplate",
            {"instanceType": "n1-standard-8", "guestAccelerators": [{"type": "a/nvidia-tesla-t4", "count": 2}]},
            "europe-west4-b",
            {"gpus": 2, "attached_gpu": "nvidia-tesla-t4", "region": "europe-west4", "zone": "europe-west4-b"},
        ),
        (
            "VSphereMachineTemplate",
            {
                "numCPUs": 8,
                "memoryMiB": 1024,
                "pciDevices": [{"vendorId": 4318}, {"vendorId": 5555}, {"vGPUProfile": "q"}],
            },
            "rack-1",
            {"gpus": 2, "capacity": {CPU: 8000, MEMORY: GIB}, "zone": ""},
        ),
    ],
)
def test_each_providers_template(kind, spec, zone, expected):
    found = group_of(deployment(group_spec(kind=kind, zone=zone)), template(spec, kind)).template
    assert {field: getattr(found, field) for field in expected} == expected


def test_a_templates_reported_capacity_has_no_say_on_gpus():
    found = group_of(deployment(), template(status={"capacity": {"cpu": "48", "memory": "192Gi", GPU: "0"}})).template
    assert (found.capacity[CPU], found.capacity[MEMORY], found.gpus) == (48_000, 192 * GIB, None)


def test_an_unknown_provider_goes_by_the_capacity_annotations():
    annotations = {f"{HINT}cpu": "8", f"{HINT}gpu-count": "2", f"{HINT}taints": "gpu:NoSchedule"}
    hints = group_of(deployment(group_spec(kind="Metal3MachineTemplate"), annotations=annotations)).template.hints
    assert (hints.capacity, hints.gpus, hints.taints[0].key) == ({CPU: 8000}, 2, "gpu")


def test_a_template_that_is_listed_late_does_not_change_the_fingerprint():
    assert group_of(deployment()).template.fingerprint == group_of(deployment(), template()).template.fingerprint


def test_only_some_labels_reach_the_node_except_on_openshift():
    synced = ["node-role.kubernetes.io/gpu", "a.node-restriction.kubernetes.io/b", f"node.{GROUP}/pool"]
    others = ["nvidia.com/mig.config", "a.node-role.kubernetes.io/b", f"mynode.{GROUP}/pool"]
    spec = group_spec(labels=dict.fromkeys(synced + others, "x"))
    assert list(group_of(deployment(spec)).template.labels) == synced
    assert list(group_of(deployment(spec, namespace="openshift-cluster-api")).template.labels) == synced + others


@pytest.mark.parametrize(
    ("documents", "rolling_out"),
    [
        ([deployment(), machine_set(), machine()], False),
        ([deployment(), machine_set(), machine_set("gpu-old", group_spec(0, "gpu-0")), machine()], False),
        ([deployment(group_spec(template="gpu-2")), machine_set(), machine()], True),
        ([deployment(group_spec(version="v1.35.0")), machine_set(), machine()], True),
        ([deployment(group_spec(bootstrap={"dataSecretName": "new"})), machine_set(), machine()], True),
        ([deployment(), machine_set(), machine_set("gpu-b"), machine()], True),
        ([deployment(), machine_set(), machine(), machine("n", "not-seen-yet")], True),
        ([deployment(status={"conditions": [condition("RollingOut")]})], True),
        ([deployment(version="v1beta1", status={"v1beta2": {"conditions": [condition("RollingOut")]}})], True),
    ],
)
def test_a_rollout_is_seen_before_its_controller_reports_it(documents, rolling_out):
    assert group_of(*documents).rolling_out is rolling_out


def test_a_machine_is_current_unless_its_set_has_other_hardware():
    relabelled = deployment(group_spec(labels={f"node.{GROUP}/new": "x"}))
    old_set = machine_set("gpu-old", group_spec(template="gpu-0"))
    snapshot = snapshot_of(relabelled, machine_set(), old_set, machine(), machine("old", "gpu-old"))
    current = {each.name: each.template == snapshot.node_groups[0].template.fingerprint for each in snapshot.machines}
    assert current == {"infra/m": True, "infra/old": False}


@pytest.mark.parametrize(
    ("documents", "paused"),
    [
        ([deployment(group_spec() | {"paused": True})], False),
        ([deployment(annotations={f"{GROUP}/paused": ""})], True),
        ([deployment(), capi("Cluster", "main", {"paused": True})], True),
        ([deployment(), capi("Cluster", "another", {"paused": True})], False),
    ],
)
def test_pauses(documents, paused):
    assert group_of(*documents).paused is paused


@pytest.mark.parametrize(("entry", "manager"), [({"replicas": 0}, "ClusterClass"), ({}, ""), (None, "ClusterClass")])
def test_a_cluster_class_resets_replicas_unless_its_topology_leaves_them_out(entry, manager):
    owned = deployment(labels={f"topology.{GROUP}/owned": "", f"topology.{GROUP}/deployment-name": "md-0"})
    entries = [] if entry is None else [{"name": "md-0", **entry}]
    cluster = capi("Cluster", "main", {"topology": {"workers": {"machineDeployments": entries}}})
    assert group_of(owned, cluster).managed_by == manager


def test_other_scalers():
    sizes = {f"{GROUP}/cluster-api-autoscaler-node-group-{end}-size": "3" for end in ("min", "max")}
    assert group_of(deployment(annotations=sizes)).autoscaler.max_replicas == 3
    assert group_of(deployment(annotations={NODE_POOL: "clusters/gpu"})).managed_by == "HyperShift"


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        ({"conditions": [NO_CAPACITY]}, "Capacity"),
        ({"v1beta2": {"conditions": [NO_CAPACITY]}}, "Capacity"),
        ({"conditions": [NO_CAPACITY], "nodeRef": {"name": "n"}}, None),
        ({"conditions": [condition("InfrastructureReady", False, message="Waiting for bootstrap data")]}, None),
        ({"failureMessage": "instance was terminated"}, "Other"),
        ({"deprecated": {"v1beta1": {"failureReason": "UpdateError"}}}, "Other"),
    ],
)
def test_a_machines_error(status, kind):
    error = machine_of(status=status).error
    assert (error and error.kind) == kind


def test_any_other_delete_mark_ties_with_ours_even_an_empty_one():
    ours = machine_of(**MACHINE_DEPLOYMENTS.mark_patch(MarkMachine("infra/m", True))["metadata"])
    theirs = machine_of(annotations={f"{GROUP}/delete-machine": ""})
    assert (ours.marked, ours.goes_first, theirs.marked, theirs.goes_first) == (True, False, False, True)


def test_an_unreadable_machine_names_its_group():
    [broken] = snapshot_of(machine(creationTimestamp="yesterday")).unreadable
    assert (broken.name, broken.parent) == ("infra/m", "infra/gpu")


def test_a_node_names_its_machine():
    annotations = {f"{GROUP}/machine": "m", f"{GROUP}/cluster-namespace": "infra"}
    assert snapshot_of(document("Node", "n", metadata={"annotations": annotations})).nodes[0].machine == "infra/m"


def test_only_what_a_pool_uses_is_listed():
    pool = gpu_pool(machineDeployments=["infra/gpu"])
    first = {(f"{kind}.{GROUP}", "infra", "") for kind in ("machinedeployments", "machinesets", "machines", "clusters")}
    unused = capi("MachineDeployment", "cpu", group_spec(kind="GCPMachineTemplate"))
    assert (lists_for(), lists_for(pool)) == (set(), first)
    assert lists_for(pool, deployment(), unused) - first == {
        (f"awsmachinetemplates.infrastructure.{GROUP}", "infra", "")
    }
