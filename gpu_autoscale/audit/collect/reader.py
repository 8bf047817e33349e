"""Queries about one day, and a loop over a window's days."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from gpu_autoscale.audit.collect import queries
from gpu_autoscale.audit.collect.prometheus import PARALLEL_QUERIES, InstantSample, Merge, Prometheus
from gpu_autoscale.audit.history.records import USAGE_STEP
from gpu_autoscale.audit.history.series import LONGEST_SCRAPE_INTERVAL, MinuteSeries, Samples, scrape_interval, trace
from gpu_autoscale.audit.history.window import AuditWindow
from gpu_autoscale.model.base import Labels

Result = TypeVar("Result")
MARGIN = LONGEST_SCRAPE_INTERVAL + 1  # minutes read on either side, so that a sample from just before midnight counts


class DayReader:
    def __init__(self, source: Prometheus, window: AuditWindow, day: range) -> None:
        self.day = day
        self.length = len(day)
        self._source = source
        self._window = window

    def over_day(self, query: Callable[[int], str], merge: Merge = max, margin: int = 0) -> list[InstantSample]:
        return self._source.over_time(query, self.length + margin, self._window.time(self.day.stop), merge)

    def series(self, metric: str, *matchers: str) -> list[Labels]:
        """The labels of each series that existed during the day, and perhaps of a few that were near it."""
        start, end = self._window.time(self.day.start - MARGIN), self._window.time(self.day.stop)
        return self._source.series(queries.selector(metric, *matchers), start, end)

    def latest(self, metric: str, *matchers: str) -> list[InstantSample]:
        return self.over_day(lambda minutes: queries.latest(metric, minutes, *matchers), lambda _, last: last, MARGIN)

    def samples(self, query: str, margin: int = MARGIN) -> list[Samples]:
        """Minute by minute, from a little before the day until a little after."""
        return self._source.history(query, self._window, range(self.day.start - margin, self.day.stop + margin))

    def traces(self, query: str) -> list[tuple[Labels, MinuteSeries]]:
        answer = self.samples(query)
        interval = scrape_interval(answer)
        return [(series.labels, found) for series in answer if (found := trace(series, interval, self.day))]

    def usage(self, query: str) -> list[Samples]:
        return self._source.history(query, self._window, self.day[::USAGE_STEP])


def each_day(source: Prometheus, window: AuditWindow, read: Callable[[DayReader], Result]) -> Iterator[Result]:
    """The days in order. A few are read ahead, and no more, so that memory does not grow with the window."""
    with ThreadPoolExecutor(PARALLEL_QUERIES) as threads:
        ahead: deque[Future[Result]] = deque()
        try:
            for day in window.days():
                ahead.append(threads.submit(read, DayReader(source, window, day)))
                if len(ahead) == PARALLEL_QUERIES:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        except (Exception, KeyboardInterrupt):
            source.cancel()
            raise
