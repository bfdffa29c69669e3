"""How to read a user's file. Each field with a help text is a flag, and a keyword of `load_dataset`."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING

from mil_bench.common.errors import InputError, unknown

if TYPE_CHECKING:
    from mil_bench.data.offsets import Features

TASK_NAMES = ("classification", "regression", "survival")


@dataclass(frozen=True)
class ReadOptions:
    """A flag takes text (default None) or is a switch (default False). Several values are joined by commas."""

    features: str | None = field(default=None, metadata={"help": "the folder of feature files for a table of bags"})
    bag_column: str | None = field(default=None, metadata={"help": "the column that names each bag"})
    label_column: str | None = field(default=None, metadata={"help": "the column of bag labels"})
    group_column: str | None = field(default=None, metadata={"help": "the column of patients or other groups"})
    keep_last_column: bool = field(default=False, metadata={"help": "use a .mat file's last column as a feature"})
    ignore_columns: str | None = field(
        default=None, metadata={"help": "columns that are not features, as a,b,c", "parser": {"action": "append"}}
    )
    position_columns: str | None = field(
        default=None, metadata={"help": "how many first columns of each feature file are positions, ending in x and y"}
    )
    positive_class: str | None = field(default=None, metadata={"help": "which of two classes is the positive one"})
    decimal: str | None = field(default=None, metadata={"help": "a table's decimal mark, point or comma, if ambiguous"})
    encoding: str | None = field(default=None, metadata={"help": "the encoding of text files (default: UTF-8)"})
    slide_table: str | None = field(default=None, metadata={"help": "a table of each patient's slides"})
    bag_per_group: bool = field(default=False, metadata={"help": "make one bag of each patient's slides"})
    drop_unlabelled: bool = field(default=False, metadata={"help": "leave out bags whose label is missing"})
    drop_empty: bool = field(default=False, metadata={"help": "leave out feature files with no instances"})
    task: str | None = field(default=None, metadata={"help": "regression, for a numeric label"})
    time_column: str | None = field(default=None, metadata={"help": "for survival: the times; of a,b the first set"})
    event_column: str | None = field(default=None, metadata={"help": "for survival: 1 where the event was seen"})
    censored_column: str | None = field(default=None, metadata={"help": "for survival: 1 where it was not seen"})
    accept: str | None = field(
        default=None,
        metadata={
            "help": "go on despite these doubts; every table then says so",
            "parser": {"action": "extend", "nargs": "+", "metavar": "NAME"},
        },
    )
    like: "Features | None" = None  # for new bags: the features of training

    def __post_init__(self) -> None:
        if self.position_columns is not None and str(self.position_columns) not in ("2", "3", "4"):
            raise InputError(f"--position-columns takes 2, 3 or 4, not {self.position_columns!r}.")
        if self.task is not None and (task := str(self.task).lower()) not in TASK_NAMES:
            raise unknown("task", task, TASK_NAMES, f"The tasks are {', '.join(TASK_NAMES)}.")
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
        return str(self.task).lower() if self.task else "survival" if self.time_column else "classification"

    @property
    def accepted(self) -> list[str]:
        """The names of the doubts."""
        return str(self.accept or "").lower().replace("_", "-").replace(",", " ").split()


READING_FLAGS = [option for option in fields(ReadOptions) if "help" in option.metadata]
