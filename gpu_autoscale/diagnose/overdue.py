"""How long a state may last before "wait" stops being the answer."""

from msgspec.structs import replace

from gpu_autoscale.diagnose.answer import Advice, Answer
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.text import span

A_MOMENT = 5 * 60  # for what a controller or the scheduler does in seconds
SLOW_START = 30 * 60  # from a pod's getting its node to its being Ready
_SLOW_STAGE = 10 * 60
_SLOW_DRIVER = 20 * 60  # what NVIDIA's manual allows


def stage_limit(stage: Stage, usual: float | None) -> float:
    return max(_SLOW_STAGE, 2 * usual) if usual else _SLOW_DRIVER if stage is Stage.DRIVER else _SLOW_STAGE


def unless_overdue(answer: Answer, lasted: float, limit: float, advice: Advice) -> Answer:
    if answer.advice.needed or lasted <= limit:
        return answer
    return replace(answer, advice=advice, evidence=(*answer.evidence, f"This has lasted {span(lasted)}: too long."))
