"""All that a run can be asked to do."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, ParamSpec, Self, TypeVar

from mil_bench.common.errors import InputError
from mil_bench.settings.declaring import Settings, checked, declared, setting
from mil_bench.settings.kinds import (
    ENCODERS,
    FILE,
    FILES,
    FOLDER,
    NAMES,
    SEED,
    SWITCH,
    TEXT,
    TRAIN_SIZES,
    Kind,
    amount,
    one_of,
    whole,
)
from mil_bench.settings.protocols import PROTOCOLS, Protocol
from mil_bench.settings.reading import Reading
from mil_bench.settings.recipe import Training

DEFAULT_SEED = 3407
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def _datasets(flag: str, value: Any) -> Any:
    """Names, files and `Dataset`s, or a dict from names to tables, each of a `path` and its own settings."""
    if not isinstance(value, Mapping):
        return NAMES.read(flag, value)
    tables = {}
    for name, own in value.items():
        table = dict(own) if isinstance(own, Mapping) else {"path": own}
        path = {"path": table.pop("path")} if "path" in table else {}
        cancelled = {key: None for key, each in table.items() if each is None}  # although the run has it
        tables[name] = path | checked(table, PER_DATASET) | cancelled
    return tables


DATASETS = Kind(_datasets, "NAME", action="extend", path="or_name")
METRIC = Kind(lambda flag, value: TEXT.read(flag, value).strip().lower().replace("-", "_"), "METRIC")
DATASET = Kind(lambda _, value: value, "TABLE", path="or_name")


@dataclass(frozen=True)
class Choice(Settings):
    """What is compared."""

    datasets: Any = setting(("digits",), DATASETS, "names, groups such as news, or files")
    models: Sequence[str] = setting(("all",), NAMES, "names, groups, or NAME:lr=3e-4/1e-3,epochs=50")


@dataclass(frozen=True, kw_only=True)
class Places(Settings):
    """Where models and datasets are found."""

    plugin: Sequence[str] = setting((), replace(FILES, metavar="FILE.py"), "your own models and metrics")
    data_dir: str | None = setting(
        None, FOLDER, "the catalogue's files; may list folders as PATH does (default: $MIL_BENCH_DATA or datasets)"
    )


@dataclass(frozen=True, kw_only=True)
class Evaluation(Settings):
    """How the bags are split, and which epoch is scored."""

    protocol: str = setting(
        "fair",
        one_of(PROTOCOLS),
        "the folds, recipe and choice of epoch; only paper picks on the test fold",
        key="never",
    )
    trials: int = setting(
        4, whole(1, 1000), "settings that each model tries under tuned", key="never", changes_cost=False
    )
    folds: int = setting(
        5, whole(2), "folds of the cross-validation", key="always", excludes=("splits",), changes_cost=False
    )
    repeats: int = setting(
        1, whole(1, 1000), "cross-validations, each with the next seed; on your own folds, seeds", key="never"
    )
    seed: int = setting(DEFAULT_SEED, SEED, "the seed of all random choices", key="always", changes_cost=False)
    splits: str | None = setting(
        None,
        FILE,
        "your own folds: a table, or a folder such as CLAM's",
        key="never",  # the folds themselves are in the key
        excludes=("folds",),
        changes_cost=False,
    )
    allow_shared_groups: bool = setting(False, SWITCH, "take a split with a patient on both sides", key="never")
    train_size: Any = setting(
        (),
        TRAIN_SIZES,
        "a learning curve: bags a class, or a share, of each training fold",
        key="never",  # each cell has its own size there
    )
    select: str = setting(
        "last", one_of(["last", "val"]), "the epoch reported; val by validation bags", key="always", changes_cost=False
    )
    select_metric: str | None = setting(
        None, METRIC, "what chooses the epoch in place of the loss, and under tuned the setting", changes_cost=False
    )
    patience: int | None = setting(
        None, whole(1), "stop after N epochs that are no better in validation", key="always", changes_cost=False
    )
    max_instances: int | None = setting(None, whole(1), "use a seeded subsample of each larger bag", key="always")
    keep_models: bool = setting(False, SWITCH, "save each fold's model under the results", key="never")


@dataclass(frozen=True, kw_only=True)
class ExternalCohort(Settings):
    """A second cohort."""

    test: Any = setting(None, DATASET, "an external cohort, on which every fold's model is scored too")
    test_features: Any = setting(None, ENCODERS, "its feature files (default: --features)")
    test_label_column: str | None = setting(None, TEXT, "its labels (default: --label-column)")
    test_slide_table: str | None = setting(None, FILE, "its slides (default: --slide-table)")


@dataclass(frozen=True, kw_only=True)
class Showing(Settings):
    """What the tables show."""

    metrics: Sequence[str] | None = setting(None, NAMES, "which to show, the main one first; see `list metrics`")
    versus: str | None = setting(None, replace(TEXT, metavar="MODEL"), "the model that tests compare with")


@dataclass(frozen=True, kw_only=True)
class Execution(Settings):
    """Where it runs and what it writes."""

    device: str = setting("auto", TEXT, "cpu, cuda, cuda:N, the untested mps, or auto for CUDA when present")
    jobs: int | None = setting(None, whole(1), "workers (default: one a core, or four a GPU)")
    scheduler: str | None = setting(None, replace(TEXT, metavar="ADDRESS"), "run on a Dask cluster")
    timeout: float | None = setting(
        None, amount(lambda seconds: seconds > 0, "of seconds above 0", "SECONDS"), "fail a fold that takes longer"
    )
    reuse: Sequence[str] = setting(
        (), replace(FILES, metavar="DIR", path="or_name"), "take matching folds from these results, or from `reference`"
    )
    rerun: Sequence[str] = setting(
        (), replace(NAMES, metavar="MODEL"), "train it again, and then replace its stored folds"
    )
    results: str = setting("results/local", FOLDER, "where the folds are stored")
    reports: str | None = setting("reports/local", FOLDER, "where the report goes")
    quiet: bool = setting(False, SWITCH, "print no progress")


GROUPS = (Choice, Places, Evaluation, ExternalCohort, Training, Showing, Execution, Reading)
SETTINGS = declared(*GROUPS)
PER_DATASET = {**declared(Reading, ExternalCohort), "splits": SETTINGS["splits"]}  # a named dataset may have its own


@dataclass(frozen=True, kw_only=True)
class Keywords(Reading, Execution, Showing, Training, ExternalCohort, Evaluation, Places, Choice):
    """The signature of `mil_bench.run`, in a form that editors can read. It is never made."""


@dataclass(frozen=True, kw_only=True)
class RunSettings(Execution, Showing, Evaluation, Places, Choice):
    """Make one with `of`. Settings of training and reading are only in `given`, as a model or a dataset has its own."""

    given: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        if keywords.get("seed", DEFAULT_SEED) is None:
            raise InputError("seed takes one whole number, not None.")
        given = checked(keywords, SETTINGS)
        own = {name: given[name] for name in declared(cls) if name in given}
        if "reports" in keywords:  # here None is a choice: no report
            own["reports"] = given.get("reports")
        settings = cls(**own, given=given)
        settings._refuse_conflicts()
        return settings

    def _refuse_conflicts(self) -> None:
        if self.rules.picks_on_test and "select" in self.given:
            raise InputError("The paper protocol always picks the best test epoch, so it takes no --select.")
        if self.rules.picks_on_test and self.keep_models:
            raise InputError("The paper protocol picks epochs on the test fold, so it takes no --keep-models.")
        if "trials" in self.given and not self.rules.tunes:
            raise InputError("--trials needs --protocol tuned.")
        if self.select_metric and self.select != "val" and not self.rules.tunes:
            raise InputError("--select-metric scores validation bags, so it needs --select val or --protocol tuned.")
        if self.patience and self.select != "val":
            raise InputError("--patience watches validation bags, so it needs --select val.")
        if self.splits and self.names_folds:
            raise InputError("The --splits file sets the folds. Leave out --folds.")

    @property
    def rules(self) -> Protocol:
        return PROTOCOLS[self.protocol]

    @property
    def names_folds(self) -> bool:
        """Whether the user asked for seeded folds, even as many as are usual."""
        return "folds" in self.given

    def given_of(self, *groups: type[Settings]) -> dict[str, Any]:
        """What the user gave of these groups' settings."""
        return {name: self.given[name] for name in declared(*groups) if name in self.given}

    def config(self, datasets: Mapping[str, Any]) -> dict[str, Any]:
        """The settings that give the same tables anywhere. `datasets` hold their own reading flags."""
        return {
            **self.given_of(Evaluation, Training, Places, Showing),
            "models": list(self.models),
            "datasets": datasets,
        }


def takes_keywords(
    signature: Callable[Arguments, Any],
) -> Callable[[Callable[[RunSettings], Result]], Callable[Arguments, Result]]:
    """Turn a function of `RunSettings` into one that takes each setting as a keyword, and documents them."""

    def decorate(function: Callable[[RunSettings], Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def with_keywords(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            first = inspect.signature(Choice).bind_partial(*arguments).arguments
            return function(RunSettings.of(**first, **keywords))

        # Giving one of these is a choice even at its default, so a program that passes the defaults on must pass None.
        unset = {*declared(Training), "trials", "folds", "select"}
        parameters = [
            each.replace(default=None) if each.name in unset else each
            for each in inspect.signature(signature).parameters.values()
        ]
        lines = "".join(f"\n    {name}: {each.described}" for name, each in SETTINGS.items())
        vars(with_keywords)["__signature__"] = inspect.Signature(parameters)
        with_keywords.__doc__ = f"{function.__doc__}{lines}"
        return with_keywords

    return decorate
