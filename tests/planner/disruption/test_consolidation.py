"""Emptying part-filled nodes. A test plays the workload's controller and the scheduler itself."""

import math

import pytest
from msgspec.structs import replace

from gpu_autoscale.codec.ours.stored import from_stored, to_stored
from gpu_autoscale.model.actions import Evict, MarkMachine
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.jobs import JobRetries
from gpu_autoscale.model.memory import Memory
from gpu_autoscale.model.nodes import HOSTNAME
from gpu_autoscale.model.pods import DisruptionBudget, GangRef, Owner, PodTerm, Toleration
from gpu_autoscale.model.pools import Mode, SpareSlot, TimeWindow
from gpu_autoscale.model.snapshot import UnavailableApi
from gpu_autoscale.model.storage import Storage, Volume, VolumeClaim
from tests.builders import NOW, machine_set, pending_pod, pod, pool
from tests.planner.fake_cluster import FakeCluster

HOUR = 3600


class DrainingCluster(FakeCluster):
    """An evicted pod terminates until the test ends it."""

    def apply(self, action):
        if isinstance(action, Evict):
            self.change(self.pods, action.name, deleting=True)
            self.writes.append(action)
            return True
        return super().apply(action)

    @property
    def evicted(self):
        return [write.name for write in self.writes if isinstance(write, Evict)]

    def move(self, name, to):
        old = self.pods.pop(name)
        return self.add(replace(old, name=f"{name}-new", uid=f"{name}-new", node=to, deleting=False, created=self.now))


def movable(name, node, gpus=1, workload=None, kind="ReplicaSet", **fields):
    return pod(name, gpus, **{"node": node, "owner": Owner(kind, workload or name), "safe_to_evict": True, **fields})


def two_nodes(spec=None, sets=None, **fields):
    """Node a has a pod that has not agreed to move, and node b has pod web."""
    cluster = DrainingCluster(pool(**{"consolidate_after": HOUR, **(spec or {})}), sets=sets)
    return cluster.running("a").running("b").add(pod("fixed", node="a"), movable("web", "b", **fields))


def budget(name="pdb", allowed=0):
    return DisruptionBudget(namespace="team", name=name, selector=(), disruptions_allowed=allowed)


def test_a_node_is_tainted_drained_and_removed_in_that_order():
    cluster = two_nodes().wait(HOUR - 1)
    assert not cluster.has_removal_taint("b")
    assert cluster.wait(2).has_removal_taint("b") and not cluster.evicted
    assert cluster.wait(3).evicted == ["web"]
    assert "evicted to consolidate pool tuning" in cluster.said("EvictedToConsolidate")[0]
    assert not any(isinstance(write, MarkMachine) for write in cluster.writes)
    assert list(cluster.move("web", "a").wait(5).nodes) == ["a"]
    assert cluster.replicas == {"whole": 1} and "have moved to other nodes" in cluster.said("ScaledDown")[0]


def test_nothing_moves_in_a_pool_that_has_not_asked():
    assert not two_nodes({"consolidate_after": None}).wait(48 * HOUR).evicted


@pytest.mark.parametrize(
    "fields",
    [
        {"safe_to_evict": None},
        {"safe_to_evict": False},
        {"owner": None},
        {"kind": "RayCluster"},
        {"gang": GangRef("Volcano", "pair")},
        {"provisioning_request": "booked"},
        {"kind": "StatefulSet", "labels": {"leaderworkerset.sigs.k8s.io/name": "llama"}},
        {"needs": {"tolerations": (Toleration(operator="Exists"),)}},
        {"gpus": 0, "visible_devices": "all"},
        {"gpus": 4},
        {"cpu": 47},
        {"needs": {"node_selector": FrozenMap({HOSTNAME: "b"})}},
        {"needs": {"anti_affinity": (PodTerm(HOSTNAME, (), ("team",)),)}},
    ],
    ids=str,
)
def test_a_pod_that_has_not_agreed_or_fits_nowhere_else_stays(fields):
    cluster = two_nodes(**fields).wait(48 * HOUR)
    assert not cluster.evicted and not cluster.said("RemovalStarted")


