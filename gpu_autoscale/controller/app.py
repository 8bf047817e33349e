"""Puts the scaler together, starts its threads, and stops them in order."""

import gc
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import structlog

from gpu_autoscale import __version__
from gpu_autoscale.cluster.api import Api, ManagementApi
from gpu_autoscale.cluster.cache import Cache
from gpu_autoscale.cluster.clock import SteadyClock, uptime
from gpu_autoscale.cluster.lease import Election, Lease
from gpu_autoscale.cluster.permissions import require_rights
from gpu_autoscale.cluster.writer import Writer
from gpu_autoscale.codec import kinds
from gpu_autoscale.controller import record_writer
from gpu_autoscale.controller.event_recorder import EventRecorder
from gpu_autoscale.controller.loop import Loop
from gpu_autoscale.controller.metrics import Metrics
from gpu_autoscale.controller.publisher import Publisher
from gpu_autoscale.controller.reporter import Reporter
from gpu_autoscale.controller.server import ProbeServer
from gpu_autoscale.controller.settings import Settings
from gpu_autoscale.controller.steps import Applier
from gpu_autoscale.controller.summary_publisher import GAP, SummaryPublisher
from gpu_autoscale.controller.trigger import Trigger
from gpu_autoscale.controller.usage_counters import UsageCounters
from gpu_autoscale.controller.write_queue import WriteQueue
from gpu_autoscale.model.errors import UserError

STUCK_TIMEOUT = 300  # seconds without a turn of the loop, after which the kubelet should restart us
FLUSH_TIMEOUT = 2.0

log = structlog.get_logger()


class App:
    def __init__(self, api: Api, settings: Settings) -> None:
        self.stopping = threading.Event()
        self._api, self._settings, self._dry_run = api, settings, settings.dry_run
        # Not the context's namespace: a run from a laptop must compete for the same Lease as the one in the cluster.
        self._namespace = home = settings.namespace or (api.namespace if api.credentials.in_pod else kinds.HOME)
        self._clock, self._trigger = SteadyClock(), Trigger(for_summary=settings.summary)
        management = ManagementApi(settings.management_kubeconfig) if settings.management_kubeconfig else None
        self._cache = cache = Cache(api, home, self._on_change, self.stopping, management)
        plan_now = partial(self._trigger.wake_in, 0)
        scaler_lease = Lease(api, home, kinds.SCALER_LEASE)
        if settings.dry_run:
            election = Election(Lease(api, home, kinds.ADVISOR_LEASE), plan_now, scaler_lease)
        else:
            election = Election(scaler_lease, plan_now)
        self._election = election
        self._metrics = Metrics(self._clock.now, lambda: election.leading, lambda: cache.fresh, settings.dry_run)
        for each in filter(None, (api, management)):
            each.on_error = self._metrics.api_failed
        status, events = WriteQueue("status", gap=0), WriteQueue("an Event", gap=0.02)
        summaries = WriteQueue("the summary", gap=GAP)
        entries = WriteQueue("the record", gap=record_writer.GAP)
        self._queues = status, events, summaries, entries
        usage = UsageCounters(self._clock.now, lambda: election.leading)
        self._metrics.registry.register(usage)
        self._record = record = record_writer.RecordWriter(api, entries, home, election, usage, settings.team_costs)
        lease_name = kinds.ADVISOR_LEASE if settings.dry_run else kinds.SCALER_LEASE
        summary = SummaryPublisher(api, summaries, home, lease_name, settings.summary)
        election.keeps_summary = lambda: cache.fresh and summary.up_to_date
        publisher = Publisher(api, cache.stores, status, home, settings.dry_run)
        reporter = Reporter(EventRecorder(api, events, settings.dry_run), publisher, self._metrics, summary, record)
        writer = Writer(api, cache.node_groups)
        applier = Applier(writer, self._trigger.wake_in)
        self._loop = Loop(settings, self._clock, cache, election, self._trigger, writer, applier, reporter)
        self._threads: list[threading.Thread] = []
        self._started = False

    def _on_change(self, kind: kinds.Kind, before: object, after: object) -> None:
        self._record.on_change(before, after)
        self._trigger.on_change(kind, before, after)

    def run(self) -> None:
        """Returns once `stopping` is set. Raises UserError where it cannot start."""
        probes = {"/healthz": self._unhealthy, "/readyz": self._unready}
        with ProbeServer(self._settings.listen, probes, self._metrics.registry) as server:
            _start("server", partial(server.serve_forever, poll_interval=60))
            try:
                self._prepare()
                if not self.stopping.is_set():
                    self._serve()
            finally:
                self.stopping.set()
                self._cache.node_groups.stop()

    def _prepare(self) -> None:
        self._cache.start()
        self._cache.wait_for_sync()
        if self.stopping.is_set():
            return
        if not self._cache.stores[kinds.NAMESPACE].get("", self._namespace):
            cure = "Create it with `oc apply -k manifests/advisor`, or name another with --namespace."
            raise UserError(f"Namespace {self._namespace}, which is to hold the Lease, does not exist.", cure)
        require_rights(self._api, self._namespace, self._dry_run, self._cache.has_machine_api)
        self._clock.set(self._api.server_time())
        gc.freeze()  # the stores hold no cycles, and walking them would pause every plan

    def _serve(self) -> None:
        log.info(
            "started",
            version=__version__,
            cluster=self._api.server,
            namespace=self._namespace,
            dryRun=self._dry_run,
        )
        releasing = threading.Event()
        election = _start("election", partial(self._election.run, releasing))
        senders = [_start(queue.name, queue.run) for queue in self._queues]
        self._threads, self._started = [election, *senders], True
        try:
            self._loop.run(self.stopping)
        finally:
            for queue in self._queues:
                queue.close()
            for sender in senders:
                sender.join(FLUSH_TIMEOUT)
            releasing.set()
            election.join()
            self._election.release()
            log.info("stopped")

    def _unhealthy(self) -> str:
        """An outage of the API server is not ill health: a restart would only lose the caches."""
        if not self._started or self.stopping.is_set():
            return ""
        if dead := [thread.name for thread in self._threads if not thread.is_alive()]:
            return f"A thread has died: {dead[0]}."
        return "The loop is stuck." if uptime() - self._loop.alive_at > STUCK_TIMEOUT else ""

    def _unready(self) -> str:
        return self._cache.stale_reason() or ("" if self._started else "Starting.")


def _start(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread


def run_until_signalled(app: App) -> None:
    # The main thread only waits, so a handler can never interrupt a holder of the locks that it needs.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: app.stopping.set())
    with ThreadPoolExecutor(1, "loop") as worker:
        worker.submit(app.run).result()
