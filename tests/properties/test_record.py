"""The report's total against the simulated cloud's own bill, in the random histories."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.machines import Instance
from tests.builders import NOW
from tests.properties.fault_injector import FaultInjector, FaultyScaler
from tests.properties.invariant_checker import InvariantChecker
from tests.properties.test_invariants import COUNT, FIRST
from tests.properties.world import FAULT_PERIOD, HOUR, World
from tests.record.rig import Recording

PRICE = 10
END = NOW + FAULT_PERIOD + 6 * HOUR


class Scaler(FaultyScaler):
    def __init__(self, faults, checker):
        super().__init__(faults, checker)
        self.recording = Recording(self.cluster.clock)

    def decide(self):
        decided = super().decide()
        self.recording.see(self._checker.last_snapshot, decided)
        return decided

    def _crash(self):
        super()._crash()
        self.recording.kill()


def billed_and_reported(seed):
    world, stopped = World(seed), Counter()
    for pool in list(world.cluster.pools.values()):
        world.cluster.pools.put(replace(pool, hourly_price=PRICE, hourly_prices=FrozenMap()))
    scaler = Scaler(FaultInjector(world), InvariantChecker(world))

    def count_stops(before, after):
        was, is_ = (bool(each) and each.instance is Instance.STOPPED for each in (before, after))
        stopped[(after or before).name] += (is_ - was) * (END - world.clock.now) / HOUR

    world.cluster.machines.watch(count_stops)
    for at in random.Random(seed).sample(range(60, FAULT_PERIOD), 3):
        world.clock.at(NOW + at, scaler._crash)
    world.clock.run_until(END)
    in_pools = {name: each for name, each in world.cloud.billing.items() if world.pool_of(name.rpartition("-")[0])}
    billed = PRICE * sum(each.hours(END) - stopped[name] for name, each in in_pools.items())
    return billed, scaler.recording.shelf.statement(NOW, END)


def test_the_total_is_the_clouds_bill():
    bills, errors = [], []
    for seed in range(FIRST, FIRST + COUNT // 2):
        billed, report = billed_and_reported(seed)
        assert sum(each.cost for each in report.namespaces) + report.unassigned_cost == pytest.approx(report.cost)
        bills.append(billed)
        errors.append(abs(report.cost - billed))
    assert sum(errors) < 0.001 * sum(bills)
