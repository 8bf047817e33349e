"""Runs a drill: one pod, followed from Pending to a node, and that node until it has gone."""

import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpu_autoscale import __version__
from gpu_autoscale.cli.input.cluster import read_cluster
from gpu_autoscale.cli.install.manifests import check_image
from gpu_autoscale.cli.operations.editing import bare_name
from gpu_autoscale.cli.options import ReadOptions
from gpu_autoscale.cli.output import Styled, item, say, write_file
from gpu_autoscale.cluster.credentials import Login
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.mirror import MirroredApi
from gpu_autoscale.cluster.objects import Object, Objects, reference
from gpu_autoscale.codec import kinds
from gpu_autoscale.codec.plugin.evidence import KUEUE
from gpu_autoscale.diagnose.analysis import Analysis
from gpu_autoscale.diagnose.drill import CHECK_SECONDS, Check, Drill, differences, prepare
from gpu_autoscale.diagnose.why.subjects import NODE, Explanation, ask_about
from gpu_autoscale.diagnose.wording import PLUGIN, sentence
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.figures import money
from gpu_autoscale.model.machines import Stage
from gpu_autoscale.model.reasons.machines import DOING
from gpu_autoscale.model.text import count, format_time, one_line, span

PATIENCE = 20  # seconds for which something must need action, since a bring-up has moments that look like it
USUAL_BRING_UP = 600  # seconds, until one has been timed
_AFTER_USABLE = {Stage.FENCED: "is tainted, so that no pod lands on it", Stage.DELETING: "is being deleted"}


class DrillFailed(Exception):
    def __init__(self, message: str, cure: str) -> None:
        self.message, self.cure = message, cure


def drill(
    source: ReadOptions, pool: str, image: str, command: Sequence[str], save: str, confirm: Callable[[str], None]
) -> bool:
    """Whether it passed. The result is saved however it ends."""
    check_image(image)
    objects = Objects(MirroredApi(Login(kubeconfig=source.kubeconfig or "", context=source.context or "")))
    source = source._replace(namespace=(namespace := source.namespace or objects.api.namespace or "default"))
    analysis = look(objects, source)
    prepared = prepare(
        bare_name(kinds.GPU_POOL, pool), Check(namespace, image, command, _user(objects, namespace)), analysis
    )
    say(plan := _plan(prepared, analysis))
    if not os.access(Path(save).parent, os.W_OK):
        raise UserError(f"Cannot write {save}.", "Give --save another place.")
    confirm("Go ahead?")
    run, verdict = DrillRun(objects, source, prepared), "Interrupted"
    try:
        run.run()
        verdict = "Passed"
    except DrillFailed as failure:
        verdict = f"Failed in stage {run.stage}"
        run.say("Cause", failure.message, "bad")
        run.say("Cure", failure.cure, "warn")
    finally:
        head = f"{verdict}: the drill of pool {pool} on {objects.api.server}, {format_time(analysis.now)}."
        say(head, "good" if verdict == "Passed" else "bad")
        if verdict != "Passed":
            say("Its pod is deleted. The scaler removes the node once that is idle.")
        write_file(save, "\n".join((head, f"gpu-autoscale {__version__}", "", plan, "", *run.transcript, "")))
    return verdict == "Passed"


def _user(objects: Objects, namespace: str) -> int:
    """A UID that every SCC allows. An administrator's pod would otherwise run as root, or not at all."""
    found = objects.get(reference("v1", "Namespace", namespace))
    if found is None:
        raise UserError(f"There is no namespace {namespace[:70]}.", "Choose one with -n.")
    first = found["metadata"].get("annotations", {}).get("openshift.io/sa.scc.uid-range", "").partition("/")[0]
    return int(first) if first.isdecimal() else 1001


def _plan(prepared: Drill, analysis: Analysis) -> str:
    group = prepared.group
    assert group.pool
    seconds = (analysis.bring_up_seconds(group.name) or USUAL_BRING_UP) + group.pool.idle_timeout
    price = group.hourly_price
    cost = (
        "The pool has no price"
        if price is None
        else f"At {money(price)} an hour, that costs {money(price * seconds / 3600)}"
    )
    size = group.spec.template.instance_type or count(prepared.shape.gpus, "GPU")
    return (
        f"The drill has {group.ref} add one node ({size}), "
        f"waits for its driver, runs a GPU check, and sees the node go. It takes about {span(seconds)}. {cost}."
    )


def look(objects: Objects, source: ReadOptions) -> Analysis:
    return read_cluster(objects.api, source, KUEUE, history=True, warnings=True).analyse()


