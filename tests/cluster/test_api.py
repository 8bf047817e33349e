import json
import sys
import time

import pytest

from gpu_autoscale.cluster import clock, credentials
from gpu_autoscale.cluster.api import Api, ManagementApi
from gpu_autoscale.cluster.credentials import Login
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.listing import Listing, list_all
from gpu_autoscale.codec import kinds
from gpu_autoscale.model.errors import UserError
from tests.audit.front import front, self_signed
from tests.cluster.stub import HANG_UP, Reply, page, thing


@pytest.fixture
def may_reload_at_once(monkeypatch):
    monkeypatch.setattr(credentials, "RELOAD_GAP", 0)


@pytest.mark.parametrize("trouble", [Reply(500), Reply(503), Reply(429), HANG_UP])
def test_a_read_is_retried_and_a_write_is_not(stub, trouble):
    stub.on("GET", "/it", trouble, {"ok": 1})
    stub.on("PATCH", "/it", trouble, {"ok": 1})
    assert json.loads(stub.api().get("/it")) == {"ok": 1}
    with pytest.raises(ApiError):
        stub.api().send("PATCH", "/it", {})
    assert len(stub.requests("PATCH")) == 1


def test_retry_after_is_honoured(stub, monkeypatch):
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)
    stub.on("GET", "/it", Reply(429, headers={"Retry-After": 3}), {})
    stub.api().get("/it")
    assert max(slept) >= 3


def test_a_redirect_is_not_followed(stub):
    stub.on("GET", "/it", Reply(302, headers={"Location": f"{stub.url}/other"}))
    with pytest.raises(ApiError, match="302"):
        stub.api().get("/it")
    assert [each.path for each in stub.seen] == ["/it"]


def test_a_rotated_token_is_picked_up_after_a_401(stub, may_reload_at_once):
    api = stub.api()
    stub.on("GET", "/it", Reply(401), {})
    stub.log_in({"token": "second-token"})
    with pytest.raises(ApiError, match="oc login"):
        api.get("/it")
    api.get("/it")
    assert [each.headers["Authorization"] for each in stub.seen] == ["Bearer first-token", "Bearer second-token"]


