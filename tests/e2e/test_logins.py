"""A kubeconfig that works with `oc` works with the plugin."""

import json
import sys

import pytest

from tests.cluster.proxies import BEHIND_THE_PROXY, tunnel
from tests.e2e.test_plugin import PluginRunner


def rewritten(plane, cluster=None, user=None):
    config = json.loads(plane.admin.read_text())
    config["clusters"][0]["cluster"] |= cluster or {}
    config["users"][0]["user"] = user or config["users"][0]["user"]
    path = plane.folder / "rewritten.kubeconfig"
    path.write_text(json.dumps(config))
    return f"--kubeconfig={path}"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_with_a_password_and_an_exec_login(plane, scheme):
    oc, version = PluginRunner(plane), "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": plane.token}})
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({credential!r})"]}
    with tunnel(scheme) as proxy:
        server = f"https://{BEHIND_THE_PROXY}:{plane.port}"
        cluster = {"server": server, "tls-server-name": "kubernetes", "proxy-url": proxy.url}
        flag = rewritten(plane, cluster, {"exec": plugin | {"interactiveMode": "Never"}})
        theirs = oc.raw("get", "namespaces", flag)
        assert theirs.returncode == 0, theirs.stderr
        assert json.loads(oc("snapshot", flag).stdout)["forbidden"] == []
    assert {host for host, _ in proxy.targets} == {BEHIND_THE_PROXY}


def test_impersonation(plane):
    oc = PluginRunner(plane)
    plane.kubectl("create", "clusterrole", "nodes", "--verb=list", "--resource=nodes")
    plane.kubectl("create", "clusterrolebinding", "nodes", "--clusterrole=nodes", "--group=second")
    flag = rewritten(plane, user={"token": plane.token, "as": "someone", "as-groups": ["first", "second"]})
    forbidden = json.loads(oc("snapshot", flag).stdout)["forbidden"]
    assert ("pods" in forbidden, "nodes" in forbidden) == (True, False)
