"""A user's answers against an administrator's, at random moments of random histories with faults.

SOAK_HISTORIES sets how many, and SOAK_FIRST_SEED where they start.
"""

import os
import random
import re
from collections import Counter

import msgspec
from msgspec.structs import replace

from gpu_autoscale.codec.core.events import encode_event
from gpu_autoscale.controller.pod_events import NodeProgress
from gpu_autoscale.model.actions import AnswerProvisioningRequest
from gpu_autoscale.model.base import FrozenMap
from gpu_autoscale.model.gangs import Condition
from gpu_autoscale.model.machines import Autoscaler
from gpu_autoscale.model.memory import Backoff
from gpu_autoscale.model.nodes import HOSTNAME, ZONE, Taint
from gpu_autoscale.model.pods import HostPort, NodeTerm, Owner, Pod, PodTerm, Spread, Toleration
from gpu_autoscale.model.pools import TimeWindow
from gpu_autoscale.model.quantities import GIB, GPU
from gpu_autoscale.model.selectors import Requirement
from gpu_autoscale.model.storage import Storage, Volume, VolumeClaim
from gpu_autoscale.model.workloads import Part
from gpu_autoscale.simulator.replay.scaler import SimulatedScaler
from tests import builders
from tests.builders import NOW
from tests.diagnose.tenant.views import OWN, Views, workload
from tests.properties.fault_injector import FaultInjector
from tests.properties.world import FAULT_PERIOD, SLICE, ZONES, World

FIRST, COUNT = int(os.environ.get("SOAK_FIRST_SEED", "0")), int(os.environ.get("SOAK_HISTORIES", "40"))
SECRET = "rival"  # in the name of everything that belongs to another team
TEAMS = (OWN, f"{SECRET}-a", f"{SECRET}-b")
OWNER_LABEL = f"{SECRET}.example.com/owner"
PRICE = 1234.5
CAPS = (1777.25, 37777.25, 247777.25)


def moments(seed):
    """Snapshots of one history, each with the memory that the scaler had then."""
    world, rng = World(seed), random.Random(seed)
    FaultInjector(world)
    scaler = SimulatedScaler(world.cluster)
    for at in sorted((rng.uniform(5, 400), *(rng.uniform(0, FAULT_PERIOD) for _ in range(3)))):
        world.clock.run_until(NOW + at)
        yield shared_between_teams(world.cluster.snapshot(scaler.memory), world.clock.now, rng), world.clock.now, rng


def shared_between_teams(snapshot, now, rng):
    """Gives the pods to three teams, and adds what teams bring: labels, taints, limits, volumes and more pods."""
    snapshot = with_secret_messages(snapshot)
    owners = {each.name: rng.choice([None, None, *TEAMS]) for each in snapshot.node_groups}
    tainted = rng.random() < 0.5

    def marked(thing, node_group):
        if not (team := owners.get(node_group)):
            return thing
        taints = (*thing.taints, Taint(OWNER_LABEL, team)) if tainted else thing.taints
        return replace(thing, labels=FrozenMap({**thing.labels, OWNER_LABEL: team}), taints=taints)

    set_of = {machine.node: machine.node_group for machine in snapshot.machines}
    nodes = [marked(node, set_of.get(node.name)) for node in snapshot.nodes]
    nodes += [builders.node(f"fixed-{n}", gpus=rng.choice([1, 4, 8])) for n in range(rng.choice([0, 0, 1, 2]))]
    pods = [pod if pod.part_of_node else given_to_a_team(pod) for pod in snapshot.pods]
    for number in range(rng.choice([0, 1, 2, 5])):
        team = rng.choice(TEAMS)
        pod = random_pod(f"{team}-waits-{number}", rng, team)
        pods.append(replace(pod, created=now - 60, unschedulable=builders.pending_pod().unschedulable))
    caps = rng.choice([{}, {}, {}, {"max_hourly_cost": rng.choice(CAPS)}, {"max_monthly_cost": rng.choice(CAPS)}])
    shipper = builders.pod(SECRET, 0, 5, namespace=TEAMS[1], owner=Owner("DaemonSet", SECRET))
    shipper = replace(shipper, needs=replace(shipper.needs, tolerations=(Toleration(operator="Exists"),)))
    return replace(
        snapshot,
        pools=[random_pool(pool, now, rng, priced=bool(caps)) for pool in snapshot.pools],
        node_groups=[replace(each, template=marked(each.template, each.name)) for each in snapshot.node_groups],
        nodes=nodes,
        pods=pods,
        daemon_sets=(*snapshot.daemon_sets, *[shipper] * (rng.random() < 0.2)),
        namespace_uids={team: f"uid-{number}" for number, team in enumerate(TEAMS)},
        storage=volumes(rng),
        policy=replace(snapshot.policy, **caps),
    )


