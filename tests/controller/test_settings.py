import json

import pytest
import structlog

from gpu_autoscale.cli.commands.run import command
from gpu_autoscale.controller.logs import configure_logs
from gpu_autoscale.controller.settings import Settings, load_settings
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.pools import Policy


def test_every_setting_has_a_flag():
    assert {each.name for each in command.params} == {*Settings.model_fields, "kubeconfig", "context"}


def test_a_flag_beats_a_variable_which_beats_the_default(monkeypatch):
    for name, value in {"MAX_GPUS": "8", "MAX_HOURLY_COST": "9.5", "DRY_RUN": "true", "LOG_LEVEL": "DEBUG"}.items():
        monkeypatch.setenv(f"GPU_AUTOSCALE_{name}", value)
    with command.make_context("run", ["--max-gpus", "0"]) as context:
        settings = load_settings(context.params)
    assert settings.policy == Policy(max_gpus=0, max_hourly_cost=9.5)
    assert (settings.dry_run, settings.log_level) == (True, "debug")


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("LOG_LEVEL", "loud", "GPU_AUTOSCALE_LOG_LEVEL cannot be 'loud'. It accepts debug, info, warning or error."),
        ("MAX_GPUS", "-1", "0 or more"),
        ("MAX_MONTHLY_COST", "nan", "a number"),
        ("MAX_HOURLY_COST", "$5", "no currency sign"),
        ("LISTEN", "8080", "HOST:PORT"),
        ("DRY_RUN", "maybe", "true or false"),
        ("MAX_GPU", "8", "GPU_AUTOSCALE_MAX_GPU is not a setting. Did you mean GPU_AUTOSCALE_MAX_GPUS?"),
    ],
)
def test_a_wrong_variable_is_named_with_what_is_accepted(monkeypatch, name, value, complaint):
    monkeypatch.setenv(f"GPU_AUTOSCALE_{name}", value)
    with pytest.raises(UserError) as caught:
        load_settings({})
    assert complaint in str(caught.value)


def test_a_wrong_flag_is_named_as_a_flag():
    with pytest.raises(UserError, match="--max-gpus cannot be 'lots'"):
        load_settings({"max_gpus": "lots"})


def test_variables_that_the_kubelet_makes_for_our_service_are_not_settings(monkeypatch):
    monkeypatch.setenv("GPU_AUTOSCALE_SERVICE_HOST", "10.0.0.1")
    monkeypatch.setenv("GPU_AUTOSCALE_METRICS_PORT_8080_TCP", "tcp://10.0.0.1:8080")
    assert load_settings({}).policy == Policy()


@pytest.mark.parametrize("form", ["auto", "text"])
def test_logs_hold_no_local_variable_and_no_control_character(capsys, request, form):
    request.addfinalizer(structlog.reset_defaults)
    configure_logs("info", form)
    token = "sha256~" + "hush"
    try:
        raise ValueError(len(token))
    except ValueError:
        structlog.get_logger().exception("failed \x1b[2J")
    written = capsys.readouterr().err
    assert "ValueError" in written
    assert token not in written
    assert "\x1b" not in written
    assert form == "text" or json.loads(written)["level"] == "error"
