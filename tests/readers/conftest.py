from collections.abc import Callable
from pathlib import Path

import pytest

from mil_bench.data.dataset import Dataset
from mil_bench.data.readers import read_file
from mil_bench.settings.reading import ReadOptions


@pytest.fixture
def read_text(tmp_path: Path) -> Callable[..., Dataset]:
    """Save some text as a file, and read it as a dataset."""

    def read(content: str | bytes, name: str = "cohort.csv", labelled: bool = True, **options) -> Dataset:
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, ReadOptions(**options), labelled=labelled)

    return read
