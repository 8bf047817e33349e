"""Look for a pool's best settings by replaying a history: node sizes first, then timeouts and warm capacity.

One job that is placed differently can keep a node for days, so two bills can differ by chance. The sweep measures by
how much, and recommends no change for less than that.
"""

import random
from collections.abc import Sequence
from itertools import product

from msgspec.structs import replace

from gpu_autoscale.model.base import Frozen, FrozenMap
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.simulator.history.jobs import Job
from gpu_autoscale.simulator.replay.config import NodeType, ReplayConfig
from gpu_autoscale.simulator.replay.demand import end_of, start_of
from gpu_autoscale.simulator.replay.run import OURS, PolicyResult, Progress, replay

IDLE_TIMEOUTS = (120, 600, 1800, 7200)
MIN_NODES = (0, 1, 2)
SPARE_GPUS = (1, 2, 4)
SHORT_WAIT = 60  # a mean wait that is accepted unless the user says otherwise

REPEATS = 2  # of the given settings and of the cheapest, to measure the noise
LONGEST_SHIFT = 60  # in a repeat, each job is submitted up to this much later
LEAST_NOISE = 0.01  # so few repeats can agree by luck


class SweepSettings(Frozen, frozen=True, kw_only=True, rename="camel"):
    nodes: tuple[NodeType, ...]
    idle_timeout_seconds: float
    min_nodes: int
    spare_gpus: int


_SETTINGS = SweepSettings.__struct_fields__


class SweepTrial(SweepSettings, frozen=True, kw_only=True):
    outcome: PolicyResult


class Sweep(Frozen, frozen=True, kw_only=True):
    trials: list[SweepTrial]  # cheapest first
    given: SweepTrial
    best: SweepTrial
    max_wait: float
    noise: float  # as a share of the bill
    ready_timeout: float | None
    consolidate_after: float | None


def sweep(
    jobs: Sequence[Job],
    config: ReplayConfig,
    until: float | None = None,
    max_wait: float | None = None,
    progress: Progress = lambda share: None,
) -> Sweep:
    """Without `max_wait`, the mean wait may be what it is with the settings as given. Progress adds up to 1 at most."""
    if len(config.pools) != 1:
        raise UserError(f"--sweep tunes one pool, and {len(config.pools)} were given.", "Put one GPUPool in the file.")
    [pool] = config.pools
    until = end_of(jobs, config, until) - start_of(jobs)  # the same for every trial
    as_given = SweepSettings(
        nodes=config.node_types,
        idle_timeout_seconds=pool.idle_timeout,
        min_nodes=pool.min_nodes,
        spare_gpus=pool.spare_gpus,
    )
    mixes = _node_mixes([job for job in jobs if config.fits(job)], config.node_types)
    first_round = _sizes_and_spares(as_given, mixes)
    most_replays = len(first_round) + min(len(mixes), 2) * len(IDLE_TIMEOUTS) * len(MIN_NODES) + 2 * REPEATS

    def run(settings: SweepSettings, history: Sequence[Job] = jobs, seed: int = 0) -> SweepTrial:
        tried = _configured(config, settings)
        outcome = replay(history, tried, OURS, until, lambda share: progress(share / most_replays), seed)
        return SweepTrial(**{name: getattr(settings, name) for name in _SETTINGS}, outcome=outcome)

    def noise_of(trial: SweepTrial) -> float:
        repeats = [run(trial, _shifted(jobs, seed), seed) for seed in range(1, REPEATS + 1)]
        bills = [each.outcome.bill for each in (trial, *repeats)]
        return 1 - min(bills) / max(bills) if max(bills) else 0

    trials = [run(settings) for settings in first_round]
    given = trials[0]
    limit = max(given.outcome.mean_wait_seconds, SHORT_WAIT) if max_wait is None else max_wait

    # Small nodes cost less and make jobs wait more, and a longer timeout or a minimum may win that wait back.
    cheapest_sizes = min(_complete(trials), key=_bill).nodes
    minimums = [minimum for minimum in MIN_NODES if minimum <= pool.max_nodes]
    for nodes, idle_timeout, minimum in product(dict.fromkeys((given.nodes, cheapest_sizes)), IDLE_TIMEOUTS, minimums):
        settings = replace(as_given, nodes=nodes, idle_timeout_seconds=idle_timeout, min_nodes=minimum)
        if settings not in first_round:
            trials.append(run(settings))
    trials.sort(key=_bill)

    acceptable = _within_wait(_complete(trials), limit)
    noise = max(LEAST_NOISE, *map(noise_of, dict.fromkeys((given, acceptable[0]))))
    return Sweep(
        trials=trials,
        given=given,
        best=recommend(acceptable, given, noise),
        max_wait=limit,
        noise=noise,
        ready_timeout=pool.ready_timeout,
        consolidate_after=pool.consolidate_after,
    )


