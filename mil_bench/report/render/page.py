"""A whole report as files: each table, the HTML page and the Markdown index."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mil_bench.report.context import Context
from mil_bench.report.document import Answer, Section, Table
from mil_bench.report.render import tables as formats
from mil_bench.report.render.escape import markdown, one_line


@dataclass(frozen=True)
class Page:
    protocol: str
    siblings: Sequence[str]  # the folders of all the pages that are written with it
    context: Context
    answers: Sequence[Answer]  # one a metric
    sections: Sequence[Section]

    @property
    def tables(self) -> list[Table]:
        leaderboards = [answer.leaderboard for answer in self.answers if answer.leaderboard]
        return [*leaderboards, *(table for section in self.sections for table in section.tables)]


def _for_copying(table: Table) -> dict[str, Any]:
    """What the page's buttons put around the rows and columns that are on show."""
    before, after = formats.latex_frame(table, table.name)
    return {
        "before": before,
        "after": after,
        "title": f"**{markdown(table.title)}.** {formats.markdown_caption(table)}",
        "notes": [f"- {markdown(note)}" for note in table.all_notes],
        "latex": [formats.latex_header(table), *([formats.latex_entry(e, table) for e in row] for row in table.rows)],
        "markdown": [
            list(map(markdown, table.header)),
            *([formats.markdown_entry(entry, table) for entry in row] for row in table.rows),
        ],
    }


def render(page: Page, figures: Mapping[str, str | bytes]) -> dict[str, str]:
    files, texts = {}, {}
    for table in page.tables:
        parts = formats.pieces(table)
        texts[table.name] = formats.as_markdown(parts)
        # Without the byte order mark, a browser that opens the file guesses another encoding.
        files[f"tables/{table.name}.md"] = f"\ufeff{texts[table.name]}"
        files[f"tables/{table.name}.tex"] = formats.as_latex(
            [each for part in parts for each in formats.by_height(part)]
        )
        files[f"tables/{table.name}.csv"] = formats.as_csv(table)
    files["tables/all.tex"] = formats.latex_document(page.tables)
    files |= {name: text for section in page.sections for name, text in section.files.items()}
    templates = Environment(
        loader=PackageLoader("mil_bench.report.render"),
        autoescape=lambda name: name == "index.html.jinja",
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    templates.filters.update(md=markdown, one_line=one_line, base64=lambda data: base64.b64encode(data).decode())
    main = page.context.main
    shared = {
        **vars(page),
        "main": main,
        "labels": {text: row.label for row in main.rows for text in (row.label, row.marked)},
        "groups": list(dict.fromkeys(column.group for column in main.columns)),
        "figures": figures,
        "texts": texts,
        "for_copying": _for_copying,
    }
    return files | {name: templates.get_template(f"{name}.jinja").render(shared) for name in ("index.md", "index.html")}
