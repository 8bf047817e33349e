"""`init --gpu`: GPU MachineSets at zero replicas, made from the workers', and their pool."""

import re
from collections.abc import Iterator, Sequence

import msgspec

from gpu_autoscale.catalog.accelerators import mig_geometries
from gpu_autoscale.catalog.instances import architecture
from gpu_autoscale.codec.machine_api.copying import (
    CLUSTER_LABEL,
    ROLE_LABEL,
    NodeType,
    Object,
    gpu_machine_set,
    machine_label,
    provider_spec,
)
from gpu_autoscale.codec.machine_api.gpu_rules import faults, image_of
from gpu_autoscale.codec.machine_api.machines import decode_machine_set
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.init import Proposal, selection
from gpu_autoscale.diagnose.init.node_types import Wanted, choose
from gpu_autoscale.diagnose.init.pools import GUESSED_MAX_NODES, SPOT_REMARK, Prices, pool_proposal, unused_name
from gpu_autoscale.diagnose.wording import PLUGIN, listed
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.gpu_stack import MIG_CONFIG
from gpu_autoscale.model.machines import NodeGroupSpec
from gpu_autoscale.model.quantities import DISK, GIB
from gpu_autoscale.model.shapes import digest
from gpu_autoscale.model.text import count
from gpu_autoscale.planner.shapes import has_accelerators
from gpu_autoscale.planner.shapes.mig import layout_name, stock_slices

DISK_GIB, MOST_ZONES = 250, 3
LONGEST_NAME = 52  # a Machine's name adds 6 characters and names the instance, which GCP limits to 63
_MANAGED_SERVICE = re.compile("red-hat-managed|red-hat-clustertype|api-openshift-com")  # tags on ROSA and OSD


def machine_sets_for(wanted: Wanted, analysis: Analysis, prices: Prices | None) -> tuple[list[Proposal], list[str]]:
    """The manifests, and remarks about the whole."""
    workers = _workers(wanted, analysis)
    zones, remarks = _zones(wanted, workers)

    def made(node: NodeType, zone: str) -> tuple[Object, str]:
        """From the first of the zone's workers whose image suits it, or else with what is wrong."""
        tries = [_copy(each, node, wanted, analysis) for each in workers if each.template.zone == zone]
        return min(tries, key=lambda each: bool(each[1]))

    def obstacle(node: NodeType) -> str:
        return _no_such_layout(node, wanted, analysis) or min(made(node, zone)[1] for zone in zones)

    nodes, left_out = choose(workers[0].template.platform, wanted, obstacle)
    proposals, groups, pooled = [], [], selection.pooled(analysis)
    for node in nodes:
        for zone in zones:
            manifest, trouble = made(node, zone)
            group = decode_machine_set(msgspec.json.encode(manifest))
            if trouble:
                left_out.append(f"Left out in {zone}: {trouble}")
            elif group.name in analysis.node_groups:
                left_out.append(f"Left out, because it exists: MachineSet {group.name}.")
            else:
                proposals.append(Proposal(manifest))
            if not trouble and group.name not in pooled:
                groups.append(group)
    if groups:
        proposals.append(_pool(groups, nodes, wanted, analysis, prices))
    chosen = listed(f"{each.instance_type} ({each.gpus} x {each.model_name})" for each in nodes)
    remarks = [f"Chosen: {chosen}, in {listed(filter(None, zones)) or 'no zone'}.", *remarks, *left_out]
    return proposals, [*remarks, *_cautions(wanted, nodes, analysis)]


def _workers(wanted: Wanted, analysis: Analysis) -> list[NodeGroupSpec]:
    """The MachineSets to copy from, the plainest first."""
    if analysis.hosted:
        raise UserError("A hosted cluster has no MachineSets.", f"Create a NodePool, and then run `{PLUGIN} init`.")
    raw = analysis.evidence.machine_sets
    sets = [each for name, each in sorted(analysis.node_groups.items()) if name in raw]
    if any(_MANAGED_SERVICE.search(str(provider_spec(each))) for each in raw.values()):
        cure = "Create a machine pool with `rosa` or `ocm`, or in OpenShift Cluster Manager."
        raise UserError("ROSA and OpenShift Dedicated do not allow MachineSets of your own.", cure)
    if wanted.like:
        if wanted.like not in (names := [each.name for each in sets]):
            raise UserError(f"There is no MachineSet {wanted.like[:80]!r}.", f"Name one of: {', '.join(names[:20])}.")
        sets = [analysis.node_groups[wanted.like]]
    else:
        sets = [each for each in sets if _is_a_plain_worker(each, raw[each.name])]
    if not sets:
        raise UserError("There is no worker MachineSet to copy.", "Name one with --like.")
    if not (sets := [each for each in sets if each.template.platform in ("AWS", "Azure", "GCP")]):
        raise UserError("--gpu knows only AWS, Azure and GCP.", f"Write a MachineSet, and then run `{PLUGIN} init`.")
    whole = [
        each
        for each in sets
        if image_of(provider_spec(raw[each.name])) and machine_label(raw[each.name], CLUSTER_LABEL)
    ]
    if not whole:
        cure = "A snapshot leaves that out. Ask the cluster, or give the output of `oc get machinesets -A -o yaml`."
        raise UserError(f"MachineSet {sets[0].name} names no boot image or no cluster.", cure)
    return sorted(whole, key=lambda each: (bool(each.template.taints), each.template.spot, not each.replicas))


