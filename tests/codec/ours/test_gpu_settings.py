"""Viewers may not read the GPU Operator's ConfigMaps, so the scaler hands on the settings in them."""

from gpu_autoscale.cli.input.saved import read_saved
from gpu_autoscale.codec.ours.state import encode_state, state_to_store
from gpu_autoscale.model.memory import Memory
from tests.e2e.rig.objects import OPERATOR
from tests.world import World, document

SHARING = "{version: v1, sharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}} # a remark"
LAYOUTS = "{mig-configs: {mine: [{devices: [0], mig-enabled: true, mig-devices: {1g.5gb: 7}}]}}"


def test_a_viewer_plans_with_the_settings_and_gets_nothing_else(tmp_path):
    world = World(tmp_path)
    world.policy["spec"] |= {"devicePlugin": {"config": {"name": "sharing"}}, "migManager": {"config": {"name": "mig"}}}
    files = {"sharing": {"four": SHARING}, "mig": {"config.yaml": LAYOUTS}, "licensing": {"token": "hunter2"}}
    config_maps = [world.add(document("ConfigMap", name, OPERATOR, data=data)) for name, data in files.items()]
    scalers = read_saved(str(world.save())).analyse().snapshot
    state = encode_state(state_to_store(scalers, Memory(), dry_run=False))
    assert "hunter2" not in str(state) and "remark" not in str(state)

    world.objects = [each for each in world.objects if each not in config_maps]
    world.forbidden = [f"configmaps in {OPERATOR}"]
    assert "configmaps" in str(read_saved(str(world.save())).analyse().notes)
    world.add(state)
    viewers = read_saved(str(world.save())).analyse()
    assert viewers.snapshot.gpu_stack == scalers.gpu_stack and scalers.gpu_stack.sharing["four"].replicas
    assert "configmaps" not in str(viewers.notes)