class DrillRun:
    def __init__(self, objects: Objects, source: ReadOptions, drill: Drill) -> None:
        self._objects, self._source, self._drill = objects, source, drill
        self.transcript: list[str] = []
        self.stage, self._began = "Pending", time.monotonic()
        self._machine, self._needs_action_since = "", 0.0
        meta = drill.pod["metadata"]
        # It is named here, so that it can be deleted even if the answer to its creation never comes.
        self._pod = reference("v1", "Pod", f"{meta['generateName']}{secrets.token_hex(3)}", meta["namespace"])

    def run(self) -> None:
        group, meta = self._drill.group, self._drill.pod["metadata"] | self._pod["metadata"]
        try:
            self._objects.api.send("POST", kinds.POD.path(meta["namespace"]), self._drill.pod | {"metadata": meta})
            self.say("Pending", f"pod {meta['namespace']}/{meta['name']} waits for a node")
            self._follow(self._pod_has_ended, group.longest_bring_up + CHECK_SECONDS)
        finally:
            self._objects.delete(self._pod)
        assert group.pool
        self._follow(self._node_has_gone, group.pool.idle_timeout + group.ready_timeout)

    def say(self, stage: str, text: str, tone: str = "busy") -> None:
        minutes, seconds = divmod(round(time.monotonic() - self._began), 60)
        label = f"{minutes:3}:{seconds:02}  {stage:<12}"
        item(Styled(label, tone), text)
        self.transcript.append(f"{label} {one_line(text)}")

    def _enter(self, stage: str, text: str) -> None:
        if stage != self.stage:
            self.stage = stage
            self.say(stage, text)

    def _follow(self, is_done: Callable[[Analysis], bool], seconds: float) -> None:
        deadline, self._needs_action_since = time.monotonic() + seconds, 0
        while time.monotonic() < deadline:
            try:
                if is_done(look(self._objects, self._source)):
                    return
            except ApiError as error:
                if not error.transient:
                    raise
            time.sleep(0.5)
        raise DrillFailed(f"It has not got further within {span(seconds)}.", f"Run `{PLUGIN} doctor`.")

    def _pod_has_ended(self, analysis: Analysis) -> bool:
        pod = self._objects.get(self._pod)
        if pod is None:
            raise DrillFailed("Something else deleted the drill's pod.", "Look at the namespace's Events.")
        namespace, name, node = pod["metadata"]["namespace"], pod["metadata"]["name"], pod["spec"].get("nodeName")
        if node in analysis.by_name:
            self._machine = analysis.by_name[node].machine.name
            self._enter("Check", f"node {node} offers its GPUs, and the pod is on it")
            if pod["status"]["phase"] in ("Succeeded", "Failed"):
                self._report(pod, analysis)
                return True
        elif node and node in analysis.nodes:
            raise DrillFailed(f"The pod went to node {node}, which is in no pool.", "Run the drill again.")
        if all(each.name != name for each in analysis.pods_by_namespace.get(namespace, ())):
            return False
        answer = ask_about("Pod", name, namespace, analysis)
        if not node:
            self._follow_machine(analysis, f"{namespace}/{name}", answer)
        self._fail_if_lasting(answer)
        return False

    def _follow_machine(self, analysis: Analysis, pod: str, answer: Explanation) -> None:
        verdict = analysis.plan.verdicts.get(pod)
        if not self._machine and verdict and any(each.name == verdict.node for each in analysis.snapshot.machines):
            self._machine = verdict.node
        elif not self._machine and verdict and verdict.node in analysis.nodes and verdict.node in analysis.by_name:
            self._machine = analysis.by_name[verdict.node].machine.name
        if not self._machine:
            return
        placed = analysis.by_name.get(self._machine)
        if placed is None or placed.machine.stage in (Stage.FAILED, Stage.DELETING):
            raise _failure(
                ask_about(NODE, self._machine, "", analysis)
                if placed and placed.machine.stage is Stage.FAILED
                else answer
            )
        if placed.machine.stage in DOING:
            self._enter(placed.machine.stage, f"machine {self._machine} is {DOING[placed.machine.stage]}")

    def _report(self, pod: Object, analysis: Analysis) -> None:
        for line in self._log():
            self.say("Log", line, "dim")
        found = list(differences(self._drill.shape, analysis.nodes[pod["spec"]["nodeName"]]))
        for text in found or ["the node is as predicted"]:
            self.say("Shape", text, "warn" if found else "good")
        if pod["status"]["phase"] == "Failed":
            why = pod["status"].get("message") or "its command did not exit with 0"
            raise DrillFailed(
                sentence(f"the GPU check failed: {why}"), f"Read its log above, and run `{PLUGIN} doctor`."
            )
        self.say("Check", "the GPU check passed", "good")

    def _log(self) -> Iterator[str]:
        with suppress(ApiError):
            text = self._objects.api.send("GET", f"{self._objects.path(self._pod)}/log", query={"tailLines": 60})
            yield from text.decode(errors="replace").splitlines()
            return
        yield "it cannot be read"

    def _node_has_gone(self, analysis: Analysis) -> bool:
        placed = analysis.by_name.get(self._machine)
        if placed is None:
            self._enter("Gone", f"machine {self._machine} is gone, and no longer billed")
            return True
        work = [each for each in analysis.pods_by_node.get(placed.machine.node, ()) if analysis.fitter.gpus_of(each)]
        if others := [
            each.key for each in work if each.name != self._pod["metadata"]["name"] and not each.part_of_node
        ]:
            cause = f"Pod {others[0]} now uses the node, so it stays, and the drill cannot see it go."
            raise DrillFailed(cause, "Run the drill again when the pool is quiet.")
        stage, answer = placed.machine.stage, ask_about(NODE, self._machine, "", analysis)
        if stage is Stage.IDLE:
            self._enter(stage, answer.message)
        elif stage in _AFTER_USABLE:
            self._enter(stage, f"node {placed.name} {_AFTER_USABLE[stage]}")
        self._fail_if_lasting(answer)
        return False

    def _fail_if_lasting(self, answer: Explanation) -> None:
        now = time.monotonic()
        self._needs_action_since = (self._needs_action_since or now) if answer.needs_action else 0
        if answer.needs_action and now > self._needs_action_since + PATIENCE:
            raise _failure(answer)


def _failure(answer: Explanation) -> DrillFailed:
    return DrillFailed(answer.message, " ".join((answer.next, *(f"`{each}`" for each in answer.commands))))
