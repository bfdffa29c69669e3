"""The page in a browser, on a wide screen and on a phone's."""

import random
import re
import shlex
import shutil
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from mil_bench.cli import main
from mil_bench.report import write_report
from mil_bench.report.context import Context
from mil_bench.report.render.tables import as_latex, as_markdown
from mil_bench.report.sections.answer import answer
from mil_bench.report.selection import select
from report.reading import blank_figures, compile_latex, program, texts
from report.synthetic import (
    AWKWARD,
    SEVEN,
    cell,
    cells,
    erratic_seeds,
    failed,
    scored,
    tuned,
    with_outcomes,
    with_shortcut,
)

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=FLAGS)


@pytest.fixture(params=[(1400, 900), (390, 844)], ids=["wide", "narrow"])
def page(request, browser, report, tmp_path):
    """A copy of the page, with no file beside it."""
    size = dict(zip(("width", "height"), request.param, strict=True))
    window = browser.new_context(viewport=size, permissions=["clipboard-read", "clipboard-write"], offline=True)
    page, trouble = window.new_page(), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    page.goto(f"file://{shutil.copy(report / 'index.html', tmp_path)}")
    yield page
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert trouble == []
    window.close()


def unfold(page):
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")


def shown(part):
    return part.evaluate(
        "e => [...e.querySelectorAll('tr:not([hidden])')]"
        ".map(row => [...row.cells].filter(cell => !cell.hidden).map(cell => cell.textContent))"
    )


def test_the_answer_is_on_the_first_screen_and_the_rest_is_folded(page):
    box, height = page.locator(".answer:visible").bounding_box(), page.viewport_size["height"]
    assert box["y"] + box["height"] < height and "No one model leads" in page.locator(".answer:visible").inner_text()
    assert page.locator("table:visible").count() == 1
    assert page.evaluate("document.documentElement.scrollHeight") < 3 * height
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 10 and all(widths)


def test_the_first_click_puts_the_best_on_top(page):
    unfold(page)
    cases = [
        ("comparison-acc", "news.aa", True),
        ("leaderboard-acc", "Rank by family", False),
        ("leaderboard-acc", "Accuracy", True),
        ("tests-acc", "Rank by dataset", False),
        ("time", "Epoch (ms)", False),
        ("time-by-dataset", "fox", False),
    ]
    for name, heading, highest in cases:
        table = page.locator(f"#{name} table").filter(has=page.get_by_role("button", name=heading, exact=True))
        column = table.locator("th").all_text_contents().index(heading) + 1
        for descending in (highest, not highest):
            table.get_by_role("button", name=heading, exact=True).click()
            cells = table.locator("tbody").first.locator(f"td:nth-child({column})")
            values = cells.evaluate_all("cells => cells.map(cell => cell.dataset.value ?? null)")
            numbers = [float(value) for value in values if value is not None]
            assert len(numbers) > 20 and numbers == sorted(numbers, reverse=descending), name
            assert None not in values[: len(numbers)]
    rows = shown(page.locator("#comparison-acc table").first)
    assert rows[-1][0] == "majority" and {row[0] for row in rows} >= set(AWKWARD)


def choose(page, models, families=None):
    """Tick these boxes alone."""
    for name, kept in (("model", models), ("group", families)):
        if kept is not None:
            boxes = f"document.querySelectorAll('input[name={name}]')"
            page.evaluate(f"kept => {boxes}.forEach(box => box.checked = kept.includes(box.value))", list(kept))
    page.dispatch_event(".filters", "change")


@pytest.fixture
def page_of(browser, tmp_path):
    """The unfolded page on some records."""
    window, trouble = browser.new_context(permissions=["clipboard-read", "clipboard-write"], offline=True), []

    def opened(records, **keywords):
        with blank_figures():
            (path,) = write_report(records, tmp_path / "reports", **keywords)
        page = window.new_page()
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(path.as_uri())
        unfold(page)
        return page

    yield opened
    window.close()
    assert trouble == []


def awkward_study(datasets):
    """With ties, a failure, gaps, a diverged fold, marks, a user's own model and a shortcut that some do not beat."""
    models = ["abmil", "clamsb", "gdfmil", "baggraph", "mind", *AWKWARD]
    records = cells(models[:-1], datasets) + cells(models[-1:], datasets[:2], revision="source:0")
    records += [record for name in datasets[-3:] for record in scored("wikg", name, 0.8) + scored("acmil", name, 0.8)]
    records += scored("dsmil", datasets[0], 0.5)
    records[0] = failed(records[0])
    records[5] = replace(records[5], history={**records[5].history, "loss": [1, 50] * 15})
    folds = [records[start : start + 5] for start in range(0, len(records), 5)]
    return [record for own in folds for record in with_shortcut(own, 0.55, 0.6, 0.65, 0.6, 0.55)]


