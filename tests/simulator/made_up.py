"""Made-up job histories. They come from a random number generator, and describe no real cluster."""

import math
import random

from gpu_autoscale.simulator.history.jobs import Job

HOUR, DAY = 3600, 86_400

# Kind of job: its share of all jobs, its median length in seconds, the spread of that length, and its GPU counts.
_KINDS = {
    "test": (0.45, 300, 1.0, (1,)),
    "notebook": (0.25, 2 * HOUR, 0.8, (1,)),
    "tuning": (0.24, 1.5 * HOUR, 1.1, (1, 1, 2, 2, 4)),
    "training": (0.06, 10 * HOUR, 0.9, (1, 2, 4, 8)),
}


def made_up_history(seed: int, days: float = 7, jobs_per_day: float = 40) -> list[Job]:
    """A team that submits mostly in working hours: many short jobs and a few long ones. Day 0 is a Monday."""
    rng = random.Random(seed)
    jobs: list[Job] = []
    while len(jobs) < days * jobs_per_day:
        submit = rng.uniform(0, days * DAY)
        at_work = submit // DAY % 7 < 5 and 8 <= submit % DAY / HOUR < 19
        if at_work or rng.random() < 0.15:
            [kind] = rng.choices(list(_KINDS), [share for share, *_ in _KINDS.values()])
            _, median, spread, widths = _KINDS[kind]
            gpus = rng.choice(widths)
            job = Job(
                name=f"made-up-{kind}-{len(jobs)}",
                submit=round(submit),
                run=math.ceil(rng.lognormvariate(math.log(median), spread)),
                gpus=gpus,
                cpu_milli=gpus * rng.choice((2000, 4000, 8000)),
                memory_mib=gpus * rng.choice((8192, 16_384, 32_768)),
            )
            jobs.append(job)
    return sorted(jobs)
