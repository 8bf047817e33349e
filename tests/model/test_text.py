import pytest

from gpu_autoscale.cli.input.files import read_objects
from gpu_autoscale.simulator.history.jobs import parse_history

NAME = "Müller\u2019s café, 5\xa0€"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_manifests_and_job_histories_are_read_in_the_same_encodings(tmp_path, encoding):
    manifest = tmp_path / "pod.yaml"
    manifest.write_bytes(f'{{apiVersion: v1, kind: Pod, metadata: {{name: "{NAME}"}}}}'.encode(encoding))
    history = f'name,submit_seconds,run_seconds,gpus\n"{NAME}",0,60,1\n'.encode(encoding)
    assert read_objects(manifest)[0]["metadata"]["name"] == NAME
    assert parse_history(history)[0].name == NAME
