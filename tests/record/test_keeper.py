"""The record's size and age, and a kill between any two writes."""

import random

import pytest
from msgspec.structs import replace

from gpu_autoscale.model.errors import UserError
from gpu_autoscale.record import keeper
from gpu_autoscale.record.entries import DAY, HOUR, MachineLife, Part, PodRun, Rate, encode_part
from gpu_autoscale.record.keeper import OPEN, Keeper
from tests.builders import NOW
from tests.record.rig import Killed, Shelf


@pytest.fixture(autouse=True)
def small(monkeypatch):
    for name, value in {"OPEN_ENTRIES": 10, "CLOSED_ENTRIES": 30}.items():
        monkeypatch.setattr(keeper, name, value)


def run(number, at, namespace="team", end=True):
    uid = f"{random.Random(number).getrandbits(256):x}"
    times = {"start": at, "placed_at": at, "end": at + HOUR if end else 0}
    return PodRun(namespace=namespace, name=f"job-{number}", uid=uid, pool="a", gpus=1, owners=("Job/j",), **times)


def life(number, at, end=True):
    times = {"start": at, "end": at + HOUR if end else 0, "rates": (Rate(at=at, price=2),)}
    return MachineLife(name=f"m{number}", pool="a", node_group="a", gpus=1, **times)


def save(book, entries, now):
    book.save(entries, [], now)
    book.tidy(now)


def daily(book, days):
    """Each day, three machines and three pods for an hour. They are saved as they start, and again as they end."""
    for day in days:
        at = NOW + day * DAY
        for ended in (False, True):
            entries = [make(3 * day + n, at, end=ended) for n in range(3) for make in (run, life)]
            save(book, entries, at + ended * HOUR)


def test_detail_goes_after_35_days_and_totals_after_13_months():
    shelf, end = Shelf(), NOW + 500 * DAY
    daily(Keeper(shelf), range(500))
    record = shelf.record(end)
    assert end - 36 * DAY <= min(each.start for each in record.pods) < end - 33 * DAY
    assert shelf.statement(end - 390 * DAY - end % DAY, end).cost == 390 * 6
    assert min(each.day for each in record.totals) > end - 15 * 30 * DAY


def test_a_flood_of_pods_pushes_out_only_its_own_detail(monkeypatch):
    monkeypatch.setattr(keeper, "MOST_BYTES", 20_000)
    shelf = Shelf()
    book = Keeper(shelf)
    save(book, [run(0, NOW, "quiet"), life(0, NOW)], NOW + HOUR)
    for start in range(1, 2001, 20):
        save(book, [run(n, NOW + start, "flood") for n in range(start, start + 20)], NOW + HOUR + start)
    record = shelf.record(NOW + DAY)
    assert shelf.largest < 1.6 * keeper.MOST_BYTES
    assert (record.pods[0].namespace, len(record.machines)) == ("quiet", 1) and 100 < len(record.pods) < 1000
    held = {each.name: each.gpu_hours for each in shelf.statement(NOW - DAY, NOW + DAY).namespaces}
    assert held == {"flood": 2000, "quiet": 1}


def test_a_kill_between_any_two_writes_loses_nothing_and_counts_nothing_twice():
    before = Shelf()
    daily(Keeper(before), range(40))
    for write in range(1, 25):
        shelf = Shelf()
        shelf.objects, shelf.killed_at, book = dict(before.objects), write, None
        for day in range(40, 50):
            try:
                daily(book := book or Keeper(shelf), [day])
            except Killed:
                daily(book := Keeper(shelf), [day])
        report = shelf.statement(NOW - DAY, NOW + 51 * DAY)
        assert shelf.writes > write and (report.cost, report.namespaces[0].gpu_hours) == (300, 150)
        assert shelf.objects.keys() == {OPEN, *(each.name for each in book.head.closed)}


def test_a_machine_that_lasts_for_months_stays_whole():
    shelf = Shelf()
    book, lasting = Keeper(shelf), life(-1, NOW, end=False)
    save(book, [lasting], NOW)
    daily(book, range(80))
    assert list(Keeper(shelf).lasting.values()) == [lasting]
    save(book, [replace(lasting, end=NOW + 80 * DAY)], NOW + 80 * DAY)
    daily(book, range(80, 160))
    assert shelf.statement(NOW - DAY, NOW + 161 * DAY).cost == 160 * 6 + 80 * 48
    assert not Keeper(shelf).lasting


def test_the_scaler_carries_on_without_a_damaged_part():
    shelf = Shelf()
    daily(Keeper(shelf), range(6))
    shelf.objects[next(name for name in shelf.objects if name != OPEN)] = b"junk"
    with pytest.raises(UserError, match="damaged"):
        shelf.record(NOW)
    daily(Keeper(shelf), [6])
    assert 0 < shelf.statement(NOW - DAY, NOW + 8 * DAY).cost < 42


def test_a_later_releases_record_is_left_alone():
    shelf = Shelf()
    shelf.write_open(encode_part(Part(version=2)))
    with pytest.raises(UserError, match="version 2"):
        Keeper(shelf)
