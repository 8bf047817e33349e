"""Prometheus metrics. Those that describe the cluster come from the leader's last plan, and only from the leader.

A value that is not known has no sample, so that it never reads as 0.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.codec.ours.status import is_held
from gpu_autoscale.model.machines import IN_SERVICE, ON_ITS_WAY, Stage
from gpu_autoscale.model.plan import MachineReport, Plan, PoolReport, Resize, Verdict
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.reasons.machines import NOT_OFFERED, KeptForMinimum, Reserved
from gpu_autoscale.model.reasons.pools import InvalidSpec, MachineSetShared, UnreadableObject
from gpu_autoscale.model.snapshot import Snapshot, UnavailableApi
from gpu_autoscale.planner.state.costs import spent

PREFIX = "gpu_autoscale_"

_STAGE_BUCKETS = (5, 15, 30, 60, 120, 180, 300, 450, 600, 900, 1200, 1800, 3600)
_PLAN_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)

Sample = tuple[tuple[str, ...], float]


class Metrics(Collector):
    def __init__(
        self, now: Callable[[], float], leading: Callable[[], bool], fresh: Callable[[], bool], dry_run: bool
    ) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self._now, self._leading, self._dry_run = now, leading, dry_run
        self._last: tuple[Plan, Policy, int, Sequence[UnavailableApi]] | None = None
        Gauge(f"{PREFIX}leader", "1 while this replica holds the Lease.", registry=registry).set_function(leading)
        Gauge(
            f"{PREFIX}view_stale", "1 while the view of the cluster is stale, and nothing is done.", registry=registry
        ).set_function(lambda: not fresh())
        Gauge(f"{PREFIX}dry_run", "1 if this replica only advises.", registry=registry).set(dry_run)
        self.plan_seconds = Histogram(
            f"{PREFIX}plan_seconds", "Time to make one plan.", buckets=_PLAN_BUCKETS, registry=registry
        )
        self.plan_failures = Counter(
            f"{PREFIX}plan_failures", "Plans that could not be made, or left work out.", registry=registry
        )
        self._stage_seconds = Histogram(
            f"{PREFIX}stage_seconds",
            "Time that machines took over a bring-up stage.",
            ["pool", "stage"],
            buckets=_STAGE_BUCKETS,
            registry=registry,
        )
        self._decisions = Counter(
            f"{PREFIX}decisions", "Changes of replicas, up or down.", ["pool", "direction"], registry=registry
        )
        self._api_errors = Counter(
            f"{PREFIX}api_errors", "Failed requests. Code 0 means no answer.", ["method", "code"], registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def planned(self, snapshot: Snapshot, plan: Plan) -> None:
        self._last = (plan, snapshot.policy, len(snapshot.unreadable), snapshot.unavailable)
        for timed in plan.stage_times:
            self._stage_seconds.labels(timed.pool, timed.stage).observe(timed.seconds)
        for pool in plan.pools:  # a counter that starts at its first increase has no rate
            self._decisions.labels(pool.name, "up")
            self._decisions.labels(pool.name, "down")

    def forget(self) -> None:
        self._last = None

    def decided(self, resize: Resize) -> None:
        self._decisions.labels(resize.pool, "up" if resize.after > resize.before else "down").inc()

    def api_failed(self, method: str, error: ApiError) -> None:
        if not (method == "GET" and error.status == 404) and not (method == "POST" and error.status == 409):
            self._api_errors.labels(method, error.status).inc()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        last, now = self._last, self._now()
        if last is None or not self._leading():
            return
        plan, policy, unreadable, unavailable = last
        yield from _pools(plan, now)
        yield from _demand(plan, now)
        yield from _node_groups(plan, now, self._dry_run)
        yield _unhealthy_nodes(plan)
        yield from _caps(plan, policy, now)
        yield _gauge("unreadable_objects", "Objects that could not be decoded.", (), [((), unreadable)])
        yield _gauge(
            "api_unavailable",
            "1 for each optional API that is installed and cannot be listed.",
            ("resource",),
            [((api.resource,), 1) for api in unavailable],
        )


def _gauge(name: str, meaning: str, labels: tuple[str, ...], samples: Iterable[Sample]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(PREFIX + name, meaning, labels=labels)
    for values, value in samples:
        family.add_metric(values, value)
    return family


def _machines(pool: PoolReport) -> list[MachineReport]:
    return [machine for each in pool.node_groups for machine in each.machines]


def _oldest(times: Iterable[float | None], now: float) -> float:
    return max((max(now - time, 0) for time in times if time), default=0)


def _is_counted(pool: PoolReport) -> bool:
    """False where the plan has left out some of the pool's machines, which may well exist."""
    return not any(isinstance(each, InvalidSpec | MachineSetShared | UnreadableObject) for each in pool.problems)