def stresses(part):
    """What a reader sees: each cell's text, in the marks that Markdown has for its type."""
    return part.evaluate(
        """e => [...e.querySelectorAll('tbody tr:not([hidden])')].map(row =>
        [...row.querySelectorAll('td:not([hidden])')]
        .map(c => {
            const style = getComputedStyle(c.firstChild);
            return [c.textContent, style.fontWeight > 500, style.textDecorationLine === 'underline'] }))"""
    )


@pytest.mark.parametrize("datasets", [SEVEN, [*SEVEN, "web6", "musk2", "tiger"], ["fox"]], ids=len)
def test_random_choices_are_shown_and_copied_as_table_prints_them(page_of, table, datasets):
    records, chance = awkward_study(datasets), random.Random(0)
    page = page_of(records, metrics=["acc", "ece"])
    specs = {record.model.display_name: record.model.spec for record in records}
    families = page.locator("input[name=group]").evaluate_all("boxes => boxes.map(box => box.value)")
    compared = 0
    for metric in ["acc", "ece"] * 4:
        models = chance.sample([*specs, "shortcut", "majority"], chance.randint(3, 9))
        page.get_by_label("Metric").select_option(metric)
        choose(page, models, chance.sample(families, chance.randint(1, len(families))) if families else None)
        for part in page.locator(f"#comparison-{metric} .part:visible").all():
            chance.choice(part.locator("th:visible button").all()).click()
            (_, *header), *rows = shown(part)
            names = [name.rstrip("†‡") for name, *_ in rows]
            flags = ["--metrics", metric, "--models", *(specs.get(name, name) for name in names), "--datasets"]
            flags += header if families else ["fox", "--intervals", *["--versus", "gdfmil"] * ("GDF-MIL" in names)]
            assert copied(page, part, "latex") == table(records, *flags)
            markdown = table(records, *flags, "--format", "markdown")
            assert copied(page, part, "markdown") == markdown
            assert stresses(part) == parsed(markdown)
            notes = [token.content for token in MarkdownIt().parse(markdown.split("|\n\n")[-1]) if token.children]
            assert part.locator(".notes-text").text_content() == " ".join(map(unescaped, notes))
            compared += 1
    assert compared >= 8


def unescaped(markdown):
    return "".join(child.content for child in MarkdownIt().parseInline(markdown)[0].children)


def parsed(markdown):
    """The cells of a table in Markdown, as `stresses` gives them."""
    rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in markdown.splitlines() if line.startswith("|")][2:]
    cells = [[cell.strip() for cell in row] for row in rows]
    return [
        [[unescaped(re.sub("</?u>", "", c)), c.startswith("**"), c.startswith("<u>")] for c in row] for row in cells
    ]


def test_the_leaderboard_of_random_choices_is_that_of_their_own_report(page_of):
    records, chance = awkward_study(SEVEN), random.Random(1)
    page, specs = page_of(records, metrics=["acc"]), {r.model.display_name: r.model.spec for r in records}
    families = {"Newsgroups": "news", "Web": "web", "Images": "image", "Musk": "medicine"}
    part = page.locator("#leaderboard-acc .part")
    choices = [(list(specs), list(families))]
    choices += [(["GDF-MIL", *chance.sample(list(specs), 4)], chance.sample(list(families), 3)) for _ in range(10)]
    for models, groups in choices:
        choose(page, models, groups)
        own = select(records, [families[name] for name in groups], [specs[name] for name in models])
        found = Context.of(own, ["acc"], None)
        expected = answer(found, found.rankings[0]).leaderboard
        assert copied(page, part, "markdown") == as_markdown([expected])
        assert copied(page, part, "latex") == as_latex([replace(expected, name="")])


