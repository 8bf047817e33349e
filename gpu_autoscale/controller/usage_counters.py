"""Counters of what each namespace's pods have held since this replica began to lead."""

from collections.abc import Callable, Iterable, Iterator
from threading import Lock

from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from gpu_autoscale.controller.metrics import PREFIX
from gpu_autoscale.record.book import Book
from gpu_autoscale.record.entries import HOUR, Entry, PodRun

MOST_NAMESPACES, OTHERS = 200, "(others)"


class UsageCounters(Collector):
    def __init__(self, now: Callable[[], float], leading: Callable[[], bool]) -> None:
        self._now, self._leading, self._lock = now, leading, Lock()
        self._counted: dict[str, tuple[float, float]] = {}  # GPU-hours and cost, up to `_at`
        self._rates: dict[str, tuple[float, float]] = {}
        self._at = 0.0

    def follow(self, book: Book, changed: Iterable[Entry]) -> None:
        if self._at and not any(isinstance(each, PodRun) for each in changed):
            return
        with self._lock:
            self._count_up_to(book.at)
            self._rates = {}
            for run in book.pods.values():
                name = (
                    run.namespace if run.namespace in self._counted or len(self._counted) < MOST_NAMESPACES else OTHERS
                )
                self._counted.setdefault(name, (0, 0))
                gpus, price = self._rates.get(name, (0, 0))
                self._rates[name] = (gpus + run.gpus, price + (run.price or 0))

    def stop(self) -> None:
        with self._lock:
            self._counted, self._rates, self._at = {}, {}, 0

    def collect(self) -> Iterator[CounterMetricFamily]:
        if not self._leading():
            self.stop()
        with self._lock:
            self._count_up_to(self._now() if self._at else 0)
            counted = dict(self._counted)
        meanings = {"gpu_hours": "GPU-hours that its pods have held.", "cost": "Those hours, at their nodes' prices."}
        for index, (name, meaning) in enumerate(meanings.items()):
            # Not `namespace`: Prometheus sets that label to the scaler's own.
            family = CounterMetricFamily(f"{PREFIX}project_{name}", meaning, labels=["project"])
            for project, amounts in counted.items():
                family.add_metric([project], amounts[index])
            yield family

    def _count_up_to(self, at: float) -> None:
        hours = max(at - self._at, 0) / HOUR
        for name, (gpus, price) in self._rates.items():
            self._counted[name] = (self._counted[name][0] + gpus * hours, self._counted[name][1] + price * hours)
        self._at = max(at, self._at)
