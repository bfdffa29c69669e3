"""A whole report as files: each table, the HTML page and the Markdown index."""

import base64
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mil_bench.report.cells import CUT
from mil_bench.report.context import Context
from mil_bench.report.document import Answer, Entry, Section, Table, label_of
from mil_bench.report.notes import as_notes
from mil_bench.report.references import reference_rows
from mil_bench.report.render import tables as formats
from mil_bench.report.render.escape import markdown, one_line


def _for_scripts(table: Table) -> dict[str, Any]:
    """What the page needs to show and copy any choice of a table's rows and columns. Texts come escaped."""

    def escaped(entry: Entry) -> list[str]:
        plain = replace(entry, bold=False, underlined=False)
        return [formats.latex_entry(plain, table), formats.markdown_entry(plain, table)]

    notes = {"caption": as_notes(table.caption), "notes": table.all_notes, "background": as_notes(table.background)}
    texts = {text for note in chain(*notes.values()) for text in note[:3]}
    texts |= {name for column in table.datasets for name in (column.label, column.group)}
    texts |= {table.subject, *table.upper}
    if table.ranking:
        texts |= {*table.ranking["leftOut"], ".", *(label_of(row[0]) for row in table.rows)}
    headings = zip(table.header, formats.latex_header(table), table.flat_header, strict=True)
    return {
        **notes,
        "subject": table.subject,
        "inTitle": None if table.in_title is None else [column.label for column in table.in_title],
        "texts": [[text, formats.breakable(text), markdown(text)] for text in sorted(texts)],
        "headings": [[latex, markdown(flat), formats.heading_width(name)] for name, latex, flat in headings],
        "upper": table.upper,
        "entries": [list(map(escaped, row)) for row in table.rows],
        "datasets": [{key: getattr(c, key) for key in ("label", "group", "family", "listed")} for c in table.datasets],
        "behind": [[], *([column.label for column in columns] for columns in table.behind)],
        "needs": list(table.needs.items()),
        "ranking": table.ranking,
    }


def _controls(context: Context) -> dict[str, Any]:
    """What the filters offer, and the names by which the commands know it."""
    main = context.main
    unranked = [(name, name) for name in reference_rows(main)]
    families = {row.model.name: row.label for row in reversed(main.rows)}
    aside = [row for row in context.everything.rows if row not in main.rows]
    return {
        "models": [*((row.label, row.model.spec) for row in main.rows), *unranked],
        "owners": [(row.label, families.get(row.model.variant_of or row.model.name)) for row in aside],
        "datasets": [(column.name, column.group) for column in main.columns],
        "protocol": main.protocol.name,
        "versus": [context.versus.label, context.versus.model.spec],
        "unranked": [name for name, _ in unranked],
        "cut": CUT,
        "latex": {"fit": formats.FIT, "oneColumn": formats.ONE_COLUMN, "wrap": formats.LATEX_WRAP},
    }


def render(context: Context, answers: Sequence[Answer], sections: Sequence[Section], **page: Any) -> dict[str, str]:
    """`page` has what only the templates read: `protocol`, the folders of its `siblings`, `opening` and `figures`."""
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
    templates.globals.update(page, context=context, answers=answers, sections=sections, texts=texts)
    templates.globals.update(controls=_controls(context), for_scripts=_for_scripts, label_of=label_of)
    return files | {name: templates.get_template(f"{name}.jinja").render() for name in ("index.md", "index.html")}