@pytest.mark.parametrize("neighbour", [pod("bare", node="b"), pod("cpu-only", gpus=0, node="b")], ids=lambda p: p.name)
def test_one_pod_that_may_not_move_keeps_them_all(neighbour):
    assert not two_nodes().add(neighbour).wait(48 * HOUR).evicted


@pytest.mark.parametrize(
    "spec",
    [
        {"min_nodes": 2},
        {"spare_gpus": 3},
        {"mode": Mode.ADVISE},
        {"mode": Mode.GROW_ONLY},
        {"paused": True},
        {"hourly_price": 0},
    ],
    ids=str,
)
def test_nothing_moves_without_a_saving(spec):
    assert not two_nodes(spec).wait(48 * HOUR).evicted


def test_spare_gpus_that_are_still_there_afterwards_allow_the_move():
    assert two_nodes({"spare_gpus": 2}).wait(2 * HOUR).evicted == ["web"]


@pytest.mark.parametrize("hold", [{"scale_down_disabled": True}, {"cordoned": True}, {"hold_until": math.inf}], ids=str)
def test_a_held_node_is_not_drained(hold):
    cluster = two_nodes()
    cluster.change(cluster.nodes, "b", **hold)
    assert not cluster.wait(48 * HOUR).evicted


def test_nothing_moves_off_a_machine_that_could_not_be_removed():
    cluster = two_nodes()
    cluster.change(cluster.machines, "a", goes_first=True)
    assert not cluster.wait(48 * HOUR).evicted


def test_a_full_node_goes_too_if_its_pods_fit_elsewhere():
    cluster = two_nodes(gpus=2).running("c").add(movable("other", "b", gpus=2), pod("c1", 2, node="c"))
    assert sorted(cluster.wait(2 * HOUR).evicted) == ["other", "web"]


@pytest.mark.parametrize(("mode", "moved"), [("ReadWriteOnce", False), ("ReadWriteMany", True)])
def test_pods_that_share_a_volume_move_only_if_it_can_be_on_several_nodes(mode, moved):
    claim = VolumeClaim(namespace="team", name="data", volume="disk", access_modes=frozenset({mode}))
    cluster = two_nodes(volume_claims=("data",)).add(movable("other", "b", volume_claims=("data",)))
    cluster.extra["storage"] = Storage(claims={"team/data": claim}, volumes={"disk": Volume(name="disk")})
    assert bool(cluster.wait(2 * HOUR).evicted) == moved


@pytest.mark.parametrize(("gpus", "waits"), [(4, True), (1, False)])
def test_another_pools_idle_node_is_waited_for_only_if_the_pod_fits_it(gpus, waits):
    cluster = two_nodes(sets=[machine_set(), machine_set("other")], gpus=2).running("idle", "other", gpus=gpus)
    cluster.pools.append(pool("other", ("other",), idle_timeout=3 * HOUR))
    assert (not cluster.wait(2 * HOUR).evicted) == waits


def test_an_idle_node_is_no_destination():
    cluster = two_nodes({"idle_timeout": 100 * HOUR})
    del cluster.pods["fixed"]
    assert not cluster.wait(48 * HOUR).evicted


def test_it_waits_for_an_idle_node_to_go_since_the_scheduler_might_use_it():
    cluster = two_nodes({"idle_timeout": 2 * HOUR}).running("idle")
    assert not cluster.wait(2 * HOUR - 1).evicted
    assert cluster.wait(20).evicted == ["web"]


