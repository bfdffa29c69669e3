"""Records of earlier formats, brought up to date as they are read. Their files stay as they are."""

import json
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def _declared_in_format_1() -> dict[str, dict[str, Any]]:
    return json.loads(files("mil_bench.store").joinpath("format1_models.json").read_text())


def migrate(body: dict[str, Any], version: int) -> dict[str, Any]:
    """Format 1 had no declarations, since its reports knew the built-in models by name."""
    if version == 1:
        model = body["model"]
        declared = _declared_in_format_1().get(model["name"], {"groups": ["all"] * (not model["variant"])})
        names = {"epochs", "batch_size", "lr", "weight_decay"} - {*model["options"], *model["defaults"]}
        training = {name: value for name, value in body["settings"].items() if name in names}
        body["model"] = {**model, **declared, "training": training}
    return body
