"""Reads the data files, which say what each field means and where the figures are from."""

import tomllib
from importlib.resources import files
from typing import TypeVar

import msgspec

Row = TypeVar("Row")


def read_text(name: str) -> str:
    return files("gpu_autoscale.catalog").joinpath("data").joinpath(name).read_text(encoding="utf-8")


def read_tables(name: str, row_type: type[Row]) -> dict[str, Row]:
    return {key: msgspec.convert(table, row_type) for key, table in tomllib.loads(read_text(name)).items()}
