"""The page in a browser, on a wide screen and on a phone's."""

import shutil
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from mil_bench.report import write_report
from mil_bench.report.context import Context
from mil_bench.report.sections.answer import answer
from mil_bench.report.selection import select
from report.reading import blank_figures, compile_latex, context, program, texts, written
from report.synthetic import AWKWARD, cell, cells, with_outcomes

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
    assert box["y"] + box["height"] < height and "leads" in page.locator(".answer:visible").inner_text()
    assert page.locator("table:visible").count() == 1
    assert page.evaluate("document.documentElement.scrollHeight") < 2.5 * height
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 9 and all(widths)


def test_the_first_click_puts_the_best_on_top(page):
    unfold(page)
    cases = [
        ("comparison-acc", "news.aa", True),
        ("summary-acc", "Rank, overall", False),
        ("summary-acc", "Mean, overall", True),
        ("tests-acc", "Mean rank", False),
        ("time", "Epoch (ms)", False),
        ("time-by-dataset", "fox", False),
    ]
    for name, heading, highest in cases:
        table = page.locator(f"#{name} table").filter(has=page.get_by_role("button", name=heading, exact=True))
        column = shown(table)[0].index(heading) + 1
        for descending in (highest, not highest):
            table.get_by_role("button", name=heading, exact=True).click()
            cells = table.locator("tbody").first.locator(f"td:nth-child({column})")
            values = cells.evaluate_all("cells => cells.map(cell => cell.dataset.value ?? null)")
            numbers = [float(value) for value in values if value is not None]
            assert len(numbers) > 20 and numbers == sorted(numbers, reverse=descending), name
            assert None not in values[: len(numbers)]
    rows = shown(page.locator("#comparison-acc table").first)
    assert rows[-1][0] == "majority" and {row[0] for row in rows} >= set(AWKWARD)


def test_filters_hide_and_the_leaderboard_is_ranked_anew(page, study):
    unfold(page)
    board = page.locator("#leaderboard-acc table")
    before, kept = shown(board), {"ABMIL": "abmil", "GDF-MIL": "gdfmil", "MInD": "mind", "WiKG": "wikg", "a|b": "a|b"}
    page.get_by_role("button", name="None").first.click()
    for label in kept:
        page.get_by_role("checkbox", name=label, exact=True).check()
    page.get_by_role("checkbox", name="Web").uncheck()
    part = context(select(study, ["news", "image", "medicine"], list(kept.values())))
    expected = texts(answer(part, part.rankings[0]).leaderboard)
    header, *rows = shown(board)
    assert {row[0]: dict(zip(header, row, strict=True)) for row in rows} == expected
    assert [row[2] for row in rows] == sorted(row[2] for row in rows)
    tables = page.locator("#comparison-acc table:visible")
    assert tables.count() == 4 and [len(shown(each)) for each in tables.all()] == [1 + len(kept) + 1] * 4
    assert page.locator("#filtered").is_visible()

    page.get_by_label("Metric").select_option("auc")
    assert not board.is_visible() and len(shown(page.locator(".leaderboard table:visible"))) == 1 + len(kept)
    assert page.locator("#comparison-auc").is_visible() and not page.locator("#comparison-acc").is_visible()
    assert "AUC" in page.locator(".answer:visible").inner_text()
    for button in page.get_by_role("button", name="All", exact=True).all():
        button.click()
    assert shown(board) == before


@pytest.mark.parametrize("datasets", [["a"], ["a", "b"]], ids=["small scores", "ranks alone"])
def test_a_leaderboard_of_rmse_is_ranked_anew_as_a_report_ranks_it(browser, tmp_path, datasets):
    first, *rest = with_outcomes(cells(["abmil", "dsmil", "wikg"], datasets), "regression", 1e-5)
    records = [replace(first, history={**first.history, "loss": [1, 50]}), *rest]
    page = browser.new_page(offline=True)
    page.set_content(written(records, tmp_path, metrics="rmse")["index.html"])
    unfold(page)
    page.get_by_role("checkbox", name="DSMIL").uncheck()
    part = Context.of(select(records, models=["abmil", "wikg"]), ["rmse"], None)
    header, *rows = shown(page.locator("#leaderboard-rmse table"))
    page.close()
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
        cells = ["".join(child.content for child in token.children) for token in inline if token.type == "inline"]
        assert cells == [cell for row in shown(part) for cell in row] and "TransMIL" not in cells
        latex += copied(page, part, "latex")
    printed = compile_latex(latex, tmp_path)
    assert "TransMIL" not in printed and "<script>alert(1)</script>" in printed and "Ranked anew" in printed


def test_headings_stay_pinned_and_hide_neither_numbers_nor_the_focus(page):
    unfold(page)
    corners = "e => [e.getBoundingClientRect(), ...['th', 'td'].map(s => e.querySelector(s).getBoundingClientRect())]"
    for name in ("grid-acc", "summary-acc"):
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
