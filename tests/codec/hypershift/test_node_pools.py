import pytest

from gpu_autoscale.diagnose.advice import advice_on
from gpu_autoscale.model.quantities import CPU, DISK, GIB, MEMORY
from gpu_autoscale.planner.state.ownership import under_cluster_autoscaler
from tests.codec.node_groups.documents import (
    AWS,
    NODE_POOL,
    condition,
    gpu_pool,
    group_of,
    lists_for,
    machine,
    node_pool,
    snapshot_of,
)


def its_machine(name="m", created="2027-01-01T00:00:00Z"):
    annotations = {NODE_POOL: "clusters/gpu"}
    return machine(name, namespace="clusters-team-a", annotations=annotations, creationTimestamp=created)


def test_a_node_pool_and_its_machines():
    pool = node_pool(nodeLabels={"team": "a"}, arch="arm64", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    snapshot = snapshot_of(pool, its_machine())
    [group], [member] = snapshot.node_groups, snapshot.machines
    assert (group.name, group.kind, group.rules.can_pick_machine) == ("clusters/gpu", "NodePool", False)
    assert group.template.labels == {"team": "a", NODE_POOL: "gpu", "kubernetes.io/arch": "arm64"}
    assert [taint.key for taint in group.template.taints] == ["gpu"]
    assert (member.name, member.node_group) == ("clusters-team-a/m", "clusters/gpu")
    assert member.template == group.template.fingerprint


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ({"aws": AWS | {"placement": {"marketType": "Spot"}}}, {"spot": True, "capacity": {DISK: 200 * GIB}}),
        ({"aws": AWS | {"placement": {"capacityReservation": {"id": "cr-1"}}}}, {"prepaid": True}),
        (
            {"azure": {"vmSize": "Standard_NC4", "osDisk": {"sizeGiB": 1}}},
            {"platform": "Azure", "capacity": {DISK: GIB}},
        ),
        ({"gcp": {"machineType": "g2-standard-4", "zone": "us-west1-a"}}, {"region": "us-west1"}),
        (
            {
                "kubevirt": {
                    "compute": {"cores": 8},
                    "hostDevices": [{"deviceName": "nvidia.com/GA102GL_A10", "count": 2}],
                }
            },
            {"gpus": 2, "capacity": {CPU: 8000, MEMORY: 8 * GIB}},
        ),
        ({"type": "Agent"}, {"platform": "BareMetal"}),
    ],
)
def test_each_platform(platform, expected):
    found = group_of(node_pool(platform)).template
    assert {field: getattr(found, field) for field in expected} == expected


@pytest.mark.parametrize(
    ("until", "reconciling", "paused"),
    [
        ("true", True, True),
        ("false", False, False),
        ("2030-01-01T00:00:00Z", False, True),
        ("2020-01-01T00:00:00Z", True, False),
    ],
)
def test_paused_until(until, reconciling, paused):
    conditions = [condition("ReconciliationActive", reconciling)]
    assert group_of(node_pool(conditions=conditions, pausedUntil=until)).paused is paused


def test_machines_from_before_a_new_template_are_outdated():
    updating = condition("UpdatingPlatformMachineTemplate", lastTransitionTime="2027-01-02T00:00:00Z")
    snapshot = snapshot_of(node_pool(conditions=[updating]), its_machine(), its_machine("new", "2027-01-02T00:00:05Z"))
    [group] = snapshot.node_groups
    assert group.rolling_out
    assert [each.template == group.template.fingerprint for each in snapshot.machines] == [False, True]


def test_auto_scaling_is_left_to_the_cluster_autoscaler_with_no_command_that_could_drop_a_node():
    group = group_of(node_pool(replicas=None, autoScaling={"min": 1, "max": 5}), its_machine(), its_machine("n"))
    advice = advice_on(under_cluster_autoscaler(group, group.autoscaler))
    assert (group.replicas, group.autoscaler.max_replicas, advice.commands) == (2, 5, ())
    assert "spec.autoScaling" in advice.text


def test_only_the_named_node_pool_and_its_clusters_machines_are_listed():
    pool, named = gpu_pool(nodePools=["clusters/gpu"]), ("nodepools.hypershift.openshift.io", "clusters", "gpu")
    assert lists_for(pool) == {named}
    assert lists_for(pool, node_pool()) == {named, ("machines.cluster.x-k8s.io", "clusters-team-a", "")}
