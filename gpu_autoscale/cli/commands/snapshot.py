"""`snapshot`"""

import click

from gpu_autoscale.cli import options


@click.command("snapshot")
@click.argument("file", required=False, type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--bundle", is_flag=True, help="Save a zip that also has operator logs and events, read with your `oc`.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@options.output("json", "yaml")
@options.source()
def command(source: options.ReadOptions, output: str | None, file: str | None, bundle: bool, force: bool) -> None:
    """Save what the other commands read, for --snapshot.

    The snapshot holds no secrets, environment values or commands. Without FILE it goes to standard output if that is
    redirected, and otherwise to a file named after the time.
    """
    import sys
    from pathlib import Path

    from gpu_autoscale.cli.input.cluster import read
    from gpu_autoscale.cli.operations import saving
    from gpu_autoscale.cli.output import note, say
    from gpu_autoscale.cluster.oc import Oc
    from gpu_autoscale.codec.plugin import workload_kinds
    from gpu_autoscale.codec.plugin.evidence import KUEUE, SETUP
    from gpu_autoscale.model.errors import UserError

    if bundle and source.snapshot:
        raise UserError("Logs come from the cluster, so --bundle cannot be used with --snapshot.")
    if file not in (None, "-") and Path(str(file)).exists() and not force:
        raise UserError(f"{file} exists.", "Give another name, or --force.")
    reading = read(
        source._replace(all_namespaces=True),
        (*KUEUE, *SETUP, *workload_kinds.ALL),
        history=True,
        discover=True,
    )
    content = saving.snapshot_file(reading, as_yaml=output == "yaml" and not bundle)
    if bundle:
        content = saving.bundle(content, reading, Oc(source.kubeconfig, source.context), source.scaler_namespace)
    if file == "-" or not (file or bundle or sys.stdout.isatty()):
        click.echo(content, nl=False)
    else:
        path = Path(file or saving.default_name(reading.now, "zip" if bundle else output or "json"))
        saving.write(path, content)
        say(f"Saved {path} ({max(1, len(content) // 1024):,} KiB).")
    if reading.forbidden:
        note(f"Left out, as this account may not list them: {', '.join(reading.forbidden)}.")
    if bundle:
        note("What looks like a credential was taken out of the logs and events. Read them before you share them.")
