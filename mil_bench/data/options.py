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
    ignore_columns: str | None = field(default=None, metadata={"help": "columns that are not features, as a,b,c"})
    positive_class: str | None = field(default=None, metadata={"help": "which of two classes is the positive one"})
    decimal: str | None = field(default=None, metadata={"help": "a table's decimal mark, point or comma, if ambiguous"})
    encoding: str | None = field(default=None, metadata={"help": "the encoding of text files (default: UTF-8)"})
