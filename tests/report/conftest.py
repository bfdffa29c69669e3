from pathlib import Path

import pytest

from mil_bench.cli import main
from mil_bench.report import write_report
from mil_bench.store.record import Record
from report import synthetic


@pytest.fixture(scope="session")
def study() -> list[Record]:
    """Every kind of row and cell at once: built-in and awkward names, variants, a grid, a failure and a gap."""
    records = synthetic.cells([*synthetic.NAMES, *synthetic.AWKWARD], synthetic.SEVEN)
    records += synthetic.cells(["abmil", "gdfmil"], synthetic.AWKWARD[:3])
    records += synthetic.grid(["news.aa"]) + synthetic.ablation(["news.aa"], repeats=2)
    broken = synthetic.cell("broken", "news.aa")
    return [*records, *broken[1:], synthetic.failed(broken[0], synthetic.REASON)]


@pytest.fixture(scope="session")
def report(study: list[Record], tmp_path_factory: pytest.TempPathFactory) -> Path:
    (page,) = write_report(study, tmp_path_factory.mktemp("reports"), metrics=["acc", "auc"])
    return page.parent


@pytest.fixture
def table(tmp_path, monkeypatch, capsys):
    """What `bench.py table` prints for some records."""
    monkeypatch.chdir(tmp_path)

    def printed(records, *flags, status=0):
        monkeypatch.setattr("mil_bench.store.folder.load_results", lambda _: records)
        assert main(["table", *flags]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return printed
