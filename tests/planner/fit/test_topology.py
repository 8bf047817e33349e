"""What the differential test cannot reach: nodes that do not exist yet, and undoing placements."""

from gpu_autoscale.model.nodes import HOSTNAME, ZONE
from gpu_autoscale.model.pods import PodTerm, Spread
from gpu_autoscale.model.reasons import misfits
from gpu_autoscale.model.selectors import Requirement
from tests.builders import NOW, machine_set, node, pending_pod, pod, pool
from tests.planner.fake_cluster import FakeCluster
from tests.planner.fit.fitting import fitter_of, on_new, on_node, shape

WEB = (Requirement("app", "In", ("web",)),)


def web(name, build=pod, node="", **needs):
    return build(name, labels={"app": "web"}, node=node, needs=needs)


def test_anti_affinity_holds_between_pods_of_one_plan_in_both_directions():
    exclusive, plain = web("exclusive", anti_affinity=(PodTerm(ZONE, WEB),)), web("plain")
    fitter = fitter_of(pods=[exclusive, plain])
    first, second = fitter.new_node("first", shape()), fitter.new_node("second", shape())
    requirements = fitter.requirements_of(exclusive), fitter.requirements_of(plain)
    for placed, other in (requirements, requirements[::-1]):
        fitter.place(placed, first)
        assert fitter.check(other, second) == misfits.AntiAffinityConflict(
            ZONE, "us-east-1a", 1, other is requirements[1]
        )
        fitter.unplace(placed, first)
        assert fitter.check(other, second) is None


def test_a_pod_that_anti_affinity_selects_is_of_another_kind():
    guard = web("guard", node="node", anti_affinity=(PodTerm(HOSTNAME, WEB),))
    fitter = fitter_of([node()], [guard])
    assert fitter.requirements_of(web("selected")).kind != fitter.requirements_of(pod()).kind
    assert (
        fitter.requirements_of(pod(namespace="other", labels={"app": "web"})).kind == fitter.requirements_of(pod()).kind
    )


def test_a_new_node_is_a_domain_until_it_is_dropped():
    here, pending = node(), web("new", spread=(Spread(ZONE, 1, WEB),))
    fitter = fitter_of([here], [web("old", node="node"), pending])
    requirements, simulated = fitter.requirements_of(pending), fitter.existing_node(here)
    elsewhere = fitter.new_node("elsewhere", shape(zone="us-east-1b"))
    assert (
        fitter.check(requirements, simulated).words(NOW)
        == f"its spread over {ZONE} allows a skew of 1, and us-east-1a would have 2"
    )
    assert fitter.check(requirements, elsewhere) is None
    fitter.remove_node(elsewhere)
    assert fitter.check(requirements, simulated) is None


def test_affinity_can_be_met_by_a_daemon_that_will_run_there():
    pending = pod(needs={"affinity": (PodTerm(HOSTNAME, WEB),)})
    assert on_new(pending, shape()) == misfits.AffinityUnmet(HOSTNAME, "new")
    assert on_new(pending, shape(daemons=(web("cache"),))) is None


def test_pods_on_a_starting_node_count_under_the_labels_that_it_will_have():
    pending, expected = web("new", anti_affinity=(PodTerm("late", WEB),)), shape(labels={"late": "x"})
    assert on_node(pending, node(), [web("old", node="node")]) is None
    assert on_node(pending, node(), [web("old", node="node")], expected) == misfits.AntiAffinityConflict("late", "x", 1)


def test_a_plan_adds_a_node_for_each_pod_that_needs_its_own():
    apart = [web(f"web-{index}", pending_pod, anti_affinity=(PodTerm(HOSTNAME, WEB),)) for index in range(3)]
    assert FakeCluster().add(*apart).settle().replicas == {"whole": 3}


def test_a_plan_adds_nothing_for_the_pod_that_no_zone_is_left_for():
    sets = [machine_set("a"), machine_set("b", zone="us-east-1b")]
    apart = [web(f"web-{index}", pending_pod, anti_affinity=(PodTerm(ZONE, WEB),)) for index in range(3)]
    assert FakeCluster(pool(node_groups="ab"), sets=sets).add(*apart).settle().replicas == {"a": 1, "b": 1}
