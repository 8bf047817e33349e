"""A price list: a spreadsheet's CSV, or SkyPilot's or gpuhunt's catalog."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gpu_autoscale.catalog.accelerators import models, models_named
from gpu_autoscale.catalog.instances import instance_type
from gpu_autoscale.codec.machine_api.gpu_rules import model_of
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.machines import Template
from gpu_autoscale.simulator.history import cells
from gpu_autoscale.simulator.history.table import Layout, Row, parse_table, read_file

_TITLES = {
    "instance_type": "instancetype instance_name instance api_name machine_type vm_size",
    "price": "hourly_price price_per_hour on_demand on_demand_price",
    "region": "location",
    "spot_price": "spotprice",
    "spot": "",  # gpuhunt's says whether the row's price is a spot price
    "gpu_name": "acceleratorname",
    "gpu_count": "acceleratorcount",
}
_ALIASES = {title: column for column, titles in _TITLES.items() for title in titles.split()}
_LAYOUT = Layout(
    tuple(_TITLES), ("instance_type", "price"), _ALIASES, if_too_large="Keep only the rows of your region."
)
_CURRENCY = re.compile(r"[$€£¥]|USD|EUR|GBP")
_YES, _NO = ("true", "yes"), ("false", "no", "")


class PriceList:
    def __init__(self, path: str) -> None:
        self._path = path
        rows, delimiter = read_file(Path(path), "prices", _parse)
        amounts = (_amount(row, column) for row in rows for column in ("price", "spot_price"))
        self._mark = cells.decimal_mark(amounts) or ("." if delimiter == "," else "")
        self._rows = defaultdict(list)
        for row in rows:
            self._rows[row.cells["instance_type"].lower()].append(row)

    def price_of(self, template: Template) -> float | None:
        """Of one node for an hour, or None if the list does not say."""
        rows = self._rows.get(template.instance_type.lower(), []) if template.instance_type else []
        with_gpus = [row for row in rows if _has_the_gpus(row, template)]
        if template.platform != "GCP" or not (template.attached_gpu or "" in self._rows):
            return self._highest(rows, template)
        if with_gpus:
            return self._highest(with_gpus, template)
        # SkyPilot prices GCP's hosts and their GPUs in separate rows.
        host = self._highest([row for row in rows if not row.cells.get("gpu_name")], template)
        gpus = self._highest([row for row in self._rows.get("", []) if _has_the_gpus(row, template)], template)
        return None if host is None or gpus is None else round(host + gpus, 6)

    def _highest(self, rows: Sequence[Row], template: Template) -> float | None:
        """Zones of one region can differ, and a cap on cost must not be passed."""
        for place in (template.zone, template.region, ""):
            here = (row for row in rows if _is_in(row, place))
            if prices := [price for row in here if (price := self._price(row, template.spot)) is not None]:
                return max(prices)
        return None

    def _price(self, row: Row, spot: bool) -> float | None:
        flag = row.cells.get("spot", "").lower()
        if flag in _YES:
            column = "price" if spot else ""
        else:
            column = "price" if not spot else "spot_price" if flag in _NO else "spot"
        amount = _amount(row, column)
        if amount.lower() in ("", "-", "n/a", "nan", "unavailable"):
            return None
        try:
            return cells.number(amount, self._mark)
        except ValueError as error:
            cause = f"{self._path}: line {row.line}: {column} {amount[:40]!r} {error}."
            raise UserError(cause, "Correct the row, or remove it.") from None


def _parse(data: bytes) -> tuple[list[Row], str]:
    rows, delimiter = parse_table(data, _LAYOUT)
    return list(rows), delimiter


def _amount(row: Row, column: str) -> str:
    return cells.normalize(_CURRENCY.sub("", row.cells.get(column, "")))


def _is_in(row: Row, place: str) -> bool:
    """gpuhunt has zones on GCP, and Azure's regions are also written like `East US`."""
    region = row.cells.get("region", "").lower().replace(" ", "")
    return region == place or (bool(place) and region.rpartition("-")[0] == place)


def _has_the_gpus(row: Row, template: Template) -> bool:
    known = instance_type(template.platform, template.instance_type)
    gpus = template.gpus if template.attached_gpu else known and known.gpus
    # A short name, such as A100, stands for the first model of that name that GCP has.
    named = [models()[name] for name in models_named(row.cells.get("gpu_name", "")) if models()[name].attached_as]
    return named[:1] == [model_of(template)] and row.cells.get("gpu_count", "").removesuffix(".0") == str(gpus)
