"""tests/e2e/test_logins.py tries the same kubeconfigs with the real `oc`."""

import json
import sys

import pytest

from gpu_autoscale.audit.collect.openshift import cluster_prometheus
from gpu_autoscale.cluster.oc import Oc
from gpu_autoscale.model.errors import UserError
from tests.audit.front import front, self_signed
from tests.cluster.proxies import BEHIND_THE_PROXY, tunnel


def through(stub, proxy, server):
    config = json.loads(stub.kubeconfig.read_text())
    config["clusters"][0]["cluster"] = {"server": server, "proxy-url": proxy, "insecure-skip-tls-verify": True}
    stub.kubeconfig.write_text(json.dumps(config))


@pytest.fixture
def tls_server(tmp_path):
    empty = {"status": "success", "data": {"result": []}}
    with front("", lambda fields, forward: (200, empty), self_signed(tmp_path)) as server:
        yield server


@pytest.mark.parametrize("host", [BEHIND_THE_PROXY, "localhost"])
@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_the_kubeconfigs_proxy_gets_its_password_and_resolves_the_name(stub, tls_server, monkeypatch, scheme, host):
    monkeypatch.setenv("NO_PROXY", host)
    with tunnel(scheme) as proxy:
        through(stub, proxy.url, f"https://{host}:{tls_server.server_port}")
        assert b"success" in stub.api().send("POST", "/api", {})
    assert (proxy.targets, tls_server.authorizations) == ([(host, tls_server.server_port)], {"Bearer first-token"})


def test_the_environments_proxy_is_not_for_loopback(stub, monkeypatch):
    stub.on("GET", "/api", {"ok": 1})
    with tunnel("socks5") as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.url)
        stub.api().get("/api")
        assert proxy.targets == []
        stub.log_in({"token": "t"}, f"http://{BEHIND_THE_PROXY}:{stub.server_port}")
        stub.api().get("/api")
        assert proxy.targets == [(BEHIND_THE_PROXY, stub.server_port)]


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_wrong_password_is_named_and_never_quoted(stub, tls_server, scheme):
    with tunnel(scheme, "secret") as proxy, pytest.raises(UserError, match="does not accept the user") as caught:
        through(stub, proxy.url, tls_server.url)
        stub.api().send("POST", "/api", {})
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("proxy", ["ftp://me:secret@127.0.0.1", "http://me:secret@127.0.0.1:port", "socks5://"])
def test_a_malformed_proxy_is_never_quoted(stub, proxy):
    through(stub, proxy, stub.url)
    with pytest.raises(UserError, match="not a valid address") as caught:
        stub.api()
    assert "secret" not in str(caught.value)


def test_the_audit_renews_an_exec_logins_token_and_uses_its_proxy(stub, tls_server, tmp_path, monkeypatch):
    version, token = "client.authentication.k8s.io/v1", tmp_path / "token.json"

    def issue(text):
        status = {"token": text, "expirationTimestamp": "2020-01-01T00:00:00Z"}
        token.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print(open({str(token)!r}).read())"]}
    stub.log_in({"exec": plugin})
    monkeypatch.setattr(Oc, "route_host", lambda *_: tls_server.host)
    with tunnel("socks5") as proxy:
        through(stub, proxy.url, stub.url)
        issue("first")
        prometheus = cluster_prometheus(Oc(str(stub.kubeconfig)), (tmp_path / "router.crt").read_text(), 5)
        prometheus.series("up", 0, 1)
        issue("second")
        prometheus.series("up", 0, 1)
    assert tls_server.authorizations == {"Bearer first", "Bearer second"}
    assert set(proxy.targets) == {("127.0.0.1", tls_server.server_port)}


def test_the_audit_says_when_a_login_has_no_token(stub, monkeypatch):
    monkeypatch.setattr(Oc, "route_host", lambda *_: stub.url)
    stub.log_in({})
    with pytest.raises(UserError, match="has no token"):
        cluster_prometheus(Oc(str(stub.kubeconfig)), "", 5)
