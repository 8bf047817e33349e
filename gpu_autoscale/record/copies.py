"""Each project's own part of the record, as its members may read it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpu_autoscale.record.entries import DAY, VERSION, Entry, Part, PodRun, Total, decode_part, encode_part
from gpu_autoscale.record.keeper import DETAIL_DAYS, TOTAL_MONTHS
from gpu_autoscale.record.totals import Totals, to_store

MOST_ENDED = 100  # pods in a copy; earlier ones are in its totals

Project = tuple[str, str]  # a namespace's name and UID


class Copies:
    """They are held compressed, and the stored ones are never read back."""

    def __init__(self, with_money: bool) -> None:
        self._with_money = with_money
        self._parts: dict[Project, bytes] = {}
        self.changed: set[Project] = set()

    def add(self, entries: Iterable[Entry], totals: Sequence[Total], now: float) -> None:
        runs, rows = defaultdict(list), defaultdict(list)
        for each in entries:
            if isinstance(each, PodRun):
                runs[each.namespace, each.namespace_uid].append(self._public(each))
        for row in totals:
            if row.namespace:
                rows[row.namespace, row.namespace_uid].append(row if self._with_money else replace(row, cost=0))
        for project in runs.keys() | rows.keys():
            old = decode_part(self._parts[project]) if project in self._parts else Part(version=VERSION)
            self._parts[project] = encode_part(_merged(old, runs[project], rows[project], now))
            self.changed.add(project)

    def of(self, project: Project, head: Part) -> bytes:
        part = decode_part(self._parts[project])
        return encode_part(replace(part, since=head.since, gaps=head.gaps))

    def _public(self, run: PodRun) -> PodRun:
        waits = tuple(e if e.public is None else replace(e, message=e.public, public=None) for e in run.waits)
        return replace(run, waits=waits, price=run.price if self._with_money else None)


def _merged(old: Part, runs: Sequence[PodRun], totals: Sequence[Total], now: float) -> Part:
    pods = {each.key: each for each in (*old.pods, *runs)}
    ended, folded = sorted((each for each in pods.values() if each.end), key=lambda each: -each.end), Totals()
    gone = [each for rank, each in enumerate(ended) if rank >= MOST_ENDED or each.end < now - DETAIL_DAYS * DAY]
    for each in gone:
        folded.add(pods.pop(each.key))
    rows = old.totals
    if gone or totals:
        rows = to_store(
            (e for e in (*rows, *totals, *folded) if e.day > now - TOTAL_MONTHS * 31 * DAY), most_workloads=0
        )
    at = max([old.at, *(max(each.start, each.placed_at, each.end) for each in runs)])
    whole_since = max([old.whole_since, *(each.end for each in gone), *(each.day + DAY for each in totals)])
    return Part(version=VERSION, pods=list(pods.values()), totals=rows, at=at, whole_since=min(whole_since, at))
