"""Where the time goes between a pool's scale-up and a Ready pod, as measured."""

from collections.abc import Iterable
from statistics import fmean

from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.plan import PoolReport
from gpu_autoscale.model.pods import PodStartTimes
from gpu_autoscale.model.text import span

BOOT, DRIVER, MIG, IMAGE_PULL, START_UP = "boot", "driver", "MIG", "image pull", "start-up"
_STAGES = {
    BOOT: (Stage.REQUESTED, Stage.PROVISIONING),
    DRIVER: (Stage.JOINED, Stage.LABELLED, Stage.DRIVER),
    MIG: (Stage.PARTITIONING,),
}


class PoolColdStart(Frozen, frozen=True, kw_only=True, rename="camel"):
    """Means over the pool's MachineSets. A part that has not been measured is None."""

    pool: str
    boot_seconds: int | None
    driver_seconds: int | None
    mig_seconds: int | None
    image_pull_seconds: int | None
    start_up_seconds: int | None

    @property
    def parts(self) -> dict[str, int | None]:
        return {
            BOOT: self.boot_seconds,
            DRIVER: self.driver_seconds,
            MIG: self.mig_seconds,
            IMAGE_PULL: self.image_pull_seconds,
            START_UP: self.start_up_seconds,
        }

    @property
    def measured(self) -> dict[str, int]:
        return {part: seconds for part, seconds in self.parts.items() if seconds is not None}


def cold_starts(analysis: Analysis) -> list[PoolColdStart]:
    """Of the pools for which any part has been measured."""
    found = (_cold_start(pool, analysis) for pool in analysis.plan.pools)
    return [each for each in found if each.measured]


def usual_pod_start(node_group: str, analysis: Analysis) -> PodStartTimes | None:
    """What the scaler has measured, or else what the pods that run now show."""
    remembered = analysis.snapshot.memory.groups.get(node_group)
    if remembered and remembered.pod_start:
        return remembered.pod_start
    planned = None if analysis.missing_rights else analysis.plan.memory.groups.get(node_group)
    return planned.pod_start if planned else None


def image_pull_seconds(node_group: str, analysis: Analysis) -> float:
    """0 until one has been measured."""
    usual = usual_pod_start(node_group, analysis)
    return usual.image_pull if usual else 0


def start_estimate(usable_in: float, node_group: str, analysis: Analysis) -> str:
    """A sentence about a node that is on its way, and the pod that waits for it."""
    usable = f"Going by earlier nodes, it is usable in about {span(usable_in)}"
    if pull := image_pull_seconds(node_group, analysis):
        return f"{usable}. The pod starts in about {span(usable_in + pull)}, of which {span(pull)} is the image pull."
    return f"{usable}."


def _cold_start(pool: PoolReport, analysis: Analysis) -> PoolColdStart:
    names, remembered = [each.name for each in pool.node_groups], analysis.snapshot.memory.groups
    by_stage = [remembered[name].usual_seconds for name in names if name in remembered]
    pod_starts = [times for name in names if (times := usual_pod_start(name, analysis))]

    def bring_up(part: str) -> int | None:
        timed = (usual for usual in by_stage if _STAGES[part][-1] in usual)
        return _mean(sum(usual.get(stage, 0) for stage in _STAGES[part]) for usual in timed)

    return PoolColdStart(
        pool=pool.name,
        boot_seconds=bring_up(BOOT),
        driver_seconds=bring_up(DRIVER),
        mig_seconds=bring_up(MIG),
        image_pull_seconds=_mean(each.image_pull for each in pod_starts),
        start_up_seconds=_mean(each.start_up for each in pod_starts),
    )


def _mean(values: Iterable[float]) -> int | None:
    known = list(values)
    return round(fmean(known)) if known else None