def _is_a_plain_worker(group: NodeGroupSpec, raw: Object) -> bool:
    is_windows = machine_label(raw, "machine.openshift.io/os-id") == "Windows"
    return machine_label(raw, ROLE_LABEL) in ("", "worker") and not is_windows and not has_accelerators(group)


def _zones(wanted: Wanted, workers: Sequence[NodeGroupSpec]) -> tuple[list[str], list[str]]:
    known = list(dict.fromkeys(each.template.zone for each in workers))
    if not wanted.zones:
        others = listed(sorted(known[MOST_ZONES:]))
        return sorted(known[:MOST_ZONES]), [f"Left out: {others}. Choose with --zones."] if others else []
    zones = [next((each for each in known if zone in (each, each.rpartition("-")[2])), None) for zone in wanted.zones]
    if None in zones:
        missing = wanted.zones[zones.index(None)]
        cause = f"No worker MachineSet to copy is in zone {missing[:40]!r}, so its subnet is not known."
        raise UserError(cause, f"Choose from: {', '.join(sorted(known))}.")
    return sorted({each for each in zones if each}), []


def _copy(worker: NodeGroupSpec, node: NodeType, wanted: Wanted, analysis: Analysis) -> tuple[Object, str]:
    raw, template = analysis.evidence.machine_sets[worker.name], worker.template
    disk = round(wanted.disk / GIB) if wanted.disk else max(DISK_GIB, template.capacity.get(DISK, 0) // GIB)
    labels = {MIG_CONFIG: wanted.mig} if wanted.mig else {}
    zone = template.zone.rpartition("-")[2]
    name = base = _name(LONGEST_NAME, machine_label(raw, CLUSTER_LABEL), *_kind_of(node, wanted), zone)
    taken: set[str] = set()
    while True:
        manifest = gpu_machine_set(raw, template.platform, name, node, spot=wanted.spot, disk_gib=disk, labels=labels)
        made = decode_machine_set(msgspec.json.encode(manifest)).template
        namesake = analysis.node_groups.get(name)
        if name not in analysis.evidence.machine_sets or (
            namesake and namesake.template.fingerprint == made.fingerprint
        ):
            break
        taken.add(name)
        name = unused_name(base, taken)
    fault = next(faults(provider_spec(manifest), made, architecture(template.platform, template.instance_type)), None)
    return manifest, f"{fault.message} {fault.fix} Then name such a MachineSet with --like." if fault else ""


def _kind_of(node: NodeType, wanted: Wanted) -> Iterator[str]:
    yield f"{node.model_name}x{node.gpus}" if node.attached else node.instance_type.removeprefix("Standard_")
    yield from _variant(wanted)


def _variant(wanted: Wanted) -> tuple[str, str]:
    return wanted.mig.removeprefix("all-"), "spot" if wanted.spot else ""


def _name(longest: int, *parts: str) -> str:
    name = "-".join(re.findall("[a-z0-9]+", "-".join(parts).lower()))
    return name if len(name) <= longest else f"{name[: longest - 6].rstrip('-')}-{digest(name)[:5]}"


def _no_such_layout(node: NodeType, wanted: Wanted, analysis: Analysis) -> str:
    if not wanted.mig:
        return ""
    if not node.model.mig:
        return f"The {node.model_name} has no MIG."
    layouts = analysis.snapshot.gpu_stack.mig_layouts
    if wanted.mig in layouts or (not layouts and stock_slices(wanted.mig, node.model)):
        return ""
    known = layouts or [f"all-{each}" for each in (*mig_geometries()[node.model.mig].profiles, "balanced")]
    return f"The {node.model_name} has no MIG layout {wanted.mig[:63]}. It has {', '.join(known).replace('+', '.')}."


def _pool(
    groups: list[NodeGroupSpec], nodes: list[NodeType], wanted: Wanted, analysis: Analysis, prices: Prices | None
) -> Proposal:
    base = _name(55, *dict.fromkeys(each.model_name for each in nodes), *_variant(wanted))
    name = unused_name(base, set() if analysis.implied else set(analysis.pools))
    remarks = [
        f"It only advises, and allows {count(GUESSED_MAX_NODES, 'node')}. Set maxNodes, and then let it act:",
        f"""  oc patch gpupool {name} --type merge -p '{{"spec":{{"mode":"Scale"}}}}'""",
        *([SPOT_REMARK] if wanted.spot else []),
    ]
    return pool_proposal(name, groups, {"minNodes": 0, "maxNodes": GUESSED_MAX_NODES}, remarks, prices)


def _cautions(wanted: Wanted, nodes: Sequence[NodeType], analysis: Analysis) -> Iterator[str]:
    if len({each.gpus for each in nodes}) > 1:
        yield "Small nodes beside large ones cost less, but pods wait more often. --gpus-per-node takes one size."
    if wanted.mig and not layout_name({MIG_CONFIG: wanted.mig}, analysis.snapshot.gpu_stack):
        yield "The GPUs stay whole until the ClusterPolicy has the MIG manager on, and a spec.mig.strategy."
    yield (
        f"No cluster API says which zones offer a type, or what your quota is: run `{PLUGIN} doctor` once these are "
        "applied. If they go into Git, leave `replicas` to the scaler, as `doctor` then explains."
    )
