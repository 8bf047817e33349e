"""Which instance types `init --gpu` takes: a short list, with a small and a large node of each model."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpu_autoscale.catalog.accelerators import models, models_named
from gpu_autoscale.catalog.instances import instance_type, instance_types
from gpu_autoscale.codec.machine_api.copying import NodeType
from gpu_autoscale.diagnose.wording import listed
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.quantities import GIB, MIB

MODELS_BY_MEMORY = 2  # so that a stock-out of one leaves another
USABLE_MEMORY = 0.93  # of what a GPU is sold with: an L4's 24 GB show as 22.5
ENOUGH_CPUS = 8  # with 4, the system and DaemonSets leave too little for most GPU pods
# Taken only by name: bare metal, confidential, special networks, and parts of a GPU, which need a licensed driver.
_SPECIAL = re.compile(r"metal|_NCC|edgegpu|megagpu|nolssd|f\.|_NV[0-9]+ad?m?s_A10|^g4-standard-(6|12|24)$")
_ONLY_AS_SPOT = re.compile("a3-highgpu-[124]g")


class Wanted(NamedTuple):
    """The flags of `init --gpu`."""

    gpus: Sequence[str] = ()  # models or instance types
    memory: float | None = None
    gpus_per_node: Sequence[int] = ()
    like: str = ""
    zones: Sequence[str] = ()
    spot: bool = False
    mig: str = ""
    disk: float | None = None


def choose(platform: str, wanted: Wanted, obstacle: Callable[[NodeType], str]) -> tuple[list[NodeType], list[str]]:
    """The types, and remarks on the others. `obstacle` says why a type would not work in this cluster."""
    every = list(_node_types(platform))
    by_name = [each for each in every if each.instance_type.lower() in map(str.lower, wanted.gpus)]
    matching = _matching(platform, wanted, [each for each in every if _is_ordinary(each, wanted)], by_name)
    obstacles = {each: obstacle(each) for each in (*by_name, *matching)}
    troubles = defaultdict(list)
    for each, why in obstacles.items():
        troubles[why].append(each.instance_type)
    if not troubles.pop("", None):
        raise UserError(f"No such MachineSet would work. {next(iter(troubles))}")
    remarks = [f"Left out: {why}" for why in list(troubles)[:3]]

    by_model = defaultdict(list)
    for each in sorted(matching, key=lambda each: (round(each.model.memory_mib / 4096), each.model_name)):
        if not obstacles[each]:
            by_model[each.model_name].append(each)
    if not wanted.gpus and (others := list(by_model)[MODELS_BY_MEMORY:]):
        remarks.append(f"Left out, to keep the list short: {listed(others)}. Name one with --gpu.")
        by_model = defaultdict(list, {name: types for name, types in by_model.items() if name not in others})
    chosen = [each for each in by_name if not obstacles[each]]
    for types in by_model.values():
        counts = {each.gpus for each in types}
        for gpus in sorted(counts if wanted.gpus_per_node else {min(counts), max(counts)}):
            chosen.append(min((each for each in types if each.gpus == gpus), key=lambda each: _size(platform, each)))
    if sizes := [each.instance_type for types in by_model.values() for each in types if each not in chosen]:
        remarks.append(f"Other sizes, which --gpu also takes by name: {', '.join(dict.fromkeys(sizes))}.")
    return list(dict.fromkeys(chosen)), remarks


def _node_types(platform: str) -> Iterator[NodeType]:
    fixed = [each for (cloud, _), each in instance_types().items() if cloud == platform]
    yield from (NodeType(each.name, each.gpus, each.model_name) for each in fixed if each.model)
    for name, model in models().items():
        if platform == "GCP" and model.attached_as and all(each.model_name != name for each in fixed):
            yield from (NodeType(f"n1-standard-{8 * gpus}", gpus, name, attached=True) for gpus in (1, 2, 4))


def _is_ordinary(node: NodeType, wanted: Wanted) -> bool:
    return not _SPECIAL.search(node.instance_type) and (wanted.spot or not _ONLY_AS_SPOT.match(node.instance_type))


def _matching(platform: str, wanted: Wanted, types: list[NodeType], by_name: list[NodeType]) -> list[NodeType]:
    offered = {each.model_name for each in types}
    if attached := [each for each in by_name if each.attached]:
        raise UserError(f"{attached[0].instance_type} has no GPUs of its own.", "Name the model, such as --gpu T4.")
    for text in wanted.gpus:
        if not offered & set(models_named(text)) and all(text.lower() != e.instance_type.lower() for e in by_name):
            cure = f"Name an instance type, or one of: {', '.join(sorted(offered))}."
            raise UserError(f"No instance type that we know on {platform} has a GPU called {text[:60]!r}.", cure)
    if wanted.gpus:
        types = [each for each in types if any(each.model_name in models_named(text) for text in wanted.gpus)]
    else:  # newer drivers have dropped the older GPUs
        types = [each for each in types if each.model.vendor == "nvidia" and float(each.model.compute or 0) >= 7.5]
    if wanted.memory and types:
        most = max(each.model.memory_mib for each in types) * MIB
        if most < wanted.memory * USABLE_MEMORY:
            raise UserError(f"The largest such GPU on {platform} has {most / GIB:.0f} GiB.", "Lower --gpu-memory.")
        types = [each for each in types if each.model.memory_mib * MIB >= wanted.memory * USABLE_MEMORY]
    if wanted.gpus_per_node and types:
        counts = sorted({each.gpus for each in types})
        types = [each for each in types if each.gpus in wanted.gpus_per_node]
        if not types:
            raise UserError(f"Such nodes have {listed(map(str, counts), 'or')} GPUs.", "Change --gpus-per-node.")
    return types


def _size(platform: str, node: NodeType) -> tuple[bool, int, int]:
    """The least that has enough CPUs comes first."""
    known = instance_type(platform, node.instance_type)
    assert known
    return known.cpus < ENOUGH_CPUS, abs(known.cpus - ENOUGH_CPUS), known.memory