def with_secret_messages(thing):
    """Marks all that a provider, a kubelet or an administrator's tool has said, however deep it lies."""
    if isinstance(thing, Pod) and not thing.failure:
        return thing
    if isinstance(thing, msgspec.Struct):
        fields = {name: with_secret_messages(value) for name, value in msgspec.structs.asdict(thing).items()}
        ours = isinstance(thing, Backoff) and thing.workload  # about a pod, and told only to its own workload
        if fields.get("message") and not (ours or isinstance(thing, Condition)):
            fields["message"] += f" {SECRET}"
        if isinstance(thing, Autoscaler):
            fields["name"] = SECRET
        return type(thing)(**fields)
    if isinstance(thing, dict):
        return type(thing)({key: with_secret_messages(value) for key, value in thing.items()})
    return type(thing)(map(with_secret_messages, thing)) if type(thing) in (list, tuple) else thing


def written_for_the_team(views, now):
    """The Events in its namespace, and the conditions of its ProvisioningRequests."""
    plan = views.administrator.plan
    progress = (each.event for each in NodeProgress().events(plan, now))
    events = (*plan.events, *progress, *(event for step in plan.steps for event in step.events))
    actions = (action for step in plan.steps for action in step.actions)
    return [
        *(encode_event(event, now, standing=True) for event in events if event.subject.namespace == OWN),
        *(each.conditions for each in actions if isinstance(each, AnswerProvisioningRequest)),
    ]


def can_be_followed(advice, commands=()):
    needs_rights = re.search(
        r"spec\.|GPUPool|[Aa]dd (a |the |\w+ )?(pool|nodes?|GPU)\b(?! affinity)|[Rr]aise|Resume", advice
    )
    told_to_ask = "an administrator" in advice or "Do not add" in advice
    return (told_to_ask or not needs_rights) and all(f"-n {OWN}" in command for command in commands)


def given_to_a_team(pod):
    job = pod.owner.name if pod.owner else pod.name
    team = OWN if pod.provisioning_request else random.Random(job).choice(TEAMS)
    if team == OWN and pod.failure:  # the team can read that on its own pod
        pod = replace(pod, failure=replace(pod.failure, message=pod.failure.message.removesuffix(SECRET)))
    owner = pod.owner and Owner(pod.owner.kind, f"{team}-{job}")
    gang = pod.gang and replace(pod.gang, name=f"{team}-{pod.gang.name}")
    return replace(pod, namespace=team, name=f"{team}-{pod.name}", owner=owner, gang=gang)


def random_pool(pool, now, rng, priced):
    prices = {name: PRICE * price for name, price in pool.hourly_prices.items()}
    if priced or rng.random() < 0.5:
        prices = {name: PRICE * rng.randint(1, 9) for name in pool.node_groups} if rng.random() < 0.8 else {}
    reservation = TimeWindow(start=now + 9000, end=now + 9900, min_nodes=1, reservation=f"{SECRET}-demo")
    return replace(
        pool,
        hourly_prices=FrozenMap(prices),
        paused=rng.random() < 0.05,
        namespaces=tuple(rng.sample(TEAMS, 2)) if rng.random() < 0.2 else (),
        pod_selector=(Requirement("app", "In", (rng.choice(TEAMS),)),) if rng.random() < 0.1 else (),
        reservations=(reservation,) if rng.random() < 0.2 else (),
    )


def volumes(rng):
    claims, bound = {}, {}
    for team in TEAMS:
        in_zone = (NodeTerm((Requirement(ZONE, "In", (rng.choice(ZONES),)),)),)
        bound[f"{team}-volume"] = Volume(name=f"{team}-volume", node_affinity=rng.choice([in_zone, ()]))
        claims[f"{team}/data"] = VolumeClaim(namespace=team, name="data", volume=f"{team}-volume")
    return Storage(claims=claims, volumes=bound)