@pytest.mark.parametrize(("allowed", "moved"), [(None, True), (2, True), (1, False), (0, False)])
def test_a_job_must_survive_the_eviction_of_all_its_pods(allowed, moved):
    cluster = two_nodes(kind="Job", workload="tune").add(movable("second", "b", kind="Job", workload="tune"))
    cluster.extra["jobs"] = [JobRetries(namespace="team", name="tune", evictions_allowed=allowed)]
    assert bool(cluster.wait(2 * HOUR).evicted) == moved


def test_a_job_that_cannot_be_read_is_not_moved():
    cluster = two_nodes(kind="Job")
    assert not cluster.wait(2 * HOUR).evicted
    cluster.extra["jobs"] = [JobRetries(namespace="team", name="web", evictions_allowed=None)]
    cluster.extra["unavailable"] = [UnavailableApi("jobs.batch")]
    assert not cluster.wait(2 * HOUR).evicted


def test_a_budget_holds_the_move_without_restarting_the_clock():
    cluster = two_nodes()
    cluster.extra["budgets"] = [budget()]
    assert not cluster.wait(2 * HOUR).said("RemovalStarted")
    cluster.extra["budgets"] = [budget(allowed=1)]
    assert cluster.wait(5).evicted == ["web"]
    cluster.extra["budgets"] = [budget()]  # used up by our own eviction
    assert list(cluster.wait(5).move("web", "a").wait(5).nodes) == ["a"]


def test_a_pod_with_two_budgets_is_not_tried():
    cluster = two_nodes()
    cluster.extra["budgets"] = [budget("one", 1), budget("two", 1)]
    assert not cluster.wait(2 * HOUR).said("RemovalStarted")


def test_the_clock_restarts_when_the_room_goes_for_a_while():
    cluster = two_nodes().wait(HOUR - 60).add(pod("short", 3, node="a")).wait(30)
    del cluster.pods["short"]
    assert not cluster.wait(HOUR - 1).evicted
    assert cluster.wait(10).evicted == ["web"]


def test_a_pod_that_came_later_gets_the_whole_time_too():
    cluster = two_nodes().wait(HOUR - 60)
    assert not cluster.add(movable("late", "b", created=cluster.now)).wait(HOUR - 1).evicted
    assert sorted(cluster.wait(10).evicted) == ["late", "web"]


def test_none_starts_while_a_pod_waits_for_the_pool():
    cluster = two_nodes({"max_nodes": 2}).add(pending_pod("wide", gpus=4))
    assert not cluster.wait(2 * HOUR).evicted
    cluster.pods["wide"] = pending_pod("wide", gpus=16)  # which no node of the pool could ever hold
    assert cluster.wait(10).evicted == ["web"]


def test_one_node_goes_at_a_time_and_the_one_with_fewer_pods_first():
    cluster = two_nodes().running("c").running("d").add(movable("c1", "c"), movable("c2", "c"), pod("d1", node="d"))
    assert cluster.wait(HOUR + 20).evicted == ["web"]
    assert cluster.move("web", "a").wait(20).evicted == ["web", "c1", "c2"]


def test_many_nodes_without_consent_do_not_hide_one_that_has_it():
    cluster = two_nodes({"max_nodes": 200})
    for number in range(150):
        cluster.running(f"a{number}").add(pod(f"fixed{number}", node=f"a{number}"))
    assert cluster.wait(HOUR + 20).evicted == ["web"]


def test_two_pools_never_empty_their_nodes_into_each_other():
    pools = [pool(name, (name,), consolidate_after=HOUR) for name in ("one", "two")]
    cluster = DrainingCluster(*pools, sets=[machine_set("one"), machine_set("two")])
    cluster.running("a", "one").running("b", "two").add(movable("first", "a"), movable("second", "b"))
    assert cluster.wait(HOUR + 20).evicted == ["first"]


def test_a_workload_is_not_moved_twice_within_the_time():
    cluster = two_nodes().running("c").add(movable("twin", "c", workload="web"))
    assert cluster.wait(HOUR + 20).evicted == ["web"]
    assert cluster.move("web", "a").wait(HOUR - 30).evicted == ["web"]
    assert cluster.wait(60).evicted == ["web", "twin"]


