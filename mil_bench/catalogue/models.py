"""Where the built-in models lie, and their revisions. It loads no model, so a report can use it."""

import json
from functools import cache
from pathlib import Path
from typing import Any

HOME = Path(__file__).parents[2]
# Every module of these is imported. They lie beside `mil_bench`, and import their own files by relative names.
PACKAGES = ("baselines", "gdfmil")


@cache
def pins() -> dict[str, dict[str, Any]]:
    """The built-in models in their order, each with its groups, its revision, and what a test holds that to."""
    files = [HOME / package / "pins.json" for package in PACKAGES]
    return {name: pin for file in files for name, pin in json.loads(file.read_text()).items()}
