"""Why `reclaim` does not take a workload for idle, and what it tells a Notebook's owner."""

from gpu_autoscale.model.reasons import Own, Problem, Reason
from gpu_autoscale.model.text import span


class RecentlyStarted(Reason, frozen=True):
    at: float

    def words(self, now: float) -> str:
        return f"its pod started {span(now - self.at)} ago"


class GpuComputed(Reason, frozen=True):
    at: float

    def words(self, now: float) -> str:
        return f"its GPU computed {span(now - self.at)} ago"


class GpuSamplesMissing(Reason, frozen=True):
    at: float

    def words(self, now: float) -> str:
        return f"DCGM's samples of its GPUs have a gap, the latest {span(now - self.at)} ago, so it may have computed"


class GpuShared(Reason, frozen=True):
    says = "its GPU is shared, and its node's GPUs were not all measured at zero, so it may have computed"


class NotebookInUse(Reason, frozen=True):
    at: float
    sign: str  # what shows it

    def words(self, now: float) -> str:
        return f"it was in use {span(now - self.at)} ago, going by its {self.sign}"


class NotebookUseUnknown(Reason, frozen=True):
    says = "it has neither a current last-activity annotation nor complete CPU samples, so someone may be using it"


class IdleNotebookNotice(Problem, frozen=True):
    notebook: Own[str]
    idle_seconds: Own[float]
    stop_after: Own[str]
    exempt_command: Own[str]

    def words(self, now: float) -> str:
        return (
            f"notebook {self.notebook} has not used its GPU for {span(self.idle_seconds)}, and will be stopped after "
            f"{self.stop_after} unless it is used. Stopping ends its kernels, and keeps only the files on its "
            f"persistent volumes. To exempt it: {self.exempt_command}"
        )


class IdleNoticeWithdrawn(Reason, frozen=True):
    notebook: Own[str]
    because: Own[str]
    says = "notebook {notebook} will not be stopped: {because}"


class IdleNotebookStopped(Problem, frozen=True):
    notebook: Own[str]
    idle_seconds: Own[float]

    def words(self, now: float) -> str:
        return (
            f"notebook {self.notebook} was stopped, because it had not used its GPU for {span(self.idle_seconds)}. "
            "Start it again from the dashboard"
        )
