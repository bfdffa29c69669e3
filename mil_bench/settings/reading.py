"""How to read a user's file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mil_bench.common.errors import InputError
from mil_bench.settings.declaring import Settings, setting
from mil_bench.settings.kinds import ENCODERS, FILE, FOLDER, NAMES, SWITCH, TEXT, Kind, listed, one_of, whole

if TYPE_CHECKING:
    from mil_bench.data.offsets import Features

TASK_NAMES = ("classification", "regression", "survival")


def _doubt_names(flag: str, value: object) -> list[str]:
    return str(TEXT.read(flag, value)).lower().replace("_", "-").replace(",", " ").split() if value else []


def _conditions(flag: str, value: object) -> list[str]:
    """Texts of the form COLUMN=A,B. A program may also give a dict from columns to values."""
    if isinstance(value, Mapping):
        return [f"{column}={TEXT.read(flag, wanted)}" for column, wanted in value.items()]
    conditions = [str(each) for each in listed(value)]
    for condition in conditions:
        if not condition.partition("=")[0].strip() or "=" not in condition:
            raise InputError(f"{flag} takes COLUMN=A,B, as in site=lung, not {condition!r}.")
    return conditions


CONDITIONS = Kind(_conditions, "COLUMN=A,B", action="extend")


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """How files are read. These are keywords of `load_dataset` too. A key covers them through the data."""

    features: Any = setting(None, ENCODERS, "the feature files of a table of bags; uni=DIR conch=DIR compares encoders")
    instance_labels: str | None = setting(None, FOLDER, "a folder with an array of patch labels for each bag")
    bag_column: str | None = setting(None, TEXT, "the column that names each bag")
    label_column: str | None = setting(None, TEXT, "the column of bag labels; A,B or '*_mut' runs each")
    group_column: str | None = setting(None, TEXT, "the column of patients or other groups")
    keep_last_column: bool = setting(False, SWITCH, "use a .mat file's last column as a feature")
    ignore_columns: str | None = setting(None, replace(TEXT, action="append"), "columns that are no features, as a,b,c")
    position_columns: int = setting(
        0, whole(2, 4), "first columns of each feature file that are positions, ending in x and y"
    )
    positive_class: str | None = setting(None, TEXT, "which of two classes is the positive one")
    decimal: str | None = setting(None, TEXT, "a table's decimal mark, point or comma, if ambiguous")
    encoding: str | None = setting(None, TEXT, "the encoding of text files (default: UTF-8)")
    slide_table: str | None = setting(None, FILE, "a table of each patient's slides")
    bag_per_group: bool = setting(False, SWITCH, "make one bag of each patient's slides")
    drop_unlabelled: bool = setting(False, SWITCH, "leave out bags whose label is missing")
    where: Sequence[str] = setting((), CONDITIONS, "keep the rows that have one of these values; may be repeated")
    classes: str | None = setting(None, replace(TEXT, metavar="A,B"), "keep these classes, in this order")
    drop_missing: bool = setting(
        False, SWITCH, "leave out rows with no feature file, and names in a split that the table lacks"
    )
    drop_empty: bool = setting(False, SWITCH, "leave out feature files with no instances")
    task: str | None = setting(None, one_of(TASK_NAMES), "regression, for a numeric label")
    time_column: str | None = setting(None, TEXT, "for survival: the times; of a,b the first that is set")
    event_column: str | None = setting(
        None, TEXT, "for survival: 1 where the event was seen", excludes=("censored_column",)
    )
    censored_column: str | None = setting(None, TEXT, "for survival: 1 where it was not", excludes=("event_column",))
    accept: Sequence[str] = setting(
        (), replace(NAMES, read=_doubt_names), "go on despite these doubts; every table then says so"
    )


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Reading):
    like: "Features | None" = None  # for new bags: the features of training
    named_encoder: bool = False  # then no path in the table leads out of the folder of features
    other_features: tuple[str, ...] = ()  # the folders of other encoders: a slide that one of them lacks is missing
    in_panel: bool = False  # then rows whose label is missing are left out
    other_labels: tuple[str, ...] = ()  # the other columns of a panel, which are no features

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.features, dict):
            raise InputError("Only a run compares encoders. Here, give --features one folder, without a name.")
        if self.time_column or self.event_column or self.censored_column or self.task_name == "survival":
            if not self.time_column or bool(self.event_column) == bool(self.censored_column):
                raise InputError(
                    "Survival needs --time-column, and either --event-column (1 means that the event was seen) or "
                    "--censored-column (1 means that it was not)."
                )
            if self.task_name != "survival":
                raise InputError(f"--time-column is for survival, and --task is {self.task}.")

    @property
    def task_name(self) -> str:
        return self.task or ("survival" if self.time_column else "classification")