def random_pod(name, rng, team=OWN):
    same_app = (Requirement("app", "In", (team,)),)
    unusual = [
        {"node_selector": FrozenMap({ZONE: rng.choice(ZONES)})},
        {"node_selector": FrozenMap({OWNER_LABEL: team})} if team != OWN else {},
        {"tolerations": (Toleration(operator="Exists"),)},
        {"tolerations": ()},
        {"anti_affinity": (PodTerm(HOSTNAME, same_app),)},
        {"anti_affinity": (PodTerm(ZONE, (Requirement("app", "Exists"),), namespace_selector=()),)},
        {"spread": (Spread(ZONE, 1, same_app),)},
        {"host_ports": (HostPort(8080),)},
    ]
    resource = rng.choice([GPU] * 8 + [SLICE])
    return builders.pod(
        name,
        gpus=rng.choice([1] * 8 + [2, 2, 4, 8, 16]),
        cpu=rng.choice([1] * 6 + [6, 20, 45]),
        memory_gib=rng.choice([2] * 6 + [20, 170]),
        resource=resource,
        needs=rng.choice(unusual) if rng.random() < 0.25 else {},
        namespace=team,
        labels=FrozenMap({"app": team}),
        volume_claims=("data",) if rng.random() < 0.2 else (),
        priority=rng.choice([0] * 18 + [100, -100]),
    )


def random_workloads(rng):
    for number in range(rng.choice([1, 1, 2, 4])):
        launcher = [Part(pod=builders.pod("launcher", gpus=0), count=1)] if rng.random() < 0.05 else []
        yield workload(random_pod(f"new-{number}", rng), rng.choice([1, 1, 1, 2, 3, 9]), rng.random() < 0.2, *launcher)


def compare(views, rng, told):
    """Returns everything that the user saw."""
    seen = [views.text, written_for_the_team(views, views.own.now)]
    for pod in views.own.snapshot.pods:
        theirs, ours = views.why(pod.name)
        seen.append(ours)
        assert can_be_followed(ours.next, ours.commands), ours
        assert bool(ours.notes) == (ours.reason == "Unknown")
        told["secret"] += SECRET in theirs.message
        if not pod.node:
            told["why", ours.reason != "Unknown"] += 1
        if ours.reason != "Unknown":
            assert (ours.reason, ours.needs_action) == (theirs.reason, theirs.needs_action), (theirs, ours)

    theirs, ours = views.status()
    seen.append(ours)
    for our_figure, their_figure in zip(figures(ours), figures(theirs), strict=True):
        assert our_figure == their_figure
    for their_row, our_row in zip(theirs.waiting, ours.waiting, strict=True):
        assert our_row.reason in (their_row.reason, "Unknown") and our_row.pool == their_row.pool, (their_row, our_row)

    for _ in range(3):
        for theirs, ours in views.fit(*random_workloads(rng), memory=rng.choice([None] * 9 + [30 * GIB])):
            seen.append(ours)
            told["fit", ours.verdict != "Unknown"] += 1
            told[ours.verdict] += 1
            assert can_be_followed(ours.next), ours
            if ours.verdict != "Unknown":
                assert (ours.verdict, ours.nodes) == (theirs.verdict, theirs.nodes), (theirs, ours)
            if ours.node_groups:
                assert ours.node_groups == theirs.node_groups, (theirs, ours)
                assert abs((ours.seconds_to_start or 0) - (theirs.seconds_to_start or 0)) <= 1, (theirs, ours)
    return seen


def figures(status):
    pools = [replace(pool, problems=len(pool.problems), windows=len(pool.windows)) for pool in status.pools]
    rows = [replace(row, message="", seconds_in_stage=0, remove_at=bool(row.remove_at)) for row in status.machines]
    own = [holder for holder in status.holders if holder.namespace == OWN]
    return *pools, *sorted(rows, key=lambda row: row.name), own, status.by_unit, status.cold_starts


def test_a_user_gets_the_administrators_answer_or_none_and_no_other_teams_name():
    told = Counter()
    for seed in range(FIRST, FIRST + COUNT):
        try:
            for snapshot, now, rng in moments(seed):
                seen = msgspec.json.encode(compare(Views(snapshot, now), rng, told)).decode()
                assert SECRET not in seen
                assert not re.search(r"1,?234\.5|3,?703\.5|6,?172\.5|8,?641\.5|777\.25", seen)
        except Exception as error:
            error.add_note(f"SOAK_FIRST_SEED={seed} SOAK_HISTORIES=1 repeats it")
            raise
    print(told)
    if COUNT >= 30:  # "cannot tell" to everything would contradict nothing
        assert told["secret"] > 10  # the administrator is told
        assert told["why", True] > 20 * told["why", False]
        assert told["fit", True] > told["fit", False] / 2
        assert all(told[verdict] for verdict in ("RunsNow", "AfterScaleUp", "Waits", "Never"))
