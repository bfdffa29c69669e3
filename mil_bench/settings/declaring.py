"""How a setting is declared: as one field of a dataclass, from which its flag, keyword and config key all come."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from mil_bench.common.errors import InputError, unknown
from mil_bench.settings.kinds import Kind


@dataclass(frozen=True)
class Setting:
    default: Any
    kind: Kind
    help: str = ""
    # Its part in a record's key. With "if_moved", adding a setting leaves every stored key as it was.
    key: Literal["if_moved", "always", "never"] = "if_moved"
    excludes: tuple[str, ...] = ()  # settings in a config that it replaces when it is on the command line
    per_model: bool = False  # it may also follow a model's colon, and be searched by tuning
    task: str = ""  # the only task on which it has an effect
    needs_gradient_steps: bool = False  # it has no effect on a model without them
    changes_cost: bool = True  # if not, a timing counts for runs with any value of it
    name: str = ""

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def described(self) -> str:
        """Its help, with its default."""
        default = " ".join(self.default) if isinstance(self.default, tuple) else self.default
        if self.per_model and self.key == "always":
            default = "the protocol's, or the model's own"
        return f"{self.help} (default: {default})" if default else self.help

    def read(self, value: Any) -> Any:
        """The value in its usual form. Raises InputError if the setting cannot take it."""
        if value is None or (type(value) is type(self.default) and value == self.default):
            return value
        if value is False and self.default in (None, ()):
            return self.default
        if isinstance(value, bool) and self.kind.action != "store_true":
            raise InputError(f"{self.flag} takes a value, not {value!r}.")
        return self.kind.read(self.flag if self.help else self.name, value)


def setting(default: Any, kind: Kind, help: str = "", **more: Any) -> Any:
    """A field of a `Settings` class. `more` are the other fields of `Setting`."""
    return field(default=default, metadata={"setting": Setting(default, kind, help, **more)})


def declared(*groups: type["Settings"]) -> dict[str, Setting]:
    """The settings of these classes, by name."""
    own = [each for group in groups for each in fields(group) if "setting" in each.metadata]
    return {each.name: replace(each.metadata["setting"], name=each.name) for each in own}


def checked(given: Mapping[str, Any], known: Mapping[str, Setting]) -> dict[str, Any]:
    """Keywords in their usual form. One that is None counts as not given."""
    for name in given:
        if name not in known:
            raise unknown("setting", name, known)
    values = {name: known[name].read(value) for name, value in given.items()}
    return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class Settings:
    """Some settings with their values, which are checked as it is made."""

    def __post_init__(self) -> None:
        for name, each in declared(type(self)).items():
            object.__setattr__(self, name, each.read(getattr(self, name)))

    def moved(self, group: type["Settings"]) -> dict[str, Any]:
        """Those of a group's settings that can change a score and are not at their default."""
        counted = [each for each in declared(group).values() if each.key != "never"]
        return {each.name: getattr(self, each.name) for each in counted if getattr(self, each.name) != each.default}

    def in_key(self, group: type["Settings"]) -> dict[str, Any]:
        """What a record keeps of a group's settings."""
        always = {name: getattr(self, name) for name, each in declared(group).items() if each.key == "always"}
        return always | self.moved(group)
