"""`report`"""

import click

from gpu_autoscale.cli import options


@click.command("report")
@click.option("--last", type=options.DURATION, help="How far back to look.  [default: 14d]")
@click.option("--month", metavar="YYYY-MM", help="A calendar month, in UTC.")
@click.option("--by", type=click.Choice(["namespace", "pool", "day"]), default="namespace", help="What a row is.")
@click.option("--team-label", metavar="KEY", help="Group namespaces into teams by this label of theirs.")
@click.option("--replay/--no-replay", default=True, help="Simulate the same jobs under our planner.  [default: on]")
@click.option("--html", type=click.Path(dir_okay=False), help="Write the whole report as one page.")
@options.output("json", "yaml", "csv")
@options.source()
def command(
    source: options.ReadOptions,
    output: str | None,
    last: float | None,
    month: str | None,
    by: str,
    team_label: str | None,
    replay: bool,
    html: str | None,
) -> None:
    """Show who pays for the GPUs, and what changed.

    Each pool's cost, idle and boot time included, is shared among its users by GPU-hours. It reads the record that the
    scaler or the advisor keeps, and needs no Prometheus.
    """
    from msgspec.structs import replace

    from gpu_autoscale.cli.input.pools import namespace_labels, pools_if_any
    from gpu_autoscale.cli.input.record import period_of, read_whole_record
    from gpu_autoscale.cli.output import write_file
    from gpu_autoscale.cli.progress import progress_on_stderr
    from gpu_autoscale.cli.views.report import as_page, show
    from gpu_autoscale.record.statement import over_time, statement

    if last is not None and month:
        raise click.UsageError("--last and --month both say what the period is. Give one of them.")
    record, now, _, _ = read_whole_record(source)
    period, teams = period_of(last, month, now), namespace_labels(source, team_label) if team_label else {}
    found = statement(record, period, teams)
    if team_label and not teams:
        found.notes.append(f"No namespace has the label {team_label}.")
    if replay and output != "csv":
        from gpu_autoscale.simulator.replay.recorded import replayed

        with progress_on_stderr("Replaying (--no-replay skips this)", max(len(found.pools), 1)) as progress:
            pools = {each.name: each for each in pools_if_any(source)}
            found = replace(found, simulated=list(replayed(record, period.start, period.end, pools, progress)))
    show(found, by, output)
    if html:
        write_file(html, as_page(found, over_time(record, max(period.start, record.since), period.end, teams)))
