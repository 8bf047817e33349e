"""The views. Each gives a template and its values."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote, urlencode

from gpu_autoscale.cli.input.documents import parse_documents
from gpu_autoscale.cli.input.files import objects_in
from gpu_autoscale.cli.input.manifests import Manifests
from gpu_autoscale.cli.input.record import period_of
from gpu_autoscale.cli.ui.visits import Moment, Visit
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.diagnose.analysis import ASK_FOR_ROLE
from gpu_autoscale.diagnose.doctor import examine
from gpu_autoscale.diagnose.status import HEALTHY, MachineRow
from gpu_autoscale.diagnose.why.past import explain
from gpu_autoscale.diagnose.why.subjects import NODE, POOL, Explanation, parse_subject
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import ON_ITS_WAY, Stage
from gpu_autoscale.record.entries import DAY, Record
from gpu_autoscale.record.keeper import DETAIL_DAYS
from gpu_autoscale.record.statement import over_time, statement
from gpu_autoscale.record.timeline import history

PERIODS = {"1": "24 hours", "7": "7 days", "30": "30 days"}
NAMESPACE = re.compile("[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
Page = tuple[str, dict[str, object]]


class Asked(NamedTuple):
    visit: Visit
    project: str
    fields: dict[str, str]  # from the path, the query and the form


class Tile(NamedTuple):
    node: MachineRow
    state: str  # trouble, coming, idle or busy
    seconds_left: float | None


def address(kind: str, name: str, project: str = "") -> str:
    """Of an object's own view."""
    path = {POOL: "pool", "Machine": "node"}.get(kind, kind.lower())
    return f"/why/{quote(path, safe='')}/{quote(name)}{in_project(project)}"


def in_project(project: str) -> str:
    return f"?{urlencode({'project': project})}" if project else ""


def now(asked: Asked) -> Page:
    moment = asked.visit.moment(asked.project)
    alike: dict[tuple[str, str], list[Explanation]] = defaultdict(list)
    for each in moment.waiting:
        if asked.project in ("", each.namespace):
            alike[each.message, each.next].append(each)
    tiles = defaultdict(list)
    for node in moment.status.machines:
        tiles[node.pool].append(_tile(node, moment))
    for row in tiles.values():
        row.sort(key=lambda tile: ("trouble", "coming", "idle", "busy").index(tile.state))
    waited = {(each.namespace, each.name): each.seconds_waiting for each in moment.status.waiting}
    values = {"status": moment.status, "waiting": list(alike.values()), "waited": waited, "tiles": dict(tiles)}
    return "now", values | {"own": moment.namespace}


def _tile(node: MachineRow, moment: Moment) -> Tile:
    if node.stage in (Stage.FAILED, Stage.DEGRADED) or node.health not in ("", HEALTHY):
        return Tile(node, "trouble", None)
    if node.stage not in ON_ITS_WAY:
        return Tile(node, "busy" if node.gpus_used else "idle", None)
    if node.reason not in ("NodeOnItsWay", "InNoPool"):
        return Tile(node, "trouble", None)
    return Tile(
        node, "coming", moment.analysis.bring_up_seconds(node.node_group, node.stage, node.seconds_in_stage or 0)
    )


def why(asked: Asked) -> Page:
    kind, name = parse_subject(asked.fields["subject"].strip())
    moment, record = asked.visit.moment(asked.project), _record_if_any(asked)
    about_work = kind not in (NODE, POOL)
    if moment.namespace and not about_work:
        raise ApiError(403, "That answer rests on the whole cluster, which this account may not list.", ASK_FOR_ROLE)
    with moment.lock:
        found = explain(
            kind, name, asked.project or moment.namespace, moment.analysis, lambda: record if about_work else None
        )
    end = moment.analysis.now
    past = history(record, found.kind, found.name, found.namespace, end - DETAIL_DAYS * DAY, end) if record else None
    # Someone who sees every project goes back to all of them, and not to this object's.
    return "why", {
        "found": found,
        "past": past,
        "own": moment.namespace,
        "project": asked.project if moment.namespace else "",
    }


def _record_if_any(asked: Asked) -> Record | None:
    with suppress(UserError):
        return asked.visit.record(asked.project).record
    return None


def past(asked: Asked) -> Page:
    days = asked.fields.get("days", "") if asked.fields.get("days") in PERIODS else "7"
    record, end, namespace, whole = asked.visit.record(asked.project)
    period = period_of(int(days) * DAY, None, end)
    values: dict[str, object] = {"days": days, "periods": PERIODS}
    if whole and not asked.project:
        label = asked.fields.get("label", "").strip()
        namespaces = asked.visit.moment("").analysis.snapshot.namespaces if label else {}
        teams = {name: labels[label] for name, labels in namespaces.items() if labels.get(label)}
        series = over_time(record, max(period.start, record.since), period.end, teams)
        return "cost", values | {"report": statement(record, period, teams), "series": series, "label": label}
    own = asked.project or namespace
    return "history", values | {"past": history(record, "Pod", "", own, period.start, end), "project_shown": own}


def fit(asked: Asked) -> Page:
    text = asked.fields.get("manifest", "")
    report, error = None, None
    if text.strip():
        try:
            objects = Manifests(list(objects_in(parse_documents(text, "The manifest"), "The manifest")))
            objects.require_workloads("the manifest")
        except UserError as refused:  # shown beside the text, so that it can be corrected
            error = refused
        else:
            report = asked.visit.fit(objects, asked.project)
    return "fit", {"manifest": text, "report": report, "error": error}


def findings(asked: Asked) -> Page:
    moment = asked.visit.moment(asked.project)
    if moment.namespace:
        raise ApiError(403, "The findings are about the whole cluster, which this account may not list.", ASK_FOR_ROLE)
    with moment.lock:
        found = moment.analysis.once(examine, lambda: examine(moment.analysis))
    alike = defaultdict(list)
    for each in found:
        alike[each.id].append(each)
    return "findings", {"findings": list(alike.values()), "notes": moment.analysis.notes}