def recommend(trials: Sequence[SweepTrial], given: SweepTrial, noise: float) -> SweepTrial:
    """Of the trials that are as cheap as the cheapest, give or take the noise, the one that changes least."""

    def changes(trial: SweepTrial) -> int:
        return len([name for name in _SETTINGS if getattr(trial, name) != getattr(given, name)])

    least = min(map(_bill, trials))
    equals = [trial for trial in trials if _bill(trial) * (1 - noise) <= least]
    return min(equals, key=lambda trial: (changes(trial), trial.outcome.mean_wait_seconds, _bill(trial)))


def _bill(trial: SweepTrial) -> float:
    return trial.outcome.bill


def _complete(trials: Sequence[SweepTrial]) -> list[SweepTrial]:
    """Jobs that never start cost nothing, which must not pass for a saving."""
    most = max(trial.outcome.jobs_started for trial in trials)
    return [trial for trial in trials if trial.outcome.jobs_started >= 0.99 * most]


def _within_wait(trials: Sequence[SweepTrial], max_wait: float) -> list[SweepTrial]:
    """If none is, those with the shortest wait."""
    limit = max(max_wait, min(trial.outcome.mean_wait_seconds for trial in trials))
    return [trial for trial in trials if trial.outcome.mean_wait_seconds <= limit]


def _configured(config: ReplayConfig, settings: SweepSettings) -> ReplayConfig:
    prices = {each.name: each.hourly_price for each in settings.nodes if each.hourly_price is not None}
    pool = replace(
        config.pools[0],
        node_groups=tuple(each.name for each in settings.nodes),
        hourly_prices=FrozenMap(prices),
        idle_timeout=settings.idle_timeout_seconds,
        min_nodes=settings.min_nodes,
        spare_gpus=settings.spare_gpus,
    )
    return replace(config, node_types=settings.nodes, pools=(pool,))


def _shifted(jobs: Sequence[Job], seed: int) -> list[Job]:
    """The history as it might just as well have been. Jobs that came together still do, and the first stays first."""
    rng = random.Random(seed)
    times = sorted({job.submit for job in jobs})
    shifts = {time: rng.uniform(0, LONGEST_SHIFT) for time in times[1:]}
    return [replace(job, submit=job.submit + shifts.get(job.submit, 0)) for job in jobs]


def _sizes_and_spares(as_given: SweepSettings, mixes: Sequence[tuple[NodeType, ...]]) -> list[SweepSettings]:
    """The given settings come first. Where there are small nodes beside large ones, spare GPUs are cheap to keep."""
    settings = [replace(as_given, nodes=nodes) for nodes in mixes]
    for nodes in mixes:
        if len({each.gpus for each in nodes}) > 1:
            settings += [replace(as_given, nodes=nodes, spare_gpus=spare) for spare in SPARE_GPUS]
    return list(dict.fromkeys(settings))


def _node_mixes(jobs: Sequence[Job], given: tuple[NodeType, ...]) -> list[tuple[NodeType, ...]]:
    """As given; then each size alone, if it holds every job; and a single size with a half or a quarter beside it."""
    parts = [_part(given[0], by) for by in (2, 4) if len(given) == 1 and given[0].gpus % by == 0]
    alone = [(each,) for each in (*given, *parts) if all(map(each.fits, jobs))]
    beside = [(*given, part) for part in parts if (part,) not in alone]
    return list(dict.fromkeys([given, *alone, *beside]))


def _part(whole: NodeType, by: int) -> NodeType:
    """CPU, memory and price shrink with the GPUs."""
    return NodeType(
        name=f"{whole.name}-{'half' if by == 2 else 'quarter'}",
        gpus=whole.gpus // by,
        cpu_milli=whole.cpu_milli // by,
        memory_mib=whole.memory_mib // by,
        hourly_price=None if whole.hourly_price is None else whole.hourly_price / by,
    )
