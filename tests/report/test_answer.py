"""What a report says first, what it explains, and what it draws again."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mil_bench.catalogue.datasets import groups
from mil_bench.report import write_report
from mil_bench.report.context import Context
from mil_bench.report.document import number, with_interval
from mil_bench.report.figures import style
from mil_bench.report.figures.predictions import curves
from mil_bench.report.leaderboard import behind_the_best
from mil_bench.report.paper_table import score_table
from mil_bench.report.render.tables import as_markdown, pieces
from mil_bench.report.sections import comparison, methods
from mil_bench.report.sections.answer import answer, differences
from mil_bench.settings.recipe import SCHEDULES
from report.reading import context
from report.synthetic import SEVEN, ablation, cell, cells, failed, scored, seeds, with_outcomes


def said(levels, datasets, versus=None):
    found = context([r for name, own in levels.items() for data in datasets for r in scored(name, data, *own)], versus)
    return answer(found, found.rankings[0]).sentences


def test_a_clear_leader_the_place_of_versus_and_the_caveat():
    found = said({"baggraph": [0.9, 0.9, 0.85, 0.95, 0.9], "abmil": [0.8], "gdfmil": [0.7]}, SEVEN)
    assert found[:3] == [
        "BagGraph (0.900) leads in Accuracy, clear of every other model.",
        "ABMIL (0.800) is next.",
        "GDF-MIL (0.700) is clearly behind, in place 3.",
    ]
    assert found[-1] == "Caveat: BagGraph sees the test bags, without their labels."


NOISY = [0.5, 0.95, 0.6, 0.9, 0.7]


@pytest.mark.parametrize(
    ("others", "datasets", "words"),
    [
        ({"dsmil": NOISY}, ["fox"], "No one model leads in Accuracy: ABMIL (0.800) and DSMIL (0.730) cannot be told"),
        # The differences have variance .037, and 2.776 * sqrt((1/5 + 20/80) * .037) = 0.358.
        ({"dsmil": NOISY}, ["fox"], "could have shown a difference of about 0.358,"),
        # Two such datasets halve the variance and have 8 degrees of freedom: 2.306 * sqrt(.45 * .037 / 2) = 0.210.
        ({"dsmil": NOISY}, ["fox", "musk1"], "could have shown a difference of about 0.210,"),
        ({"dsmil": [0.6]}, ["fox", "musk1"], "ABMIL (0.800) leads in Accuracy, clear of every other model."),
        # The Web sets hold the same pages, so a second is no more evidence.
        ({"dsmil": NOISY}, ["web4", "web5"], "could have shown a difference of about 0.358,"),
        ({"dsmil": NOISY, "wikg": [0.75]}, ["fox"], "about 0.226 (0.000 to 0.451, by model)"),
        ({"dsmil": [0.8]}, SEVEN, "cannot be told apart. The differences are the same in every fold"),
        ({"wikg": [0.75], "dsmil": NOISY}, ["fox"], "ABMIL (0.800) and DSMIL (0.730) cannot be told apart"),
        (
            {f"m{n}": NOISY for n in range(5)} | {"wikg": [0.6]},
            ["fox"],
            "best mean, and only WiKG is clearly behind.",
        ),
        (
            {f"m{n}": NOISY for n in range(5)} | {f"weak{n}": [0.6] for n in range(6)},
            ["fox"],
            "best mean, and its peers are m0, m1, m2, m3 and m4.",
        ),
    ],
)
def test_a_single_leader_is_named_only_where_there_is_one(others, datasets, words):
    assert words in " ".join(said({"abmil": [0.8], **others}, datasets))


def opening(records, metric="acc"):
    found = Context.of(records, [metric], None)
    return " ".join(answer(found, found.rankings[0]).sentences)


@pytest.mark.parametrize("ids", [str, lambda bag: bag.removeprefix("bag")], ids=["named bags", "numbered bags"])
def test_more_encoders_of_one_cohort_are_no_more_evidence(ids):
    records = [
        replace(r, test=list(map(ids, r.test))) for r in scored("abmil", "c", 0.8) + scored("dsmil", "c", *NOISY)
    ]
    encoded = [
        replace(r, dataset=replace(r.dataset, name=f"c.{e}"), design={"encoder": e}) for e in "xy" for r in records
    ]
    others = [replace(r, dataset=replace(r.dataset, name="d"), test=[f"{bag}0" for bag in r.test]) for r in records]
    assert "about 0.358," in opening(encoded) and "about 0.210," in opening(records + others)


def test_a_leader_is_not_called_clear_of_a_model_that_was_left_out():
    first, *rest = scored("gdfmil", "fox", 1.0)
    text = opening([failed(first), *rest, *scored("abmil", "fox", 0.8), *scored("dsmil", "fox", 0.6)])
    assert "clear of the others that are ranked. DSMIL (0.600) is next. Models left out" in text


def test_on_one_test_set_the_luck_of_seeds_counts_too():
    assert "leads in Accuracy, clear" in opening(seeds("abmil", 0.9, 0.9, 0.9) + seeds("dsmil", 0.6, 0.6, 0.6))
    assert "No one model leads" in opening(seeds("abmil", 1, 1, 0.7) + seeds("dsmil", 0.1, 0.8, 0.9))


def test_errors_in_several_units_are_led_by_what_is_tested():
    errors = {"abmil": (1.0, 1.0, 9.0), "dsmil": (1.1, 1.1, 1.0)}  # ABMIL has the better mean rank
    records = [
        replace(r, probabilities=[[label + error] for label in r.labels])
        for model, own in errors.items()
        for name, error in zip("abc", own, strict=True)
        for r in with_outcomes(cell(model, name), "regression")
    ]
    assert opening(records, "rmse").startswith("DSMIL (77%) leads in RMSE as a share of the models' mean, clear")


def test_a_model_on_other_folds_stays_in_the_tie():
    found = context(cell("abmil", skill=9) + cell("dsmil", skill=0, overrides={"seed": 1}))
    text = " ".join(answer(found, found.rankings[0]).sentences)
    assert "No one model leads" in text and "No test against the best is possible for DSMIL" in text


def test_among_equal_models_the_best_by_luck_seldom_shuts_one_out():
    shut_out = []
    for study in range(12):
        found = context(cells([f"m{n}" for n in range(12)], [f"a{study}", f"b{study}", f"c{study}"], skill=0.6))
        behind = behind_the_best(found.main, found.rankings[0])
        shut_out += list(behind.gap > behind.margin)
    assert np.mean(shut_out) < 0.05


def test_the_forest_plot_has_the_leaderboards_differences():
    found = context(cells(["abmil", "wikg", "gdfmil"], SEVEN))
    (picture,), table = differences(found).pictures, answer(found, found.rankings[0]).leaderboard
    shown = {row[0].text.rstrip("†"): (row[3].value, *row[3].ends) for row in table.rows if row[3].ends}
    assert picture.draw.args[0].to_numpy() == pytest.approx(np.array(list(shown.values())))
    assert list(picture.draw.args[0].index) == list(shown) and len(shown) == 2


def test_a_leader_that_learned_nothing_is_not_praised():
    assert "ABMIL is no better than the majority class on fox" in said({"abmil": [0.5], "dsmil": [0.4]}, ["fox"])[-1]


def test_tables_part_by_family_and_explain_their_codes():
    parts = pieces(score_table(context(cells(["abmil", "gdfmil"], groups()["paper"])).main, "acc"))
    assert [(part.title, len(part.header) - 1) for part in parts] == [
        (f"Accuracy on {name}", size) for name, size in (("Newsgroups", 13), ("Web", 6), ("Images", 3), ("Musk", 2))
    ]
    news, web = (as_markdown([part]) for part in parts[:2])
    assert "news.cwx is comp.windows.x" in news and "news." not in web
    text = as_markdown([score_table(context(ablation(["fox"])).main, "acc")])
    assert all(f"({code})" in text for code in ("ABMM", "BFEP", "GFEP"))


def test_no_zero_is_negative():
    assert [number(-1e-5).text, with_interval(-1e-9, (-1e-4, 0.1), "+.3f").text] == ["0.000", "+0.000 [+0.000, +0.100]"]


def test_the_methods_give_the_networks_recipe_and_survivals_loss():
    records = cell() + cell("dsmil", overrides={"lr": 0.01}) + cell("mind", overrides={"lr": 5})  # MInD takes no steps
    recipe = (
        "30 epochs, batches of 8 bags, a weight decay of 1e-05 and a cosine decay of the rate. "
        "The base learning rate was 0.001 to 0.01."
    )
    assert f"For classification, networks used AdamW, {recipe}" in methods.paragraph(context(records).main)
    records = [replace(r, settings={**r.settings, "survival_loss": "cox"}) for r in with_outcomes(records, "survival")]
    text = methods.paragraph(Context.of(records, ["cindex"], None).main)
    assert f"For survival, networks used AdamW on Cox's loss, {recipe} The C-index is Harrell's" in text


def test_the_methods_give_a_setting_that_a_flag_changed_once():
    flags = {"epochs": 7, "batch_size": 3, "lr": 0.02}
    text = methods.paragraph(context(cell(overrides=flags) + cell("dsmil", overrides=flags)).main)
    assert [text.count(each) for each in ("7 epochs", "batches of 3 bags", "0.02")] == [1, 1, 1]
    assert "networks used AdamW, a weight decay of 1e-05 and a cosine decay of the rate." in text


def test_the_methods_have_words_for_every_schedule():
    def paragraph(schedule):
        return methods.paragraph(
            context([replace(r, settings=r.settings | {"schedule": schedule}) for r in cell()]).main
        )

    assert len(set(map(paragraph, SCHEDULES))) == len(SCHEDULES)


def test_the_methods_name_the_models_that_depart_from_the_usual_recipe():
    own = {("baggraph", "fox"): {"optimizer": "adam", "schedule": "constant"}, ("dsmil", "fox"): {"warmup": 0.05}}
    records = cells(["abmil", "dsmil"], ["fox", "musk1"]) + cell("baggraph", "fox")
    records = [replace(r, settings=r.settings | own.get((r.model.name, r.dataset.name), {})) for r in records]
    text = methods.paragraph(context(records).main)
    assert "networks used AdamW, 30 epochs, batches of 8 bags," in text
    assert "BagGraph instead used Adam, its own batching and a constant rate." in text
    assert "DSMIL (on some datasets) instead used a cosine decay of the rate with a warm-up over 5% of" in text


def test_the_methods_never_give_all_networks_one_models_own_batching():
    records = [replace(r, overrides={"batch_size": 4}) for r in cell("abmil") + cell("baggraph")]
    records = [
        replace(r, settings=r.settings | {"optimizer": "adam"}) if r.model.name == "baggraph" else r for r in records
    ]
    text = methods.paragraph(context(records).main)
    assert "networks used AdamW, 30 epochs, a weight decay" in text
    assert "BagGraph instead used Adam and its own batching." in text


@pytest.mark.parametrize("protocol", ["fair", "tuned", "paper"])
def test_the_methods_name_the_datasets_that_the_defaults_saw(protocol):
    def paragraph(*datasets):
        return methods.paragraph(context([r for name in datasets for r in cell(dataset=name, protocol=protocol)]).main)

    assert ("default settings include web1 and fox, so" in paragraph("web1", "fox", "musk2")) == (protocol != "paper")
    assert "default settings" not in paragraph("musk2", "own")


def test_the_methods_give_the_protocol_grouping_budget_and_versions():
    records = [
        replace(r, settings={**r.settings, "trials": 4}, design={"grouped_by": "case_id"}, environment={"versions": v})
        for r, v in zip(
            cell(dataset="own", protocol="tuned"), [{"torch": "2.12"}] + [{"torch": "2.13"}] * 4, strict=True
        )
    ]
    text = methods.paragraph(context(records).main)
    assert all(words in text for words in ("tuned", "5-fold", "4 trials", "grouped by case_id", "torch 2.12 or 2.13"))
    assert "not grouped" in methods.paragraph(context(cell()).main) and "not grouped" not in text


def test_one_dataset_gets_curves_of_its_pooled_predictions():
    assert not comparison.section(context(cells(["abmil"], ["fox", "tiger"]))).pictures
    (picture,) = comparison.section(context(cell())).pictures
    labels, probabilities = picture.draw.args[0]["ABMIL"]
    roc, (recall, precision), (predicted, observed) = curves(labels, probabilities)
    assert len(labels) == 100 and np.trapezoid(*roc[::-1]) == pytest.approx(roc_auc_score(labels, probabilities[:, 1]))
    assert (recall[0], precision[0]) == (1, 0.5)
    assert (predicted.mean(), observed.mean()) == pytest.approx((probabilities[:, 1].mean(), 0.5))


def test_only_figures_that_changed_are_drawn_again(tmp_path, monkeypatch):
    drawn, lay_out = set(), style.lay_out
    monkeypatch.setattr(style, "lay_out", lambda figure: (drawn.add(figure), lay_out(figure)))

    def report(records):
        drawn.clear()
        write_report(records, tmp_path)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("fair/*/*")}, len(drawn)

    first, count = report(cells(["abmil", "gdfmil"], ["fox"]))
    assert count == 7 and report(cells(["abmil", "gdfmil"], ["fox"])) == (first, 0)
    (tmp_path / "fair/figures/loss.pdf").write_text("edited")
    slower = [replace(record, seconds={"setup": 9.0}) for record in cells(["abmil", "gdfmil"], ["fox"])]
    after, count = report(slower)
    changed = {path.name for path in after if after[path] != first[path] and path.parent.name == "figures"}
    assert count == 2 and changed == {"loss.pdf", "score-against-time.png", "score-against-time.pdf"}
