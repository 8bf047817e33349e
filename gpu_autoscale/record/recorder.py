"""Follows plans, and keeps the record and the projects' copies up to date. Each leadership has one of its own."""

from collections.abc import Iterable

from gpu_autoscale.model.plan import Plan
from gpu_autoscale.model.pods import Pod
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.record.book import advance, resumed
from gpu_autoscale.record.copies import Copies
from gpu_autoscale.record.entries import Entry
from gpu_autoscale.record.keeper import Keeper, Shelf

MOST_UNSAVED = 20_000  # entries, after which a record that cannot be written has a gap


class Recorder:
    def __init__(self, shelf: Shelf, last_led: float, now: float, team_costs: bool = False) -> None:
        """`last_led` is when another leader was last known to run."""
        self.copies = copies = Copies(team_costs)
        self.keeper = Keeper(shelf, lambda part: copies.add(part.pods, part.totals, now))
        head = self.keeper.head
        self.book = resumed(self.keeper.lasting.values(), min(max(head.at, last_led), now) if head.at else 0)
        self._unsaved: dict[str, Entry] = {}
        self._gaps: list[tuple[float, float]] = []

    @property
    def is_far_behind(self) -> bool:
        return len(self._unsaved) > MOST_UNSAVED

    def see(self, snapshot: Snapshot, plan: Plan, now: float, ended: Iterable[Pod] = ()) -> list[Entry]:
        self.book, changed, gap = advance(self.book, snapshot, plan, now, ended)
        self._unsaved |= {each.key: each for each in changed}
        self._gaps += [gap] if gap else []
        return changed

    def interrupt(self, at: float) -> None:
        """No plan can be made from now on."""
        if not self.book.interrupted:
            self.book = self.book._replace(at=max(at, self.book.at), interrupted=True)

    def save(self) -> None:
        """Writes nothing unless something has changed."""
        if self._unsaved or self._gaps or (self.book.at and not self.keeper.head.at):
            self.keeper.save(self._unsaved.values(), self._gaps, self.book.at)
            self.copies.add(self._unsaved.values(), (), self.book.at)
            self._unsaved, self._gaps = {}, []
            self.keeper.tidy(self.book.at)