def test_a_leaderboard_ranked_anew_counts_the_seeds_as_a_report_does(page_of):
    records = erratic_seeds(["a", "b", "c"])
    wikg = cell("wikg")[0].model
    page = page_of(records + [replace(r, model=wikg) for r in records if r.model.name == "dsmil"], metrics=["acc"])
    choose(page, ["ABMIL", "DSMIL"])
    found = Context.of(records, ["acc"], None)
    expected = answer(found, found.rankings[0]).leaderboard
    assert copied(page, page.locator("#leaderboard-acc .part"), "markdown") == as_markdown([expected])


def test_a_filter_keeps_the_sort_reaches_variants_and_withholds_what_it_would_make_untrue(page, study, monkeypatch):
    unfold(page)
    board = page.locator("#leaderboard-acc table")
    board.get_by_role("button", name="Musk").click()
    page.get_by_role("checkbox", name="GDF-MIL", exact=True).uncheck()
    header, *rows = shown(board)
    musk = [row[header.index("Musk")] for row in rows if row[1] != "left out"]
    assert musk == sorted(musk, reverse=True) and "Less GDF-MIL" not in header
    assert "GDF-MIL" not in " ".join(page.locator(".part:visible").all_inner_texts())
    assert page.locator("#tests-acc .withheld").is_visible() and not page.locator("#tests-acc table").is_visible()
    assert page.locator("#time table").is_visible()
    page.get_by_role("checkbox", name="Web").uncheck()
    assert "web4" not in " ".join(page.locator(".part:visible").all_inner_texts())

    asked = []
    monkeypatch.setattr("mil_bench.store.folder.load_results", lambda _: study)
    monkeypatch.setattr("mil_bench.store.folder.load_timings", lambda _: [])
    monkeypatch.setattr("mil_bench.report.write_report", lambda records, *_, **__: asked.extend(records) or [])
    assert main(shlex.split(page.locator("#filtered pre").text_content())[2:]) == 0
    assert {record.model.display_name for record in asked} == {row[0].rstrip("†‡") for row in shown(board)[1:]}
    assert {record.dataset.domain for record in asked} == {"news", "image", "medicine", "own"}


def test_scores_that_lost_repeats_to_hidden_models_are_withheld(page_of):
    page = page_of(cell("abmil", "fox", repeats=2) + cell("dsmil", "fox") + cells(["abmil", "wikg"], ["web4"]))
    assert "On fox, some models have 2 repeats" in page.locator("#comparison-acc").inner_text()
    choose(page, ["ABMIL", "WiKG"])
    assert page.locator("#comparison-acc .withheld").is_visible() and not page.locator(".top table:visible").count()


def test_no_choice_averages_errors_in_different_units(page_of):
    records = cells(["abmil", "dsmil", "wikg", "mind", "camil"], ["a"]) + cells(["abmil", "wikg"], ["b"])
    page = page_of(with_outcomes(records, "regression"), metrics="rmse")
    assert page.locator(".top table").is_visible()
    choose(page, ["ABMIL", "WiKG"])
    assert page.locator(".top .withheld").is_visible() and not page.locator(".top table").is_visible()


def test_a_note_on_how_one_row_was_run_leaves_with_it(page_of):
    page = page_of(
        cells(["abmil", "wikg"], ["fox"]) + cell("dsmil", "fox", overrides={"select": "test"}), metrics="acc"
    )
    assert "DSMIL (select=test) on fox: protocol fair; 5 folds; the epoch was chosen on the test" in page.inner_text(
        ".top"
    )
    choose(page, ["ABMIL", "WiKG"])
    assert "optimistic" not in page.inner_text(".top") and "the last epoch is reported" in page.inner_text(".top")


def test_the_ensemble_and_ranks_leave_with_any_of_their_models(page_of):
    page = page_of([r for m in ("abmil", "wikg", "mind") for d in ("fox", "web4") for r in tuned(cell(m, d))])
    assert "ensemble" in page.locator("#comparison-acc").inner_text()
    page.get_by_role("checkbox", name="MInD").uncheck()
    assert "ensemble" not in page.locator("#comparison-acc").inner_text()
    assert not page.locator("#ensemble-weights table").is_visible()
    assert {"Rank" in name for name in shown(page.locator("#tuning-acc table"))[0]} == {False}


