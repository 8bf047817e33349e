"""The settings of `run`: flags first, then GPU_AUTOSCALE_* variables, then defaults."""

import difflib
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.pools import Policy

PREFIX = "GPU_AUTOSCALE_"


def split_address(listen: str) -> tuple[str, int]:
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isdecimal() and int(port) <= 65535):
        raise ValueError(listen)
    return host.strip("[]"), int(port)


def _address(listen: str) -> str:
    split_address(listen)
    return listen


_AnyCase = BeforeValidator(lambda value: str(value).strip().lower())
_Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseSettings):
    """Each field's description says what it accepts."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    dry_run: bool = Field(False, description="true or false")
    summary: bool = Field(True, description="true or false")
    team_costs: bool = Field(False, description="true or false")
    listen: Annotated[str, AfterValidator(_address)] = Field(":8080", description="HOST:PORT or :PORT")
    namespace: str = Field("", pattern=r"^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$", description="a namespace's name")
    management_kubeconfig: str = Field("", description="the path of a kubeconfig")
    log_level: Annotated[Literal["debug", "info", "warning", "error"], _AnyCase] = Field(
        "info", description="debug, info, warning or error"
    )
    log_format: Annotated[Literal["auto", "json", "text"], _AnyCase] = Field("auto", description="auto, json or text")
    max_gpus: int | None = Field(None, ge=0, description="a whole number, 0 or more")
    max_hourly_cost: _Money | None = Field(None, description="a number, 0 or more, with no currency sign")
    max_monthly_cost: _Money | None = Field(None, description="a number, 0 or more, with no currency sign")
    min_pod_priority: int = Field(Policy().min_pod_priority, ge=-(2**31), lt=2**31, description="a whole number")

    @property
    def policy(self) -> Policy:
        return Policy(
            max_gpus=self.max_gpus,
            max_hourly_cost=self.max_hourly_cost,
            max_monthly_cost=self.max_monthly_cost,
            min_pod_priority=self.min_pod_priority,
        )


def load_settings(flags: Mapping[str, Any]) -> Settings:
    """`flags` holds None for each flag that was not given."""
    _refuse_unknown_variables()
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return Settings(**given)
    except ValidationError as error:
        wrong = error.errors()[0]
        field = str(wrong["loc"][0])
        name = f"--{field.replace('_', '-')}" if field in given else PREFIX + field.upper()
        accepted = Settings.model_fields[field].description
        raise UserError(f"{name} cannot be {str(wrong['input'])[:60]!r}.", f"It accepts {accepted}.") from None


def _refuse_unknown_variables() -> None:
    """A misspelt cap would otherwise be no cap at all."""
    known = [PREFIX + field.upper() for field in Settings.model_fields]
    for name in os.environ:
        if name.upper().startswith(PREFIX) and name.upper() not in known and not _is_not_ours(name):
            close = difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.85)
            hint = f"Did you mean {close[0]}? " if close else ""
            raise UserError(f"{name} is not a setting.", f"{hint}The settings are {', '.join(known)}.")


def _is_not_ours(name: str) -> bool:
    """The kubelet makes variables from the names of Services, and scripts keep our command line in one."""
    return "_PORT" in name or name.endswith(("_SERVICE_HOST", "_COMMAND"))
