"""What a Job's controller would do about an evicted pod.

To a Job, an evicted pod is a failed pod with the condition DisruptionTarget. The rules are those of
pkg/controller/job in kubernetes/kubernetes.
"""

from gpu_autoscale.codec.meta import Json, Wire, object_decoder, shared_text
from gpu_autoscale.model.jobs import JobRetries

DEFAULT_BACKOFF_LIMIT = 6
# How a process usually ends when it is told to stop: with a general error, by SIGKILL, or by SIGTERM.
EXIT_CODES_ON_EVICTION = (1, 137, 143)


class _OnExitCodes(Wire):
    operator: str = "In"
    values: list[int] = []


class _OnPodCondition(Wire):
    type: str = ""
    status: str = "True"


class _FailureRule(Wire):
    action: str
    on_exit_codes: _OnExitCodes | None = None
    on_pod_conditions: list[_OnPodCondition] | None = None


class _FailurePolicy(Wire):
    rules: list[_FailureRule] = []


class _RetrySpec(Wire):
    completions: int | None = None
    backoff_limit: int | None = None
    backoff_limit_per_index: int | None = None
    active_deadline_seconds: int | None = None
    pod_failure_policy: _FailurePolicy | None = None
    suspend: bool = False


class _UncountedPods(Wire):
    failed: list[str] = []


class _RetryStatus(Wire):
    failed: int = 0
    succeeded: int = 0
    uncounted_terminated_pods: _UncountedPods | None = None


_job = object_decoder(_RetrySpec, _RetryStatus)


def decode_job_retries(raw: Json) -> JobRetries:
    job = _job(raw)
    allowed, field = _evictions_allowed(job.spec, job.status)
    return JobRetries(
        namespace=shared_text(job.metadata.namespace),
        name=job.metadata.name,
        evictions_allowed=allowed,
        limited_by=field,
    )


def _evictions_allowed(spec: _RetrySpec, status: _RetryStatus) -> tuple[int | None, str]:
    if spec.suspend:
        return 0, "suspend"
    if spec.active_deadline_seconds is not None:  # the deadline runs on while the work is done again
        return 0, "activeDeadlineSeconds"
    if spec.completions is None and status.succeeded:  # such a Job makes no more pods once one has succeeded
        return 0, "completions"

    actions = {_action_on_eviction(spec.pod_failure_policy, code) for code in EXIT_CODES_ON_EVICTION}
    if actions == {"Ignore"}:
        return None, ""
    if not actions <= {"Ignore", "Count"}:
        return 0, "podFailurePolicy"

    failed = status.failed
    if status.uncounted_terminated_pods:
        failed += len(status.uncounted_terminated_pods.failed)
    limits = {}
    if spec.backoff_limit_per_index is not None:
        # The Job does not say which indexes have failed, so all failures are taken to be of the one to be evicted.
        limits["backoffLimitPerIndex"] = spec.backoff_limit_per_index
    if spec.backoff_limit is not None:
        limits["backoffLimit"] = spec.backoff_limit
    if not limits:
        limits["backoffLimit"] = DEFAULT_BACKOFF_LIMIT
    field = min(limits, key=limits.__getitem__)
    return max(limits[field] - failed, 0), field


def _action_on_eviction(policy: _FailurePolicy | None, exit_code: int) -> str:
    """The first rule that matches decides. With none, the failure counts against the retries."""
    rules = policy.rules if policy else []
    return next((rule.action for rule in rules if _matches(rule, exit_code)), "Count")


def _matches(rule: _FailureRule, exit_code: int) -> bool:
    if rule.on_exit_codes:
        listed = exit_code in rule.on_exit_codes.values
        return listed if rule.on_exit_codes.operator == "In" else not listed
    return any((each.type, each.status) == ("DisruptionTarget", "True") for each in rule.on_pod_conditions or ())
