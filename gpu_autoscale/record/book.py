"""The entries that last, and the pure step from one plan to the next."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpu_autoscale.model.base import EMPTY
from gpu_autoscale.model.plan import Plan
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.record.entries import Entry, MachineLife, PodRun
from gpu_autoscale.record.machines import lives_after
from gpu_autoscale.record.pods import identity, runs_after
from gpu_autoscale.record.sighting import Sighting

SHORTEST_GAP = 30  # seconds; a change of leader takes less


class Book(NamedTuple):
    at: float = 0  # when it was last known to be true
    machines: Mapping[str, MachineLife] = EMPTY
    pods: Mapping[str, PodRun] = EMPTY
    raised_for: Mapping[str, str] = EMPTY
    lowered_for: Mapping[str, str] = EMPTY
    just_ended: frozenset[str] = frozenset()  # pods
    interrupted: bool = False  # nobody has looked since `at`


class Turn(NamedTuple):
    book: Book
    changed: list[Entry]
    gap: tuple[float, float] | None


def resumed(lasting: Iterable[Entry], at: float) -> Book:
    entries = list(lasting)
    machines = {each.name: each for each in entries if isinstance(each, MachineLife)}
    return Book(at, machines, {identity(each): each for each in entries if isinstance(each, PodRun)}, interrupted=True)


def advance(book: Book, snapshot: Snapshot, plan: Plan, now: float, ended: Iterable[Pod] = ()) -> Turn:
    """`ended` has the pods that have ended on a node since the plan before."""
    now = gone_at = max(round(now, 1), book.at)
    gap = (book.at, now) if book.interrupted and book.at and now - book.at >= SHORTEST_GAP else None
    if book.interrupted and book.at:
        gone_at = book.at if gap else round((book.at + now) / 2, 1)
    raised, lowered = dict(book.raised_for), dict(book.lowered_for)
    for resize in plan.resizes:
        (raised if resize.after > resize.before else lowered)[resize.node_group.name] = resize.reason.words(now)
    news = {} if book.interrupted else {each.uid: each for each in ended if each.uid not in book.just_ended}
    seen = Sighting(snapshot, plan, now, book.at, gone_at, raised, lowered, news)

    lives = list(lives_after(book.machines, seen))
    failed = [each.name for each in lives if _has_just_failed(each, book) and each.name in seen.placed]
    runs = list(runs_after(book.pods, failed, seen))
    in_use = {each.node for each in runs if each.node}
    lives = [replace(each, used=True) if each.node in in_use and not each.used else each for each in lives]

    changed: list[Entry] = [each for each in lives if each is not book.machines.get(each.name)]
    changed += [each for each in runs if each is not book.pods.get(identity(each))]
    machines, pods = {e.name: e for e in lives if not e.end}, {identity(e): e for e in runs if not e.end}
    just_ended = frozenset(each.uid for each in runs if each.end)
    return Turn(Book(now, machines, pods, raised, lowered, just_ended), changed, gap)


def _has_just_failed(life: MachineLife, book: Book) -> bool:
    before = book.machines.get(life.name)
    return bool(life.failure) and not (before and before.failure)
