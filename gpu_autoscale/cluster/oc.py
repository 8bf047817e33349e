"""The user's own `oc`, for what only it knows well: routes, builds and logs."""

import json
import shutil
from dataclasses import dataclass
from typing import Any

from gpu_autoscale.model.errors import UserError

TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Oc:
    kubeconfig: str | None = None
    context: str | None = None

    def run(self, verb: str, *arguments: str, seconds: int = TIMEOUT_SECONDS) -> str:
        """Standard output. Pass a name from the cluster as `--flag=name` or `kind/name`, so that it is never a flag."""
        import openshift_client

        if not shutil.which("oc"):
            raise UserError("`oc` is not on PATH.", "Install the OpenShift client, and log in with `oc login`.")
        # The library's own options are lower-cased on the way, which would change a context's name.
        given = {"kubeconfig": self.kubeconfig, "context": self.context}
        flags = [f"--{flag}={value}" for flag, value in given.items() if value]
        with openshift_client.timeout(seconds):
            result = openshift_client.invoke(verb, [*flags, *arguments], no_namespace=True, auto_raise=False)
        if result.get_timeout():
            raise UserError(f"`oc {verb}` gave no answer in {seconds} s.", "Check the connection.")
        if result.status():
            raise _failure(verb, result.err())
        return str(result.out())

    def get(self, kind: str, name: str, namespace: str) -> dict[str, Any] | None:
        """The object, or None where there is none of that name."""
        found = self.run("get", f"{kind}/{name}", f"--namespace={namespace}", "--ignore-not-found", "--output=json")
        return dict(json.loads(found)) if found.strip() else None

    def route_host(self, namespace: str, name: str) -> str:
        return self.run("get", f"route/{name}", f"--namespace={namespace}", "--output=jsonpath={.spec.host}").strip()

    def logs(self, namespace: str, pod: str, lines: int) -> str:
        """The last lines of each of the pod's containers."""
        flags = ("--all-containers", "--prefix", "--timestamps", "--ignore-errors", f"--tail={lines}")
        return self.run("logs", f"pod/{pod}", f"--namespace={namespace}", *flags)


def _failure(verb: str, stderr: str) -> UserError:
    lines = stderr.strip().splitlines() or ["no reason given"]
    said = lines[-1].removeprefix("error: ").rstrip(".")[:300]
    logged_out = any(sign in said for sign in ("Unauthorized", "logged in", "no token", "provide credentials"))
    return UserError(f"`oc {verb}` failed: {said}.", "Log in with `oc login`." if logged_out else "")
