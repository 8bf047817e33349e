"""Writes the CRD and docs/reference.md: `make reference`."""

import re
import textwrap
from itertools import groupby
from typing import Annotated, get_args, get_origin

import click
import msgspec

from gpu_autoscale.model.machines import GroupRef, Stage
from gpu_autoscale.model.reasons import Reason
from tests.interface import crd, surface
from tests.tools import ROOT

PAGE = ROOT / "docs/reference.md"
SAMPLES = {"resource": "nvidia.com/gpu", "period": "hourly", "operator": "In", "has": 1, "present": 1, "used": 1}
SAMPLES |= {"before": 1, "free": 1, "priority": -20, "minimum": -10, "pods_short": 1, "would_be": 632.0}
INTRODUCTION = """# Reference

`make reference` writes this page from the code, and a test keeps it current.

The commands, flags, settings, GPUPool fields, JSON fields, codes, metrics, annotations and taints on this page are the
public interface, with the [endpoints](running.md#endpoints) and `gpu_autoscale.__version__`. A release that changes
one gives the upgrade step in [the changelog](../CHANGELOG.md), and opens what earlier ones stored.
Messages and tables may be reworded. Every Python module is internal."""


class Elided(Reason, frozen=True):
    def words(self, now):
        return "..."


def sample(kind, name=""):
    """A value of this type that shows where the real one goes."""
    kind = get_args(kind)[0] if get_origin(kind) is Annotated else kind
    if name in SAMPLES and isinstance(SAMPLES[name], get_args(kind) or kind):
        return SAMPLES[name]
    if kind is GroupRef:
        return GroupRef("GROUP")
    if get_args(kind):
        first = sample(get_args(kind)[0], name)
        return (first,) if get_origin(kind) is tuple else first
    if kind is not Reason and issubclass(kind, msgspec.Struct):
        fields = msgspec.structs.fields(kind)
        values = {field.name: sample(field.type, field.name) for field in fields}
        return kind(**values | ({"cause": "NoController"} if hasattr(kind, "_CAUSES") else {}))
    plain = {Reason: Elided(), Stage: Stage.DRIVER, int: 2, float: 600.0, bool: False}
    return plain.get(kind, name.upper())


def table(headings, rows):
    cells = ([" ".join(str(cell).split()).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *cells))


def listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in names), 120, break_on_hyphens=False)


def _commands():
    commands = surface.commands()
    flags = {
        name: [each.get_help_record(click.Context(command)) for each in surface.options(command)]
        for name, command in commands.items()
    }
    every = [record for records in flags.values() for record in records]
    shared = [record for record in dict.fromkeys(every) if every.count(record) > 3]
    yield "## Commands\n\nExit status: 0 fine, 1 something found, 2 could not run. Several commands share these flags:"
    yield table(["Flag", "Meaning"], [(f"`{flag}`", meaning) for flag, meaning in shared])
    for name, command in commands.items():
        arguments = command.collect_usage_pieces(click.Context(command))[1:]
        yield f"### {' '.join([name, *arguments])}\n\n{command.get_short_help_str(120)}"
        if own := [(f"`{flag}`", meaning) for flag, meaning in flags[name] if (flag, meaning) not in shared]:
            yield table(["Flag", "Meaning"], own)
        if also := [re.findall(r"--[\w-]+", flag)[0] for flag, meaning in flags[name] if (flag, meaning) in shared]:
            yield f"Shared flags: {listed(also)}."


def _json():
    yield "## JSON output\n\n`*` stands for any key."
    for name, report in surface.REPORTS.items():
        leaves = [path.rpartition(".")[::2] for path in surface.json_fields(report)]
        parents = list(dict.fromkeys(parent for parent, _ in leaves))
        grouped = groupby(sorted(leaves, key=lambda leaf: parents.index(leaf[0])), key=lambda leaf: leaf[0])
        alike = {}
        for parent, own in grouped:
            alike.setdefault(listed(field for _, field in own), []).append(parent or ".")
        yield f"### {name} -o json"
        yield table(["In", "Fields"], [(listed(paths), fields) for fields, paths in alike.items()])


def _codes():
    yield "## Reason codes\n\nEvents, conditions, logs and the plugin give these. The figures are examples."
    known = set()
    for module, kinds in surface.reason_types().items():
        known |= {kind.__name__ for kind in kinds}
        yield module.__doc__.splitlines()[0]
        yield table(["Code", "Says"], [(f"`{kind.__name__}`", sample(kind).words(0)) for kind in kinds])
    yield f"`why` also gives:\n{listed(code for code in surface.codes_given_to('Answer') if code not in known)}."
    yield f"A finding of `doctor` has one of those as its `id`, or:\n{listed(surface.codes_given_to('Finding'))}."


def page():
    fields = [(f"`{path}`", field["description"]) for path, field in surface.pool_fields() if "description" in field]
    sections = [
        INTRODUCTION,
        *_commands(),
        f"## Settings\n\nEach stands for the flag of `run` with that name.\n\n{listed(surface.settings())}",
        f"## GPUPool\n\n{table(['Field', 'Meaning'], fields)}",
        *_json(),
        *_codes(),
        f"## Stages\n\n{listed(Stage)}. [Concepts](concepts.md#stages) explains them.",
        f"## Metrics\n\n[Running the scaler](running.md#metrics) explains them.\n\n{listed(surface.metrics())}",
        f"## Annotations and taints\n\n{listed(surface.marks())}",
    ]
    return "\n\n".join(sections) + "\n"


if __name__ == "__main__":
    crd.PATH.write_text(crd.text())
    PAGE.write_text(page())
