import json

import pytest
import yaml

from gpu_autoscale.cli.input import files
from gpu_autoscale.cli.input.files import read_objects
from gpu_autoscale.model.errors import UserError

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a", "creationTimestamp": "2027-01-15T08:00:00Z"}}
YAML = "apiVersion: v1\nkind: Pod\nmetadata:\n  name: a\n  creationTimestamp: 2027-01-15T08:00:00Z\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


def read(tmp_path, content):
    path = tmp_path / "in.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_objects(path)


@pytest.mark.parametrize(
    "content",
    [
        YAML,
        YAML.encode("utf-8-sig"),
        YAML.replace("\n", "\r\n").encode("utf-16"),
        ("\ufeff" + YAML).encode("utf-16-be"),
        ("# caf\xe9\n" + YAML).encode("cp1252"),
        f"---\n# nothing\n---\n{YAML}---\n...\n",
        yaml.dump({"apiVersion": "v1", "kind": "List", "items": [POD]}),
        json.dumps({"apiVersion": "v1", "kind": "PodList", "items": [{"metadata": POD["metadata"]}]}),
        json.dumps(POD, indent="\t").encode("utf-8-sig"),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": None}) + json.dumps(POD),
        "{apiVersion: v1, kind: Pod, metadata: {<<: {name: a}, creationTimestamp: '2027-01-15T08:00:00Z'}}",
    ],
)
def test_files_as_people_save_them_read_like_clean_ones(tmp_path, content):
    assert read(tmp_path, content) == [POD]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (YAML + " labels: {}\n", "in.yaml, line 6: "),
        (YAML + "\tlabels: {}\n", "line 6: it is indented with a tab"),
        (YAML + "  labels: {{ .Values.labels }}\n", "line 6: it is a template"),
        ('{"kind": "Pod",\n"spec": [}', "in.yaml, line 2: "),
        (f"```yaml\n{YAML}```", "line 1: it is a Markdown code fence"),
        (YAML.replace(": v1", ":\xa0v1"), "no-break space"),
        (YAML + "\x07", "line 6: it holds a control character"),
        (YAML + "x: !!python/object/apply:os.getcwd []", "line 6"),
        (BOMB, "expand to more than"),
        ("a: &a [*a]", "expand to more than"),
        ("a: " + "[" * 5000, "nest"),
        ("[" * 200 + "]" * 200, "nested more than 100 deep"),
        ("[" * 100_000, "nested more than 100 deep"),
        ("", "holds no Kubernetes objects"),
        ("kind: Pod", "no apiVersion"),
        ("apiVersion: v1", "no kind"),
        (b"\x1f\x8b\x08", "is an archive"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_a_bad_file_gets_its_cause(tmp_path, content, said):
    with pytest.raises(UserError, match=said):
        read(tmp_path, content)


def test_an_oversized_file_is_refused_by_its_size_alone(tmp_path):
    with (tmp_path / "big.yaml").open("wb") as file:
        file.truncate(files.LARGEST_JSON + 1)
    with pytest.raises(UserError, match="larger than 512 MiB"):
        read_objects(tmp_path / "big.yaml")


def test_a_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"Cannot read .*: No such file"):
        read_objects(tmp_path / "none.yaml")
