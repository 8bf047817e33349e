"""The record on a real API server, with the rights that the manifests give."""

from tests.e2e.test_plugin import TEAM, PluginRunner


def test_a_pods_wait_and_cost_outlive_the_pod_and_the_scaler(cluster):
    scaler = cluster.install().start()
    story, oc = cluster.story(TEAM), PluginRunner(cluster.plane)
    story.machine_set()
    story.pool(hourlyPrice=3600)
    story.submit("tune", gpus=2)
    story.until_running("tune")
    story.until("a counter", lambda: scaler.metric("project_gpu_hours_total", project=TEAM))
    story.finish("tune")
    story.until_machines(0)

    def reasons():
        return [each["reason"] for each in oc.json("history", "-A")["items"]]

    story.until("the record", lambda: "Gone" in reasons())
    scaler.kill()
    cluster.plane.delete("Pod", "tune", TEAM)
    assert reasons().count("Added") == reasons().count("Started") == 1
    report = oc.json("report")
    assert report["namespaces"][0]["cost"] == report["cost"] > 0

    member = oc.account("member", "view", everywhere=False)
    assert f"a new node of {TEAM}-a is on its way" in oc("why", "tune", member).stdout
    own = oc.json("history", member)
    assert own["cost"] is None and {each["kind"] for each in own["items"]} == {"Pod"}
    assert "only its own project's record" in oc("report", member, status=2).stderr
