"""`init`"""

import re
from typing import TYPE_CHECKING, Any

import click

from gpu_autoscale.cli import options
from gpu_autoscale.model.errors import UserError

if TYPE_CHECKING:
    from gpu_autoscale.cli.input.reading import Reading
    from gpu_autoscale.diagnose.analysis import Analysis
    from gpu_autoscale.diagnose.init.node_types import Wanted

_NAMESPACE = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@click.command("init")
@click.option("--gpu", metavar="MODEL", multiple=True, help="Print MachineSets for this GPU model or instance type.")
@click.option("--gpu-memory", type=options.QUANTITY, help="Print MachineSets for GPUs with this much, such as 80GB.")
@click.option("--like", metavar="MACHINESET", default="", help="With --gpu: copy this one, and not the workers'.")
@click.option("--zones", metavar="A,B", default="", help="With --gpu: only these zones.")
@click.option("--gpus-per-node", type=click.IntRange(1), multiple=True, help="With --gpu: this size. May be repeated.")
@click.option("--spot", is_flag=True, help="With --gpu: spot machines.")
@click.option("--mig", metavar="LAYOUT", default="", help="With --gpu: a MIG layout, such as all-1g.10gb.")
@click.option("--disk", type=options.QUANTITY, help="With --gpu: the root disk, if not 250GB or the workers' size.")
@click.option("--prices", type=click.Path(), help="Fill in hourlyPrices from this CSV file of instance types.")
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
    prices: str | None,
    **machines: Any,
) -> None:
    """Print GPUPools for the GPU MachineSets, MachineDeployments and NodePools found.

    With --gpu or --gpu-memory it prints new MachineSets too, made from the workers'.

    It changes nothing: read what it prints, and pipe it to `oc apply -f -`. The pools start in Advise mode.
    """
    from gpu_autoscale.cli.input.cluster import read
    from gpu_autoscale.cli.input.prices import PriceList
    from gpu_autoscale.cli.operations.prepull import print_prepull
    from gpu_autoscale.cli.views.init import show
    from gpu_autoscale.codec.plugin import evidence
    from gpu_autoscale.diagnose.init.cluster_autoscaler import autoscalers_for
    from gpu_autoscale.diagnose.init.kueue import existing_queue_remarks, queues_for
    from gpu_autoscale.diagnose.init.machine_sets import machine_sets_for
    from gpu_autoscale.diagnose.init.pools import pools_for
    from gpu_autoscale.diagnose.init.selection import left_out_remarks
    from gpu_autoscale.diagnose.init.settings import settings_remarks

    wanted = _wanted(**machines)
    if (wanted or prices) and (stock or kueue or prepull):
        raise click.UsageError("--gpu, --gpu-memory and --prices do not go with --stock, --kueue or --prepull.")
    if prepull:
        if stock or kueue or teams:
            raise click.UsageError("--prepull does not go with --stock, --kueue or --teams.")
        print_prepull(source, output, (*prepull, *more_images), pull_secret, pool)
        return
    if more_images or pull_secret or pool:
        raise click.UsageError("Images, --pull-secret and --pool go with --prepull.")
    names = _teams(teams, kueue, stock)
    price_of = PriceList(prices).price_of if prices else None
    queues = (evidence.CLUSTER_QUEUE,) if kueue else ()
    reading = read(source, (evidence.CLUSTER_AUTOSCALER, evidence.FLAVOR, *queues), discover=True)
    analysis = reading.analyse()
    analysis.require_plan()
    if stock and evidence.CLUSTER_AUTOSCALER.resource in reading.forbidden:
        raise UserError(
            f"This account may not list {evidence.CLUSTER_AUTOSCALER.resource}, whose settings would be lost."
        )
    if wanted:
        found, remarks = machine_sets_for(wanted, analysis, price_of)
        show(found, remarks, output)
        return
    remarks = list(left_out_remarks(analysis))
    if kueue:
        found = list(queues_for(analysis, names, _kueue_version(source, reading)))
        remarks += existing_queue_remarks(analysis)
    elif stock:
        found = list(autoscalers_for(analysis))
    else:
        found = list(pools_for(analysis, price_of))
        if found:
            remarks += settings_remarks(analysis)
    if found:
        show(found, remarks, output)
    else:
        _say_why_nothing(analysis, remarks, stock)


def _say_why_nothing(analysis: "Analysis", remarks: list[str], stock: bool) -> None:
    from gpu_autoscale.cli.output import note

    if analysis.unreadable_groups:
        raise UserError(analysis.unreadable_groups, "Correct it, and run `init` again.")
    if analysis.implied or stock:
        raise _nothing_to_start_from(analysis.hosted, remarks)
    for remark in ("There is no GPU node group to add to a pool.", *remarks):
        note(remark)


def _wanted(gpu: tuple[str, ...], gpu_memory: float | None, zones: str, **others: Any) -> "Wanted | None":
    from gpu_autoscale.diagnose.init.node_types import Wanted
    from gpu_autoscale.model.quantities import GIB

    gpus = _split(",".join(gpu))
    if not gpus and gpu_memory is None:
        if gpu or zones or any(others.values()):
            raise click.UsageError("Give --gpu MODEL or --gpu-memory SIZE too, such as --gpu H100.")
        return None
    if gpu_memory is not None and gpu_memory < GIB:
        raise click.BadParameter("Give it with a unit, such as 80GB.", param_hint="--gpu-memory")
    if others["disk"] is not None and not 100 * GIB <= others["disk"] <= 16_000 * GIB:
        raise click.BadParameter("Give a size from 100GB to 16000GB.", param_hint="--disk")
    return Wanted(gpus, gpu_memory, zones=_split(zones), **others)


def _split(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, (name.strip() for name in text.split(",")))))


def _nothing_to_start_from(hosted: bool, remarks: list[str]) -> UserError:
    kind, cure = "MachineSet", "`init --gpu MODEL` prints some, made from the workers'."
    if hosted:
        kind, cure = "NodePool", "Give --management-kubeconfig, or create one there; it may have 0 replicas."
    if remarks:
        cure += f" {' '.join(remarks)} If one has GPUs, write a GPUPool for it, with spec.node."
    return UserError(f"There is no GPU {kind}.", cure)


def _teams(teams: str, kueue: bool, stock: bool) -> list[str]:
    names = _split(teams)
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
