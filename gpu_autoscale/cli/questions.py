"""From what was read to the result that a command prints, and that the page shows."""

from gpu_autoscale.cli.input.manifests import Manifests
from gpu_autoscale.cli.input.reading import Reading
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.fit.placement import fit
from gpu_autoscale.diagnose.fit.report import FitReport
from gpu_autoscale.diagnose.status import Status, status
from gpu_autoscale.diagnose.tenant import fit as tenant_fit
from gpu_autoscale.diagnose.tenant import status as tenant_status
from gpu_autoscale.diagnose.tenant.analysis import summary_notes
from gpu_autoscale.diagnose.tenant.waiting import WaitingAnalysis


def analysis_of(reading: Reading) -> Analysis:
    """With the scaler's summary in place of what this account may not list."""
    analysis = reading.analyse()
    return WaitingAnalysis(analysis, reading.summary, reading.namespace) if reading.summary else analysis


def status_of(analysis: Analysis, namespace: str | None = None) -> Status:
    return tenant_status.status(analysis) if isinstance(analysis, WaitingAnalysis) else status(analysis, namespace)


def fit_of(objects: Manifests, reading: Reading, namespace: str, gpu_memory: float | None = None) -> FitReport:
    reading.apply(objects.companions(namespace))
    analysis = reading.analyse()
    workloads = objects.to_place(namespace, reading.related())
    if reading.summary:
        fits = tenant_fit.fit(workloads, analysis, reading.summary, namespace, gpu_memory)
        return FitReport(fits, summary_notes(namespace, (each.verdict for each in fits)))
    if reading.summary_trouble:
        return FitReport(tenant_fit.cannot_tell(workloads, analysis, reading.summary_trouble), list(analysis.notes))
    return FitReport(fit(workloads, analysis, gpu_memory), list(analysis.notes))
