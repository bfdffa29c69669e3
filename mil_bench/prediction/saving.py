"""A fitted model on disk: `model.json` and `weights.safetensors`. Neither holds code, and loading runs none."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from mil_bench import registry
from mil_bench.common.errors import InputError
from mil_bench.common.files import (
    INCOMING,
    check_writable,
    files_under,
    move_incoming,
    newest,
    write_whole,
    written_together,
)
from mil_bench.common.sources import explain
from mil_bench.common.text import plain_name
from mil_bench.data.scaling import Scaling
from mil_bench.prediction.fitted import Description, Fitted
from mil_bench.store.migration import migrate_model
from mil_bench.store.record import FORMAT
from mil_bench.tasks import TASKS

DESCRIPTION, WEIGHTS = "model.json", "weights.safetensors"


def _to_json(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, indent=1, default=str).encode() + b"\n"


def to_bytes(fitted: Fitted) -> tuple[bytes, bytes]:
    """The content of the two files."""
    tensors = {f"model.{name}": value for name, value in fitted.model.state_dict().items()}
    if fitted.scaling.mean is not None:
        tensors |= {f"scaling.{name}": torch.tensor(getattr(fitted.scaling, name)) for name in ("mean", "scale")}
    weights = safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in tensors.items()})
    head = {"format": FORMAT, "weights_sha256": hashlib.sha256(weights).hexdigest(), "sparse": fitted.scaling.sparse}
    head |= {"divisor": fitted.scaling.divisor, "task": {"name": fitted.task.name, **asdict(fitted.task)}}
    return _to_json({**head, **asdict(fitted.description)}), weights


def from_bytes(text: bytes, weights: bytes, name: str) -> Fitted:
    try:
        fields = json.loads(text)
        if (version := fields.pop("format")) > FORMAT:
            raise InputError(f"{name} has format version {version}, and this release reads up to {FORMAT}. Upgrade it.")
        if fields.pop("weights_sha256") != hashlib.sha256(weights).hexdigest():
            raise InputError(f"{name} is damaged: {WEIGHTS} does not match its checksum in {DESCRIPTION}.")
        fields = migrate_model(fields, version)
        sparse, divisor, about_task = fields.pop("sparse"), float(fields.pop("divisor")), fields.pop("task")
        task, description = TASKS[about_task.pop("name")](**about_task), Description(**fields)
        tensors = safetensors.torch.load(weights)
        if plain_name(description.model) not in map(plain_name, registry.list_models()):
            raise InputError(
                f"{name} holds the weights of {description.model!r} but not its code. "
                "Give the --plugin that it was trained with, or install the package that provides it."
            )
        entry = registry.current(description.model)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, safetensors.SafetensorError) as error:
        raise InputError(f"{name} is damaged, or is no saved model. {explain(error)}") from None
    mean, scale = (tensors[key].numpy() if key in tensors else None for key in ("scaling.mean", "scaling.scale"))
    scaling = Scaling(sparse, mean, scale, divisor)
    try:
        with torch.random.fork_rng([]), entry.active():
            model = entry.create(description.width, task.width, **description.options)
            model.restore({key.removeprefix("model."): v for key, v in tensors.items() if key.startswith("model.")})
    except Exception as error:
        raise InputError(f"The weights in {name} do not fit the model {entry.name}. {explain(error)}") from None
    return Fitted(description, scaling, task, entry, model.eval())


def holds_model(folder: Path) -> bool:
    """Even a damaged one."""
    return any(newest(folder / name).exists() for name in (DESCRIPTION, WEIGHTS))


def holds_intact_model(folder: Path) -> bool:
    try:
        text, weights = read_model(folder)
        return bool(json.loads(text)["weights_sha256"] == hashlib.sha256(weights).hexdigest())
    except (InputError, ValueError, KeyError, TypeError):
        return False


def check_destination(folder: Path) -> None:
    if holds_model(folder):
        raise InputError(f"{folder} already holds a model. Choose another --output, or delete that one.")
    check_writable(folder)


def save_model(fitted: Fitted, folder: Path) -> None:
    write_model(to_bytes(fitted), folder)


def write_model(content: tuple[bytes, bytes], folder: Path) -> None:
    text, weights = content
    with written_together(folder) as draft:
        write_whole(draft / WEIGHTS, weights)
        write_whole(draft / DESCRIPTION, text)


def rename_features(cell: Path, feature_names: Sequence[str] | None) -> None:
    """Give the models of a cell's folds the names that their columns have now.

    A fold's key covers each column's values and position, but not its name, so the weights stay right.
    """
    move_incoming(cell)
    names = list(feature_names) if feature_names else None
    renamed = {}
    for path in cell.glob(f"[!.]*/{DESCRIPTION}"):
        try:
            fields = json.loads(path.read_bytes())
            if fields["format"] <= FORMAT and fields["feature_names"] != names:
                renamed[path.relative_to(cell)] = _to_json({**fields, "feature_names": names})
        except (ValueError, KeyError, TypeError):
            continue  # damaged, which loading will say
    if renamed:
        with written_together(cell) as draft:
            for path, text in renamed.items():
                write_whole(draft / path, text)


def read_model(folder: Path) -> tuple[bytes, bytes]:
    for name in (DESCRIPTION, WEIGHTS):
        if not newest(folder / name).is_file():
            raise InputError(f"{folder} holds no {name}. --model takes the folder that `train --output` wrote.")
    return newest(folder / DESCRIPTION).read_bytes(), newest(folder / WEIGHTS).read_bytes()


def load_model(folder: Path) -> Fitted:
    return from_bytes(*read_model(folder), str(folder))


def load_models(folder: Path) -> list[Fitted]:
    """The model in a folder, or those of all the folds that --keep-models put under it."""
    if newest(folder / DESCRIPTION).is_file():
        return [load_model(folder)]
    if not (found := [path for path in files_under(folder, DESCRIPTION) if INCOMING not in path.parts]):
        return [load_model(folder)]
    if len(cells := sorted({str(path.parent.parent) for path in found})) > 1:
        raise InputError(f"{folder} holds the models of {len(cells)} cells. Give one of them: {', '.join(cells[:8])}.")
    models = [load_model(path.parent) for path in found]
    if len({(each.task.name, tuple(each.classes)) for each in models}) > 1:
        raise InputError(f"The models in {folder} differ in their task or classes, so they cannot be averaged.")
    return models
