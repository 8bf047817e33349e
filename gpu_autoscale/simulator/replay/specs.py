"""A replay's configuration from what the user gives: `--node` amounts, GPUPools and MachineSets."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import NodeGroupSpec
from gpu_autoscale.model.pools import READY_TIMEOUT, Mode, Pool
from gpu_autoscale.model.quantities import CPU, GIB, GPU, MEMORY, MIB, Resources, parse_size
from gpu_autoscale.model.shapes import Shape, ShapeOverride
from gpu_autoscale.model.snapshot import Snapshot
from gpu_autoscale.model.text import span
from gpu_autoscale.planner.shapes import shape_of
from gpu_autoscale.simulator.replay.config import NodeType, ReplayConfig

_RANGES = {"gpus": (1, 250), "cpu": (0.1, 1e5), "memory": (GIB / 4, 1e6 * GIB), "price": (0, 1e9)}
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]{0,252}")
_CURE = "Write it like gpus=8,cpu=127,memory=1024Gi; price= and name= are optional."


def parse_node(text: str) -> NodeType:
    """Its name is empty unless one is given."""
    pairs = [pair.partition("=") for pair in text.split(",") if pair.strip()]
    fields = {key.strip().lower(): value.strip() for key, _, value in pairs}
    if unknown := [key for key in fields if key not in (*_RANGES, "name")]:
        raise UserError(f"--node has no field {unknown[0][:40]!r}.", _CURE)
    if "gpus" not in fields or len(fields) < len(pairs):
        raise UserError("--node needs gpus=, and takes each field once.", _CURE)
    name = fields.pop("name", "")
    if name and not _NAME.fullmatch(name):
        raise UserError(f"--node: {name[:40]!r} is not a MachineSet's name.", "Use lower-case letters, digits and -.")
    amounts = {key: _amount(key, value) for key, value in fields.items()}
    allocatable = {GPU: amounts["gpus"], CPU: amounts.get("cpu", 0) * 1000, MEMORY: amounts.get("memory", 0)}
    return _node_type(name, {key: round(value) for key, value in allocatable.items()}, amounts.get("price"))


def with_names(node_types: Sequence[NodeType]) -> list[NodeType]:
    named: dict[str, NodeType] = {}
    for number, each in enumerate(node_types, 1):
        name = each.name or f"gpu-x{each.gpus}"
        if name in named and each.name:
            raise UserError(f"Two --node options have the name {name}.", "Give each its own.")
        name = f"{name}-{number}" if name in named else name
        named[name] = replace(each, name=name)
    return list(named.values())


def config_from_pools(
    pools: Sequence[Pool], node_groups: Sequence[NodeGroupSpec], nodes: Sequence[NodeType], boot: float, packing: bool
) -> ReplayConfig:
    """A MachineSet that has no whole GPUs is left out, since a history asks for nothing else."""
    _check(pools, boot)
    known = {each.name: each for each in node_groups}
    types = {name: _described(name, pool, known, nodes) for pool in pools for name in pool.node_groups}
    if unused := [each.name for each in nodes if each.name and each.name not in types]:
        raise UserError(f"No pool has a MachineSet {unused[0]}.", f"They have {', '.join(types)}.")
    unknown, unnamed = [name for name, found in types.items() if not found], [n for n in nodes if not n.name]
    if unknown and len(unnamed) not in (1, len(unknown)):
        cure = f"Add the MachineSet to the file, or give --node name={unknown[0]},gpus=8,cpu=127,memory=1024Gi."
        raise UserError(f"The nodes of MachineSet {unknown[0]} are not described.", cure)
    if unnamed and not unknown:
        raise UserError("The file already describes every node.", "To override one, add name=MACHINESET to --node.")
    if len(unnamed) == 1:
        types |= dict.fromkeys(unknown, unnamed[0])
    else:
        types |= dict(zip(unknown, unnamed, strict=True))
    priced = {
        name: replace(found, name=name, hourly_price=_price(name, found, pool))
        for pool in pools
        for name in pool.node_groups
        if (found := types[name]) and found.gpus
    }
    if not priced:
        raise UserError(f"No pool has nodes with {GPU}.", "A history's jobs ask for whole GPUs.")
    replayed = (_as_replayed(pool, priced) for pool in pools)
    kept = tuple(pool for pool in replayed if pool.node_groups)
    return ReplayConfig(node_types=tuple(priced.values()), pools=kept, boot=boot, packing=packing)


def _amount(key: str, text: str) -> float:
    try:
        amount = float(parse_size(text))
    except UserError as error:
        raise UserError(f"--node {key}: {error.cause}", error.cure) from None
    least, most = _RANGES[key]
    if not least <= amount <= most or (key == "gpus" and amount != math.floor(amount)):
        raise UserError(f"--node: no node has {key}={text}.", _CURE)
    return amount


def _node_type(name: str, allocatable: Resources, price: float | None = None) -> NodeType:
    given = {"cpu_milli": allocatable.get(CPU, 0), "memory_mib": allocatable.get(MEMORY, 0) // MIB}
    node_type = NodeType(name=name, gpus=allocatable.get(GPU, 0), hourly_price=price)
    return replace(node_type, **{field: amount for field, amount in given.items() if amount})


def _check(pools: Sequence[Pool], boot: float) -> None:
    if not pools:
        raise UserError("The --pools file has no GPUPool.", "`gpu-autoscale init` prints one.")
    for pool in pools:
        if pool.invalid:
            raise UserError(f"GPUPool {pool.name}: {pool.invalid}.", "Correct it in the file.")
        if (timeout := pool.ready_timeout or READY_TIMEOUT) <= boot:
            cause = f"GPUPool {pool.name} gives a machine up after {span(timeout)}, before it has booted."
            raise UserError(cause, "Raise its readyTimeout, or lower --boot.")
    names = Counter(("GPUPool", pool.name) for pool in pools)
    names.update(("MachineSet", name) for pool in pools for name in pool.node_groups)
    for (kind, name), times in names.most_common():
        if times > 1:
            raise UserError(f"The file names {kind} {name} twice.", "Each pool needs its own name and MachineSets.")


def _described(name: str, pool: Pool, known: Mapping[str, NodeGroupSpec], nodes: Sequence[NodeType]) -> NodeType | None:
    if named := next((each for each in nodes if each.name == name), None):
        return named
    if name in known and isinstance(shape := shape_of(known[name], pool.node, None, Snapshot()), Shape):
        return _node_type(name, {**shape.allocatable, GPU: 0} if shape.mig_profiles else shape.allocatable)
    declared = {GPU: pool.node.gpus} if pool.node.gpus else {}
    if any("/" in resource for resource in pool.node.allocatable):
        declared = {}
    elif not declared:
        return None
    return _node_type(name, {**declared, **pool.node.allocatable})


def _price(name: str, node_type: NodeType, pool: Pool) -> float | None:
    return pool.price_of(name) if node_type.hourly_price is None else node_type.hourly_price


def _as_replayed(pool: Pool, node_types: Mapping[str, NodeType]) -> Pool:
    """An Advise pool would never scale up, and a history has no namespaces or labels for wakeFor to select."""
    names = tuple(name for name in pool.node_groups if name in node_types)
    return replace(
        pool,
        node_groups=names,
        mode=Mode.SCALE if pool.mode is Mode.ADVISE else pool.mode,
        paused=False,
        node=ShapeOverride(),
        namespaces=(),
        pod_selector=(),
        hourly_prices=FrozenMap({n: price for n in names if (price := node_types[n].hourly_price) is not None}),
    )
