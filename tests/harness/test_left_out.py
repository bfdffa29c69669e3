"""A group leaves out the models that cannot take a dataset's largest bag."""

from dataclasses import replace

import numpy as np
import pytest
from report.synthetic import cell

from harness.support import toy_dataset
from mil_bench import InputError, registry
from mil_bench.data.dataset import MemoryBags
from mil_bench.report import captions
from mil_bench.report.collect import collect
from mil_bench.report.sections import missing
from mil_bench.runner.plan import plan
from mil_bench.runner.run import check_tasks
from mil_bench.runner.tuning import plan_tuning
from mil_bench.settings.run import RunSettings
from mil_bench.training.specs import parse_specs

LIMITED = {"mind", "nsk", "migraph"}  # to 2,048 instances


def large(size=2049):
    data = toy_dataset(seed=1)
    bags = [np.random.default_rng(0).normal(size=(size, 6)), *list(data.bags)[1:]]
    return replace(data, name="large", bags=MemoryBags(bags))


def planned(datasets, models, **keywords):
    """The names of the models on each dataset."""
    settings = RunSettings.of(datasets=datasets, models=models, **keywords)
    specs = parse_specs(models, settings.rules, {})
    check_tasks(datasets, specs, settings)
    if settings.rules.tunes:
        cells = [fold.cell for fold in plan_tuning(datasets, specs, settings)]
    else:
        cells = list(plan(datasets, specs, settings))
    return [{cell.model.name for cell in cells if cell.cohort.info.name == each.name} for each in datasets]


@pytest.mark.parametrize("protocol", ["fair", "tuned"])
def test_they_still_run_on_the_small_cohort(protocol, capsys):
    small, big = planned([toy_dataset(), large()], ["paper", "classical"], protocol=protocol, folds=3)
    assert len(small) == 29 and small - big == LIMITED
    (line,) = capsys.readouterr().err.splitlines()
    assert "Left out of large, as large has a bag of 2,049" in line and "mind (2,048), nsk (2,048)" in line


def test_an_external_cohort_counts(capsys):
    (found,) = planned([replace(toy_dataset(), external=large())], ["classical"])
    assert len(found) == 6 and not found & LIMITED
    assert "Left out of toy, as large has a bag" in capsys.readouterr().err


@pytest.mark.parametrize(("size", "most"), [(2048, None), (5000, 2048)])
def test_none_is_left_out_at_its_limit(size, most, capsys):
    assert planned([large(size)], ["classical"], max_instances=most)[0] >= LIMITED
    assert not capsys.readouterr().err


@pytest.mark.parametrize("protocol", ["fair", "tuned"])
@pytest.mark.parametrize("models", [["classical", "nsk"], ["nsk", "classical"]], ids=str)
def test_a_named_model_is_refused(models, protocol):
    with pytest.raises(InputError, match=r"NSK is quadratic.*Add --max-instances 2048"):
        planned([large()], models, protocol=protocol)


def test_a_group_with_no_member_left_is_refused(monkeypatch):
    monkeypatch.setitem(vars(registry.find("aem").traits), "max_instances", 2048)
    with pytest.raises(InputError, match=r"--max-instances 2048.*leaves no model"):
        planned([large()], ["aem-grid"])


def as_if_run(dataset, models, **keywords):
    """Made-up scores, under the design and the flags that the run would store."""
    settings = RunSettings.of(datasets=[dataset], models=models, **keywords)
    return [
        replace(record, design=each.cohort.design, model=each.model)
        for each in plan([dataset], parse_specs(models, settings.rules, {}), settings)
        for record in cell(dataset=dataset.name, model=each.model.name, overrides=each.overrides)
    ]


def test_tables_note_them_even_if_they_ran_nowhere():
    notes = captions.marks(collect(as_if_run(large(), ["classical"])))
    assert "Left out of large, for bags larger than they can take: MInD, NSK, miGraph." in notes
    assert "Left out" not in captions.marks(collect(as_if_run(large(), ["abmil"])))
    assert "Left out" not in captions.marks(collect(as_if_run(large(), ["classical"], max_instances=100)))


@pytest.mark.parametrize(("most", "lacking"), [(None, "miles"), (3000, "miles"), (2048, "miles mind")])
def test_the_report_asks_only_for_what_can_run(most, lacking):
    records = as_if_run(toy_dataset(), ["miles", "mind", "abmil"], max_instances=most)
    study = collect(records + as_if_run(large(5000), ["abmil"], max_instances=most))
    ((_, command),) = missing._gaps(study)
    assert command.partition("--models ")[2].partition(" --")[0] == lacking
    assert ("can take: MInD." in captions.marks(study)) == ("mind" not in lacking)
