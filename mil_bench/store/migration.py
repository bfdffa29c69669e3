"""Records and saved models of earlier formats, brought up to date as they are read. Their files stay as they are."""

import json
from functools import cache
from importlib.resources import files
from typing import Any


@cache
def _declared_in_format_1() -> dict[str, dict[str, Any]]:
    return json.loads(files("mil_bench.store").joinpath("format1_models.json").read_text())


def migrate_record(body: dict[str, Any], version: int) -> dict[str, Any]:
    if version == 1:  # it had no traits, since its reports knew the built-in models by name
        model = body["model"]
        declared = _declared_in_format_1().get(model["name"], {"groups": [] if model["variant"] else ["all"]})
        names = {"epochs", "batch_size", "lr", "weight_decay"} - {*model["options"], *model["defaults"]}
        training = {name: value for name, value in body["settings"].items() if name in names}
        body["model"] = {**model, **declared, "training": training}
    if version <= 2:  # a trial and a timing were stored as protocols
        settings = body["settings"] = dict(body["settings"])
        body["purpose"] = "result"
        if settings["protocol"] in ("trial", "timing"):
            body["purpose"] = settings["protocol"]
            settings["protocol"] = settings.pop("timed", "fair")
    return body


def migrate_model(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """The content of `model.json`."""
    if version == 1:
        fields |= {"divisor": 1.0, "task": {"name": "classification", "width": len(fields["classes"])}}
    return fields
