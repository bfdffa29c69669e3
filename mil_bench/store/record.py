"""The record of one fold, and its text form. docs/results-format.md describes the fields for users."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from mil_bench.text import digest

FORMAT = 1


class NewerFormatError(Exception):
    """The text comes from a later release."""


@dataclass(frozen=True)
class DatasetInfo:
    name: str
    fingerprint: str
    domain: str  # news, web, image, medicine, digits, or "own" for a user's file
    classes: list[str]
    bags: int


@dataclass(frozen=True)
class ModelInfo:
    name: str  # as registered: "gdfmil-m"
    display_name: str
    options: dict[str, Any]  # those that the user set to something other than the default
    revision: str  # a declared number for a built-in model, else "source:" and a hash
    graph: bool = False
    transductive: bool = False
    variant: bool = False  # an ablation variant, which the group `all` leaves out
    defaults: dict[str, Any] = field(default_factory=dict)  # the value of every other option

    @property
    def all_options(self) -> dict[str, Any]:
        """The value of every option, whether set or left at its default."""
        return {**self.defaults, **self.options}

    @property
    def spec(self) -> str:
        """The text that selects this model on the command line."""
        options = ",".join(f"{name}={value}" for name, value in sorted(self.options.items()))
        return f"{self.name}:{options}" if options else self.name


@dataclass(frozen=True)
class Record:
    """One fold of one model on one dataset. The folds of a table cell share `key`."""

    key: str
    dataset: DatasetInfo
    model: ModelInfo
    # Always: protocol, folds, seed, select (last, val or test), patience, max_instances, splits (a hash),
    # own_splits, epochs, batch_size, lr, weight_decay, optimizer, schedule.
    settings: dict[str, Any]
    overrides: dict[str, Any]  # the settings that the user moved from their defaults, by flag name
    repeat: int  # from 0
    fold: int  # from 0
    repeats: int  # how many the run asked for
    test: list[str]  # bag ids; the training bags are all the others, less `validation`
    validation: list[str]
    train_size: int
    finished: str  # UTC, ISO 8601
    error: str | None = None  # why the fold failed; the fields below are then empty
    labels: list[int] = field(default_factory=list)  # of the test bags, as positions in `dataset.classes`
    probabilities: list[list[float]] = field(default_factory=list)  # test bags x classes, at `epoch`
    epoch: int = 0  # the one reported, from 1
    # acc, f1, auc and instance_auc at `epoch`; None where a score is undefined
    scores: dict[str, float | None] = field(default_factory=dict)
    # loss, ms, acc, f1 and auc, one value an epoch. A model without gradient steps has one entry, with None for
    # loss and ms: its cost is in seconds["setup"].
    history: dict[str, list[float | None]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)  # setup (outside epochs), train, evaluate, total
    parameters: int = 0
    notes: dict[str, Any] = field(default_factory=dict)  # what the model chose while fitting
    environment: dict[str, Any] = field(default_factory=dict)  # hardware, device, workers, versions

    @property
    def protocol(self) -> str:
        return str(self.settings["protocol"])

    def to_text(self) -> str:
        body = asdict(self)
        framed = {"format": FORMAT, **body, "checksum": digest(body)}
        return json.dumps(framed, separators=(",", ":"), allow_nan=False) + "\n"

    @classmethod
    def from_text(cls, text: str | bytes) -> "Record":
        """Raises NewerFormatError, or ValueError for text that is damaged."""
        body = json.loads(text)
        version = body.pop("format", None) if isinstance(body, dict) else None
        if not isinstance(version, int):
            raise ValueError("it has no format version")
        if version > FORMAT:
            raise NewerFormatError(f"format version {version}, and this release reads up to {FORMAT}")
        if body.pop("checksum", None) != digest(body):
            raise ValueError("its content does not match its checksum")
        return cls(**{**body, "dataset": DatasetInfo(**body["dataset"]), "model": ModelInfo(**body["model"])})
