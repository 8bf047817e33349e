"""A Prometheus that refuses, stalls or answers in part."""

import re
import threading

import pytest

from gpu_autoscale.model.errors import UserError
from tests.audit.conftest import Story
from tests.audit.front import front, self_signed
from tests.audit.metrics import five_hours_of_eight
from tests.audit.server import prometheus
from tests.tools import free_port

FIVE_OF_EIGHT = {"useful": 20, "empty": 12}


@pytest.fixture(scope="module")
def loaded(new_story):
    story = new_story()
    five_hours_of_eight(story)
    return story


@pytest.mark.parametrize(
    ("status", "body", "said"),
    [
        (401, "Unauthorized", "401.*oc login"),
        (403, "<html>Forbidden</html>", "403.*cluster-monitoring-view"),
        (302, "", "302.*not a Prometheus"),
        (200, "<html>Sign in</html>", "not a Prometheus"),
        (400, {"status": "error", "error": "parse error"}, "parse error"),
        (503, "no healthy upstream", "503.*later"),
    ],
)
def test_a_refusal_is_explained(loaded, status, body, said):
    with front(loaded.server.url, lambda *_: (status, body)) as router, pytest.raises(UserError, match=said):
        loaded.run(url=router.url)


def test_silence_ends_in_a_time_out(loaded):
    done = threading.Event()
    with front(loaded.server.url, lambda *_: done.wait() and None) as router:
        with pytest.raises(UserError, match=r"did not answer within 0\.05 s.*--timeout"):
            loaded.run("--timeout", "50ms", url=router.url)
        done.set()


def test_nobody_listening(loaded):
    with pytest.raises(UserError, match="Could not reach"):
        loaded.run(url=f"http://127.0.0.1:{free_port()}")


def test_passing_failures_are_retried(loaded):
    failures = iter([(503, "restarting"), None])
    with front(loaded.server.url, lambda _, forward: next(failures, None) or forward()) as router:
        assert loaded.ledger(url=router.url) == FIVE_OF_EIGHT
    dropped = [True]
    with front(loaded.server.url, lambda _, forward: None if dropped and dropped.pop() else forward()) as router:
        assert loaded.ledger(url=router.url) == FIVE_OF_EIGHT


def test_a_query_over_the_servers_sample_limit_is_split(loaded, tmp_path):
    with prometheus(tmp_path, "--query.max-samples=1100") as server:
        story = Story(server, loaded.start)
        five_hours_of_eight(story)
        assert story.ledger() == FIVE_OF_EIGHT


def test_a_partial_answer_is_reported_and_its_hours_are_unknown(loaded):
    def lose_a_store(fields, forward):
        status, answer = forward()
        if "step" in fields and "DCGM" in fields["query"]:
            answer["data"]["result"] = [each for each in answer["data"]["result"] if each["metric"]["gpu"] != "3"]
            answer["warnings"] = ["store 2 is down"]
        return status, answer

    with front(loaded.server.url, lose_a_store) as router:
        report = loaded.audit(url=router.url)
    assert (report["totals"]["usefulGpuHours"], report["totals"]["unknownGpuHours"]) == (15, 5)
    assert report["notes"][0] == "Prometheus gave a partial answer, so figures may be low: store 2 is down"


def test_a_window_without_gpus_is_an_error_and_not_a_report_of_zeros(story):
    with pytest.raises(UserError, match=r"no record of a GPU node.*15 days"):
        story.run()


def test_compressed_answers(loaded, monkeypatch):
    monkeypatch.setattr("gpu_autoscale.audit.collect.prometheus._LOOPBACK", ())
    assert loaded.ledger() == FIVE_OF_EIGHT


def test_tls_is_verified(loaded, tmp_path):
    certificate = self_signed(tmp_path)
    with front(loaded.server.url, certificate=certificate) as router:
        with pytest.raises(UserError, match=r"Could not verify.*--prometheus-ca"):
            loaded.run(url=router.url)
        assert loaded.ledger("--prometheus-ca", certificate, url=router.url) == FIVE_OF_EIGHT


def test_only_credentials_given_for_it_are_sent_and_none_is_printed(loaded, tmp_path):
    (tmp_path / "token").write_text("s3cret\r\n", encoding="utf-16")
    with front(loaded.server.url) as router:
        loaded.run(url=router.url)
        assert router.authorizations == {None}
        printed = loaded.run("-ojson", "--prometheus-token-file", tmp_path / "token", url=router.url).output
        printed += loaded.run("-ojson", url=f"http://ada:s3cret@{router.host}/api/v1/").output
    assert router.authorizations == {None, "Bearer s3cret", "Basic YWRhOnMzY3JldA=="}
    assert "s3cret" not in printed


def test_a_look_back_that_the_router_cuts_is_split(loaded):
    cut = []

    def router(fields, forward):
        looks_back = max(map(int, re.findall(r"\[(\d+)m\]", fields.get("query", ""))), default=0)
        if looks_back > 300:
            cut.append(re.sub(r"\[\d+m\]", f"[{looks_back}]", fields["query"]))
            return 504, "<html>Gateway Time-out</html>"
        return forward()

    with front(loaded.server.url, router) as server:
        assert loaded.ledger(url=server.url) == FIVE_OF_EIGHT
    assert cut