def test_in_a_pod_the_service_account_is_used_and_its_token_rotates(tmp_path, monkeypatch, may_reload_at_once):
    authority = self_signed(tmp_path).read_text()
    for name, text in {"token": "first\n", "ca.crt": authority, "namespace": "elsewhere"}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(credentials.incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(credentials.incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    monkeypatch.setattr(credentials, "_POD_NAMESPACE", tmp_path / "namespace")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    found = credentials.Credentials(Login())
    assert (found.server, found.namespace, found.in_pod) == ("https://127.0.0.1:6443", "elsewhere", True)
    assert found.authorization() == "bearer first"
    (tmp_path / "token").write_text("second")
    found.reload()
    assert found.authorization() == "bearer second"


def test_a_replaced_management_kubeconfig_is_picked_up_and_errors_name_that_cluster(stub, may_reload_at_once):
    api = ManagementApi(str(stub.kubeconfig))
    stub.on("GET", "/it", Reply(401), Reply(503), HANG_UP, {})
    stub.log_in({"token": "second-token"})
    stub.kubeconfig.write_text(stub.kubeconfig.read_text().replace('"here"', '"another-context"'))
    for _ in range(3):
        with pytest.raises(ApiError, match="The management cluster"):
            api.send("GET", "/it")
    api.get("/it")
    assert stub.seen[-1].headers["Authorization"] == "Bearer second-token"


def test_a_token_for_another_cluster_is_not_picked_up(stub, may_reload_at_once):
    api = stub.api()
    stub.log_in({"token": "second-token"}, server=f"{stub.url}/another")
    api.credentials.reload()
    assert api.credentials.authorization() == "Bearer first-token"


def test_a_login_command_that_fails_is_an_error_and_not_an_anonymous_request(stub):
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", "exit(1)"]}
    stub.log_in({"exec": plugin})
    with pytest.raises(UserError, match="gave no credentials"):
        stub.api()


@pytest.mark.parametrize("text", ["", "users: [{token: sha256~secret", "- sha256~secret", "current-context: gone"])
def test_a_bad_kubeconfig_gets_a_cure_and_is_never_quoted(stub, text):
    stub.kubeconfig.write_text(text)
    with pytest.raises(UserError, match="oc login") as caught:
        stub.api()
    assert "secret" not in str(caught.value)


def test_a_malformed_token_is_never_quoted(stub):
    stub.log_in({"token": "sha256~secret\nmore"})
    with pytest.raises(ApiError) as caught:
        stub.api().send("GET", "/it")
    assert "secret" not in str(caught.value)


def test_no_kubeconfig_says_how_to_get_one(tmp_path):
    with pytest.raises(UserError, match=r"No cluster is configured.*oc login"):
        Api(Login(kubeconfig=str(tmp_path / "absent")))


def test_the_first_kubeconfig_names_the_context(stub, tmp_path, monkeypatch):
    (tmp_path / "second").write_text("current-context: elsewhere")
    monkeypatch.setenv("KUBECONFIG", f"{stub.kubeconfig}:{tmp_path / 'second'}")
    assert Api().namespace == "team"


def test_a_listing_follows_its_pages(stub):
    stub.on("GET", "/api/v1/nodes", page(thing("a"), version=7, more="next"), page(thing("b"), version=7))
    listing = Listing(stub.api(), kinds.NODE)
    assert [json.loads(bytes(each))["metadata"]["name"] for each in listing] == ["a", "b"]
    assert (listing.resource_version, stub.seen[1].query["continue"]) == ("7", "next")


def test_a_listing_falls_back_to_an_older_version_and_then_to_nothing(stub):
    listing = Listing(stub.api(), kinds.PROVISIONING_REQUEST)
    assert (list(listing), listing.version) == ([], "")
    stub.on("GET", kinds.PROVISIONING_REQUEST.path(version="v1beta1"), page(thing("a")))
    assert (len(list(listing)), listing.version) == (1, "v1beta1")


@pytest.mark.parametrize(
    ("kind", "answer", "sentence"),
    [
        (kinds.MACHINE_SET, Reply(404), "no Machine API"),
        (kinds.GPU_POOL, Reply(404), "GPUPool CRD is not installed"),
        (kinds.MACHINE, Reply(403), "may not list machines.machine.openshift.io in namespace openshift-machine-api"),
        (kinds.PROVISIONING_REQUEST, Reply(403), "may not list provisioningrequests"),
        (kinds.NODE, Reply(body=b"<html>Sign in"), "did not answer like a Kubernetes API server"),
    ],
)
def test_what_cannot_be_listed_gets_a_cause_and_a_cure(stub, kind, answer, sentence):
    stub.on("GET", kind.path(), answer)
    with pytest.raises(ApiError, match=sentence) as caught:
        list(Listing(stub.api(), kind))
    assert caught.value.cure


def test_one_round_of_lists_finds_the_operators_config_and_reports_what_is_refused(stub):
    stub.on("GET", "/api", {})
    stub.on("GET", kinds.NODE.path(), Reply(403))
    stub.on("GET", kinds.CLUSTER_POLICY.path(), page(thing("policy", spec={}, status={"namespace": "gpus"})))
    stub.on("GET", kinds.OPERATOR_CONFIG.path("gpus"), page(thing("sharing")))
    found, refused = list_all(stub.api(), (kinds.NODE, kinds.CLUSTER_POLICY, kinds.OPERATOR_CONFIG))
    assert (len(found[kinds.OPERATOR_CONFIG]), list(refused)) == (1, [kinds.NODE])


def test_the_clock_does_not_jump_with_the_wall_clock(monkeypatch):
    steady, wall = clock.SteadyClock(), time.time()
    monkeypatch.setattr(time, "time", lambda: wall + 86_400)
    assert steady.now() == pytest.approx(wall, abs=60)


def test_the_clock_is_the_api_servers_where_they_disagree(stub):
    stub.on("GET", "/api", Reply(headers={"Date": "Sun, 09 Sep 2001 01:46:40 GMT"}))
    steady = clock.SteadyClock()
    steady.set(stub.api().server_time())
    assert steady.now() == pytest.approx(1e9, abs=60)


def test_a_bundle_is_trusted_without_its_root(tmp_path):
    middle = self_signed(tmp_path, "middle.crt", self_signed(tmp_path, "root.crt"))
    with front("", lambda *_: (200, {}), self_signed(tmp_path, "leaf.crt", middle)) as server:
        cluster = {"server": server.url, "certificate-authority": str(middle)}
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": {"token": "t"}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        assert Api(Login(kubeconfig=str(tmp_path / "config"))).send("POST", "/", {}) == b"{}"
