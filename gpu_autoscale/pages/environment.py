"""Jinja, set up so that text from a cluster stays text."""

import jinja2

from gpu_autoscale.model import figures
from gpu_autoscale.model.text import count, printable, span
from gpu_autoscale.pages import charts

MAX_ROWS = 100  # in a table; JSON and CSV have them all


def environment() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("gpu_autoscale.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"hours": figures.hours, "money": figures.money, "percent": figures.percent, "size": figures.size}
    pages.filters |= {"span": lambda seconds: figures.NONE if seconds is None else span(seconds), "counted": count}
    pages.globals |= {"MAX_ROWS": MAX_ROWS, "charts": charts, "figures": figures}
    return pages


def render(pages: jinja2.Environment, template: str, **values: object) -> str:
    return printable(pages.get_template(template).render(**values))
