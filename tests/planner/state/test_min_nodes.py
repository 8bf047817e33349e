"""Reservations, and how a window is named."""

from gpu_autoscale.model.pools import TimeWindow, Window
from tests.builders import NOW, pool
from tests.planner.fake_cluster import FakeCluster

HOUR = 3600
DEMO = TimeWindow(start=NOW + 5 * HOUR, end=NOW + 9 * HOUR, min_nodes=2, reservation="demo")


def brought_up(cluster, after):
    cluster.wait(after)
    for name in set(cluster.machines) - set(cluster.nodes):
        cluster.join(name)
    return cluster.settle()


def test_reserved_nodes_come_ahead_of_time_stay_through_it_and_go():
    cluster = FakeCluster(pool(reservations=(DEMO,)))
    assert cluster.wait(5 * HOUR - 1201).replicas == {}
    assert cluster.wait(1).replicas == {"whole": 2}
    assert "for reservation demo from" in cluster.said("ScaledUp")[0]
    assert brought_up(cluster, 600).wait(600 + 4 * HOUR - 1).replicas == {"whole": 2}
    assert "for reservation demo from" in cluster.plan.pools[0].node_groups[0].machines[0].reason.words(cluster.now)
    assert (cluster.wait(20).replicas, cluster.made, cluster.plan.wake_at) == ({}, 2, None)


def test_nodes_that_came_early_are_not_given_up_when_the_first_bring_up_turns_out_to_be_quick():
    cluster = FakeCluster(pool(reservations=(DEMO,), idle_timeout=60)).wait(5 * HOUR - 1200)
    assert (brought_up(cluster, 200).wait(1000).made, cluster.replicas) == (2, {"whole": 2})


def test_once_a_bring_up_has_been_timed_nodes_are_added_only_as_early_as_that_needs():
    later = TimeWindow(start=NOW + 20 * HOUR, end=NOW + 21 * HOUR, min_nodes=1, reservation="later")
    cluster = brought_up(FakeCluster(pool(reservations=(DEMO, later))).wait(5 * HOUR - 1200), 400)
    assert cluster.wait(later.start - 601 - cluster.now).replicas == {}
    assert cluster.wait(1).replicas == {"whole": 1}


def test_overlapping_windows_do_not_add_up_and_none_passes_max_nodes():
    def minimum(*sizes):
        windows = tuple(TimeWindow(start=NOW, end=NOW + HOUR, min_nodes=n, reservation=f"r{n}") for n in sizes)
        return FakeCluster(pool(reservations=windows, max_nodes=4)).look().pools[0].min_nodes

    assert (minimum(1, 2), minimum(9)) == (2, 4)


def test_events_name_the_window_in_force_and_the_next():
    open_now = TimeWindow(start=NOW - HOUR, end=NOW + 60, min_nodes=1, reservation="open")
    ended = TimeWindow(start=NOW - 2 * HOUR, end=NOW - HOUR, min_nodes=3, reservation="ended")
    start = int((NOW + 3 * HOUR) % 86_400 // 60)
    daily = Window(days=tuple(range(7)), start=start, end=start + 1, time_zone="UTC", min_nodes=3)
    cluster = FakeCluster(pool(reservations=(DEMO, ended, open_now), schedule=(daily,))).settle()
    assert cluster.said("WindowInForce")[0].startswith("it keeps 1 node for reservation open from")
    assert cluster.said("NextWindow")[0].startswith("next, it will have 3 nodes for the schedule's window from")