def test_a_pod_gets_its_whole_grace_period_and_holds_up_no_idle_node():
    cluster = two_nodes(grace_seconds=2 * HOUR).running("c").add(pod("full", 4, node="c")).wait(HOUR + 5)
    cluster.add(movable("web-new", "a", workload="web", created=cluster.now))
    del cluster.pods["full"]
    assert list(cluster.wait(2 * HOUR - 10).nodes) == ["a", "b"] and cluster.has_removal_taint("b")
    del cluster.pods["web"]
    assert list(cluster.wait(5).nodes) == ["a"]


def test_replicas_stay_until_the_replacement_is_bound_even_past_the_idle_timeout():
    cluster = two_nodes({"idle_timeout": 60}).wait(HOUR + 5)
    web = cluster.pods.pop("web")
    assert cluster.wait(300).replicas == {"whole": 2}
    assert cluster.add(web).move("web", "a").wait(5).replicas == {"whole": 1}


def test_with_no_replacement_the_taint_is_lifted_and_the_node_gets_its_idle_timeout():
    cluster = two_nodes().wait(HOUR + 5)
    del cluster.pods["web"]
    assert not cluster.wait(700).has_removal_taint("b") and cluster.replicas == {"whole": 2}
    assert "were not gone, and their replacements bound, in time" in cluster.said("ConsolidationFailed")[0]
    assert cluster.wait(HOUR).replicas == {"whole": 1}


def test_a_replacement_that_finds_no_room_gets_its_node_back_and_the_pool_backs_off():
    cluster = two_nodes().wait(HOUR + 5)
    for pause in (HOUR, 2 * HOUR, 4 * HOUR):
        evictions = len(cluster.evicted)
        cluster.pods["web"] = pending_pod("web", owner=Owner("ReplicaSet", "web"), safe_to_evict=True)
        cluster.add(pod("newcomer", 3, node="a")).settle()
        assert not cluster.has_removal_taint("b") and cluster.replicas == {"whole": 2}
        del cluster.pods["newcomer"]
        assert len(cluster.add(movable("web", "b", created=cluster.now)).wait(pause - 1).evicted) == evictions
        assert len(cluster.wait(10).evicted) == min(evictions + 1, 3)
    assert len(cluster.wait(100 * HOUR).evicted) == 3
    assert len(cluster.add(pod("more", node="a")).wait(10).evicted) == 4


def test_a_replacement_that_names_the_same_node_is_not_evicted_again():
    cluster = two_nodes().wait(HOUR + 5).move("web", "b").wait(600)
    assert cluster.evicted == ["web"] and not cluster.has_removal_taint("b")


@pytest.mark.parametrize(
    "change",
    [
        lambda cluster: cluster.add(pod("late", node="b")),
        lambda cluster: cluster.add(pod("takes-the-room", 3, node="a")),
        lambda cluster: cluster.change(cluster.pods, "web", safe_to_evict=False),
        lambda cluster: cluster.change(cluster.nodes, "b", scale_down_disabled=True),
        lambda cluster: cluster.extra.update(budgets=[budget()]),
        lambda cluster: cluster.pools.__setitem__(0, pool()),
        lambda cluster: cluster.pools.clear(),
    ],
    ids=["late pod", "no room", "consent withdrawn", "hold", "budget", "turned off", "pool deleted"],
)
def test_everything_is_checked_again_between_the_taint_and_the_evictions(change):
    cluster = two_nodes().wait(HOUR + 1)
    assert cluster.has_removal_taint("b")
    change(cluster)
    assert not cluster.wait(600).evicted and not cluster.has_removal_taint("b")


