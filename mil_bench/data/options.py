"""How to read a user's file. Each field is a command-line flag and a keyword of `load_dataset`."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class ReadOptions:
    """A field is a flag that takes text (default None) or a switch (default False)."""

    features: str | None = field(default=None, metadata={"help": "the folder of feature files for a table of bags"})
    bag_column: str | None = field(default=None, metadata={"help": "the column that names each bag"})
    label_column: str | None = field(default=None, metadata={"help": "the column of bag labels"})
    group_column: str | None = field(default=None, metadata={"help": "the column of patients or other groups"})
    keep_last_column: bool = field(default=False, metadata={"help": "use a .mat file's last column as a feature"})
