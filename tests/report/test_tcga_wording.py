"""What the terminal, the methods paragraph and the references say of TCGA tasks and probes."""

from dataclasses import replace

import pytest

from mil_bench.catalogue.datasets import catalogue
from mil_bench.report import terminal_table
from mil_bench.report.bibliography import Bibliography
from mil_bench.report.collect import collect
from mil_bench.report.sections.methods import paragraph
from mil_bench.report.selection import shown_metrics
from report.synthetic import scored


def on(*names):
    return [
        replace(r, dataset=replace(r.dataset, domain=catalogue()[name].domain))
        for name in names
        for r in scored("abmil", name, 0.8)
    ]


def test_auc_comes_first_only_where_all_datasets_are_probes():
    assert shown_metrics(None, on("probe.near", "probe.both")) == ["auc", "acc", "f1"]
    assert shown_metrics(None, on("probe.near", "fox"))[0] == "acc"
    assert shown_metrics("f1", on("probe.near")) == ["f1"]


def test_the_terminal_advises_tuning_for_an_untuned_probe():
    advice, fair = "meant for --protocol tuned", on("probe.near")
    assert advice in terminal_table(fair)
    assert advice not in terminal_table(on("fox"))
    tuned = [replace(record, settings={**record.settings, "protocol": "tuned"}) for record in fair]
    assert advice not in terminal_table([*fair, *tuned])


@pytest.mark.parametrize(("name", "clinical"), [("tcga.lung", True), ("tcga.tp53", False)])
def test_features_and_labels_are_credited(name, clinical):
    comparison = collect(on(name))
    text, references = paragraph(comparison), Bibliography.of(comparison).text
    assert "HIPT's features" in text and "{chen2022scaling," in references
    assert ("Clinical Data Resource" in text) == ("@article{liu2018" in references) == clinical
    assert ("HIPT's table" in text) != clinical


def test_probes_are_not_called_ungrouped():
    assert "not grouped" not in paragraph(collect(on("probe.near")))
    assert "The bags of fox were not grouped." in paragraph(collect(on("probe.near", "fox")))
