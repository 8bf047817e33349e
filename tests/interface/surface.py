"""The public interface, read from the code."""

import ast
import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from typing import get_args, get_origin

import click
import msgspec
import yaml

from gpu_autoscale.audit.report import Report
from gpu_autoscale.cli.main import COMMANDS, cli
from gpu_autoscale.cli.operations.editing import NodeHold, PoolPause
from gpu_autoscale.cli.operations.reservations import ReservationReport
from gpu_autoscale.cli.views.simulate import SweepReport
from gpu_autoscale.codec.core import nodes
from gpu_autoscale.codec.node_groups.annotations import REMOVAL, RESIZED, USABLE_AT
from gpu_autoscale.controller.metrics import Metrics
from gpu_autoscale.controller.settings import PREFIX, Settings
from gpu_autoscale.diagnose.doctor.finding import Checkup
from gpu_autoscale.diagnose.fit.report import FitReport
from gpu_autoscale.diagnose.preview import Preview
from gpu_autoscale.diagnose.status import Status
from gpu_autoscale.diagnose.why.subjects import Explanation, Explanations
from gpu_autoscale.model import reasons
from gpu_autoscale.model.health import NodeCondition
from gpu_autoscale.model.nodes import ENDING_TAINT, REMOVAL_TAINT, UNHEALTHY_TAINT
from gpu_autoscale.model.pools import Policy
from gpu_autoscale.model.storage import SAFE_TO_LOSE
from gpu_autoscale.planner.plan import plan
from gpu_autoscale.planner.steering import STEERING
from gpu_autoscale.reclaim import reasons as reclaim_reasons
from gpu_autoscale.reclaim.report import ReclaimReport
from gpu_autoscale.record.statement import Statement
from gpu_autoscale.record.timeline import History
from gpu_autoscale.simulator.replay.comparison import Comparison
from tests.builders import NOW
from tests.controller.snapshots import one_node
from tests.tools import ROOT

REPORTS = {
    "status": Status,
    "why": Explanation,
    "why -A": Explanations,
    "plan": Preview,
    "fit": FitReport,
    "doctor": Checkup,
    "history": History,
    "report": Statement,
    "audit": Report,
    "reclaim": ReclaimReport,
    "simulate": Comparison,
    "simulate --sweep": SweepReport,
    "reserve": ReservationReport,
    "hold": NodeHold,
    "release": NodeHold,
    "pause": PoolPause,
    "resume": PoolPause,
}


def commands():
    return {name: cli.get_command(click.Context(cli), name) for name in COMMANDS}


def options(command):
    return [each for each in command.params if isinstance(each, click.Option) and not each.hidden]


def settings():
    return [PREFIX + name.upper() for name in Settings.model_fields]


def pool_fields(schema=None, path=""):
    """Each field's path, and its schema."""
    if schema is None:
        crd = yaml.safe_load((ROOT / "manifests/base/crd.yaml").read_text())
        schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    for name, field in schema.get("properties", {}).items():
        if path or name in ("spec", "status"):
            yield path + name, field
            yield from pool_fields(field, f"{path}{name}.")
            yield from pool_fields(field.get("items", {}), f"{path}{name}[].")


def json_fields(kind, path=""):
    """The paths of the leaves in a report's JSON."""
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        fields = msgspec.structs.fields(kind)
        return [leaf for field in fields for leaf in json_fields(field.type, f"{path}.{field.encode_name}")]
    origin = get_origin(kind)
    step = ".*" if origin in (dict, Mapping) else "[]" if origin in (list, tuple, Sequence) else ""
    inner = [leaf for argument in get_args(kind) for leaf in json_fields(argument, path + step) if leaf != path + step]
    return inner or [path]


def reason_types():
    """By the module that words them."""
    modules = [importlib.import_module(f"{reasons.__name__}.{m.name}") for m in pkgutil.iter_modules(reasons.__path__)]
    return {
        module: [
            each
            for each in vars(module).values()
            if isinstance(each, type) and issubclass(each, reasons.Reason) and each.__module__ == module.__name__
        ]
        for module in (*modules, reclaim_reasons)
    }


def codes_given_to(constructor):
    """The codes that only the plugin gives are literals in `diagnose`."""
    trees = (ast.parse(path.read_text()) for path in (ROOT / "gpu_autoscale/diagnose").rglob("*.py"))
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    firsts = (call.args[0] for call in calls if getattr(call.func, "id", "") == constructor and call.args)
    return sorted({node.value for first in firsts for node in ast.walk(first) if isinstance(node, ast.Constant)})


def metrics():
    """Each family, as a leader with every cap set publishes it."""
    snapshot = msgspec.structs.replace(
        one_node(node={"gpu_fault": NodeCondition("GpuMemWatch")}),
        policy=Policy(max_gpus=8, max_hourly_cost=1, max_monthly_cost=1),
    )
    published = Metrics(lambda: NOW, lambda: True, lambda: True, dry_run=False)
    published.planned(snapshot, plan(snapshot, NOW))
    return {
        family.name + "_total" * (family.type == "counter"): family
        for family in published.registry.collect()
        if family.name.startswith("gpu_autoscale_")
    }


def marks():
    annotations = (REMOVAL, RESIZED, USABLE_AT, nodes.HOLD_UNTIL, SAFE_TO_LOSE)
    return [*annotations, *(taint.key for taint in (REMOVAL_TAINT, UNHEALTHY_TAINT, ENDING_TAINT, *STEERING))]
