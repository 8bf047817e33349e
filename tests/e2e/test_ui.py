"""The page in a real browser, on a real API server: as an administrator, as a tenant, and behind the login proxy."""

from contextlib import contextmanager

import pytest
import urllib3
import yaml
from playwright.sync_api import expect, sync_playwright

from tests.audit.browser import find_or_install
from tests.e2e.rig.cluster import RigCluster
from tests.e2e.rig.page import serving
from tests.e2e.rig.scaler import NAME
from tests.tools import until
from tests.world import job

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=40_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=find_or_install()) as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    @contextmanager
    def opened(kubeconfig, *flags, **settings):
        with serving(tmp_path, kubeconfig, *flags) as (origin, log), browser.new_context(**settings) as context:
            page, elsewhere, refused = context.new_page(), [], []
            page.on("request", lambda request: request.url.startswith(origin) or elsewhere.append(request.url))
            page.on("console", lambda message: "Content Security" in message.text and refused.append(message.text))
            page.goto(log.read_text().split()[0])
            assert page.url == f"{origin}/"
            yield page
            assert (elsewhere, refused) == ([], [])

    return opened


def member_of(plane, project):
    plane.create({"kind": "ServiceAccount", "metadata": {"name": "member", "namespace": project}})
    plane.kubectl(
        "create", "rolebinding", "member", "--clusterrole=view", f"--serviceaccount={project}:member", "-n", project
    )
    return plane.token_of("member", project)


def get(url, **headers):
    return urllib3.request("GET", url, headers=headers, redirect=False, retries=False, timeout=60)


