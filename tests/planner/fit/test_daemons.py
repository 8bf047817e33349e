import pytest

from gpu_autoscale.model.pods import Owner
from gpu_autoscale.model.quantities import CPU
from gpu_autoscale.model.reasons import misfits
from gpu_autoscale.privacy.reasons import public_words
from tests.builders import node, pending_pod, pod
from tests.planner.fake_cluster import FakeCluster
from tests.planner.fit.fitting import on_new, on_node, shape


def daemon(name, gpus=0, **fields):
    return pod(name, gpus=gpus, namespace="logs", owner=Owner("DaemonSet", name), **fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"cpu": 100},
        {"memory_gib": 1000},
        {"cpu": 47, "gpus": 1, "resource": "example.com/absent"},
        {"cpu": 47, "node": "one-node"},
        {"cpu": 47, "gates": ("never",)},
    ],
)
def test_a_daemon_that_cannot_run_on_a_node_takes_no_room(fields):
    cluster = FakeCluster(daemon_sets=(daemon("typo", **fields),)).add(pending_pod(cpu=4)).settle()
    cluster.join("whole-1", gpus=0)
    assert cluster.wait(120).replicas == {"whole": 1}
    assert cluster.verdict().code == "NodeOnItsWay"


def test_of_daemons_that_do_not_fit_together_the_smaller_ones_count():
    daemons = (daemon("large", cpu=7.5), daemon("small", cpu=1))
    assert on_new(pod(cpu=7), shape(daemons=daemons)) is None


def test_where_daemons_leave_too_little_the_largest_is_named():
    daemons = (daemon("small", cpu=1), daemon("large", cpu=5))
    assert on_new(pod(cpu=4), shape(daemons=daemons)) == misfits.NoRoom(CPU, 4000, 2000, "logs/large", 5000)
    running = [daemon("large", cpu=5, node="node")]
    assert on_node(pod(cpu=4), node(cpu=8), running).daemon_set == "logs/large"


def test_no_daemon_is_blamed_for_other_pods_or_for_a_pod_larger_than_the_node():
    running = [daemon("small", cpu=1, node="node"), pod("other", cpu=5, node="node")]
    assert on_node(pod(cpu=4), node(cpu=8), running) == misfits.NoRoom(CPU, 4000, 2000)
    assert on_new(pod(cpu=9), shape(daemons=(daemon("small"),))) == misfits.NoRoom(CPU, 9000, 7000)


@pytest.mark.parametrize(("namespace", "named"), [("team", True), ("openshift-logging", True), ("rival", False)])
def test_a_pods_event_does_not_name_another_teams_daemon_set(namespace, named):
    large = pod("shipper", gpus=0, cpu=45, namespace=namespace, owner=Owner("DaemonSet", "shipper"))
    cluster = FakeCluster(daemon_sets=(large,)).add(pending_pod(cpu=4)).settle()
    event = public_words(cluster.verdict(), "team", cluster.now)
    assert f"{namespace}/shipper takes 45 CPUs" in cluster.verdict().words(cluster.now)
    assert ("shipper" in event, "takes 45 CPUs" in event) == (named, True)
