"""`hold`"""

import click

from gpu_autoscale.cli import completion, options

LONGEST_DAYS = 365


@click.command("hold")
@click.argument("node", shell_complete=completion.nodes)
@click.option("--for", "seconds", type=options.DURATION, required=True, help="How long, such as 90m, 2h or 3d.")
@options.output()
@options.source(snapshot=False)
def command(source: options.ReadOptions, output: str | None, node: str, seconds: float) -> None:
    """Keep a node from being removed for a while.

    The hold ends by itself. Pods can still be placed on the node.
    """
    from gpu_autoscale.cli.input.cluster import cluster_time, connect
    from gpu_autoscale.cli.operations.editing import NodeHold, bare_name, confirm, patch
    from gpu_autoscale.cli.output import note
    from gpu_autoscale.codec.core.nodes import hold_patch
    from gpu_autoscale.codec.kinds import NODE
    from gpu_autoscale.model.nodes import REMOVAL_TAINT
    from gpu_autoscale.model.text import format_time, span

    if not 1 <= seconds <= LONGEST_DAYS * 86_400:
        raise click.BadParameter(f"A hold lasts from 1s to {LONGEST_DAYS}d.", param_hint="--for")
    name, api = bare_name(NODE, node), connect(source)
    until = cluster_time(api) + seconds
    held = patch(api, NODE, name, hold_patch(until))
    ends = format_time(until)
    confirm(NodeHold(name, ends, f"Node {name} is held for {span(seconds)}, until {ends}."), output)
    if any(taint["key"] == REMOVAL_TAINT.key for taint in held.get("spec", {}).get("taints", ())):
        note(f"Its removal had begun. See whether the hold came in time: oc gpu-autoscale why node/{name}")