class TestWithTwoTeams:
    @pytest.fixture(scope="class")
    @classmethod
    def tuning(cls, shared_plane):
        """Another team's job fills the pool's one node, and a pod of project `mine` waits."""
        with RigCluster(shared_plane) as cluster:
            cluster.install().start()
            story, mine = cluster.story("tuning"), cluster.story("mine")
            story.machine_set()
            story.pool(maxNodes=1, hourlyPrice=5)
            story.node = story.run("private-job", 4)
            mine.submit("waits", 2, nodeSelector=story.selector)
            story.token = member_of(shared_plane, "mine")
            story.kubeconfig = shared_plane.kubeconfig("member", story.token, "mine")
            until("the record", lambda: shared_plane.list("GPUHistory", "mine"))
            yield story

    def test_an_administrator(self, tuning, visit):
        with visit(tuning.plane.admin) as page:
            expect(page.locator("#pool-tuning")).to_contain_text("4 of 4 GPUs used")
            expect(page.locator("#action")).to_contain_text("at its maximum")
            page.get_by_role("link", name="mine/waits").click()
            expect(page.locator("#answer")).to_contain_text("raise spec.maxNodes")
            expect(page.locator("#timeline")).to_contain_text("mine/waits")
            page.get_by_role("link", name="Now").click()
            page.get_by_role("link", name=tuning.node).click()
            expect(page.locator("#timeline")).to_contain_text("tuning/private-job")
            page.get_by_role("link", name="History and cost").click()
            expect(page.locator("#who-pays")).to_contain_text("tuning")
            page.get_by_role("link", name="Findings").click()
            expect(page.locator("h1")).to_contain_text("finding")

    def test_it_updates_by_itself_and_keeps_the_readers_place(self, tuning, visit):
        with visit(tuning.plane.admin) as page:
            page.get_by_label("A pod, or KIND/NAME").fill("half typed")
            tuning.submit("too-wide", 16)
            expect(page.locator("#action")).to_contain_text("tuning/too-wide")
            expect(page.get_by_label("A pod, or KIND/NAME")).to_be_focused()
            expect(page.get_by_label("A pod, or KIND/NAME")).to_have_value("half typed")
            tuning.plane.delete("Pod", "too-wide", "tuning")
            expect(page.locator("#action")).not_to_contain_text("too-wide")

    def test_a_tenant_on_a_phone_without_scripts(self, tuning, visit):
        with visit(tuning.kubeconfig, java_script_enabled=False, viewport={"width": 360, "height": 700}) as page:
            seen = [page.content()]
            for link in ("mine/waits", "History and cost", "Findings", "Now", "Will it run?"):
                page.get_by_role("link", name=link, exact=True).first.click()
                seen.append(page.content())
            assert "at its maximum" in seen[1]
            assert "GPU-hours" in seen[2]
            assert "gpu-autoscale-viewer" in seen[3]
            assert not any("private" in each for each in seen)

            page.get_by_label("Paste a Pod").fill(yaml.safe_dump(job("wide", 16) | {"metadata": {"name": "wide"}}))
            page.get_by_role("button", name="Check").click()
            assert "16 GPUs" in page.locator("main section").first.inner_text()
            page.get_by_label("Paste a Pod").fill(f"kind: '{MARKUP}'")
            page.get_by_role("button", name="Check").click()
            assert MARKUP in page.get_by_role("alert").inner_text()

            page.get_by_label("Project").fill("tuning")
            page.get_by_role("button", name="Switch").click()
            assert "may not list pods in tuning" in page.content()

    def test_an_open_page_lists_nothing_again(self, tuning, tmp_path):
        def pod_lists():
            own = (each for each in tuning.plane.audited() if each["user"]["username"].endswith(":member"))
            return len(
                [each for each in own if each["verb"] == "list" and "/mine/pods?limit=500" in each["requestURI"]]
            )

        with serving(tmp_path, tuning.plane.admin, "--behind-proxy") as (origin, _):
            as_member = {"X-Forwarded-Access-Token": tuning.token}
            assert b"mine/waits" in get(f"{origin}/?project=mine", **as_member).data
            before = pod_lists()
            tuning.cluster.story("mine").submit("later", 16)
            until("the new pod", lambda: b"mine/later" in get(f"{origin}/?project=mine", **as_member).data)
            assert pod_lists() == before > 0

    def test_behind_the_proxy_each_visitor_has_their_own_view(self, tuning, tmp_path):
        with serving(tmp_path, tuning.plane.admin, "--behind-proxy") as (origin, log):
            url = f"{origin}/why/pod/private-job?project=tuning"
            tokens = (tuning.plane.token, tuning.token, "expired", "")
            answers = [get(url, **{"X-Forwarded-Access-Token": token}) for token in tokens]
            assert [tuning.node.encode() in each.data for each in answers] == [True, False, False, False]
            assert [each.status for each in answers] == [200, 404, 401, 401]
            assert b"Log in again" in answers[2].data
            assert tuning.token not in log.read_text()

    def test_it_answers_only_its_own_browser_under_its_own_name(self, tuning, tmp_path):
        with serving(tmp_path, tuning.plane.admin) as (origin, log):
            printed = log.read_text().split()[0]
            cookie = get(printed).headers["Set-Cookie"].partition(";")[0]
            assert get(origin, Cookie=cookie).status == 200
            assert [get(origin).status, get(f"{origin}/?token=x").status] == [403, 403]
            assert [get(origin, Cookie=cookie, Host="example.com").status, get(printed, Host="example.com").status] == [
                421,
                421,
            ]

    def test_a_scaler_that_has_stopped(self, tuning, visit):
        tuning.cluster.scalers[-1].kill()
        tuning.plane.delete("Lease", NAME, NAME)
        with visit(tuning.plane.admin) as page:
            expect(page.locator("#action")).to_contain_text("No scaler is leading")
        with visit(tuning.kubeconfig) as page:
            expect(page.locator("#notes")).to_contain_text("summary is out of date")


def test_an_empty_cluster_and_an_expired_login_say_what_to_do(plane, visit):
    with visit(plane.admin) as page:
        expect(page.locator("#empty")).to_contain_text("oc gpu-autoscale init")
    with visit(plane.kubeconfig("old", "expired")) as page:
        expect(page.get_by_role("alert")).to_contain_text("oc login")


def test_the_demo_by_keyboard(visit):
    with visit("no-such-file", "--demo", color_scheme="dark") as page:
        expect(page.locator("nav")).to_contain_text("made-up data")
        for key in ("Tab", "Enter", "Tab", "Enter"):
            page.keyboard.press(key)
        expect(page.locator("#answer")).to_contain_text("It needs 8 GPUs")
