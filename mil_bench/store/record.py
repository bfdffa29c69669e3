"""The record of one fold, and its text form. docs/results-format.md describes the fields for users."""

import json
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from mil_bench.common.text import digest, spec_text
from mil_bench.metrics import METRICS, Metric, are_grades
from mil_bench.store.migration import migrate_record

FORMAT = 3
NO_STEPS = "takes no gradient steps"
Place = tuple[str, str, str, str, int, int]
ByBag = dict[str, list[float]]  # a prediction for each bag, by its id
# The fields that training gives. All others are known when a fold is planned.
_TRAINED = (
    *("error", "labels", "probabilities", "epoch", "scores", "history", "tuning"),
    *("seconds", "parameters", "notes", "environment", "finished", "asked"),
)


class Purpose(StrEnum):
    """Why a cell is trained."""

    RESULT = "result"
    TRIAL = "trial"  # a fit behind a tuned fold, which is stored only for reuse
    TIMING = "timing"  # a short fold of `bench.py time`, of which only the cost is shown


class NewerFormatError(Exception):
    """The text comes from a later release."""


@dataclass(frozen=True)
class DatasetInfo:
    name: str
    fingerprint: str
    domain: str  # news, web, image, medicine, digits, or "own" for a user's file
    classes: list[str]
    bags: int
    task: str = "classification"
    features: str = ""  # of a user's data, a hash of the features alone: datasets that share it are one family


@dataclass(frozen=True)
class ModelInfo:
    name: str  # as registered
    display_name: str
    options: dict[str, Any]  # those that the user set to something other than the default
    revision: str  # a declared number for a built-in model, else "source:" and a hash
    graph: bool = False
    transductive: bool = False
    variant: bool = False  # an ablation variant, which the group `all` leaves out
    defaults: dict[str, Any] = field(default_factory=dict)  # the value of every other option
    # More of the model's traits; see model/traits.py. `groups` has every group that it is in.
    groups: list[str] = field(default_factory=list)
    variant_of: str = ""
    focus: bool = False
    caveats: list[str] = field(default_factory=list)
    search_space: dict[str, list[Any]] = field(default_factory=dict)
    setup_follows_epochs: bool = False
    training: dict[str, Any] = field(default_factory=dict)  # the training settings that `options` could have set
    reduced: bool = False  # it ran without its parts that need classes
    citation: str = ""
    meaning: str = ""

    @property
    def built_in(self) -> bool:
        return self.revision.isdecimal()

    @property
    def all_options(self) -> dict[str, Any]:
        """The value of every option, whether set or left at its default."""
        return {**self.defaults, **self.options}

    @property
    def setting(self) -> dict[str, Any]:
        """`all_options` and the training settings."""
        return {**self.training, **self.all_options}

    @property
    def spec(self) -> str:
        """The text that selects this model on the command line."""
        return spec_text(self.name, self.options)


@dataclass(frozen=True)
class Tuning:
    """How the setting of a tuned fold was chosen. The lists have an entry a trial, with None for one that failed."""

    settings: list[dict[str, Any]]  # what each changes in the model's own, so the first is empty
    merits: list[float | None]
    errors: list[str | None]
    probabilities: list[list[list[float]] | None]  # for the pooled validation bags
    bags: list[str]
    labels: list[Any]
    metrics: list[str]  # whose mean is the merit
    chosen: int
    default: list[list[float]] | None  # for the test bags, with the model's own setting


@dataclass(frozen=True)
class External:
    """A second cohort, as this fold's model scored it."""

    name: str
    fingerprint: str
    bags: list[str]
    groups: list[str] | None
    labels: list[Any]
    overlap: str  # a sentence on what it shares with the first cohort, if anything
    probabilities: list[list[float]] = field(default_factory=list)
    shortcut: ByBag | None = None  # as in a record, for these bags


