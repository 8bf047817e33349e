import importlib
import pkgutil

from gpu_autoscale.diagnose import advice
from gpu_autoscale.model import reasons


def test_every_reason_of_the_planner_has_a_next_step():
    for module in pkgutil.iter_modules(reasons.__path__):
        importlib.import_module(f"{reasons.__name__}.{module.name}")
    kinds = (*reasons.Reason.__subclasses__(), *reasons.Problem.__subclasses__())
    every = {each for each in kinds if each.__module__.startswith(f"{reasons.__name__}.")}
    why_a_set_changes = {"PodsWaiting", "BelowMinimum", "BelowSpare", "ScaledUp", "DryRun"}
    assert {each.__name__ for each in every - advice.ADVICE.keys()} - why_a_set_changes == set()
