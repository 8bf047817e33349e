"""Where the pod templates and their counts are, in the kinds that spell them out."""

from collections.abc import Iterator

from gpu_autoscale.codec.workloads.manifest import Object, Replicas, WorkloadManifest, at, number

_EXCLUSIVE_TOPOLOGY = "leaderworkerset.sigs.k8s.io/exclusive-topology"


def pod(manifest: WorkloadManifest) -> Iterator[Replicas]:
    yield Replicas(manifest.body, 1)


def single(manifest: WorkloadManifest) -> Iterator[Replicas]:
    yield Replicas(at(manifest.spec, "template"), 1)


def replicated(manifest: WorkloadManifest) -> Iterator[Replicas]:
    yield Replicas(at(manifest.spec, "template"), manifest.replicas(manifest.spec))


def job(manifest: WorkloadManifest, path: str = "spec") -> Iterator[Replicas]:
    spec = at(manifest.body, path)
    yield Replicas(at(spec, "template"), _at_once(spec, manifest))


def _at_once(job_spec: Object, manifest: WorkloadManifest) -> int:
    parallelism = manifest.replicas(job_spec, "parallelism")
    return min(parallelism, number(job_spec, "completions", parallelism))


def job_set(manifest: WorkloadManifest) -> Iterator[Replicas]:
    return replicated_jobs(at(manifest.spec, "replicatedJobs") or [], manifest)


def replicated_jobs(jobs: list[Object], manifest: WorkloadManifest) -> Iterator[Replicas]:
    """A job that must complete before another starts is a gang by itself. The rest run together."""
    needs = [need for each in jobs for need in at(each, "dependsOn") or ()]
    earlier_steps = {need.get("name") for need in needs if need.get("status") == "Complete"}
    for each in jobs:
        spec = at(each, "template.spec")
        gang = f"step {each.get('name')}" if each.get("name") in earlier_steps else "job"
        yield Replicas(at(spec, "template"), manifest.replicas(each) * _at_once(spec, manifest), gang)


def kubeflow_job(manifest: WorkloadManifest) -> Iterator[Replicas]:
    """Each of Kubeflow's jobs has its roles under one key, such as tfReplicaSpecs."""
    spec = manifest.spec
    roles = next((value for key, value in spec.items() if key.endswith("ReplicaSpecs")), None) or {}
    all_at_zero = not any(number(role, "replicas") for role in roles.values())
    for name, role in roles.items():
        pods = manifest.replicas(role) if all_at_zero else number(role, "replicas")
        needed = pods
        if name == "Worker":  # an elastic job starts with fewer
            needed = min(pods, number(spec, "elasticPolicy.minReplicas", pods))
        yield Replicas(at(role, "template"), needed, "job")
        yield Replicas(at(role, "template"), pods - needed)


def volcano_job(manifest: WorkloadManifest) -> Iterator[Replicas]:
    tasks = at(manifest.spec, "tasks") or ()
    needed = [min(number(task, "replicas"), number(task, "minAvailable", number(task, "replicas"))) for task in tasks]
    least = number(manifest.spec, "minAvailable", sum(needed))
    if len(tasks) == 1 or least >= sum(number(task, "replicas") for task in tasks):
        needed = [min(least, manifest.replicas(task)) for task in tasks]
    elif least < sum(needed):  # pods of any of its tasks will do
        needed = [0] * len(tasks)
    for task, in_gang in zip(tasks, needed, strict=True):
        yield Replicas(at(task, "template"), in_gang, "job")
        yield Replicas(at(task, "template"), manifest.replicas(task) - in_gang)


def ray_cluster(manifest: WorkloadManifest, path: str = "spec") -> Iterator[Replicas]:
    spec = at(manifest.body, path)
    if spec is None and at(manifest.body, f"{path.rpartition('.')[0] or path}.clusterSelector"):
        manifest.caveats.append("It runs on a RayCluster that exists already.")
        yield Replicas({}, 0)
        return
    yield Replicas(at(spec, "headGroupSpec.template"), 1)
    for index, group in enumerate(at(spec, "workerGroupSpecs") or ()):
        if at(group, "suspend") is True or at(group, "maxReplicas") == 0:
            continue
        wanted = max(number(group, "replicas", 0), number(group, "minReplicas", 0))
        replicas = manifest.replicas({"replicas": min(wanted, number(group, "maxReplicas", wanted))})
        hosts = number(group, "numOfHosts")
        yield Replicas(at(group, "template"), replicas * hosts, f"group {index}" if hosts > 1 else "", replicas)


def leader_worker_set(manifest: WorkloadManifest) -> Iterator[Replicas]:
    group = at(manifest.spec, "leaderWorkerTemplate")
    if label := manifest.annotations.get(_EXCLUSIVE_TOPOLOGY):
        manifest.caveats.append(f"That each group needs a {label} to itself was not checked.")
    leader, worker = at(group, "leaderTemplate"), at(group, "workerTemplate")
    return leader_and_workers(leader or worker, worker, number(group, "size"), manifest.replicas(manifest.spec))


def leader_and_workers(
    leader: Object, worker: Object, size: int, groups: int, gang: str = "group"
) -> Iterator[Replicas]:
    """`size` counts the leader."""
    yield Replicas(leader, groups, gang, groups)
    yield Replicas(worker, groups * max(0, size - 1), gang, groups)