@dataclass(frozen=True)
class StepCost:
    """What a training step costs on a generated bag of some size. Time and FLOPs are for one of the step's bags."""

    instances: int
    unmeasured: str = ""  # why there are no figures; that of a failure is "failed: " and its message
    bags: int = 0  # in the step: one, unless the model needs more
    ms: float | None = None
    peak_mb: float | None = None
    flops: int | None = None
    # The work that the model does once for a bag and remembers, if there is any. It is not part of the step.
    once_ms: float | None = None
    once_peak_mb: float | None = None
    once_flops: int | None = None
    available_mb: int | None = None  # on the device, before the bags were placed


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
    test: list[str]  # bag ids
    validation: list[str]
    train_size: int
    finished: str  # UTC, ISO 8601
    error: str | None = None  # why the fold failed; the fields below are then empty
    labels: list[Any] = field(default_factory=list)  # of the test bags, as in `Dataset.labels`
    probabilities: list[list[float]] = field(default_factory=list)  # test bags x classes, or x 1, at `epoch`
    epoch: int = 0  # the one reported, from 1
    # acc, f1, auc and instance_auc at `epoch`; None where a score is undefined
    scores: dict[str, float | None] = field(default_factory=dict)
    # loss, ms, acc, f1 and auc, one value an epoch. A model without gradient steps has one entry, with None for
    # loss and ms: its cost is in seconds["setup"].
    history: dict[str, list[float | None]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)  # setup (outside epochs), train, evaluate, total
    parameters: int = 0
    notes: dict[str, Any] = field(default_factory=dict)  # what the model chose while fitting
    environment: dict[str, Any] = field(
        default_factory=dict
    )  # hardware, device, workers, versions; for a timing, peak_mb
    train: list[str] | None = None  # under given splits or --train-size; otherwise they are all the other bags
    constant: list[float] | None = None  # the best prediction that ignores the bag, from the training labels
    tuning: Tuning | None = None
    test_groups: list[str] | None = None  # of the test bags, where bags have groups
    external: External | None = None
    # For captions, where they apply: grouped_by, splits (the file's name) and shared_groups (how many are on two sides
    # of some fold). `source` has the dataset's part of a config, with bare names for files outside the working folder.
    design: dict[str, Any] = field(default_factory=dict)
    asked: str = field(default="", compare=False)  # when a run last chose this version of its cell over another
    purpose: Purpose = Purpose.RESULT
    step: StepCost | None = None  # of a timing on generated bags, which has no epochs or predictions
    # For the test bags, from their sizes and their instances' norms alone. Trials, timings and old records have none.
    shortcut: ByBag | None = None

    @property
    def protocol(self) -> str:
        return str(self.settings["protocol"])

    @property
    def section(self) -> str:
        """The part of a results folder that it belongs in."""
        return self.protocol if self.purpose is Purpose.RESULT else self.purpose.value

    @property
    def place(self) -> Place:
        """What tells this fold from all others."""
        return self.section, self.dataset.name, self.model.name, self.key, self.repeat, self.fold

    @property
    def owner(self) -> tuple[str, str]:
        """Its model and dataset, which a tuned cell shares with its trials."""
        return self.model.spec, self.dataset.name

    def trained_as(self, other: "Record") -> "Record":
        """This planned fold, with what training gave in the other."""
        record = replace(self, **{name: getattr(other, name) for name in _TRAINED})
        if self.external and other.external:
            return replace(record, external=replace(self.external, probabilities=other.external.probabilities))
        return record

    @cached_property
    def _computed(self) -> dict[Metric, float]:
        return {}

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """`labels` and `probabilities`. Every metric shares them, so they cannot be written to."""
        labels, probabilities = np.array(self.labels), np.array(self.probabilities, dtype=float)
        labels.flags.writeable = probabilities.flags.writeable = False
        return labels, probabilities

    @property
    def has_grades(self) -> bool:
        return are_grades(self.dataset.classes, "order_given" in self.design)

    def score(self, name: str) -> float | None:
        """Any metric, unrounded, from the stored predictions. None where it is undefined or of another task."""
        metric = METRICS.get(name)
        if metric is None or self.error or metric.task != self.dataset.task:
            return self.scores.get(name)
        if metric.needs_order and not self.has_grades:
            return None
        if metric not in self._computed:
            self._computed[metric] = metric(*self.arrays, self.protocol)
        return None if np.isnan(self._computed[metric]) else self._computed[metric]

    @property
    def one_class(self) -> bool | None:
        """Whether every test bag was given the same class. None if there are no predicted classes."""
        return None if self.error or not self.dataset.classes else len(set(self.arrays[1].argmax(1))) == 1

    def to_text(self) -> str:
        body = asdict(self)
        for name in ("step", "shortcut"):
            if not body[name]:
                del body[name]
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
        body = migrate_record(body, version)
        body["purpose"] = Purpose(body["purpose"])
        body["tuning"] = body.get("tuning") and Tuning(**body["tuning"])
        body["external"] = body.get("external") and External(**body["external"])
        body["step"] = body.get("step") and StepCost(**body["step"])
        return cls(**{**body, "dataset": DatasetInfo(**body["dataset"]), "model": ModelInfo(**body["model"])})