@pytest.mark.parametrize("way", ["go_back", "reload"])
def test_the_controls_and_the_page_agree_after_coming_back(page_of, way):
    page = page_of(cells(["abmil", "wikg", "gdfmil"], ["fox", "web4"]))
    page.get_by_role("checkbox", name="WiKG").uncheck()
    page.get_by_label("Metric").select_option("auc")
    for _ in range(2):
        page.locator("#leaderboard-auc").get_by_role("button", name="95% interval").click()
    before = shown(page.locator(".top table:visible"))
    if way == "go_back":
        page.locator("#leaderboard-auc").get_by_role("link", name="Markdown").click()
        page.wait_for_url("**/*.md")
    getattr(page, way)()
    page.locator(".choices .count").first.click()
    assert (
        not page.get_by_role("checkbox", name="WiKG").is_checked()
        and page.get_by_label("Metric").input_value() == "auc"
    )
    assert page.get_by_role("checkbox", name="WiKG").is_visible()
    assert shown(page.locator(".top table:visible")) == before and len(before) == 3 and before[1][1] < before[2][1]


def test_a_leaderboard_of_rmse_is_ranked_anew_as_a_report_ranks_it(page_of):
    first, *rest = with_outcomes(cells(["abmil", "dsmil", "wikg"], ["a", "b"]), "regression", 1e-5)
    records = [replace(first, history={**first.history, "loss": [1, 50]}), *rest]
    page = page_of(records, metrics="rmse")
    page.get_by_role("checkbox", name="DSMIL").uncheck()
    part = Context.of(select(records, models=["abmil", "wikg"]), ["rmse"], None)
    header, *rows = shown(page.locator("#leaderboard-rmse table"))
    expected = texts(answer(part, part.rankings[0]).leaderboard)
    assert {row[0]: dict(zip(header, row, strict=True)) for row in rows} == expected


def copied(page, part, name):
    button = part.locator(f"button[data-format={name}]")
    button.click()
    button.get_by_text("Copied").wait_for()
    return page.evaluate("navigator.clipboard.readText()")


def test_a_copy_holds_what_is_on_show(page, tmp_path):
    unfold(page)
    page.get_by_role("checkbox", name="TransMIL").uncheck()
    page.get_by_role("checkbox", name="Web").uncheck()
    latex = ""
    for part in (page.locator("#leaderboard-acc .part"), page.locator("#comparison-acc .part").first):
        part.locator("th button").nth(1).click()
        tokens = MarkdownIt().enable("table").parse(copied(page, part, "markdown"))
        inline = [token for token, last in zip(tokens[1:], tokens, strict=False) if last.tag in ("th", "td")]
        cells = [
            "".join(c.content for c in token.children if c.type == "text") for token in inline if token.type == "inline"
        ]
        assert cells == [cell for row in shown(part) for cell in row] and "TransMIL" not in cells
        latex += copied(page, part, "latex")
    printed = compile_latex(latex, tmp_path)
    assert "TransMIL" not in printed and "<script>alert(1)</script>" in printed and "web4" not in printed


def test_headings_stay_pinned_and_hide_neither_numbers_nor_the_focus(page):
    unfold(page)
    corners = "e => [e.getBoundingClientRect(), ...['th', 'td'].map(s => e.querySelector(s).getBoundingClientRect())]"
    for name in ("grid-acc", "leaderboard-acc"):
        frame = page.locator(f"#{name} .scroll").first
        outer, _, first = frame.evaluate(corners)
        assert frame.locator("td").nth(1).bounding_box()["x"] + 60 < outer["right"]
        frame.evaluate("e => e.scrollTo(9999, 9999)")
        outer, heading, first = frame.evaluate(corners)
        assert abs(heading["top"] - outer["top"]) < 2 and abs(first["left"] - outer["left"]) < 2
    frame.locator("th button").last.focus()
    for _ in range(frame.locator("th").count() - 1):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(
            "() => { const e = document.activeElement, box = e.getBoundingClientRect();"
            "return document.elementFromPoint(box.left + 2, box.top + box.height / 2) === e }"
        )


def test_pages_of_separate_runs_link_to_each_other_and_markdown_opens_legibly(browser, tmp_path):
    with blank_figures():
        (fair,), (paper,) = (write_report(cell("wikg", protocol=name), tmp_path) for name in ("fair", "paper"))
    page = browser.new_page()
    page.goto(fair.as_uri())
    page.get_by_role("link", name="paper", exact=True).click()
    page.wait_for_url(paper.as_uri())
    page.get_by_role("link", name="fair", exact=True).click()
    page.locator("#comparison-acc").get_by_role("link", name="Markdown").click()
    page.wait_for_url("**/*.md")
    assert "WiKG†" in page.inner_text("body") and " ± " in page.inner_text("body")
