"""Keeps the record within its size and its age.

Changes go into one small open object, which also lists the closed ones. Whatever else is written, it counts only once
the open object names it, so a kill between any two writes loses nothing and counts nothing twice.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol

from msgspec.structs import replace

from gpu_autoscale.record.entries import (
    DAY,
    VERSION,
    Closed,
    DamagedRecord,
    Entry,
    Part,
    decode_part,
    encode_part,
    with_entries,
)
from gpu_autoscale.record.totals import Totals, to_store

OPEN = "gpu-autoscale-record"
DETAIL_DAYS, TOTAL_MONTHS = 35, 13
MOST_BYTES = 5 * 2**20  # in base64, and with what a rewrite adds for a moment, that stays under 8 MiB
OPEN_ENTRIES, CLOSED_ENTRIES = 250, 2000
MOST_GAPS = 200


class Shelf(Protocol):
    """Where the objects are stored."""

    def read_all(self) -> Mapping[str, bytes]: ...

    def read(self, name: str) -> bytes: ...

    def add(self, name: str, data: bytes) -> None: ...

    def remove(self, name: str) -> None: ...

    def write_open(self, data: bytes) -> None:
        """Fails if anyone has written it since we last read or wrote it."""


class Keeper:
    def __init__(self, shelf: Shelf, on_part: Callable[[Part], None] = lambda part: None) -> None:
        """Reads the record, and hands each part to `on_part`, oldest first."""
        self._shelf, stored = shelf, shelf.read_all()
        self.head = _readable(stored.get(OPEN)) or Part(version=VERSION)
        self.lasting: dict[str, Entry] = {}
        self._owners: dict[str, Counter[str]] = {}  # for each closed object, its entries by namespace
        for each in self.head.closed:
            if part := _readable(stored.get(each.name)):
                self._owners[each.name] = Counter(entry.namespace for entry in part.entries())
                self._follow(part.entries())
                on_part(part)
        self.head = replace(self.head, closed=[each for each in self.head.closed if each.name in self._owners])
        self._follow(self.head.entries())
        on_part(self.head)
        self._unlisted = stored.keys() - self._owners.keys() - {OPEN}

    def save(self, changed: Iterable[Entry], gaps: Sequence[tuple[float, float]], now: float) -> None:
        changed, head = list(changed), self.head
        entries = list({each.key: each for each in (*head.entries(), *changed)}.values())
        since = head.since or min([now, *(each.start for each in entries if each.namespace == "")])
        head = replace(head, since=since, at=now, gaps=[*head.gaps, *gaps][-MOST_GAPS:])
        if len(entries) > OPEN_ENTRIES or _oldest(entries, now) < now - DETAIL_DAYS * DAY:
            batches = (entries[start : start + CLOSED_ENTRIES] for start in range(0, len(entries), CLOSED_ENTRIES))
            head, entries = replace(head, closed=[*head.closed, *(self._close(each, now) for each in batches)]), []
        self._commit(with_entries(head, entries))
        self._follow(changed)

    def tidy(self, now: float) -> None:
        """Turns detail into totals: what is too old, and then the oldest of the namespaces that have the most.

        Call it after `save`.
        """
        too_large = self._size > MOST_BYTES
        counts = sum(self._owners.values(), Counter[str]()) if too_large else Counter()
        largest = {name for name, count in counts.items() if 2 * count >= max(counts.values())}
        for each in [each for each in self.head.closed if not each.month]:
            giving_way = largest if self._size > 0.9 * MOST_BYTES else set()
            if each.oldest < now - DETAIL_DAYS * DAY or not giving_way.isdisjoint(self._owners[each.name]):
                self._thin(each, giving_way, now)
        oldest_month = month_of(now - (TOTAL_MONTHS * 31) * DAY)
        if any("" < each.month < oldest_month for each in self.head.closed):
            self._commit(replace(self.head, closed=[e for e in self.head.closed if not "" < e.month < oldest_month]))
        self._sweep()

    @property
    def _size(self) -> int:
        return sum(each.size for each in self.head.closed)

    def _follow(self, entries: Iterable[Entry]) -> None:
        for each in entries:
            if each.end:
                self.lasting.pop(each.key, None)
            else:
                self.lasting[each.key] = each

    def _thin(self, closed: Closed, giving_way: set[str], now: float) -> None:
        listed, folded, kept, whole_since = list(self.head.closed), Totals(), [], self.head.whole_since
        before = [each for each in listed[: listed.index(closed)] if not each.month][-1:]
        sources = [*(each for each in before if self._owners[each.name].total() < OPEN_ENTRIES), closed]
        entries = {each.key: each for source in sources for each in self._read(source).entries()}
        for entry in entries.values():
            # A day's worth goes at once, so that an object is not replaced with every write.
            if entry.end and (entry.namespace in giving_way or entry.end < now - (DETAIL_DAYS - 1) * DAY):
                folded.add(entry)
                whole_since = max(whole_since, entry.end)
            elif entry.end or entry == self.lasting.get(entry.key):
                kept.append(entry)
        if len(kept) == len(entries) and closed.oldest >= now - DETAIL_DAYS * DAY:
            return
        replacement = [self._close(kept, now)] if kept else []
        listed = [each for each in listed if each not in sources[:-1]]
        listed[listed.index(closed) : listed.index(closed) + 1] = replacement
        by_month = defaultdict(list)
        for row in folded:
            by_month[month_of(row.day)].append(row)
        for month, rows in by_month.items():
            old = [row for each in listed if each.month == month for row in self._read(each).totals]
            new = self._store(Part(version=VERSION, totals=to_store([*old, *rows])), month=month)
            listed = [new, *(each for each in listed if each.month != month)]
        self._commit(replace(self.head, closed=listed, whole_since=whole_since))
        self._sweep()

    def _read(self, closed: Closed) -> Part:
        return _readable(self._shelf.read(closed.name)) or Part(version=VERSION)

    def _close(self, entries: Sequence[Entry], now: float) -> Closed:
        return self._store(with_entries(Part(version=VERSION), entries), oldest=_oldest(entries, now))

    def _store(self, part: Part, oldest: float = 0, month: str = "") -> Closed:
        data = encode_part(part, level=6)
        name = f"{OPEN}-{hashlib.sha256(data).hexdigest()[:16]}"
        self._shelf.add(name, data)
        self._unlisted.add(name)
        self._owners[name] = Counter(each.namespace for each in part.entries())
        return Closed(name=name, size=len(data), oldest=oldest, month=month)

    def _commit(self, head: Part) -> None:
        self._shelf.write_open(encode_part(head))
        self._unlisted = {*self._unlisted, *(e.name for e in self.head.closed)} - {e.name for e in head.closed}
        self.head = head

    def _sweep(self) -> None:
        """Deletes what the open object does not name. Only after a write of it, which shuts out an earlier leader."""
        for name in sorted(self._unlisted):
            self._shelf.remove(name)
            self._unlisted.discard(name)
            self._owners.pop(name, None)


def month_of(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m}"


def _oldest(entries: Iterable[Entry], now: float) -> float:
    """An entry that lasts counts as ending now. So it is looked at again no later than the one that replaces it."""
    return min((each.end or now for each in entries), default=now)


def _readable(data: bytes | None) -> Part | None:
    with suppress(DamagedRecord):
        return decode_part(data) if data else None
    return None
