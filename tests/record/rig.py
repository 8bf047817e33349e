"""A record that is kept in memory, beside a simulated scaler."""

from gpu_autoscale.cli.input.record import assembled
from gpu_autoscale.controller.record_writer import GAP
from gpu_autoscale.record.recorder import Recorder
from gpu_autoscale.record.statement import Period, statement
from gpu_autoscale.simulator.cluster.clock import Timer
from gpu_autoscale.simulator.cluster.shelf import MemoryShelf
from gpu_autoscale.simulator.replay.scaler import SimulatedScaler


class Killed(Exception):
    pass


class Shelf(MemoryShelf):
    def __init__(self):
        super().__init__()
        self.writes, self.largest = 0, 0
        self.killed_at = None  # the number of the write before which the writer dies

    def add(self, name, data):
        self._count()
        super().add(name, data)
        self.largest = max(self.largest, sum(map(len, self.objects.values())) * 4 // 3)  # in base64

    def remove(self, name):
        self._count()
        super().remove(name)

    def record(self, now):
        return assembled(self.objects, now, now)

    def statement(self, start, end):
        return statement(self.record(end), Period(start, end, 2 * start - end, start), {})

    def _count(self):
        self.writes += 1
        if self.writes == self.killed_at:
            raise Killed


class Recording:
    """As the controller records: it sees every plan, and saves a little later."""

    def __init__(self, clock):
        self.shelf, self._clock = Shelf(), clock
        self.recorder, self._last_led = None, 0
        self._timer = Timer(clock, self._save)

    def see(self, snapshot, plan):
        now = self._clock.now
        self.recorder = self.recorder or Recorder(self.shelf, self._last_led, now)
        self.recorder.see(snapshot, plan, now)
        self._timer.set(now + GAP)

    def kill(self):
        self.recorder, self._last_led = None, self._clock.now

    def _save(self):
        if self.recorder:
            self.recorder.save()


class RecordingScaler(SimulatedScaler):
    def __init__(self, cluster, memory=None):
        super().__init__(cluster, memory)
        self.recording = Recording(cluster.clock)

    def decide(self):
        decided = super().decide()
        self.recording.see(self.cluster.snapshot(self.memory), decided)
        return decided
