"""`gpu-autoscale simulate`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpu_autoscale.cli import options, output
from gpu_autoscale.model.errors import UserError

if TYPE_CHECKING:
    from gpu_autoscale.simulator.history.jobs import Job
    from gpu_autoscale.simulator.replay.config import NodeType, ReplayConfig

DEFAULT_NODE = "gpus=8,cpu=127,memory=1024Gi"
DAY = 86_400
_LONGEST = {
    "--boot": DAY,
    "--until": 3650 * DAY,
    "--idle-timeout": 365 * DAY,
    "--consolidate-after": 365 * DAY,
    "--checkpoint-every": 3650 * DAY,
    "--restart-time": DAY,
    "--image-pull": DAY,
}


@click.command("simulate")
@click.argument("history", metavar="[JOBS.csv]", required=False, type=click.Path(path_type=Path))
@click.option(
    "--node",
    "nodes",
    multiple=True,
    metavar="AMOUNTS",
    help=f"A node's allocatable amounts, with an optional price= and name=. Repeatable. [default: {DEFAULT_NODE}]",
)
@click.option("--pools", metavar="FILE", help="Replay on these GPUPools. The file may hold their MachineSets too.")
@click.option("--boot", type=options.DURATION, default="10m", show_default=True, help="From purchase to usable.")
@click.option("--until", type=options.DURATION, help="When the replay ends. [default: after the last job]")
@click.option("--idle-timeout", type=options.DURATION, help="How long an empty node is kept. [default: 10m]")
@click.option(
    "--consolidate-after",
    type=options.DURATION,
    help="Let every job be moved, and set the pools' consolidateAfter. The cluster autoscaler then evicts too.",
)
@click.option(
    "--checkpoint-every",
    type=options.DURATION,
    help="A moved job loses the work since its last checkpoint; with 0, none. [default: 30m]",
)
@click.option("--restart-time", type=options.DURATION, help="What a moved job takes to go on. [default: 2m]")
@click.option(
    "--image-pull", type=options.DURATION, help="What the jobs' image takes to pull on a new node. [default: 0]"
)
@click.option("--pre-pull", is_flag=True, help="Start that pull when the node joins, while its driver is installed.")
@click.option("--packing", is_flag=True, help="Use a scheduler that packs GPUs, for every policy.")
@click.option("--sweep", is_flag=True, help="Try node sizes, timeouts and warm capacity, and recommend a GPUPool.")
@click.option("--max-wait", type=options.DURATION, help="The longest mean wait that --sweep may recommend.")
@click.option("--record", "last", type=options.DURATION, help="Replay so much of the cluster's record, such as 14d.")
@options.output("json", "yaml")
@options.source()
def command(history: Path | None, until: float | None, sweep: bool, max_wait: float | None, **flags: Any) -> None:
    """Replay a job history, and compare bills and waits.

    The policies are gpu-autoscale (the real planner), stock (a model of the cluster autoscaler) and fixed (a pool
    sized for the peak). Without a file, a made-up week of jobs is replayed. A file has these columns:

    \b
      name,submit_seconds,run_seconds,gpus,cpu_milli,memory_mib
    """
    from gpu_autoscale.cli.progress import progress_on_stderr
    from gpu_autoscale.cli.views import simulate as simulate_view
    from gpu_autoscale.simulator.history.jobs import SAMPLE, read_history
    from gpu_autoscale.simulator.replay import sweep as sweeping
    from gpu_autoscale.simulator.replay.comparison import compare
    from gpu_autoscale.simulator.replay.run import POLICIES

    form = flags.pop("output")
    if max_wait is not None and not sweep:
        raise UserError("--max-wait is for --sweep.", "Add --sweep, or leave it out.")
    _check_durations({**flags, "until": until})
    if history and flags["last"] is not None:
        raise UserError("A file and --record are two histories.", "Give one of them.")
    jobs, recorded_nodes = _from_record(flags) if flags["last"] is not None else (read_history(history or SAMPLE), [])
    config, documents = _replay_config(flags["nodes"], flags["pools"], flags["boot"], flags["packing"])
    if recorded_nodes and not (flags["nodes"] or flags["pools"]):
        config = config.of(recorded_nodes, flags["boot"], packing=flags["packing"])
    config = _with_overheads(_with_pool_settings(config, flags), flags)
    if history is None and flags["last"] is None:
        output.note(f"This history is made up. Give your own, with the columns of {SAMPLE}")
    with progress_on_stderr("Replaying", 1 if sweep else len(POLICIES)) as progress:
        comparison = compare(jobs, config, until, () if sweep else POLICIES, progress)
        found = sweeping.sweep(jobs, config, until, max_wait, progress) if sweep else None
    if found:
        simulate_view.show_sweep(comparison, found, simulate_view.recommended_pool(found, documents), form)
    elif not output.structured(comparison, form):
        simulate_view.show_comparison(comparison)


def _from_record(flags: dict[str, Any]) -> tuple[list[Job], list[NodeType]]:
    """The pods that held whole GPUs, and the nodes that have those."""
    from gpu_autoscale.cli.input.record import read_whole_record
    from gpu_autoscale.simulator.replay.recorded import jobs_of, node_types_of

    record, now, _, _ = read_whole_record(flags["source"])
    whole = (each for each in record.pods if each.gpus == each.units)
    jobs = jobs_of(whole, max(now - flags["last"], record.whole_since), record.until)
    if not jobs:
        raise UserError("The record has no pod with whole GPUs in that time.", "Give --record a longer one.")
    return jobs, node_types_of((each for each in record.machines if each.gpus == each.units), jobs)


def _check_durations(flags: dict[str, Any]) -> None:
    for flag, longest in _LONGEST.items():
        seconds = flags[flag.removeprefix("--").replace("-", "_")]
        if seconds and seconds > longest:
            raise UserError(f"{flag} is longer than {longest // DAY}d.", "Check its unit.")
    if flags["consolidate_after"] == 0:
        raise UserError("--consolidate-after is zero.", "Give a time such as 1h, or leave it out to move no job.")


def _with_pool_settings(config: ReplayConfig, flags: dict[str, Any]) -> ReplayConfig:
    from msgspec.structs import replace

    given = {name: flags[name] for name in ("idle_timeout", "consolidate_after") if flags[name] is not None}
    return replace(config, pools=tuple(replace(pool, **given) for pool in config.pools))


def _with_overheads(config: ReplayConfig, flags: dict[str, Any]) -> ReplayConfig:
    from msgspec.structs import replace

    jobs_move = any(pool.consolidate_after for pool in config.pools)
    if not jobs_move and (flags["checkpoint_every"] is not None or flags["restart_time"] is not None):
        raise UserError("--checkpoint-every and --restart-time are for jobs that move.", "Add --consolidate-after 1h.")
    if flags["pre_pull"] and flags["image_pull"] is None:
        raise UserError("--pre-pull needs to know how long a pull takes.", "Add --image-pull 5m, for example.")
    overheads = {
        "checkpoint_seconds": flags["checkpoint_every"],
        "restart_seconds": flags["restart_time"],
        "image_pull_seconds": flags["image_pull"],
        "pre_pull": flags["pre_pull"],
    }
    given = {name: value for name, value in overheads.items() if value is not None}
    return replace(config, overheads=replace(config.overheads, **given))


def _replay_config(
    nodes: tuple[str, ...], pools: str | None, boot: float, packing: bool
) -> tuple[ReplayConfig, list[dict[str, Any]]]:
    """What to replay on, and the GPUPool documents that it was made from."""
    import msgspec

    from gpu_autoscale.cli.input.files import read_objects
    from gpu_autoscale.codec.machine_api.machines import decode_machine_set
    from gpu_autoscale.codec.ours.pools import SPEC_FIELDS, decode_pool
    from gpu_autoscale.simulator.replay.config import ReplayConfig
    from gpu_autoscale.simulator.replay.specs import config_from_pools, parse_node, with_names

    node_types = [parse_node(text) for text in nodes]
    objects = read_objects(pools) if pools else []
    documents = [each for each in objects if each["kind"] == "GPUPool"]
    if pools:
        try:
            decoded = [decode_pool(msgspec.json.encode(each)) for each in documents]
            sets = [decode_machine_set(msgspec.json.encode(each)) for each in objects if each["kind"] == "MachineSet"]
        except (msgspec.ValidationError, TypeError) as error:
            raise UserError(f"{pools}: {error}.", "Correct it in the file.") from None
        if unknown := [
            str(field) for each in documents for field in each.get("spec") or () if field not in SPEC_FIELDS
        ]:
            raise UserError(
                f"{pools}: a GPUPool has no field {unknown[0][:60]!r}.", f"It has {', '.join(SPEC_FIELDS)}."
            )
        config = config_from_pools(decoded, sets, node_types, boot, packing)
    else:
        config = ReplayConfig.of(with_names(node_types or [parse_node(DEFAULT_NODE)]), boot, packing=packing)
    kept = {each.name for each in config.node_types}
    if left_out := [name for each in documents for name in each["spec"]["machineSets"] if name not in kept]:
        output.note(f"Left out for having no whole GPUs: {', '.join(left_out)}")
    return config, [each for each in documents if kept.intersection(each["spec"]["machineSets"])]
