"""A whole report as files: each table, the HTML page and the Markdown index."""

import base64
from collections.abc import Sequence
from itertools import chain
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mil_bench.report.context import Context
from mil_bench.report.document import Answer, Section, Table
from mil_bench.report.render import tables as formats
from mil_bench.report.render.escape import markdown, one_line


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


def render(context: Context, answers: Sequence[Answer], sections: Sequence[Section], **page: Any) -> dict[str, str]:
    """`page` has what only the templates read: the `protocol`, the folders of its `siblings`, and the `figures`."""
    tables = [answer.leaderboard for answer in answers if answer.leaderboard]
    tables += [table for section in sections for table in section.tables]
    files, texts = {}, {}
    for table in tables:
        parts = formats.pieces(table)
        texts[table.name] = formats.as_markdown(parts)
        # Without the byte order mark, a browser that opens the file guesses another encoding.
        files[f"tables/{table.name}.md"] = f"\ufeff{texts[table.name]}"
        files[f"tables/{table.name}.tex"] = formats.as_latex([*chain(*map(formats.by_height, parts))])
        files[f"tables/{table.name}.csv"] = formats.as_csv(table)
    files["tables/all.tex"] = formats.latex_document(tables)
    files |= {name: text for section in sections for name, text in section.files.items()}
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
    main = context.main
    templates.globals.update(page, context=context, main=main, answers=answers, sections=sections, texts=texts)
    templates.globals.update(
        labels={text: row.label for row in main.rows for text in (row.label, row.marked)},
        groups=list(dict.fromkeys(column.group for column in main.columns)),
        for_copying=_for_copying,
    )
    return files | {name: templates.get_template(f"{name}.jinja").render() for name in ("index.md", "index.html")}