def test_the_next_leader_finishes_the_drain_from_what_is_stored():
    cluster = two_nodes().wait(HOUR + 5)
    cluster.memory = from_stored(to_stored(Memory(groups=cluster.memory.groups)), Memory)
    assert "web" not in str(to_stored(cluster.memory))  # other tenants can read it
    assert list(cluster.move("web", "a").wait(5).nodes) == ["a"]


def test_a_leader_without_the_record_lifts_the_taint():
    cluster = two_nodes().wait(HOUR + 1)
    cluster.memory = Memory()
    assert not cluster.wait(600).has_removal_taint("b") and not cluster.evicted


def two_pools(room, jobs=(), **fields):
    """Pools east and west have a node with one pod each, and the node `home` has room for so many."""
    names = ("east", "west", "home")
    pools = [pool(name, [name], consolidate_after=None if name == "home" else HOUR) for name in names]
    cluster = DrainingCluster(*pools, sets=[machine_set(name) for name in names], jobs=jobs)
    for name in names:
        cluster.running(name, name, gpus=4 if name == "home" else 1)
    cluster.add(movable("east", "east", **fields), movable("west", "west", **fields))
    return cluster.add(pod("fixed", 4 - room, node="home"))


def test_two_pools_do_not_both_spend_a_jobs_only_retry():
    job = JobRetries(namespace="team", name="train", evictions_allowed=1, limited_by="backoffLimit")
    assert two_pools(2, [job], workload="train", kind="Job").wait(HOUR + 60).evicted == ["east"]


def test_room_stays_taken_until_a_late_replacement_has_come():
    cluster = two_pools(1, kind="StatefulSet").wait(HOUR + 5)
    del cluster.pods["east"]
    assert cluster.wait(300).evicted == ["east"]


def test_the_next_pool_moves_once_the_first_replacement_is_bound():
    assert two_pools(2).wait(HOUR + 5).move("east", "home").wait(10).evicted == ["east", "west"]


def test_a_pod_that_names_its_node_is_never_moved():
    assert not two_nodes(pinned=True).wait(10 * HOUR).evicted


def test_a_pod_that_came_back_is_not_moved_again():
    assert two_nodes().wait(HOUR + 5).move("web", "b").wait(100 * HOUR).evicted == ["web"]


@pytest.mark.parametrize(("steer", "evicted"), [(True, ["web"]), (False, [])])
def test_a_pod_is_moved_only_if_the_scheduler_will_keep_it_out_of_a_spare_slot(steer, evicted):
    cluster = two_nodes({"spare_slots": (SpareSlot(gpus=4),), "min_nodes": 2, "steer": steer}).running("slot")
    assert cluster.wait(HOUR + 5).evicted == evicted


@pytest.mark.parametrize("bought", [False, True])
def test_a_move_that_saved_nothing_backs_off(bought):
    cluster = two_nodes({"spare_slots": (SpareSlot(gpus=4),)}).running("slot").wait(HOUR + 5)
    cluster.move("web", "slot")  # the slot is made good on the emptied node, or on a new one
    (cluster.running("a-new") if bought else cluster).wait(10)
    assert ("b" in cluster.machines) != bought
    assert cluster.memory.groups["whole"].consolidation.backoff.failures == 1


def test_no_node_is_emptied_just_before_a_reservation_needs_it():
    window = TimeWindow(start=NOW + 2 * HOUR, end=NOW + 3 * HOUR, min_nodes=2, reservation="launch")
    cluster = two_nodes({"reservations": (window,)})
    assert not cluster.wait(3 * HOUR - 1).evicted and cluster.wait(10).evicted


def test_an_empty_node_that_a_minimum_keeps_is_a_destination():
    pools = pool("large", ["large"], consolidate_after=HOUR), pool("small", ["small"], min_nodes=1)
    cluster = DrainingCluster(*pools, sets=[machine_set("large"), machine_set("small")])
    cluster.running("large", "large").running("small", "small", gpus=1).add(movable("web", "large"))
    assert cluster.wait(HOUR + 5).move("web", "small").wait(10).replicas == {"small": 1}
