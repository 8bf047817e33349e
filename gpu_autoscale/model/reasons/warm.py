"""Capacity that is kept warm: windows with a higher minimum, and spare slots."""

from gpu_autoscale.model.pools import SpareSlot, TimeWindow
from gpu_autoscale.model.reasons import Problem, Reason
from gpu_autoscale.model.reasons.misfits import amount_words
from gpu_autoscale.model.text import count, format_time


def window_words(window: TimeWindow) -> str:
    """The times are absolute, so that an Event or a status that has them stays true."""
    name = f"reservation {window.reservation}" if window.reservation else "the schedule's window"
    return f"{name} from {format_time(window.start)} to {format_time(window.end)}"


def slot_words(slot: SpareSlot) -> str:
    return amount_words(slot.resource, slot.gpus) if slot.resource else count(slot.gpus, "GPU")


class WindowInForce(Reason, frozen=True):
    window: TimeWindow

    def words(self, now: float) -> str:
        return f"it keeps {count(self.window.min_nodes, 'node')} for {window_words(self.window)}"


class NextWindow(Reason, frozen=True):
    window: TimeWindow

    def words(self, now: float) -> str:
        return f"next, it will have {count(self.window.min_nodes, 'node')} for {window_words(self.window)}"


class BelowSpareSlots(Reason, frozen=True):
    slot: SpareSlot

    def words(self, now: float) -> str:
        return f"the pool should have {count(self.slot.count, 'spare slot')} of {slot_words(self.slot)} on one node"


class SpareSlotFitsNoNode(Problem, frozen=True):
    slot: SpareSlot

    def words(self, now: float) -> str:
        return f"spec.spareSlots asks for {slot_words(self.slot)} on one node, which no node of the pool offers"


class SpareSlotsShort(Reason, frozen=True):
    slot: SpareSlot
    missing: int
    because: Reason

    def words(self, now: float) -> str:
        missing = count(self.missing, "spare slot")
        return f"it lacks {missing} of {slot_words(self.slot)}: {self.because.words(now)}"