def _pools(plan: Plan, now: float) -> Iterator[GaugeMetricFamily]:
    counted = list(filter(_is_counted, plan.pools))

    def by_pool(
        name: str, meaning: str, value: Callable[[PoolReport], float], pools: Sequence[PoolReport] = counted
    ) -> GaugeMetricFamily:
        return _gauge(name, meaning, ("pool",), [((pool.name,), value(pool)) for pool in pools])

    def usable(pool: PoolReport) -> list[MachineReport]:
        return [machine for machine in _machines(pool) if machine.stage in IN_SERVICE]

    def held(pool: PoolReport) -> list[MachineReport]:
        return [
            each for each in _machines(pool) if is_held(each) and not isinstance(each.reason, KeptForMinimum | Reserved)
        ]

    staged = [
        (pool.name, stage, [each for each in _machines(pool) if each.stage is stage])
        for pool in counted
        for stage in Stage
    ]
    yield _gauge(
        "machines",
        "Machines in a stage.",
        ("pool", "stage"),
        [((pool, stage), len(found)) for pool, stage, found in staged],
    )
    yield _gauge(
        "oldest_in_stage_seconds",
        "The longest that any machine has been in its present bring-up stage.",
        ("pool", "stage"),
        [
            ((pool, stage), _oldest((each.since for each in found), now))
            for pool, stage, found in staged
            if stage in ON_ITS_WAY
        ],
    )
    yield by_pool("min_nodes", "The minimum number of nodes in force.", lambda pool: pool.min_nodes)
    yield by_pool("max_nodes", "The pool's maxNodes.", lambda pool: pool.max_nodes)
    yield by_pool("gpus", "GPUs, or slices, on usable nodes.", lambda pool: sum(each.gpus for each in usable(pool)))
    yield by_pool(
        "idle_gpus",
        "Those that no pod holds.",
        lambda pool: sum(max(each.gpus - each.gpus_used, 0) for each in usable(pool)),
    )
    yield by_pool(
        "held_nodes",
        "Idle nodes that something other than the minimum or coming work keeps.",
        lambda pool: len(held(pool)),
    )
    yield by_pool(
        "longest_held_idle_seconds",
        "The longest that any of them has been idle.",
        lambda pool: _oldest((each.idle_since for each in held(pool)), now),
    )
    yield by_pool(
        "problems",
        "Warnings in the pool's conditions.",
        lambda pool: len([each for each in pool.problems if each.warning]),
        plan.pools,
    )


def _demand(plan: Plan, now: float) -> Iterator[GaugeMetricFamily]:
    waiting: dict[str, list[Verdict]] = {name: [] for name in ("", *(pool.name for pool in plan.pools))}
    for verdict in plan.verdicts.values():
        if verdict.is_demand:
            waiting.setdefault(verdict.pool, []).append(verdict)

    def by_pool(name: str, meaning: str, value: Callable[[list[Verdict]], float]) -> GaugeMetricFamily:
        samples = [((pool,), value(verdicts)) for pool, verdicts in waiting.items()]
        return _gauge(name, f"{meaning} The pool is empty where none can help.", ("pool",), samples)

    def since(verdict: Verdict) -> float:
        return (verdict.pod.unschedulable and verdict.pod.unschedulable.since) or verdict.pod.created

    yield by_pool("pending_pods", "GPU pods that wait for a node.", len)
    yield by_pool("pending_gpus", "The GPUs that they ask for.", lambda verdicts: sum(each.gpus for each in verdicts))
    yield by_pool(
        "longest_pod_wait_seconds",
        "The longest that any has waited.",
        lambda verdicts: _oldest(map(since, verdicts), now),
    )


def _node_groups(plan: Plan, now: float, dry_run: bool) -> Iterator[GaugeMetricFamily]:
    labels = ("pool", "machine_set")
    sets = [((pool.name, each.name), each) for pool in plan.pools for each in pool.node_groups]
    advised = {each.node_group.name: each.after for each in plan.resizes if dry_run or each.advised_because}
    backoffs = {}
    for name, memory in plan.memory.groups.items():
        if recorded := [each for each in (memory.backoff, memory.health_backoff) if each]:
            backoffs[name] = max(recorded, key=lambda each: each.until)
    in_backoff = {name for name, backoff in backoffs.items() if backoff.until > now or backoff.cause == NOT_OFFERED}
    yield _gauge("replicas", "A MachineSet's replicas.", labels, [(key, each.replicas) for key, each in sets])
    yield _gauge(
        "advised_replicas",
        "The replicas that it would have if advice were followed.",
        labels,
        [(key, advised.get(each.name, each.replicas)) for key, each in sets],
    )
    yield _gauge(
        "backoff",
        "1 while it is in backoff after a failure.",
        labels,
        [(key, each.name in in_backoff) for key, each in sets],
    )
    yield _gauge(
        "failures_in_a_row",
        "Its failed attempts since the last good node.",
        labels,
        [(key, backoffs[each.name].failures if each.name in backoffs else 0) for key, each in sets],
    )


def _unhealthy_nodes(plan: Plan) -> GaugeMetricFamily:
    pool_of = {machine.node: pool.name for pool in plan.pools for machine in _machines(pool)}
    samples = [
        ((pool_of.get(node, ""), node, health.problem.code, str(health.out_of_service is not None).lower()), 1)
        for node, health in plan.unhealthy_nodes.items()
    ]
    meaning = "1 for each unhealthy GPU node. The pool is empty for a node that is in none."
    return _gauge("node_unhealthy", meaning, ("pool", "node", "reason", "out_of_service"), samples)


def _caps(plan: Plan, policy: Policy, now: float) -> Iterator[GaugeMetricFamily]:
    this_month = spent(plan.memory.spend, now)  # it grows between plans
    caps = {
        "gpus": (policy.max_gpus, plan.totals.gpus),
        "hourly_cost": (policy.max_hourly_cost, plan.totals.hourly_cost),
        "monthly_cost": (policy.max_monthly_cost, this_month),
    }
    limits = [((cap,), limit) for cap, (limit, _) in caps.items() if limit is not None]
    yield _gauge("cap_limit", "A cluster-wide cap, where it is set.", ("cap",), limits)
    used = {cap: amount for cap, (_, amount) in caps.items()}
    if any(each.machines and each.hourly_price is None for pool in plan.pools for each in pool.node_groups):
        # A sum that leaves out the machines with no price is a lower bound, but as 0 it would say that they are free.
        used = {cap: amount for cap, amount in used.items() if amount or cap == "gpus"}
    yield _gauge("cap_used", "What counts against it.", ("cap",), [((cap,), amount) for cap, amount in used.items()])
