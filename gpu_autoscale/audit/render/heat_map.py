"""The utilisation of each GPU over time, as a chart."""

from itertools import groupby

import numpy as np

from gpu_autoscale.audit.analyse.ledger import Ledger
from gpu_autoscale.audit.history.series import share
from gpu_autoscale.pages.charts import AxisLabel, Chart

MAX_HEAT_ROWS = 320
HEAT_LEVELS = (25, 50, 75)  # percent; below the first, and not idle, is the palest green


def heat_map(ledger: Ledger) -> Chart:
    """A row for each GPU, of those with most samples. Neighbouring cells of one colour are one rectangle."""
    shown = sorted(ledger.heat, key=lambda gpu: -ledger.heat[gpu][1].sum())[:MAX_HEAT_ROWS]
    shown.sort(key=lambda gpu: (ledger.inventory.nodes[gpu[0]].pool, gpu[0], gpu[1].zfill(4)))
    row_height = min(max(240 // max(len(shown), 1), 3), 16)
    paths: dict[str, str] = {}
    marks, top = [], 0
    for node, gpus in groupby(shown, key=lambda gpu: gpu[0]):
        first = top
        for gpu in gpus:
            for level, start, length in _cells(ledger, gpu):
                paths[f"level{level}"] = (
                    paths.get(f"level{level}", "") + f"M{start} {top}h{length}v{row_height}h-{length}z"
                )
            top += row_height
        top = max(top + 3, first + 12)
        marks.append(AxisLabel((first + top - 3) / 2, node))
    return Chart(paths, ledger.timeline.shape[1], top, marks)


def _cells(ledger: Ledger, gpu: tuple[str, str]) -> list[tuple[int, int, int]]:
    work, minutes = ledger.heat[gpu]
    bounds = np.maximum((ledger.idle_below, *HEAT_LEVELS), ledger.idle_below)
    levels = np.where(minutes > 0, np.digitize(share(work, minutes), bounds), -1).tolist()
    runs = ((level, list(columns)) for level, columns in groupby(range(len(levels)), key=levels.__getitem__))
    return [(level, columns[0], len(columns)) for level, columns in runs if level >= 0]
