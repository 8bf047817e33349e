import re

from click.testing import CliRunner

from gpu_autoscale.cli.main import cli


def test_the_demo_tells_the_whole_story_in_order():
    result = CliRunner().invoke(cli, ["demo"], catch_exceptions=False)
    beats = [
        "fine-tune asks for nvidia.com/gpu: 2",
        "gpu-a10g 0 -> 1",
        "Ready, but offers no GPUs",
        "buys no second machine",
        "Node Feature Discovery",
        "driver",
        "fine-tune starts",
        "fine-tune finishes",
        "is idle",
        "gpu-a10g 1 -> 0",
        "gpu-h100-mig 0 -> 1",
        "MIG slices",
        "embedder starts",
        "gpu-h100-mig 1 -> 0",
        "buys nothing, and tells too-wide why",
        "Machines bought: 2, of which 0",
        "GPU-hours billed: 5.4",  # 4 GPUs for an hour, and 1 for 80 minutes
    ]
    assert re.search(".*".join(map(re.escape, beats)), result.stdout, re.DOTALL)
    assert result.stdout.count("0 -> 1") == 2
