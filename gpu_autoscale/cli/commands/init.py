"""`init`"""

import re
from typing import TYPE_CHECKING

import click

from gpu_autoscale.cli import options
from gpu_autoscale.model.errors import UserError

if TYPE_CHECKING:
    from gpu_autoscale.cli.input.reading import Reading

_NAMESPACE = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@click.command("init")
@click.option("--stock", is_flag=True, help="Print a correct setup of OpenShift's own cluster autoscaler.")
@click.option("--kueue", is_flag=True, help="Print Kueue flavors and queues that match the pools.")
@click.option("--teams", metavar="A,B", default="", help="With --kueue: the teams' namespaces.")
@click.option(
    "--prepull",
    metavar="IMAGE...",
    multiple=True,
    help="Print a DaemonSet for -n NAMESPACE that pulls these images on new nodes while the driver builds.",
)
@click.option("--pull-secret", metavar="NAME", multiple=True, help="With --prepull: a secret. May be repeated.")
@click.option("--pool", metavar="NAME", multiple=True, help="With --prepull: only this pool. May be repeated.")
@click.argument("more_images", nargs=-1, metavar="")
@options.output("json", "yaml")
@options.source()
def command(
    source: options.ReadOptions,
    output: str | None,
    stock: bool,
    kueue: bool,
    teams: str,
    prepull: tuple[str, ...],
    pull_secret: tuple[str, ...],
    pool: tuple[str, ...],
    more_images: tuple[str, ...],
) -> None:
    """Print GPUPools for the GPU MachineSets, MachineDeployments and NodePools found.

    It changes nothing: read what it prints, and pipe it to `oc apply -f -`. The pools start in Advise mode.
    """
    from gpu_autoscale.cli.input.cluster import read
    from gpu_autoscale.cli.operations.prepull import print_prepull
    from gpu_autoscale.cli.output import note
    from gpu_autoscale.cli.views.init import show
    from gpu_autoscale.codec.plugin import evidence
    from gpu_autoscale.diagnose.init.cluster_autoscaler import autoscalers_for
    from gpu_autoscale.diagnose.init.kueue import existing_queue_remarks, queues_for
    from gpu_autoscale.diagnose.init.pools import pools_for
    from gpu_autoscale.diagnose.init.selection import left_out_remarks
    from gpu_autoscale.diagnose.init.settings import settings_remarks

    if prepull:
        if stock or kueue or teams:
            raise click.UsageError("--prepull does not go with --stock, --kueue or --teams.")
        print_prepull(source, output, (*prepull, *more_images), pull_secret, pool)
        return
    if more_images or pull_secret or pool:
        raise click.UsageError("Images, --pull-secret and --pool go with --prepull.")
    names = _teams(teams, kueue, stock)
    queues = (evidence.CLUSTER_QUEUE,) if kueue else ()
    reading = read(source, (evidence.CLUSTER_AUTOSCALER, evidence.FLAVOR, *queues), discover=True)
    analysis = reading.analyse()
    analysis.require_plan()
    if stock and evidence.CLUSTER_AUTOSCALER.resource in reading.forbidden:
        raise UserError(
            f"This account may not list {evidence.CLUSTER_AUTOSCALER.resource}, whose settings would be lost."
        )
    remarks = list(left_out_remarks(analysis))
    if kueue:
        found = list(queues_for(analysis, names, _kueue_version(source, reading)))
        remarks += existing_queue_remarks(analysis)
    elif stock:
        found = list(autoscalers_for(analysis))
    else:
        found = list(pools_for(analysis))
        if found:
            remarks += settings_remarks(analysis)
    if found:
        show(found, remarks, output)
    elif analysis.unreadable_groups:
        raise UserError(analysis.unreadable_groups, "Correct it, and run `init` again.")
    elif analysis.implied or stock:
        raise _nothing_to_start_from(analysis.hosted, remarks)
    else:
        for remark in ("There is no GPU node group to add to a pool.", *remarks):
            note(remark)


def _nothing_to_start_from(hosted: bool, remarks: list[str]) -> UserError:
    from gpu_autoscale.codec.kinds import MACHINE_API

    kind, cure = "MachineSet", f"Create one in {MACHINE_API}; it may have 0 replicas."
    if hosted:
        kind, cure = "NodePool", "Give --management-kubeconfig, or create one there; it may have 0 replicas."
    if remarks:
        cure += f" {' '.join(remarks)} If one has GPUs, write a GPUPool for it, with spec.node."
    return UserError(f"There is no GPU {kind}.", cure)


def _teams(teams: str, kueue: bool, stock: bool) -> list[str]:
    names = list(dict.fromkeys(filter(None, (name.strip() for name in teams.split(",")))))
    if stock and kueue:
        raise click.UsageError("Give --stock or --kueue, and not both.")
    if kueue != bool(names):
        raise click.UsageError("--kueue and --teams go together, as in --kueue --teams vision,speech.")
    if wrong := [name for name in names if not _NAMESPACE.fullmatch(name)]:
        raise click.BadParameter(f"{wrong[0]!r} is not the name of a namespace.", param_hint="--teams")
    return names


def _kueue_version(source: options.ReadOptions, reading: "Reading") -> str:
    from gpu_autoscale.cli.input.cluster import connect
    from gpu_autoscale.cluster.listing import Listing
    from gpu_autoscale.codec.plugin.evidence import FLAVOR

    if source.snapshot or FLAVOR.resource in reading.forbidden:
        return reading.kueue_version()
    listing = Listing(connect(source), FLAVOR)
    list(listing)
    return listing.version or FLAVOR.versions[0]
