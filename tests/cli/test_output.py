import json
import os
import pty
import subprocess
import sys

import pytest
import yaml

from tests.e2e.rig.hardware import LAUNCH_FAILURES
from tests.world import World, job, run

ESCAPE = "\x1b]0;title\x07\x1b[31m\x9b2J\u202e"
COMMANDS = [["status"], ["plan"], ["why", "tune"], ["why", "node/dead"], ["doctor"], ["fit", "-f", "-"]]
MAIN = [sys.executable, "-c", "from gpu_autoscale.cli.main import main; main()"]


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    world.machine_set()
    world.pool()
    world.node("ip-10-0-130-201.us-east-2.compute.internal")
    world.machine("dead", age=1, status=LAUNCH_FAILURES["AWS", "quota"] | {"errorMessage": f"no {ESCAPE} room"})
    world.pod("hog", 4, "ip-10-0-130-201.us-east-2.compute.internal")
    world.pod("tune", 2)
    return world


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_every_format_is_clean_and_text_fits_80_columns(world, command):
    def printed(*flags, columns=None):
        return world.run(*command, *flags, stdin=json.dumps(job("x")), env={"COLUMNS": columns}).out

    narrow, piped, as_json, as_yaml = printed(columns="80"), printed(), printed("-ojson"), printed("-oyaml")
    assert "room" in piped
    assert max(len(line) for line in narrow.splitlines() if not line.strip().startswith("oc ")) <= 80
    assert set(narrow.split()) <= set(piped.split())
    assert json.loads(as_json) == yaml.safe_load(as_yaml)
    assert not set("\x1b\x07\x9b\u202e") & set(narrow + piped + as_json + as_yaml + printed("-owide"))


def test_a_name_cannot_break_out_of_a_comment_in_init(tmp_path):
    world = World(tmp_path)
    world.machine_set()
    world.autoscaler()["metadata"]["name"] = "x\nkind: Secret\u2028data: {}"
    [pool] = yaml.safe_load_all(world.run("init").out)
    assert (pool["kind"], "data" in pool) == ("GPUPool", False)


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_no_color_is_set(world, no_color, coloured):
    ours, theirs = pty.openpty()
    command = [*MAIN, "status", "--snapshot", world.save()]
    subprocess.run(command, stdout=theirs, env=os.environ | {"NO_COLOR": no_color}, check=True)
    printed = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert (b"\x1b[" in printed) is coloured


def test_flags_may_come_before_the_command(world):
    assert run("-o", "json", "--snapshot", world.save(), "-A", "why", "tune").json["name"] == "tune"


def test_help_imports_nothing_heavy():
    script = "from gpu_autoscale.cli.main import cli, sys; cli(['-h'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "doctor" in words
    assert not {"kubernetes", "yaml", "rich", "pydantic", "gpu_autoscale.planner"} & set(words)


def test_an_error_is_one_message_and_status_2():
    done = subprocess.run([*MAIN, "status", "--snapshot", f"no{ESCAPE}ne"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("error: Cannot read no")
    assert "\x1b" not in done.stderr
